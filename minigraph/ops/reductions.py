"""Ops that combine the elements along some axes: sums, extremes, products and norms.

Long sums drift, and long products overflow on the way to a result that fits. The kernels avoid
both. Each gradient spreads the incoming one back over the elements that were combined.
"""

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np

from minigraph.core import dtypes
from minigraph.core.annotations import Integer, Integers
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.dtypes import DType, DTypeLike, as_dtype
from minigraph.core.errors import blame
from minigraph.core.op import Call, define_op
from minigraph.core.scopes import name_scope
from minigraph.core.spec import BOOL, FLOAT, INDEX, LIKE, NUMBER, Array, Spec, is_on_gpu
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops import buffers, rules
from minigraph.ops.arithmetic import maximum, multiply
from minigraph.ops.constants import ones_like
from minigraph.ops.identity import at_least_float32, cast, identity, stop_gradient
from minigraph.ops.logic import equal, is_finite, is_nan, select, zero_or_product, zeros_or_product
from minigraph.ops.rules import Gradients
from minigraph.ops.shapes import reshape, reshape_like, sum_like
from minigraph.ops.summation import add_up, extreme, for_sums, log_sum_exp, widen
from minigraph.ops.unary import abs_, exp

Axes = tuple[int, ...] | None  # None is all of them.


def _reduction_rule(x: Spec, axes: Axes, keepdims: bool) -> Spec:
    if x.shape is None:
        return x.with_shape(() if axes is None and not keepdims else None)
    rank = len(x.shape)
    gone = list(range(rank)) if axes is None else [rules.positive_axis(axis, rank) for axis in axes]
    if len(set(gone)) < len(gone):
        raise ValueError(f"the axes {axes} name one axis twice")
    kept = [(axis, size) for axis, size in enumerate(x.shape) if keepdims or axis not in gone]
    return x.with_shape(tuple(1 if axis in gone else size for axis, size in kept))


def _count(shape: tuple[int, ...], axes: Axes) -> int:
    return math.prod(shape if axes is None else [shape[axis] for axis in axes])


@define_op(rules.shaped_like_second, FLOAT, LIKE)
def spread(reduced: Array, like: Array, axes: Axes, keepdims: bool, mean: bool = False) -> Array:
    """Give each element of `like` the value that it was reduced into, or its share of that."""
    if mean:
        reduced = (widen(reduced) / _count(like.shape, axes)).astype(reduced.dtype)
    if axes is not None and not keepdims:
        reduced = np.expand_dims(reduced, axes)
    return buffers.full(like.shape, reduced, reduced.dtype, reduced)


@spread.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    reduce = reduce_mean_op if call.attributes.get("mean") else reduce_sum_op
    return reduce(grad, axes=call.attributes["axes"], keepdims=call.attributes["keepdims"])


# Sums and means


def _divided_sum(x: Array, axes: Axes, keepdims: bool, divisor: int) -> Array:
    """Return `sum(x) / divisor` for floats, even if the sum overflows on the way."""
    result = add_up(x, axes, keepdims) / divisor
    # A quick look is enough on the CPU. On the GPU, to look is to wait for it.
    if is_on_gpu(x) or not math.isfinite(np.vdot(result, result) if result.ndim else result):
        unit = 2.0 ** _count(x.shape, axes).bit_length()
        again = add_up(widen(x) / unit, axes, keepdims) / divisor * unit
        result = np.where(np.isfinite(result), result, again)
    return result.astype(x.dtype, copy=False)


@define_op(_reduction_rule, NUMBER, name="ReduceSum")
def reduce_sum_op(x: Array, axes: Axes, keepdims: bool) -> Array:
    return _divided_sum(x, axes, keepdims, 1) if x.dtype.kind == "f" else add_up(x, axes, keepdims)


reduce_sum_op.gradient(lambda call, grad: spread(grad, call.input, **call.attributes))


@define_op(_reduction_rule, NUMBER, name="ReduceMean")
def reduce_mean_op(x: Array, axes: Axes, keepdims: bool) -> Array:
    count = _count(x.shape, axes)
    if x.dtype.kind == "f":
        return _divided_sum(x, axes, keepdims, count)
    # A sum of int64 may not fit, but that of the quotients and that of the remainders do.
    wholes, rests = (add_up(part, axes, keepdims) for part in np.divmod(x.astype(np.int64), count))
    below = wholes + rests // count
    return (below + ((below < 0) & (rests % count > 0))).astype(x.dtype)


