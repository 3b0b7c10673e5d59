"""`x[key]`, with NumPy's meaning, and its opposites: putting values in their places.

The integers and slices in a key are one op. Its arrays then become one `gather`: for
`x[rows, columns]`, the two axes are merged, and `rows * width + columns` are looked up there.
"""

import math
import operator
from collections.abc import Iterator, Sequence
from types import EllipsisType
from typing import Any

import numpy as np

from minigraph.core import dtypes, spec
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.dtypes import DTypeLike
from minigraph.core.errors import blame, blaming
from minigraph.core.mode import refuse_mistake, use_mode_of
from minigraph.core.op import Call, define_op
from minigraph.core.resources import Cell
from minigraph.core.scopes import name_scope
from minigraph.core.spec import ANY, INDEX, LIKE, NUMBER, POSITION, Array, Kind, Size, Spec, merge
from minigraph.core.tensor import Operand, Tensor, TensorLike
from minigraph.ops import gathering, rules, shapes
from minigraph.ops.arithmetic import add, as_pair, maximum
from minigraph.ops.constants import ones_like, range_, zeros, zeros_like
from minigraph.ops.control_flow import constant_value
from minigraph.ops.gathering import gather, gather_nd, scatter_nd_op, unsorted_segment_sum
from minigraph.ops.handles import WRITING_OP
from minigraph.ops.identity import at_least_float32, cast
from minigraph.ops.joining import stack, unstack
from minigraph.ops.logic import equal, select, where
from minigraph.ops.reductions import reduce_max
from minigraph.ops.rules import Gradients
from minigraph.ops.shapes import require_same_shape, reshape, size_along, squeeze, transpose
from minigraph.ops.summation import require_in_range

Part = Tensor | slice | EllipsisType | None  # Of a key, once its arrays are tensors.


def subscript(x: Operand, key: Any) -> Tensor:
    """Return `x[key]`, for integers, slices, None, `...`, and arrays of integers or booleans."""
    if hasattr(key, "__array__") and (key := _unwrapped(key)).dtype == np.dtype(bool):
        return gathering.boolean_mask(x, key)
    parts = [*map(_unwrapped, key)] if isinstance(key, tuple) else [key]
    if not any(map(_is_array, parts)):
        if bool in map(type, parts):
            refuse_mistake("indexing", "a bool is no index. For the row 0 or 1, write int(flag)")
        return _by_slices(x, parts)
    with use_mode_of([x, *parts]), blaming("indexing"):
        return _by_arrays(x, list(map(_as_part, parts)))


def _unwrapped(part: Any) -> Any:
    """An array-like, such as a column of pandas, counts as its array."""
    is_foreign = hasattr(part, "__array__") and not isinstance(part, Operand)
    return np.asarray(part) if is_foreign else part


def _is_array(part: Part | TensorLike) -> bool:
    if isinstance(part, Operand):
        return bool(part.spec.shape)  # One of unknown rank is taken for a scalar.
    return part.ndim > 0 if isinstance(part, np.ndarray) else isinstance(part, (list, tuple, range))


# Integers and slices
#
# An index is stored as a tuple of integers, None, Ellipsis and (start, stop, step) triples. Where
# the user wrote a tensor it holds this mark, and the tensor is a further input of the op.
_INPUT = "input"
Entry = int | str | EllipsisType | None
Index = tuple[Any, ...]

_SLICED = Kind("numbers, booleans or strings", ANY.accepts | {dtypes.string}, tied=True)


def _fill_in(index: Index, numbers: Iterator[int | Array]) -> Index:
    """Return the index as NumPy takes it, with the next of `numbers` for each mark."""

    def number(part: Entry) -> Entry | Array:
        return next(numbers) if part == _INPUT else part

    return tuple(slice(*map(number, e)) if isinstance(e, tuple) else number(e) for e in index)


def _sliced_size(size: Size, part: slice) -> Size:
    if part.step == 0:
        raise ValueError("a slice's step cannot be zero")
    if size is None or _INPUT in (part.start, part.stop, part.step):
        return None
    return len(range(size)[part])


def _strided_slice_rule(x: Spec, *inputs: Spec, index: Index) -> Spec:
    for number in inputs:
        rules.with_rank(number, 0, "a slice's bound, or an index whose rank was unknown,")
    if index.count(...) > 1:
        raise ValueError("an index can hold only one ellipsis")
    if x.shape is None:
        return x.with_shape(None)
    spare = len(x.shape) - sum(entry not in (None, ...) for entry in index)
    if spare < 0:
        raise ValueError(f"too many indices for the shape {x.shape}")
    sizes, result = iter(x.shape), list[Size]()
    for entry in index:
        if entry is None:
            result.append(1)
        elif entry is ...:
            result += [next(sizes) for _ in range(spare)]
        elif isinstance(entry, tuple):
            result.append(_sliced_size(next(sizes), slice(*entry)))
        elif (size := next(sizes)) is not None and entry != _INPUT and not -size <= entry < size:
            raise ValueError(f"index {entry} is out of range for an axis of size {size}")
    return x.with_shape((*result, *sizes))


