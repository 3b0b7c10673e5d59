"""Conditions: comparing elements, combining booleans, and choosing elements by them.

What a condition leaves out must not matter, even if it is infinite or NaN. The products at the end
see to that, and the gradients of most other ops are written with them.
"""

import math

import numpy as np

from minigraph.core import dtypes
from minigraph.core.errors import blame
from minigraph.core.op import Call, define_op
from minigraph.core.spec import ANY, BOOL, FLOAT, NUMBER, Array, Spec, is_on_gpu, merge
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops import buffers
from minigraph.ops.buffers import universal_op
from minigraph.ops.constants import zeros_like
from minigraph.ops.rules import Gradients, binary, broadcast_shapes, broadcasting, predicate, unary
from minigraph.ops.shapes import sum_like

# Comparisons and logic

equal_op = universal_op(np.equal, predicate, ANY, ANY)
not_equal_op = universal_op(np.not_equal, predicate, ANY, ANY)
less_op = universal_op(np.less, predicate, NUMBER, NUMBER)
less_equal_op = universal_op(np.less_equal, predicate, NUMBER, NUMBER)
greater_op = universal_op(np.greater, predicate, NUMBER, NUMBER)
greater_equal_op = universal_op(np.greater_equal, predicate, NUMBER, NUMBER)
logical_and_op = universal_op(np.logical_and, predicate, BOOL, BOOL)
logical_or_op = universal_op(np.logical_or, predicate, BOOL, BOOL)
logical_xor_op = universal_op(np.logical_xor, predicate, BOOL, BOOL)
logical_not_op = universal_op(np.logical_not, predicate, BOOL)
is_nan_op = universal_op(np.isnan, predicate, FLOAT, name="IsNan")
is_inf_op = universal_op(np.isinf, predicate, FLOAT, name="IsInf")
is_finite_op = universal_op(np.isfinite, predicate, FLOAT, name="IsFinite")

equal = binary(equal_op, "equal", "Tell where the elements are the same.")
not_equal = binary(not_equal_op, "not_equal", "Tell where the elements differ.")
less = binary(less_op, "less", "Return `x < y`.")
less_equal = binary(less_equal_op, "less_equal", "Return `x <= y`.")
greater = binary(greater_op, "greater", "Return `x > y`.")
greater_equal = binary(greater_equal_op, "greater_equal", "Return `x >= y`.")
logical_and = binary(logical_and_op, "logical_and", "Return `x & y`.")
logical_or = binary(logical_or_op, "logical_or", "Return `x | y`.")
logical_xor = binary(logical_xor_op, "logical_xor", "Return `x ^ y`.")
logical_not = unary(logical_not_op, "logical_not", "Return `~x`.")
is_nan = unary(is_nan_op, "is_nan", "Tell which elements are not a number.")
is_inf = unary(is_inf_op, "is_inf", "Tell which elements are infinite.")
is_finite = unary(is_finite_op, "is_finite", "Tell which elements are neither infinite nor NaN.")


# Choosing elements

_INTEGERS_BY_SIZE = {2: np.int16, 4: np.int32, 8: np.int64}


def keep_where(mask: Array, x: Array) -> Array:
    """`np.where(mask, x, 0)`, several times faster: as integers, all floats times 0 are 0."""
    bits, result = _INTEGERS_BY_SIZE[x.itemsize], buffers.like(x)
    np.multiply(x.view(bits), mask, result.view(bits))
    return result


def _select_rule(condition: Spec, x: Spec, y: Spec) -> Spec:
    return x.with_shape(broadcast_shapes(condition.shape, broadcast_shapes(x.shape, y.shape)))


@define_op(_select_rule, BOOL, ANY, ANY, elementwise=True)
def select(condition: Array, x: Array, y: Array) -> Array:
    is_large = type(x) is np.ndarray and x.size > 1000 and x.dtype.kind == "f"
    is_or_zero = is_large and not (y.ndim or y or np.signbit(y))
    if is_or_zero and np.broadcast(condition, x).shape == x.shape:
        return keep_where(condition, x)
    return np.where(condition, x, y)


@select.gradient
def _(call: Call, grad: Tensor) -> Gradients:
    condition, x, y = call.inputs
    return (
        None,
        lambda: sum_like(select(condition, grad, 0), x),
        lambda: sum_like(select(condition, 0, grad), y),
    )


def _where_rule(condition: Spec, x: Spec, y: Spec) -> Spec:
    shape = merge(x.shape, y.shape, "the shapes of x and y")
    if condition.shape is not None and len(condition.shape) == 1 and shape:
        merge(condition.shape, shape[:1], "the numbers of conditions and rows")
    elif condition.shape and shape is not None:
        shape = merge(condition.shape, shape, "the shapes of the condition and x")
    return x.with_shape(shape)


@define_op(_where_rule, BOOL, ANY, ANY, name="Where")
def where_op(condition: Array, x: Array, y: Array) -> Array:
    return np.where(condition.reshape(condition.shape + (1,) * (x.ndim - condition.ndim)), x, y)


@where_op.gradient
def _(call: Call, grad: Tensor) -> Gradients:
    nothing = zeros_like(grad)
    return None, where_op(call.input, grad, nothing), where_op(call.input, nothing, grad)


@define_op(lambda x: Spec(dtypes.int64, (None, None if x.shape is None else len(x.shape))), ANY)
def _coordinates(condition: Array) -> Array:
    return np.argwhere(condition).astype(np.int64, order="C")


def where(
    condition: TensorLike,
    x: TensorLike | None = None,
    y: TensorLike | None = None,
    name: str | None = None,
) -> Tensor:
    """Take `x` where `condition` holds and `y` elsewhere. A vector of conditions picks rows.

    Without `x` and `y`, list the coordinates at which it holds.
    """
    if (x is None) != (y is None):
        raise blame("Where", ValueError("give both x and y, or neither"))
    return _coordinates(condition, name=name) if x is None else where_op(condition, x, y, name=name)


def where_v2(
    condition: TensorLike,
    x: TensorLike | None = None,
    y: TensorLike | None = None,
    name: str | None = None,
) -> Tensor:
    """Like `where`, but the three inputs broadcast as in NumPy."""
    if x is None or y is None:
        return where(condition, x, y, name)
    return select(condition, x, y, name=name)


# Arithmetic in which a zero means "leave this out", although `0 * inf` and `0 * NaN` are NaN.
#
# A loss with the weight zero must not count, whatever it is. Nor must a slope whose gradient is
# zero: in `where(x > 0, sqrt(x), 0)`, the roots that are not chosen have infinite slopes, or none.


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
zeros_or_product = universal_op(_symmetric, broadcasting, FLOAT, FLOAT, name="ZerosOrProduct")


@zero_or_product.gradient
@zeros_or_product.gradient
def _(call: Call, grad: Tensor) -> Gradients:
    """What a zero has left out gets no gradient, not even from an infinite one."""
    x, y = call.inputs
    return (lambda: sum_like(call.op(grad, y), x), lambda: sum_like(zeros_or_product(grad, x), y))


@zero_or_quotient.gradient
def _(call: Call, grad: Tensor) -> Gradients:
    x, y = call.inputs
    for_x = zero_or_quotient(grad, y)
    return lambda: sum_like(for_x, x), lambda: sum_like(-zeros_or_product(for_x, call.output), y)
