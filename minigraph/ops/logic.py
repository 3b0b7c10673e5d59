"""Comparisons, logic, and choosing elements by a condition."""

from typing import Any

import numpy as np

from minigraph.core import dtypes
from minigraph.core.errors import blame
from minigraph.core.kinds import ANY, BOOL, FLOAT, NUMBER
from minigraph.core.op import Call, define_op
from minigraph.core.spec import Array, Spec, merge
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops.constants import zeros_like
from minigraph.ops.elementwise import universal_op
from minigraph.ops.masking import keep_where
from minigraph.ops.rules import broadcast_shapes, predicate
from minigraph.ops.shapes import sum_like

_equal = universal_op(np.equal, predicate, ANY, ANY)
_not_equal = universal_op(np.not_equal, predicate, ANY, ANY)
_less = universal_op(np.less, predicate, NUMBER, NUMBER)
_less_equal = universal_op(np.less_equal, predicate, NUMBER, NUMBER)
_greater = universal_op(np.greater, predicate, NUMBER, NUMBER)
_greater_equal = universal_op(np.greater_equal, predicate, NUMBER, NUMBER)
_logical_and = universal_op(np.logical_and, predicate, BOOL, BOOL)
_logical_or = universal_op(np.logical_or, predicate, BOOL, BOOL)
_logical_xor = universal_op(np.logical_xor, predicate, BOOL, BOOL)
_logical_not = universal_op(np.logical_not, predicate, BOOL)
_is_nan = universal_op(np.isnan, predicate, FLOAT, name="IsNan")
_is_inf = universal_op(np.isinf, predicate, FLOAT, name="IsInf")
_is_finite = universal_op(np.isfinite, predicate, FLOAT, name="IsFinite")


def equal(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Compare values, element by element. `x == y` only asks if they are one object."""
    return _equal(x, y, name=name)


def not_equal(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Tell where the elements differ."""
    return _not_equal(x, y, name=name)


def less(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return `x < y`."""
    return _less(x, y, name=name)


def less_equal(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return `x <= y`."""
    return _less_equal(x, y, name=name)


def greater(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return `x > y`."""
    return _greater(x, y, name=name)


def greater_equal(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return `x >= y`."""
    return _greater_equal(x, y, name=name)


def logical_and(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return `x & y`."""
    return _logical_and(x, y, name=name)


def logical_or(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return `x | y`."""
    return _logical_or(x, y, name=name)


def logical_xor(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return `x ^ y`."""
    return _logical_xor(x, y, name=name)


def logical_not(x: TensorLike, name: str | None = None) -> Tensor:
    """Return `~x`."""
    return _logical_not(x, name=name)


def is_nan(x: TensorLike, name: str | None = None) -> Tensor:
    """Tell which elements are not a number."""
    return _is_nan(x, name=name)


def is_inf(x: TensorLike, name: str | None = None) -> Tensor:
    """Tell which elements are infinite."""
    return _is_inf(x, name=name)


def is_finite(x: TensorLike, name: str | None = None) -> Tensor:
    """Tell which elements are neither infinite nor NaN."""
    return _is_finite(x, name=name)


def _select_rule(condition: Spec, x: Spec, y: Spec) -> Spec:
    return x.with_shape(broadcast_shapes(condition.shape, broadcast_shapes(x.shape, y.shape)))


@define_op(_select_rule, BOOL, ANY, ANY, elementwise=True)
def select(condition: Array, x: Array, y: Array) -> Array:
    is_large = type(x) is np.ndarray and x.size > 1000
    if is_large and x.shape == condition.shape and x.dtype.kind == "f" and _is_plain_zero(y):
        return keep_where(condition, x)
    return np.where(condition, x, y)


def _is_plain_zero(y: Array) -> bool:
    return not (y.ndim or y or np.signbit(y))


@select.gradient
def _(call: Call, grad: Tensor) -> Any:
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


@define_op(_where_rule, BOOL, ANY, ANY)
def _where(condition: Array, x: Array, y: Array) -> Array:
    return np.where(condition.reshape(condition.shape + (1,) * (x.ndim - condition.ndim)), x, y)


@_where.gradient
def _(call: Call, grad: Tensor) -> Any:
    nothing = zeros_like(grad)
    return None, _where(call.input, grad, nothing), _where(call.input, nothing, grad)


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
    return _coordinates(condition, name=name) if x is None else _where(condition, x, y, name=name)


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