@define_op(_strided_slice_rule, _SLICED, POSITION, name="StridedSlice", moves_elements=True)
def strided_slice_op(x: Array, *inputs: Array, index: Index) -> Array:
    return spec.library_of(x).asarray(x[_fill_in(index, map(int, inputs))], x.dtype, order="C")


@rules.adjoint_of(strided_slice_op)
@define_op(rules.shaped_like_second, ANY, LIKE, POSITION)
def strided_slice_gradient(part: Array, like: Array, *inputs: Array, index: Index) -> Array:
    whole = spec.library_of(part).zeros(like.shape, part.dtype)
    whole[_fill_in(index, map(int, inputs))] = part
    return whole


def _encode(part: Any, inputs: list[Operand]) -> Entry | Index:
    """Return the entry for a part of a key, and add its tensors to `inputs`."""
    if isinstance(part, slice):
        return tuple(_encode(bound, inputs) for bound in (part.start, part.stop, part.step))
    if isinstance(part, Operand):
        inputs.append(part)
        return _INPUT
    try:
        return part if part is None or part is ... else operator.index(part)
    except TypeError:
        problem = f"{part!r} is no integer, slice, None or ..."
        raise blame("StridedSlice", TypeError(problem)) from None


def _by_slices(x: Operand, key: Sequence[Part]) -> Tensor:
    """Return `x[key]`, for a key of integers, slices, None and `...`."""
    inputs: list[Operand] = []
    index = tuple([_encode(part, inputs) for part in key])
    result = strided_slice_op(x, *inputs, index=index)
    if inputs and not spec.is_known(result.spec.shape):
        known = tuple(_encode(_with_known_bounds(part), []) for part in key)
        result.set_shape(_strided_slice_rule(x.spec, index=known).shape)
    return result


def _with_known_bounds(part: Part) -> Part:
    """In `x[: shape(y)[0]]` the bound may be known now, and with it the result's size."""
    if not isinstance(part, slice):
        return part
    bounds = part.start, part.stop, part.step
    return slice(*[x if (known := constant_value(x)) is None else known for x in bounds])


# Arrays of integers or booleans

_ALL = slice(None)


def _as_part(part: Any) -> Part:
    if part is None or part is ... or isinstance(part, slice):
        return part
    if not isinstance(part, (Operand, np.ndarray, np.bool_, bool)) and not _is_array(part):
        part = operator.index(part)
    index = convert_to_tensor(list(part) if isinstance(part, range) else part)
    if index.dtype is dtypes.bool and index.spec.shape:
        return index
    if not index.dtype.is_integer and 0 not in (index.spec.shape or ()):  # `[]` counts as floats.
        raise TypeError(f"an index holds integers, or is an array of booleans, unlike {index!r}")
    return cast(index, dtypes.int64)


def _width(part: Part) -> int:
    """Return the number of axes that a part of the key uses up."""
    if isinstance(part, Tensor) and part.dtype is dtypes.bool:
        return len(part.shape)
    return 0 if part is None or part is ... else 1


def _by_arrays(x: Operand, parts: list[Part]) -> Tensor:
    if x.spec.shape is None:
        raise ValueError("the tensor's rank must be known; call set_shape, or use gather")
    if (spare := len(x.shape) - sum(map(_width, parts))) < 0:
        raise ValueError(f"too many indices for the shape {x.shape}")
    if any(part is None or isinstance(part, slice) for part in parts if part is not _ALL):
        whole = [[_ALL] * _width(part) if isinstance(part, Tensor) else [part] for part in parts]
        x = _by_slices(x, [each for entries in whole for each in entries])
    elif sum(part is ... for part in parts) > 1:
        raise ValueError("an index can hold only one ellipsis")

    indices: dict[int, Tensor] = {}  # By axis.
    axis = 0
    for part in parts:
        if isinstance(part, Tensor):
            columns = _coordinates(x, axis, part) if part.dtype is dtypes.bool else [part]
            indices.update(enumerate(columns, axis))
        axis += spare if part is ... else max(_width(part), 1)

    # The indices' axes take the place of those they index, or come first if those lie apart.
    places = [number for number, part in enumerate(parts) if isinstance(part, Tensor)]
    if places[-1] - places[0] < len(places):
        return _look_up(x, list(indices.values()), min(indices))
    order = [*indices, *(axis for axis in range(len(x.shape)) if axis not in indices)]
    return _look_up(transpose(x, order), list(indices.values()), 0)


