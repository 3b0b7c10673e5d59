"""A back end of your own. It needs kernels only for the ops, and the inputs, that it is good at."""

from collections.abc import Callable

import numpy as np

import minigraph as mg
from minigraph.extend import Array, Spec, find_op


@find_op("MatMul").kernel_for("wide")
def choose(a: Spec, b: Spec, **transposed: bool) -> Callable[..., Array] | None:
    """Add up float32 products in float64. Returning None leaves the usual kernel in place."""
    return wide_matmul if a.dtype is mg.float32 else None


def wide_matmul(a: Array, b: Array, transpose_a: bool = False, transpose_b: bool = False) -> Array:
    a, b = a.astype(np.float64), b.astype(np.float64)
    return np.matmul(a.mT if transpose_a else a, b.mT if transpose_b else b).astype(np.float32)


def cancellation() -> mg.Tensor:
    """The answer is 1, but float32 cannot hold either product."""
    return mg.matmul([[10001.0, -10000.0]], [[10001.0], [10002.0]])


def main() -> None:
    original = mg.get_backend()
    with mg.Session() as session:
        y = cancellation()
        for backend in ("numpy", "wide"):
            mg.set_backend(backend)
            print(f"{backend}: {session.run(y).item()}")
    mg.set_backend(original)


if __name__ == "__main__":
    main()