reduce_mean_op.gradient(lambda call, grad: spread(grad, call.input, mean=True, **call.attributes))


# Products. Setting powers of two aside keeps a long one in range, and changes no digit.


@define_op(lambda x, axes: Spec(dtypes.int32, x.shape), FLOAT)
def balancing_exponents(x: Array, axes: Axes) -> Array:
    """Return the `e` for which the running product of `x / 2 ** e` along `axes` stays near one."""
    along = sorted(range(x.ndim) if axes is None else [axis % x.ndim for axis in axes])
    first = list(range(len(along)))
    logs = np.moveaxis(np.log2(np.abs(x), dtype=np.float64), along, first)
    rows = logs.reshape(math.prod(logs.shape[: len(along)]), *logs.shape[len(along) :])
    running = np.where(np.isfinite(rows), rows, 0).cumsum(0).round()
    before = np.concatenate([np.zeros_like(running[:1]), running[:-1]])
    exponents = (running - before).reshape(logs.shape)
    return np.moveaxis(exponents, first, along).astype(np.int32, order="C")


@define_op(rules.broadcasting, FLOAT, INDEX, elementwise=True)
def times_power_of_two(x: Array, exponents: Array) -> Array:
    return np.ldexp(x, exponents)


@times_power_of_two.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return sum_like(times_power_of_two(grad, call.inputs[1]), call.input)


@define_op(_reduction_rule, NUMBER, name="ReduceProd")
def reduce_prod_op(x: Array, axes: Axes, keepdims: bool) -> Array:
    if x.dtype.kind != "f":
        return x.prod(axes, x.dtype, keepdims=keepdims)
    exponents = balancing_exponents.kernel(x, axes)
    near_one = np.ldexp(x, -exponents).prod(axes, np.float64, keepdims=keepdims)
    return np.ldexp(near_one, exponents.sum(axes, keepdims=keepdims)).astype(x.dtype)


@reduce_prod_op.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    """Each element's slope is the product of the others, which may fit if the whole does not."""
    x, axes = call.input, call.attributes["axes"]
    exponents = balancing_exponents(x, axes=axes)
    near_one = _product_of_others(times_power_of_two(x, -exponents), axes)
    of_others = reduce_sum_op(exponents, axes=axes, keepdims=True) - exponents
    slope = times_power_of_two(near_one, of_others)
    return zero_or_product(spread(grad, x, **call.attributes), slope)


def _product_of_others(x: Tensor, axes: Axes) -> Tensor:
    """Multiply those before each element by those after it, from the last axis to the first."""
    if axes is None:
        return reshape_like(_product_of_others(reshape(x, [-1]), (0,)), x)
    product = ones_like(x)
    for axis in sorted(axes, key=lambda axis: (axis < 0, axis), reverse=True):
        product *= cumprod(x, axis, exclusive=True) * cumprod(x, axis, exclusive=True, reverse=True)
        x = reduce_prod_op(x, axes=(axis,), keepdims=True)
    return product


# Extremes: the largest and the smallest, a smooth maximum, and their twins for booleans


@define_op(_reduction_rule, NUMBER, name="ReduceMax")
def reduce_max_op(x: Array, axes: Axes, keepdims: bool) -> Array:
    return extreme(x, True, axes, keepdims)


@define_op(_reduction_rule, NUMBER, name="ReduceMin")
def reduce_min_op(x: Array, axes: Axes, keepdims: bool) -> Array:
    return extreme(x, False, axes, keepdims)


@reduce_max_op.gradient
@reduce_min_op.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    x, attributes = call.input, call.attributes
    wins = equal(x, spread(call.output, x, **attributes)) | is_nan(x)
    wide = at_least_float32(grad)
    share = cast(wide / reduce_sum_op(cast(wins, wide.dtype), **attributes), x.dtype)
    return select(wins, spread(share, x, **attributes), 0)