def _coordinates(x: Operand, first: int, mask: Tensor) -> list[Tensor]:
    """A mask stands for the coordinates at which it holds: one vector for each of its axes."""
    axes = zeros([size_along(x, first + n) for n in range(len(mask.shape))], dtypes.bool)
    merge(mask.spec.shape, axes.spec.shape, "the shapes of the mask and of its axes")
    return unstack(where(require_same_shape(mask, axes, name="mask")), axis=1)


def _look_up(x: Operand, indices: list[Tensor], first: int) -> Tensor:
    """Index the neighboring axes from `first` on."""
    sizes, end = [size_along(x, axis) for axis in range(len(x.shape))], first + len(indices)
    merged = indices[0]
    for number, index in enumerate(indices):
        length = cast(sizes[first + number], dtypes.int64)
        index = select((index < 0) & (index >= -length), index + length, index)
        if len(indices) > 1:  # Once they are merged, an index out of range would go unnoticed.
            index = gather(range_(length), index)
        merged = merged * length + index if number else index
    if len(indices) > 1:
        x = reshape(x, [*sizes[:first], math.prod(sizes[first:end]), *sizes[end:]])
    return gather(x, merged, axis=first)


# Writing to a part of a variable


def _assign_rule(
    handle: Spec, value: Spec, *inputs: Spec, index: Index, part: spec.Shape, returns: bool
) -> Spec:
    if not spec.compatible(rules.broadcast_shapes(value.shape, part), part):
        raise ValueError(f"a value of the shape {value.shape} does not fit a part of {part}")
    return rules.like_input(handle)


@define_op(_assign_rule, spec.HANDLE, ANY, spec.UNCHECKED, on_host=True, **WRITING_OP)
def strided_slice_assign(cell: Cell, value: Array, *inputs: Array, index: Index, **_: Any) -> Array:
    """Here the marks may stand for arrays too, which NumPy checks before it writes."""
    cell.writable()[_fill_in(index, iter(inputs))] = value
    return cell.read()


def assign_to_slice(
    handle: Tensor, key: object, shape: spec.Shape, value: TensorLike, name: str | None = None
) -> Tensor:
    """Serve `variable[key].assign(value)`, where that part has `shape`."""
    inputs: list[Operand] = []
    parts = map(_unwrapped, key if isinstance(key, tuple) else [key])
    with use_mode_of([handle]):
        index = tuple(_encode(_as_part(x) if _is_array(x) else x, inputs) for x in parts)
    attributes = {"index": index, "part": shape, "returns": True}
    return strided_slice_assign(handle, value, *inputs, name=name, **attributes)


# Putting values at their coordinates, which undoes `gather_nd`


@define_op(lambda x, indices, updates: gathering.scatter_rule(updates, x, indices), ANY, INDEX, ANY)
def scatter_nd_update(x: Array, indices: Array, updates: Array) -> Array:
    """A GPU writes in no fixed order. So all the updates for one place first become the last."""
    result, xp = spec.library_of(x).array(x), spec.library_of(x)
    table, rows = gathering.as_table(result, indices)
    rows, last = rows.reshape(-1), xp.zeros(len(table), np.int32)
    xp.maximum.at(last, rows, xp.arange(rows.size, dtype=np.int32))
    table[rows] = updates.reshape(rows.size, *table.shape[1:]).take(last[rows], 0)
    return result


@scatter_nd_update.gradient
def _(call: Call, grad: Tensor) -> Gradients:
    """What was overwritten gets none. To find the updates that stayed, scatter their numbers."""
    x, indices, updates = call.inputs

    def for_updates() -> Tensor:
        numbers = shapes.reshape_like(range_(shapes.size(updates)), updates)
        stayed = gather_nd(scatter_nd_update(zeros_like(x, "int32"), indices, numbers), indices)
        slopes = select(equal(stayed, numbers), gather_nd(grad, indices), 0)
        return shapes.known_like(slopes, updates)

    return lambda: scatter_nd_update(grad, indices, zeros_like(updates)), None, for_updates


def tensor_scatter_nd_update(
    tensor: TensorLike, indices: TensorLike, updates: TensorLike, name: str | None = None
) -> Tensor:
    """Return `tensor` with an update at each `[i, j, ...]` in `indices`. Of several, the last wins.

    `tensor_scatter_nd_update([1, 2, 3], [[2], [0]], [7, 8])` is `[8, 2, 7]`.
    """
    return scatter_nd_update(tensor, indices, updates, name=name)


