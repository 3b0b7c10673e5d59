"""`matmul` of mid-sized matrices, and of batches of them."""

import math
from typing import Any

from minigraph.backends.compiled.kernels import replaces
from minigraph.backends.compiled.products import Offsets, product
from minigraph.core.op import Kernel

# Multiplications. BLAS does fewer quickly and on one thread, and more with blocking for caches.
_SMALLEST, _LARGEST = 1 << 18, 1 << 28
_FEWEST_ROWS = 2  # For one, copying `b` into panels would take longer than the product.
_LONG = 1 << 12  # Elements of an outer product, at which BLAS is slow.


@replaces("MatMul")
def _(a: Any, b: Any, transpose_a: bool = False, transpose_b: bool = False) -> Kernel | None:
    (*batch_a, height, width), batch_b = a.shape, list(b.shape[:-2])
    if batch_a and batch_b and batch_a != batch_b:
        return None
    batch, columns = batch_a or batch_b, b.shape[-2 if transpose_b else -1]
    count, shape = math.prod(batch), (*batch, width if transpose_a else height, columns)
    if not (batch_b or transpose_a):  # The batch's rows make one tall matrix.
        count, height = 1, count * height
    down, across = Offsets(height, width), Offsets(width, 1)
    rows, depths = (across, down) if transpose_a else (down, across)
    each = rows.length * depths.length * columns
    is_outer = depths.length == 1 and each >= _LONG
    if rows.length < _FEWEST_ROWS or each > _LARGEST or not (count * each > _SMALLEST or is_outer):
        return None
    strides = height * width * bool(batch_a), depths.length * columns * bool(batch_b)
    multiply = product(rows, depths, columns, shape, transpose_b, (count, *strides))
    return lambda a, b, transpose_a=False, transpose_b=False: multiply(a, b)
