"""Records PyTorch's answers for `test_tensors.py`. Run it with a Python that has torch.

Each function gets `INPUT`. Its answers are the output `y`, the gradient `g` of `sum(sin(y))`, and
the gradient of `sum(g * g)`.
"""

import json
import pathlib

import numpy as np

ANSWERS = pathlib.Path(__file__).with_name("tensors.json")
INPUT = 2 * np.cos(np.arange(12.0)).reshape(3, 4)
ZEROS = np.array([[1.0, 0, 1, 1], [0, 1, 0, 1], [0, 0, 0, 1]])  # One, two and three in a row.
COLUMNS = np.array([[3, 0], [1, 1], [2, 0]])


def main():
    import torch
    from torch.nn.functional import interpolate, pad

    def resize(x, size, mode, **options):
        return interpolate(x[None, None], size, mode=mode, **options)[0, 0]

    functions = {
        "erf": torch.erf,
        "erfc": torch.erfc,
        "cumprod with zeros": lambda x: (x - torch.tensor(INPUT * (1 - ZEROS))).cumprod(1),
        "sort": lambda x: x.sort(0).values,
        "gather": lambda x: x.gather(1, torch.tensor(COLUMNS)),
        "index": lambda x: x[[[0], [-1], [0]], COLUMNS],
        "std": lambda x: x.T.std(0),
        "reflect": lambda x: pad(x[None], (3, 1, 0, 2), "reflect")[0],
        "bilinear": lambda x: resize(x, (5, 3), "bilinear"),
        "aligned bilinear": lambda x: resize(x, (2, 7), "bilinear", align_corners=True),
        "nearest": lambda x: resize(x, (5, 3), "nearest"),
        "centered nearest": lambda x: resize(x, (5, 3), "nearest-exact"),
    }
    lines = []
    for name, function in functions.items():
        x = torch.tensor(INPUT, requires_grad=True)
        y = function(x)
        (first,) = torch.autograd.grad(y.sin().sum(), x, create_graph=True)
        (second,) = torch.autograd.grad((first * first).sum(), x)
        lines.append(f'"{name}": {json.dumps([each.tolist() for each in (y, first, second)])}')
    ANSWERS.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


if __name__ == "__main__":
    main()