@define_op(_reduction_rule, FLOAT, name="ReduceLogsumexp")
def reduce_logsumexp_op(x: Array, axes: Axes, keepdims: bool) -> Array:
    top = extreme(x, True, axes, True)
    result = np.where(np.isfinite(top), log_sum_exp(widen(x) - top, axes) + top, top)
    return (result if keepdims else np.squeeze(result, axes)).astype(x.dtype, copy=False)


@reduce_logsumexp_op.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    """The slope is a softmax. `exp(x - output)` would magnify the rounding of a large output.

    The maximum keeps its gradient, which gives a second derivative the second round of `balanced`.
    """
    x, axes = at_least_float32(call.input), call.attributes["axes"]
    powers = exp(x - reduce_max_op(x, axes=axes, keepdims=True))
    shares = cast(powers / reduce_sum_op(powers, axes=axes, keepdims=True), grad.dtype)
    return zero_or_product(spread(grad, x, **call.attributes), shares)


@define_op(_reduction_rule, BOOL, name="ReduceAll")
def reduce_all_op(x: Array, axes: Axes, keepdims: bool) -> Array | np.bool_:
    return x.all(axes, keepdims=keepdims)


@define_op(_reduction_rule, BOOL, name="ReduceAny")
def reduce_any_op(x: Array, axes: Axes, keepdims: bool) -> Array | np.bool_:
    return x.any(axes, keepdims=keepdims)


# The public functions of all those, which differ only in their op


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
        axis = rules.either_name(title, axis=axis, reduction_indices=reduction_indices)
        keepdims = bool(rules.either_name(title, keepdims=keepdims, keep_dims=keep_dims))
        axes = None if axis is None else rules.static_ints(title, "axis", axis)
        return op(input_tensor, axes=axes, keepdims=keepdims, name=name)

    reduce.__name__ = reduce.__qualname__ = title
    reduce.__doc__ = f"Return {result} along one axis, a list of them, or all."
    return reduce


def _mean(x: TensorLike, **attributes: Axes | bool | str) -> Tensor:
    x = convert_to_tensor(x)
    return reduce_mean_op(x if x.dtype.is_floating else cast(x, dtypes.float64), **attributes)


reduce_sum = _public(reduce_sum_op, "reduce_sum", "the sum")
reduce_sum.__doc__ = f"""{reduce_sum.__doc__}

Integers keep their dtype, and so may wrap around. The method `x.sum()` adds them up in int64.

>>> with mg.eager_mode():
...     print(mg.reduce_sum([[1, 2], [3, 4]], axis=1).numpy())
[3 7]
"""
reduce_mean = _public(_mean, "reduce_mean", "the mean (of integers or booleans, as float64)")
same_dtype_mean = _public(reduce_mean_op, "reduce_mean", "the mean (of integers, cut towards zero)")
reduce_prod = _public(reduce_prod_op, "reduce_prod", "the product")
reduce_max = _public(reduce_max_op, "reduce_max", "the maximum (ties share the gradient)")
reduce_min = _public(reduce_min_op, "reduce_min", "the minimum (ties share the gradient)")
reduce_logsumexp = _public(reduce_logsumexp_op, "reduce_logsumexp", "`log(sum(exp(x)))`, stably,")
reduce_all = _public(reduce_all_op, "reduce_all", "whether all are true")
reduce_any = _public(reduce_any_op, "reduce_any", "whether any is true")


def count_nonzero(
    input_tensor: TensorLike | None = None,
    axis: Integers | None = None,
    keepdims: bool | None = None,
    dtype: DTypeLike = dtypes.int64,
    name: str | None = None,
    reduction_indices: Integers | None = None,
    keep_dims: bool | None = None,
    input: TensorLike | None = None,
) -> Tensor:
    """Count the elements that are not zero along one axis, a list of them, or all."""
    x = rules.either_name("count_nonzero", input_tensor=input_tensor, input=input)
    with name_scope(name, "count_nonzero", [x]) as scope:
        ones = cast(cast(x, dtypes.bool), dtypes.int64)
        count = reduce_sum(ones, axis, keepdims, None, reduction_indices, keep_dims)
        return identity(cast(count, dtype), scope)


# The positions of extremes


def _position_rule(x: Spec, axis: int, dtype: DType) -> Spec:
    return Spec(dtype, rules.replace_axis(x.shape, axis))


@define_op(_position_rule, NUMBER, name="ArgMax")
def arg_max_op(x: Array, axis: int, dtype: DType) -> Array:
    return x.argmax(axis).astype(dtype.numpy)


