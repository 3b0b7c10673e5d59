"""Making tensors from a description: given values, one value repeated, ranges and one-hot rows."""

import math
from collections.abc import Sequence

import numpy as np

from minigraph.core import dtypes
from minigraph.core.annotations import Integer
from minigraph.core.arrays import QUIET, to_array
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.dtypes import DType, DTypeLike, as_dtype
from minigraph.core.errors import blame, blaming
from minigraph.core.mode import current_mode, use_mode_of
from minigraph.core.op import Call, define_op
from minigraph.core.spec import ANY, INDEX, LIKE, NUMBER, SIZES, Array, Kind, Spec, library_of
from minigraph.core.tensor import Operand, Tensor, TensorLike
from minigraph.core.tensor_shape import ShapeLike
from minigraph.core.transform import announce_value
from minigraph.ops import rules
from minigraph.ops.buffers import contiguous
from minigraph.ops.identity import cast
from minigraph.ops.shapes import shape as shape_of
from minigraph.ops.shapes import sum_like


def constant(
    value: TensorLike | str | bytes,
    dtype: DTypeLike | None = None,
    shape: ShapeLike = None,
    name: str | None = None,
    verify_shape: bool = False,
) -> Tensor:
    """Return a tensor with a copy of `value`. To fill `shape`, the last element is repeated.

    >>> with mg.eager_mode():
    ...     print(mg.constant([1.0, 2.0]))
    <Tensor shape=(2,) dtype=float32: [1. 2.]>
    """
    try:
        if isinstance(value, Operand):
            known = value.as_tensor().static_value()
            if known is None or (known.dtype == object and value.dtype is not dtypes.string):
                raise TypeError("this tensor has no value yet; use it as it is, or identity()")
            announce_value(value, "constant")
            value, dtype = known, dtype or value.dtype
        array = to_array(value, None if dtype is None else as_dtype(dtype).base_dtype)
        if shape is not None:
            array = _fit(array, rules.static_ints("constant", "shape", shape), verify_shape)
    except (TypeError, ValueError) as error:
        blame("constant", error)
        raise
    return current_mode().constant(array, name)


def _fit(array: Array, shape: tuple[int, ...], exactly: bool) -> Array:
    if array.shape == () and not exactly:
        return np.full(shape, array)
    missing = math.prod(shape) - array.size
    if missing < 0 or (missing and not array.size) or (exactly and array.shape != shape):
        raise ValueError(f"a value of the shape {array.shape} does not fit the shape {shape}")
    return (np.pad(array.ravel(), (0, missing), "edge") if missing else array).reshape(shape)


# One value, repeated


def _fill_rule(shape: Spec, value: Spec) -> Spec:
    rules.with_rank(value, 0, "the value")
    return value.with_shape(rules.sizes_in(shape))


_ELEMENT = Kind("a number, a boolean or a string", ANY.accepts | {dtypes.string}, tied=True)


@define_op(_fill_rule, SIZES, _ELEMENT, name="Fill")
def fill_op(shape: Array, value: Array) -> Array:
    return library_of(value).full(shape.tolist(), value, value.dtype)


fill_op.gradient(lambda call, grad: (None, sum_like(grad, call.inputs[1])))


def fill(dims: TensorLike, value: TensorLike | str | bytes, name: str | None = None) -> Tensor:
    """Return a tensor of the shape `dims` whose every element is `value`."""
    return fill_op(dims, value, name=name)


def zeros(shape: TensorLike, dtype: DTypeLike = dtypes.float32, name: str | None = None) -> Tensor:
    """Return a tensor of zeros, or of empty strings."""
    dtype = as_dtype(dtype, "Fill")
    zero = b"" if dtype is dtypes.string else np.zeros((), dtype.numpy)
    return fill_op(shape, zero, name=name or "zeros")


def ones(shape: TensorLike, dtype: DTypeLike = dtypes.float32, name: str | None = None) -> Tensor:
    """Return a tensor of ones."""
    return fill_op(shape, np.ones((), as_dtype(dtype, "Fill").numpy), name=name or "ones")


def _fill_like_rule(like: Spec, value: float, dtype: DType) -> Spec:
    if dtype is dtypes.string:
        raise TypeError("needs a dtype of numbers or booleans, but got string; pass `dtype`")
    return Spec(dtype, like.shape)


@define_op(_fill_like_rule, LIKE)
def fill_like(like: Array, value: float, dtype: DType) -> Array:
    return library_of(like).full(like.shape, value, dtype.numpy)


def _filled_like(like: TensorLike, value: int, dtype: DTypeLike | None, name: str) -> Tensor:
    like = convert_to_tensor(like)
    dtype = as_dtype(dtype or like.dtype, name).base_dtype
    if dtype is dtypes.string and value == 0:
        return zeros(shape_of(like), dtype, name)
    return fill_like(like, value=value, dtype=dtype, name=name)


def zeros_like(
    tensor: TensorLike,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    optimize: bool = True,
) -> Tensor:
    """Return zeros in the shape of `tensor`."""
    return _filled_like(tensor, 0, dtype, name or "zeros_like")


def ones_like(
    tensor: TensorLike,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    optimize: bool = True,
) -> Tensor:
    """Return ones in the shape of `tensor`."""
    return _filled_like(tensor, 1, dtype, name or "ones_like")


def with_zeros(call: Call, grads: Sequence[Tensor | None]) -> list[Tensor]:
    """Return the gradients of a call's outputs, with zeros for those that went unused."""
    return [zeros_like(y) if g is None else g for y, g in zip(call.outputs, grads, strict=True)]