def tensor_scatter_nd_add(
    tensor: TensorLike, indices: TensorLike, updates: TensorLike, name: str | None = None
) -> Tensor:
    """Return `tensor` with an update added at each `[i, j, ...]` in `indices`."""
    x, updates = as_pair(tensor, updates)
    return add(x, scatter_nd_op(updates, x, indices), name)


def scatter_nd(
    indices: TensorLike, updates: TensorLike, shape: TensorLike, name: str | None = None
) -> Tensor:
    """Start from zeros of `shape`, and add an update at each `[i, j, ...]` in `indices`.

    `scatter_nd([[0], [2], [0]], [1, 2, 3], [4])` is `[4, 0, 2, 0]`.
    """
    with name_scope(name, "scatter_nd", [indices, updates, shape]) as scope:
        return scatter_nd_op(updates, zeros(shape, dtypes.bool), indices, name=scope)


def confusion_matrix(
    labels: TensorLike,
    predictions: TensorLike,
    num_classes: TensorLike | None = None,
    dtype: DTypeLike = dtypes.int32,
    name: str | None = None,
    weights: TensorLike | None = None,
) -> Tensor:
    """Count at `[i, j]` the examples with the label `i` and the prediction `j`, or their weights.

    Unless `num_classes` is given, the largest class that occurs is the last.
    """
    with name_scope(name, "confusion_matrix", [labels, predictions, num_classes, weights]) as scope:
        labels, predictions = _as_classes(labels), _as_classes(predictions)
        weights = ones_like(labels) if weights is None else convert_to_tensor(weights)
        with blaming("confusion_matrix"):
            shape = merge(labels.spec.shape, predictions.spec.shape, "the labels and predictions")
            merge(shape, weights.spec.shape, "the shapes of the labels and the weights")
        pairs = stack([labels, predictions], -1)
        if num_classes is None:
            num_classes = maximum(reduce_max(pairs), -1) + 1
        return scatter_nd(pairs, cast(weights, dtype), [num_classes, num_classes], scope)


def _as_classes(x: TensorLike) -> Tensor:
    """A column counts as a vector."""
    classes = cast(x, dtypes.int64)
    return squeeze(classes, 1) if (classes.spec.shape or ())[1:] == (1,) else classes


# Reducing the rows that share an id, as `unsorted_segment_sum` does


@define_op(gathering.unsorted_segment_sum_op.rule, NUMBER, INDEX, spec.SIZES, on_host=True)
def segment_max(data: Array, ids: Array, count: Array) -> Array:
    lowest = dtypes.as_dtype(data.dtype).min
    maxima = np.full((int(count), *data.shape[ids.ndim :]), lowest, data.dtype)
    if not (kept := ids >= 0).all():
        ids, data = ids[kept], data[kept]
    require_in_range(ids, len(maxima), "segment id")
    width = math.prod(maxima.shape[1:])  # NumPy's `at` is quick only on vectors.
    places = ids.astype(np.intp).reshape(-1, 1) * width + np.arange(width)
    np.maximum.at(maxima.reshape(-1), places.reshape(-1), data.reshape(-1))
    return maxima


@segment_max.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    """Elements that tie for a maximum share its gradient."""
    data, ids, count = call.inputs
    rows = maximum(ids, 0)
    wins = equal(data, gather(call.output, rows)) & gathering.pad_rank(ids >= 0, data)
    winners = unsorted_segment_sum(cast(wins, grad.dtype), ids, count)
    return shapes.known_like(select(wins, gather(grad / maximum(winners, 1), rows), 0), data)


def unsorted_segment_max(
    data: TensorLike, segment_ids: TensorLike, num_segments: TensorLike, name: str | None = None
) -> Tensor:
    """Return the maxima of the rows of `data` that share an id. A negative id drops its row.

    Each starts from the dtype's lowest finite number, which is what an empty segment gives.
    """
    return segment_max(data, segment_ids, num_segments, name=name)


def unsorted_segment_mean(
    data: TensorLike, segment_ids: TensorLike, num_segments: TensorLike, name: str | None = None
) -> Tensor:
    """Return the mean of the rows of `data` that share an id, or zeros if there are none.

    A negative id drops its row. Integers give float64.
    """
    with name_scope(name, "unsorted_segment_mean", [data, segment_ids, num_segments]):
        data = convert_to_tensor(data)
        data = cast(data, dtypes.float64) if data.dtype.is_integer else data
        sums = unsorted_segment_sum(at_least_float32(data), segment_ids, num_segments)
        counts = unsorted_segment_sum(ones_like(segment_ids, "int32"), segment_ids, num_segments)
        counts = shapes.reshape_like(maximum(counts, 1), gathering.pad_rank(counts > 0, sums))
        return cast(sums / cast(counts, sums.dtype), data.dtype)