@define_op(_position_rule, NUMBER, name="ArgMin")
def arg_min_op(x: Array, axis: int, dtype: DType) -> Array:
    return x.argmin(axis).astype(dtype.numpy)


def argmax(
    input: TensorLike,
    axis: Integer | None = None,
    name: str | None = None,
    dimension: Integer | None = None,
    output_type: DTypeLike = dtypes.int64,
) -> Tensor:
    """Return the position of the first maximum along `axis`, which is 0 unless given.

    >>> with mg.eager_mode():
    ...     print(mg.argmax([[1, 9], [7, 2]], axis=1).numpy())
    [1 0]
    """
    axis = rules.either_name("ArgMax", 0, axis=axis, dimension=dimension)
    along = rules.static_int("ArgMax", "axis", axis)
    return arg_max_op(input, axis=along, dtype=as_dtype(output_type, "ArgMax"), name=name)


def argmin(
    input: TensorLike,
    axis: Integer | None = None,
    name: str | None = None,
    dimension: Integer | None = None,
    output_type: DTypeLike = dtypes.int64,
) -> Tensor:
    """Return the position of the first minimum along `axis`, which is 0 unless given."""
    axis = rules.either_name("ArgMin", 0, axis=axis, dimension=dimension)
    along = rules.static_int("ArgMin", "axis", axis)
    return arg_min_op(input, axis=along, dtype=as_dtype(output_type, "ArgMin"), name=name)


# Running sums and products

_WIDE = 512  # Elements in a row, for which a turn of a Python loop costs little.


def _in_order(x: Array, axis: int, reverse: bool) -> Array:
    """Return a view whose rows are the steps."""
    return x.swapaxes(0, axis)[:: -1 if reverse else 1]


@define_op(rules.along_axis, NUMBER, name="Cumsum")
def cumsum_op(x: Array, axis: int, exclusive: bool, reverse: bool) -> Array:
    result = buffers.full(x.shape, 0, x.dtype, x)
    source, target = _in_order(x, axis, reverse), _in_order(result, axis, reverse)
    if exclusive:
        source, target = source[:-1], target[1:]
    if is_on_gpu(x) or math.prod(x.shape[axis:][1:]) < _WIDE:
        target[...] = source.cumsum(0, for_sums(x.dtype))
    else:  # `cumsum` would take one column after another, and one element at a time.
        total = np.zeros(source.shape[1:], for_sums(x.dtype))
        for step, row in enumerate(source):
            total += row
            target[step] = total
    return result


@cumsum_op.gradient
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
    axis = rules.static_int("Cumsum", "axis", axis)
    return cumsum_op(x, axis=axis, exclusive=exclusive, reverse=reverse, name=name)


@define_op(rules.along_axis, NUMBER)
def exclusive_cumprod(x: Array, axis: int, reverse: bool) -> Array:
    """`y[0] = 1`, and `y[i + 1] = x[i] * y[i]`."""
    y = np.ones_like(x)
    _in_order(y, axis, reverse)[1:] = _in_order(x, axis, reverse)[:-1].cumprod(0, for_sums(x.dtype))
    return y


@define_op(rules.like_input, FLOAT, FLOAT)
def recurrence(x: Array, terms: Array, axis: int, reverse: bool) -> Array:
    """`y[0] = 0`, and `y[i + 1] = x[i] * y[i] + terms[i]`."""
    result = np.zeros_like(x, for_sums(x.dtype))
    y, factors, terms = (_in_order(array, axis, reverse) for array in (result, x, terms))
    for i in range(len(y) - 1):
        y[i + 1] = np.where(y[i] == 0, 0, factors[i] * y[i]) + terms[i]  # Even if a factor is inf.
    return result.astype(x.dtype)


@exclusive_cumprod.gradient
@recurrence.gradient
def _(call: Call, grad: Tensor) -> Gradients:
    """What reaches each `y[i + 1]` obeys the same recurrence, from the other end.

    This divides by nothing, and so is right at zeros, to any order.
    """
    axis, reverse = call.attributes["axis"], call.attributes["reverse"]
    reaching = recurrence(call.input, grad, axis=axis, reverse=not reverse)
    return lambda: zeros_or_product(reaching, call.output), reaching