# Evenly spaced numbers


def _count(start: Array, limit: Array, delta: Array) -> int:
    if delta == 0 or (limit < start if delta > 0 else limit > start):
        raise ValueError(f"steps of {delta} do not lead from {start} to {limit}")
    if start.dtype.kind != "f":  # Python's integers neither overflow nor round.
        return -((int(start) - int(limit)) // int(delta))
    steps = QUIET.copy().run(lambda: (limit - start) / delta)
    if math.isinf(steps):
        steps = float(limit) / float(delta) - float(start) / float(delta)
    if not math.isfinite(steps):
        raise ValueError(f"steps of {delta} never lead from {start} to {limit}")
    return math.ceil(steps)


def _unit(start: Array, stop: Array) -> int:
    """Return 2 if the distance between two floats overflows. That between their halves does not."""
    return 2 if math.isinf(stop.item() - start.item()) else 1


def _range_rule(start: Spec, limit: Spec, delta: Spec, count: int | None) -> Spec:
    for spec in (start, limit, delta):
        rules.with_rank(spec, 0, "each bound")
    return start.with_shape((count,))


@define_op(_range_rule, NUMBER, name="Range", differentiable=False, on_host=True)
def range_op(start: Array, limit: Array, delta: Array, count: int | None) -> Array:
    steps = np.arange(_count(start, limit, delta), dtype=np.int64)
    if start.dtype.kind != "f":  # An integer that wraps around on the way comes back.
        return (start + steps * delta).astype(start.dtype)
    unit = _unit(start, limit)
    return ((start / unit + steps * (delta / unit)) * unit).astype(start.dtype)


def range_(
    start: TensorLike,
    limit: TensorLike | None = None,
    delta: TensorLike = 1,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """Count from `start` up to, but without, `limit`. `range(n)` counts from zero."""
    bounds = (0, start, delta) if limit is None else (start, limit, delta)
    with use_mode_of(bounds):
        tensors = [convert_to_tensor(bound, preferred_dtype=dtype) for bound in bounds]
        widest = max((x.dtype for x in tensors), key=lambda d: (d.is_floating, d.size))
        tensors = [cast(bound, dtype or widest) for bound in bounds]
    values = (x.static_value() for x in tensors)
    known = [v for v in values if v is not None and v.dtype != object and v.shape == ()]
    with blaming("Range"):
        count = _count(*known) if len(known) == 3 else None
    return range_op(*tensors, count=count, name=name)


def _linspace_rule(start: Spec, stop: Spec, num: Spec) -> Spec:
    return start.with_shape(rules.sizes_in(num, least=1) or (None,))


@define_op(_linspace_rule, NUMBER, NUMBER, SIZES, differentiable=False, on_host=True)
def _linspace(start: Array, stop: Array, num: Array) -> Array:
    if start.dtype.kind != "f":
        raise TypeError("the bounds must be floats, as in linspace(0.0, 1.0, 5)")
    unit = _unit(start, stop)
    ends = start.item() / unit, stop.item() / unit
    return np.linspace(*ends, num.item(), dtype=start.dtype) * unit


def linspace(
    start: TensorLike, stop: TensorLike, num: TensorLike, name: str | None = None
) -> Tensor:
    """Return `num` evenly spaced numbers from `start` to `stop`, both included."""
    return _linspace(start, stop, num, name=name)


# Rows that are on in one place


def _one_hot_rule(indices: Spec, depth: Spec, on: Spec, off: Spec, axis: int) -> Spec:
    what = "each of depth, on_value and off_value"
    rules.with_rank(on, 0, what)
    rules.with_rank(off, 0, what)
    return on.with_shape(rules.insert_axis(indices.shape, axis, rules.size_in(depth, what)))


@define_op(_one_hot_rule, INDEX, SIZES, ANY, name="OneHot", differentiable=False)
def one_hot_op(indices: Array, depth: Array, on: Array, off: Array, axis: int) -> Array:
    classes = library_of(indices).arange(int(depth))
    hot: Array = np.where(np.expand_dims(indices, -1) == classes, on, off)
    return contiguous(np.moveaxis(hot, -1, axis))


def one_hot(
    indices: TensorLike,
    depth: TensorLike,
    on_value: TensorLike | None = None,
    off_value: TensorLike | None = None,
    axis: Integer | None = None,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """Turn each index into a vector that is on at that index. One out of range is all off.

    >>> with mg.eager_mode():
    ...     print(mg.one_hot(2, depth=4).numpy())
    [0. 0. 1. 0.]
    """
    with use_mode_of([indices, depth, on_value, off_value]):
        given = [value for value in (on_value, off_value) if value is not None]
        dtype = dtype or (convert_to_tensor(given[0]).dtype if given else dtypes.float32)
        on = convert_to_tensor(1 if on_value is None else on_value, dtype)
        off = 0 if off_value is None else off_value
        axis = -1 if axis is None else rules.static_int("OneHot", "axis", axis)
        return one_hot_op(indices, depth, on, off, axis=axis, name=name)


def eye(
    num_rows: TensorLike,
    num_columns: TensorLike | None = None,
    batch_shape: TensorLike | None = None,
    dtype: DTypeLike = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """Return an identity matrix, or a batch of them."""
    diagonal = range_(num_rows)
    if batch_shape is not None:
        diagonal = diagonal + zeros(batch_shape, diagonal.dtype)[..., None]
    columns = num_rows if num_columns is None else num_columns
    return one_hot(diagonal, columns, dtype=dtype, name=name or "eye")
