"""The sizes and data of the workloads, which every framework's version shares."""

import numpy as np

STANDARD = {
    "run": 8,
    "op": 8,
    "tiny": (32, [64, 64, 64, 10]),  # The batch, and the widths from the input on.
    "mlp": (128, [784, 256, 256, 10]),
    "cnn": (64, 28, [1, 16, 32]),  # The batch, the side, and the channels from the input on.
    "bn": (64, 32, 32, 64),
    "adam": (2000, 2000),
    "sparse": (1_000_000, 64, 512),  # The table's rows and columns, and the rows of a step.
    "bn_fetched": (64, 32, 32, 64),
    "chain": 1_000_000,
    "pinn": (1000, [1, 32, 32, 32, 1]),  # The points, and the widths.
    "lstm": (32, 50, 64, 128),  # The batch, the time steps, the features and the units.
    "gpt": (16, 64, 100, 128, 4, 2),  # The batch, tokens, vocabulary, width, heads and blocks.
    "resnet": (32, 32, [16, 32, 64]),  # The batch, the side, and each block's channels.
    "loop": (200, 16),  # The turns, which are fed, and the width.
    "scan": (100, 4, 16),  # The turns, the batch and the width.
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
    "bn_fetched": (50, 28, 28, 72),
    "chain": 1_700_003,
    "pinn": (1500, [1, 40, 24, 40, 1]),
    "lstm": (24, 70, 50, 100),
    "gpt": (12, 80, 90, 96, 3, 3),
    "resnet": (24, 28, [24, 40, 56]),
    "loop": (700, 50),
    "scan": (37, 3, 20),
}
NAMES = list(STANDARD)
SIZES = {"standard": STANDARD, "other": OTHER}


def normal(*shape):
    return np.random.default_rng(len(shape)).standard_normal(shape, np.float32)


def integers(limit, count):
    return np.random.default_rng(0).integers(0, limit, count)