def cumprod(
    x: TensorLike,
    axis: Integer = 0,
    exclusive: bool = False,
    reverse: bool = False,
    name: str | None = None,
) -> Tensor:
    """Return running products. `exclusive` and `reverse` are as for `cumsum`."""
    x, axis = convert_to_tensor(x), rules.static_int("cumprod", "axis", axis)
    before = exclusive_cumprod(x, axis=axis, reverse=reverse, name=name if exclusive else None)
    return before if exclusive else multiply(before, x, name)


# Norms. A length may fit a dtype that the squares of the elements do not.


def _norm_rule(x: Spec, axes: Axes, keepdims: bool) -> Spec:
    return Spec(dtypes.float64, _reduction_rule(x, axes, keepdims).shape)


@define_op(_norm_rule, FLOAT, name="EuclideanNorm")
def euclidean_norm_op(x: Array, axes: Axes, keepdims: bool) -> Array:
    squares = np.square(widen(x))
    sums, limits = add_up(squares, axes, keepdims), np.finfo(squares.dtype)
    lengths = np.sqrt(sums, dtype=np.float64)
    if (out_of_range := (sums < limits.tiny / limits.eps) | (sums == np.inf)).any():
        # `hypot(a, b)` is `sqrt(a * a + b * b)` without the squares, and is slow.
        careful = np.hypot.reduce(x, axes, np.float64, initial=0).reshape(np.shape(sums))
        return np.where(out_of_range, careful, lengths)
    return lengths


@euclidean_norm_op.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    """The slope is the unit vector along `x`, and zero at the origin."""
    x, lengths = call.input, select(equal(call.output, 0), np.inf, call.output)
    direction = cast(x, dtypes.float64) / spread(lengths, x, **call.attributes)
    return cast(zero_or_product(spread(grad, x, **call.attributes), direction), x.dtype)


def euclidean_norm(x: TensorLike, axis: Integers | None = None, keepdims: bool = False) -> Tensor:
    """Return `sqrt(sum(x ** 2))` as float64, so that `x` can be divided by it however long."""
    axes = None if axis is None else rules.static_ints("norm", "axis", axis)
    return euclidean_norm_op(x, axes=axes, keepdims=keepdims)


def scaled(x: Tensor, factor: Tensor) -> Tensor:
    """Return `x * factor` in the dtype of `x`, for a factor that float16 may not hold."""
    wide = at_least_float32(x)
    return cast(wide * cast(factor, wide.dtype), x.dtype)


def norm(
    tensor: TensorLike,
    ord: float | str = "euclidean",
    axis: Integers | None = None,
    keepdims: bool | None = None,
    name: str | None = None,
    keep_dims: bool | None = None,
) -> Tensor:
    """Return a vector norm of any positive order, or the Frobenius norm over two axes.

    At the origin, where a norm has a corner, the gradient is zero.
    """
    x = convert_to_tensor(tensor)
    keepdims = bool(rules.either_name("norm", keepdims=keepdims, keep_dims=keep_dims))
    if ord in ("euclidean", "fro"):
        ord = 2
    elif isinstance(ord, str) or ord <= 0 or np.asarray(axis).size > 1:
        raise blame("norm", ValueError(f"ord={ord!r} is not supported with axis={axis!r}"))
    if ord == 1:
        return reduce_sum(abs_(x), axis, keepdims, name)
    if ord == np.inf:
        return maximum(reduce_max(abs_(x), axis, keepdims), 0, name)  # No elements give -inf.
    if ord == 2:
        length = euclidean_norm(x, axis, keepdims)
    else:
        length = _norm_of_order(abs_(cast(x, dtypes.float64)), ord, axis, keepdims)
    return identity(cast(length, x.dtype), name or "norm")


def _norm_of_order(sizes: Tensor, order: float, axis: Integers | None, keepdims: bool) -> Tensor:
    """In units of the largest element, no power overflows and not all of them underflow."""
    largest = stop_gradient(reduce_max(sizes, axis, True))
    unit = select(is_finite(largest) & (largest > 0), largest, 1)
    total = reduce_sum((sizes / unit) ** order, axis, keepdims)
    return select(equal(total, 0), 0, total ** (1 / order)) * reshape_like(unit, total)
