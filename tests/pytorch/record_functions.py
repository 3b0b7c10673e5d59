"""Records PyTorch's answers for `test_functions.py`. Run it with a Python that has torch.

Each function gets `INPUT`, and has the three answers that `record_tensors.py` describes. For those
in `TAILS`, there are also the value and the slope at some extreme points.
"""

import json
import pathlib

import numpy as np

ANSWERS = pathlib.Path(__file__).with_name("functions.json")
INPUT = 2 * np.cos(np.arange(1.0, 13.0) ** 2).reshape(3, 4)
PLACES = np.array([[2, 1], [0, 3], [2, 0]])
IDS = np.array([[1, 0, 1, 1], [0, 0, 1, 2], [1, 0, 1, 0]])

_SIZES = [1e-30, 1e-5, 0.25, 0.96875, 1.03125, 1.5, 2.03125, 9.5, 10.25, 80.5, 1e6 + 0.5]
_ANYWHERE = [*_SIZES, *np.negative(_SIZES), 1e30, 3e37]
_WITHIN_ONE = [*_SIZES[:4], *np.negative(_SIZES[:4]), 0, 1, -1]
TAILS = {
    "asin": _WITHIN_ONE,
    "acos": _WITHIN_ONE,
    "atanh": _WITHIN_ONE,
    "atan": [*_ANYWHERE, np.inf],
    "sinh": [*_SIZES[:-1], -80],
    "cosh": [*_SIZES[:-1], -80],
    "asinh": _ANYWHERE,
    "acosh": [1, *_SIZES[4:], 1e30],
    "lgamma": [*_ANYWHERE[:-1], 1, 2, 3, 171],
    "digamma": [x for x in _ANYWHERE if abs(x) > 1e-30],
    "log_sigmoid": [*_ANYWHERE, 0, -1e30],
}


def main():
    import torch
    from torch import linalg

    def segments(x, reduction):
        ids = torch.tensor(IDS).ravel()
        return x.new_zeros(3).scatter_reduce(0, ids, x.ravel(), reduction, include_self=False)

    def flat(parts):
        return torch.cat([part.ravel() for part in parts])

    def singular_parts(x):
        u, s, transposed = linalg.svd(x, False)
        return flat([s, u**2, transposed.T**2, u @ transposed])

    def solve(x, upper):
        return linalg.solve_triangular(x[:, :3], x[:, 2:], upper=upper)

    places = torch.tensor(PLACES).unbind(1)
    log_sigmoid = torch.nn.functional.logsigmoid
    functions = {
        **{name: getattr(torch, name) for name in ("atan", "sinh", "cosh", "asinh", "lgamma")},
        "asin": lambda x: torch.asin(x / 3),
        "acos": lambda x: torch.acos(x / 3),
        "atanh": lambda x: torch.atanh(x / 3),
        "acosh": lambda x: torch.acosh(x + 4),
        "digamma": lambda x: torch.digamma(x + 3),
        "log_sigmoid": log_sigmoid,
        "atan2": lambda x: torch.atan2(x, x[0].flip(0)),
        "segment max": lambda x: segments(x, "amax"),
        "segment mean": lambda x: segments(x, "mean"),
        "scatter update": lambda x: x.index_put(places, x[0, :3] ** 2),
        "scatter add": lambda x: x.index_put([i // 2 for i in places], x[0, :3] ** 2, True),
        "repeat": lambda x: x.repeat_interleave(2, 1),
        "repeat each": lambda x: x.repeat_interleave(torch.tensor([2, 0, 3]), 0),
        "roll": lambda x: x.roll([1, -6], [0, 1]),
        "slogdet": lambda x: torch.mul(*linalg.slogdet(x[:, :3])),
        "lower solve": lambda x: solve(x, False),
        "upper solve": lambda x: solve(x, True),
        "singular values": linalg.svdvals,
        "wide svd": singular_parts,
        "tall svd": lambda x: singular_parts(x.T),
        "square svd": lambda x: singular_parts(x[:, :3]),
        "wide qr": lambda x: flat(linalg.qr(x)),
        "tall qr": lambda x: flat(linalg.qr(x.T)),
    }
    answers = {}
    for name, function in functions.items():
        x = torch.tensor(INPUT, requires_grad=True)
        y = function(x)
        (first,) = torch.autograd.grad(y.sin().sum(), x, create_graph=True)
        answers[name] = y, first, *torch.autograd.grad((first * first).sum(), x)
    for name, points in TAILS.items():
        x = torch.tensor(np.float32(points).astype(float), requires_grad=True)
        y = getattr(torch, name, log_sigmoid)(x)
        answers[f"tails of {name}"] = y, *torch.autograd.grad(y.sum(), x)
    lines = [f'"{name}": {json.dumps([y.tolist() for y in ys])}' for name, ys in answers.items()]
    ANSWERS.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


if __name__ == "__main__":
    main()
