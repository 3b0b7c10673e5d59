"""Ops that combine the elements along some axes."""

import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from minigraph.annotations import Integer, Integers
from minigraph.core import dtypes
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.dtypes import DType, DTypeLike, as_dtype
from minigraph.core.errors import blame
from minigraph.core.kinds import BOOL, FLOAT, LIKE, NUMBER
from minigraph.core.op import Call, define_op
from minigraph.core.spec import Array, Spec
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops.arguments import either_name, static_int, static_ints
from minigraph.ops.identity import cast
from minigraph.ops.logic import equal, select
from minigraph.ops.rules import along_axis, positive_axis, replace_axis, shaped_like_second
from minigraph.ops.summation import widen
from minigraph.ops.unary import abs_, exp, sqrt, square

Axes = tuple[int, ...] | None  # None is all of them.


def _reduction_rule(x: Spec, axes: Axes, keepdims: bool) -> Spec:
    if x.shape is None:
        return x.with_shape(() if axes is None and not keepdims else None)
    rank = len(x.shape)
    gone = list(range(rank)) if axes is None else [positive_axis(axis, rank) for axis in axes]
    if len(set(gone)) < len(gone):
        raise ValueError(f"the axes {axes} name one axis twice")
    kept = [(axis, size) for axis, size in enumerate(x.shape) if keepdims or axis not in gone]
    return x.with_shape(tuple(1 if axis in gone else size for axis, size in kept))


def _count(shape: tuple[int, ...], axes: Axes) -> int:
    return math.prod(shape if axes is None else [shape[axis] for axis in axes])


@define_op(shaped_like_second, FLOAT, LIKE)
def _spread(reduced: Array, like: Array, axes: Axes, keepdims: bool, mean: bool = False) -> Array:
    """Give each element of `like` the value that it was reduced into, or its share of that."""
    if mean:
        reduced = (widen(reduced) / _count(like.shape, axes)).astype(reduced.dtype)
    if axes is not None and not keepdims:
        reduced = np.expand_dims(reduced, axes)
    return np.full(like.shape, reduced)


@_spread.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    reduce = _reduce_mean if call.attributes.get("mean") else _reduce_sum
    return reduce(grad, axes=call.attributes["axes"], keepdims=call.attributes["keepdims"])


@define_op(_reduction_rule, NUMBER)
def _reduce_sum(x: Array, axes: Axes, keepdims: bool) -> Array:
    wide = widen(x)
    return wide.sum(axes, wide.dtype, keepdims=keepdims).astype(x.dtype, copy=False)


@_reduce_sum.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return _spread(grad, call.input, **call.attributes)


@define_op(_reduction_rule, NUMBER)
def _reduce_mean(x: Array, axes: Axes, keepdims: bool) -> Array:
    total, count = widen(x).sum(axes, keepdims=keepdims), _count(x.shape, axes)
    mean = total / count if x.dtype.kind == "f" else np.sign(total) * (abs(total) // count)
    return mean.astype(x.dtype, copy=False)


@_reduce_mean.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return _spread(grad, call.input, mean=True, **call.attributes)


@define_op(_reduction_rule, NUMBER)
def _reduce_prod(x: Array, axes: Axes, keepdims: bool) -> Array:
    return x.prod(axes, x.dtype, keepdims=keepdims)


@_reduce_prod.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    """Each element's slope is the product of the others, which a zero cannot divide out."""
    x, axes = call.input, call.attributes["axes"]
    is_zero = equal(x, 0)
    nonzero, zeros = select(is_zero, 1, x), select(is_zero, x, 0)
    count = _reduce_sum(cast(is_zero, dtypes.int32), axes=axes, keepdims=True)
    # Of two zeros, each has the other as a factor, and a second derivative must see that.
    other_zero = select(equal(count, 2), _reduce_sum(zeros, axes=axes, keepdims=True) - zeros, 0)
    at_zero = _reduce_prod(nonzero, axes=axes, keepdims=True) * select(
        equal(count, 1), 1, other_zero
    )
    others = select(is_zero, at_zero, _spread(call.output, x, **call.attributes) / nonzero)
    return _spread(grad, x, **call.attributes) * others


@define_op(_reduction_rule, NUMBER)
def _reduce_max(x: Array, axes: Axes, keepdims: bool) -> Array:
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    return x.max(axes, keepdims=keepdims, initial=lowest)


@define_op(_reduction_rule, NUMBER)
def _reduce_min(x: Array, axes: Axes, keepdims: bool) -> Array:
    highest = np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).max
    return x.min(axes, keepdims=keepdims, initial=highest)


@_reduce_max.gradient
@_reduce_min.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    x, attributes = call.input, call.attributes
    winners = cast(equal(x, _spread(call.output, x, **attributes)), x.dtype)
    return winners * _spread(grad / _reduce_sum(winners, **attributes), x, **attributes)


@define_op(_reduction_rule, FLOAT)
def _reduce_logsumexp(x: Array, axes: Axes, keepdims: bool) -> Array:
    top = np.maximum.reduce(x, axes, keepdims=True, initial=-np.inf)
    top = np.where(np.isfinite(top), top, 0)
    result = np.log(np.add.reduce(np.exp(widen(x) - top), axes, keepdims=True)) + top
    return (result if keepdims else np.squeeze(result, axes)).astype(x.dtype, copy=False)


@_reduce_logsumexp.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    x, attributes = call.input, call.attributes
    return _spread(grad, x, **attributes) * exp(x - _spread(call.output, x, **attributes))


@define_op(_reduction_rule, BOOL)
def _reduce_all(x: Array, axes: Axes, keepdims: bool) -> Array | np.bool_:
    return x.all(axes, keepdims=keepdims)


