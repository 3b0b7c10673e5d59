"""The sizes and data of the workloads, which every framework's version shares."""

import numpy as np

NAMES = ["run", "op", "tiny", "mlp", "cnn", "bn", "adam", "sparse"]

STANDARD = {
    "run": 8,
    "op": 8,
    "tiny": (32, [64, 64, 64, 10]),  # The batch, and the widths from the input on.
    "mlp": (128, [784, 256, 256, 10]),
    "cnn": (64, 28, [1, 16, 32]),  # The batch, the side, and the channels from the input on.
    "bn": (64, 32, 32, 64),
    "adam": (2000, 2000),
    "sparse": (1_000_000, 64, 512),  # The table's rows and columns, and the rows of a step.
}
# A second set, to show that nothing is tuned to the first.
OTHER = {
    "run": 5,
    "op": 13,
    "tiny": (24, [50, 70, 40, 10]),
    "mlp": (100, [600, 300, 200, 10]),
    "cnn": (50, 32, [3, 12, 24]),
    "bn": (50, 28, 28, 72),
    "adam": (1500, 3100),
    "sparse": (700_000, 48, 300),
}
SIZES = {"standard": STANDARD, "other": OTHER}


def normal(*shape):
    return np.random.default_rng(len(shape)).standard_normal(shape, np.float32)


def integers(limit, count):
    return np.random.default_rng(0).integers(0, limit, count)
