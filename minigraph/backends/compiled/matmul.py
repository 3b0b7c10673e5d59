"""`matmul` of mid-sized matrices."""

from typing import Any

from minigraph.backends.compiled.kernels import replaces
from minigraph.backends.compiled.products import Offsets, product
from minigraph.core.op import Kernel

# Multiplications. BLAS does fewer quickly and on one thread, and more with blocking for caches.
_SMALLEST, _LARGEST = 1 << 18, 1 << 27


@replaces("MatMul")
def _(a: Any, b: Any, transpose_a: bool = False, transpose_b: bool = False) -> Kernel | None:
    if len(a.shape) != 2 or len(b.shape) != 2:
        return None
    down, across = Offsets(a.shape[0], a.shape[1]), Offsets(a.shape[1], 1)
    rows, depths = (across, down) if transpose_a else (down, across)
    columns = b.shape[0 if transpose_b else 1]
    if not _SMALLEST < rows.length * depths.length * columns <= _LARGEST:
        return None
    multiply = product(rows, depths, columns, (rows.length, columns), transpose_b)
    return lambda a, b, transpose_a=False, transpose_b=False: multiply(a, b)