@define_op(_reduction_rule, BOOL)
def _reduce_any(x: Array, axes: Axes, keepdims: bool) -> Array | np.bool_:
    return x.any(axes, keepdims=keepdims)


class Reduction(Protocol):
    """The signature that the `reduce_` functions share."""

    def __call__(
        self,
        input_tensor: TensorLike,
        axis: Integers | None = None,
        keepdims: bool | None = None,
        name: str | None = None,
        reduction_indices: Integers | None = None,
        keep_dims: bool | None = None,
    ) -> Tensor: ...


def _public(op: Callable[..., Tensor], title: str, result: str) -> Reduction:
    def reduce(
        input_tensor: TensorLike,
        axis: Integers | None = None,
        keepdims: bool | None = None,
        name: str | None = None,
        reduction_indices: Integers | None = None,
        keep_dims: bool | None = None,
    ) -> Tensor:
        axis = either_name(title, axis=axis, reduction_indices=reduction_indices)
        keepdims = bool(either_name(title, keepdims=keepdims, keep_dims=keep_dims))
        axes = None if axis is None else static_ints(title, "axis", axis)
        return op(input_tensor, axes=axes, keepdims=keepdims, name=name)

    reduce.__name__ = reduce.__qualname__ = title
    reduce.__doc__ = f"Return {result} along one axis, a list of them, or all."
    return reduce


reduce_sum = _public(_reduce_sum, "reduce_sum", "the sum")
reduce_mean = _public(_reduce_mean, "reduce_mean", "the mean (of integers, cut towards zero)")
reduce_prod = _public(_reduce_prod, "reduce_prod", "the product")
reduce_max = _public(_reduce_max, "reduce_max", "the maximum (ties share the gradient)")
reduce_min = _public(_reduce_min, "reduce_min", "the minimum (ties share the gradient)")
reduce_logsumexp = _public(_reduce_logsumexp, "reduce_logsumexp", "`log(sum(exp(x)))`, stably,")
reduce_all = _public(_reduce_all, "reduce_all", "whether all are true")
reduce_any = _public(_reduce_any, "reduce_any", "whether any is true")


def _position_rule(x: Spec, axis: int, dtype: DType) -> Spec:
    return Spec(dtype, None if x.shape is None else replace_axis(x.shape, axis))


@define_op(_position_rule, NUMBER)
def _arg_max(x: Array, axis: int, dtype: DType) -> Array:
    return x.argmax(axis).astype(dtype.numpy)


@define_op(_position_rule, NUMBER)
def _arg_min(x: Array, axis: int, dtype: DType) -> Array:
    return x.argmin(axis).astype(dtype.numpy)


def argmax(
    input: TensorLike,
    axis: Integer | None = None,
    name: str | None = None,
    dimension: Integer | None = None,
    output_type: DTypeLike = dtypes.int64,
) -> Tensor:
    """Return the position of the first maximum along `axis`, which is 0 unless given."""
    axis = static_int("ArgMax", "axis", either_name("ArgMax", 0, axis=axis, dimension=dimension))
    return _arg_max(input, axis=axis, dtype=as_dtype(output_type, "ArgMax"), name=name)


def argmin(
    input: TensorLike,
    axis: Integer | None = None,
    name: str | None = None,
    dimension: Integer | None = None,
    output_type: DTypeLike = dtypes.int64,
) -> Tensor:
    """Return the position of the first minimum along `axis`, which is 0 unless given."""
    axis = static_int("ArgMin", "axis", either_name("ArgMin", 0, axis=axis, dimension=dimension))
    return _arg_min(input, axis=axis, dtype=as_dtype(output_type, "ArgMin"), name=name)


@define_op(along_axis, NUMBER)
def _cumsum(x: Array, axis: int, exclusive: bool, reverse: bool) -> Array:
    result = np.zeros_like(x)
    source, target = (np.moveaxis(a, axis, 0)[:: -1 if reverse else 1] for a in (x, result))
    if exclusive:
        source, target = source[:-1], target[1:]
    np.cumsum(source, 0, x.dtype, out=target)
    return result


@_cumsum.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    options = call.attributes
    return cumsum(grad, options["axis"], options["exclusive"], not options["reverse"])


def cumsum(
    x: TensorLike,
    axis: Integer = 0,
    exclusive: bool = False,
    reverse: bool = False,
    name: str | None = None,
) -> Tensor:
    """Return running sums: without the element itself if `exclusive`, from the end if `reverse`."""
    axis = static_int("Cumsum", "axis", axis)
    return _cumsum(x, axis=axis, exclusive=exclusive, reverse=reverse, name=name)


def norm(
    tensor: TensorLike,
    ord: Any = "euclidean",
    axis: Integers | None = None,
    keepdims: bool | None = None,
    name: str | None = None,
    keep_dims: bool | None = None,
) -> Tensor:
    """Return a vector norm of any positive order, or the Frobenius norm over two axes."""
    x, keepdims = (
        convert_to_tensor(tensor),
        either_name("norm", keepdims=keepdims, keep_dims=keep_dims),
    )
    euclidean = ord in ("euclidean", "fro")
    if not euclidean and (isinstance(ord, str) or ord <= 0 or np.asarray(axis).size > 1):
        raise blame("norm", ValueError(f"ord={ord!r} is not supported with axis={axis!r}"))
    if euclidean or ord == 2:
        return sqrt(reduce_sum(square(x), axis, keepdims), name)
    if ord in (1, np.inf):
        return (reduce_sum if ord == 1 else reduce_max)(abs_(x), axis, keepdims, name)
    return reduce_sum(abs_(x) ** ord, axis, keepdims) ** (1 / ord)
