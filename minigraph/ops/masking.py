"""Arithmetic in which a zero means "leave this out", although `0 * inf` and `0 * NaN` are NaN.

A loss with the weight zero must not count, whatever it is. Nor must a slope whose gradient is zero:
in `where(x > 0, sqrt(x), 0)`, the roots that are not chosen have infinite slopes, or none.
"""

import math
from typing import Any

import numpy as np

from minigraph.core.kinds import FLOAT
from minigraph.core.op import Call
from minigraph.core.spec import Array, is_on_gpu
from minigraph.core.tensor import Tensor
from minigraph.ops import buffers
from minigraph.ops.elementwise import universal_op
from minigraph.ops.rules import broadcasting
from minigraph.ops.shapes import sum_like

_INTEGERS_BY_SIZE = {2: np.int16, 4: np.int32, 8: np.int64}


def keep_where(mask: Array, x: Array) -> Array:
    """`np.where(mask, x, 0)`, several times faster: as integers, all floats times 0 are 0."""
    bits, result = _INTEGERS_BY_SIZE[x.itemsize], buffers.like(x)
    np.multiply(x.view(bits), mask, result.view(bits))
    return result


def _with_zeros_of(x: Array, result: Array) -> Array:
    # `argmax` stops at the first NaN, and is the quickest way to learn that there is none.
    # On the GPU, to learn that would be to wait for it.
    if is_on_gpu(result) or (result.size and math.isnan(result.item(result.argmax()))):
        return np.where(np.isnan(result) & (x == 0), 0, result)
    return result


def _product(x: Array, y: Array, out: Array | None = None) -> Array:
    """`x * y`, but zero wherever `x` is."""
    result = np.multiply(x, y, out)
    if is_on_gpu(result):
        return _with_zeros_of(x, result)
    is_harmless = (not y.ndim and math.isfinite(y)) or (not x.ndim and x)  # As constants are.
    return result if is_harmless else _with_zeros_of(x, result)


def _quotient(x: Array, y: Array, out: Array | None = None) -> Array:
    """`x / y`, but zero wherever `x` is."""
    return _with_zeros_of(x, np.divide(x, y, out))


def _symmetric(x: Array, y: Array, out: Array | None = None) -> Array:
    """`x * y`, but zero wherever either is."""
    return _with_zeros_of(y, _product(x, y, out))


zero_or_product = universal_op(_product, broadcasting, FLOAT, FLOAT, name="ZeroOrProduct")
zero_or_quotient = universal_op(_quotient, broadcasting, FLOAT, FLOAT, name="ZeroOrQuotient")
_zeros_or_product = universal_op(_symmetric, broadcasting, FLOAT, FLOAT, name="ZerosOrProduct")


@zero_or_product.gradient
@_zeros_or_product.gradient
def _(call: Call, grad: Tensor) -> Any:
    """What a zero has left out gets no gradient, not even from an infinite one."""
    x, y = call.inputs
    return (
        lambda: sum_like(call.op(grad, y), x),
        lambda: sum_like(_zeros_or_product(grad, x), y),
    )


@zero_or_quotient.gradient
def _(call: Call, grad: Tensor) -> Any:
    x, y = call.inputs
    for_x = zero_or_quotient(grad, y)
    return lambda: sum_like(for_x, x), lambda: sum_like(-_zeros_or_product(for_x, call.output), y)
