"""`x[key]`, with NumPy's meaning, and its opposite: putting values at their coordinates.

The integers and slices in a key are one op. Its arrays then become one `gather`: for
`x[rows, columns]`, the two axes are merged, and `rows * width + columns` are looked up there.
"""

import math
import operator
from collections.abc import Iterator, Sequence
from types import EllipsisType
from typing import Any

import numpy as np

from minigraph.core import dtypes
from minigraph.core.advice import refuse_mistake
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.dtypes import DTypeLike
from minigraph.core.errors import blame
from minigraph.core.mode import use_mode_of
from minigraph.core.op import define_op
from minigraph.core.scopes import name_scope
from minigraph.core.spec import (
    ANY,
    LIKE,
    POSITION,
    Array,
    Kind,
    Size,
    Spec,
    is_known,
    library_of,
    merge,
)
from minigraph.core.tensor import Operand, Tensor, TensorLike
from minigraph.ops import shapes
from minigraph.ops.arithmetic import maximum
from minigraph.ops.constants import ones_like, range_, zeros
from minigraph.ops.gathering import boolean_mask, gather, gather_nd, unsorted_segment_sum
from minigraph.ops.identity import cast
from minigraph.ops.joining import concat, stack, unstack
from minigraph.ops.logic import select, where
from minigraph.ops.reductions import reduce_max, reduce_prod
from minigraph.ops.rules import adjoint_of, blaming, shaped_like_second, with_rank
from minigraph.ops.shapes import require_same_shape, reshape, size_along, squeeze, transpose

Part = Tensor | slice | EllipsisType | None  # Of a key, once its arrays are tensors.


def subscript(x: Operand, key: Any) -> Tensor:
    """Return `x[key]`, for integers, slices, None, `...`, and arrays of integers or booleans."""
    if hasattr(key, "__array__") and (key := _unwrapped(key)).dtype == np.dtype(bool):
        return boolean_mask(x, key)
    parts = [*map(_unwrapped, key)] if isinstance(key, tuple) else [key]
    if not any(map(_is_array, parts)):
        if bool in map(type, parts):
            refuse_mistake("indexing", "a bool is no index. For the row 0 or 1, write int(flag)")
        return _by_slices(x, parts)
    with use_mode_of([x, *parts]), blaming("indexing"):
        return _by_arrays(x, [part if _is_basic(part) else _as_index(part) for part in parts])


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


def _fill_in(index: Index, numbers: Iterator[int]) -> Index:
    """Return the index as NumPy takes it, with the next of `numbers` for each mark."""

    def number(part: Entry) -> Entry:
        return next(numbers) if part == _INPUT else part

    return tuple(slice(*map(number, e)) if isinstance(e, tuple) else number(e) for e in index)


def _sliced_size(size: Size, part: slice) -> Size:
    if part.step == 0:
        raise ValueError("a slice's step cannot be zero")
    if size is None or _INPUT in (part.start, part.stop, part.step):
        return None
    return len(range(size)[part])


def _strided_slice_rule(x: Spec, *inputs: Spec, index: Index) -> Spec:
    for spec in inputs:
        with_rank(spec, 0, "a slice's bound, or an index whose rank was unknown,")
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
    return library_of(x).asarray(x[_fill_in(index, map(int, inputs))], x.dtype, order="C")


@adjoint_of(strided_slice_op)
@define_op(shaped_like_second, ANY, LIKE, POSITION)
def strided_slice_gradient(part: Array, like: Array, *inputs: Array, index: Index) -> Array:
    whole = library_of(part).zeros(like.shape, part.dtype)
    whole[_fill_in(index, map(int, inputs))] = part
    return whole


def _by_slices(x: Operand, key: Sequence[Part]) -> Tensor:
    """Return `x[key]`, for a key of integers, slices, None and `...`."""
    inputs: list[Operand] = []

    def encode(part: Any) -> Entry | Index:
        if isinstance(part, slice):
            return tuple(map(encode, (part.start, part.stop, part.step)))
        if isinstance(part, Operand):
            inputs.append(part)
            return _INPUT
        try:
            return part if part is None or part is ... else operator.index(part)
        except TypeError:
            problem = f"{part!r} is no integer, slice, None or ..."
            raise blame("StridedSlice", TypeError(problem)) from None

    index = tuple(map(encode, key))
    result = strided_slice_op(x, *inputs, index=index)
    if inputs and not is_known(result.spec.shape):
        known = _with_known_bounds(index, iter(inputs))
        result.set_shape(_strided_slice_rule(x.spec, index=known).shape)
    return result


def _with_known_bounds(index: Index, inputs: Iterator[Operand]) -> Index:
    """In `x[: shape(y)[0]]` the bound may be known now, and with it the result's size."""

    def bound(part: Entry) -> Entry:
        x = next(inputs) if part == _INPUT else None
        value = x.static_value() if isinstance(x, Tensor) and x.spec.shape == () else None
        return part if value is None else int(value)

    entries = []
    for entry in index:
        if entry == _INPUT:  # Which row it is does not change the shape.
            next(inputs)
        entries.append(tuple(map(bound, entry)) if isinstance(entry, tuple) else entry)
    return tuple(entries)


# Arrays of integers or booleans

_ALL = slice(None)


def _is_basic(part: Part | TensorLike) -> bool:
    return part is None or part is ... or isinstance(part, slice)


def _as_index(part: Any) -> Tensor:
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
        whole = [[part] if _is_basic(part) else [_ALL] * _width(part) for part in parts]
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


# Putting values at their coordinates, which undoes `gather_nd`


def scatter_nd(
    indices: TensorLike, updates: TensorLike, shape: TensorLike, name: str | None = None
) -> Tensor:
    """Start from zeros of `shape`, and add an update at each `[i, j, ...]` in `indices`.

    `scatter_nd([[0], [2], [0]], [1, 2, 3], [4])` is `[4, 0, 2, 0]`.
    """
    with name_scope(name, "scatter_nd", [indices, updates, shape]) as scope:
        indices, updates, shape = map(convert_to_tensor, (indices, updates, shape))
        with blaming("scatter_nd"):
            if indices.spec.shape == ():
                raise ValueError("the indices need a last axis that holds coordinates")
            depth = size_along(indices, -1)
            count = reduce_prod(shape[:depth])
            # Number the places that the coordinates can address, and look those numbers up.
            places = gather_nd(reshape(range_(count), shape[:depth]), indices)
            like = zeros(concat([shapes.shape(places, None, shape.dtype), shape[depth:]], 0), bool)
            merge(updates.spec.shape, like.spec.shape, "the shapes of the updates and their places")
        sums = unsorted_segment_sum(require_same_shape(updates, like), places, count)
        return reshape(sums, shape, scope)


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
