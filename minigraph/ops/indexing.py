"""`x[key]`, with NumPy's meaning. Arrays in the key become one `gather`, after any slicing.

For `x[rows, columns]`, the two axes are merged, and `rows * width + columns` are looked up there.
"""

import math
import operator
import warnings
from typing import Any

import numpy as np

from minigraph.core import dtypes
from minigraph.core.annotations import Integers
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.dtypes import DTypeLike
from minigraph.core.errors import blame
from minigraph.core.mode import use_mode_of
from minigraph.core.scopes import name_scope
from minigraph.core.spec import merge
from minigraph.core.tensor import Operand, Tensor, TensorLike
from minigraph.ops import shapes
from minigraph.ops.arithmetic import maximum
from minigraph.ops.constants import ones_like, range_, zeros
from minigraph.ops.gathering import boolean_mask, gather, gather_nd, unsorted_segment_sum
from minigraph.ops.identity import cast, identity
from minigraph.ops.joining import concat, stack, unstack
from minigraph.ops.logic import select, where
from minigraph.ops.reductions import reduce_max, reduce_prod, reduce_sum
from minigraph.ops.rules import either_name
from minigraph.ops.shapes import require_same_shape, reshape, size_along, squeeze, transpose
from minigraph.ops.slicing import strided_slice

_ALL = slice(None)


def subscript(x: Operand, key: Any) -> Tensor:
    """Return `x[key]`, for integers, slices, None, `...`, and arrays of integers or booleans."""
    if isinstance(key, (Operand, np.ndarray)) and key.dtype == np.dtype(bool):
        return boolean_mask(x, key)
    parts = key if isinstance(key, tuple) else (key,)
    if not any(map(_is_array, parts)):
        if bool in map(type, parts):
            message = "a bool in an index counts as 0 or 1. `==` on tensors gives one; use equal()"
            warnings.warn(message, UserWarning, stacklevel=2)
        return strided_slice(x, parts)
    with use_mode_of([x, *parts]):
        try:
            return _by_arrays(x, [part if _is_basic(part) else _as_index(part) for part in parts])
        except (TypeError, ValueError) as error:
            raise blame("indexing", error) from None


def _is_array(part: Any) -> bool:
    if isinstance(part, Operand):
        return bool(part.spec.shape)  # One of unknown rank is taken for a scalar.
    return isinstance(part, (list, tuple, range)) or (
        isinstance(part, np.ndarray) and part.ndim > 0
    )


def _is_basic(part: Any) -> bool:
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


def _width(part: Any) -> int:
    """Return the number of axes that a part of the key uses up."""
    if isinstance(part, Tensor) and part.dtype is dtypes.bool:
        return len(part.shape)
    return 0 if part is None or part is ... else 1


def _by_arrays(x: Any, parts: list[Any]) -> Tensor:
    if x.spec.shape is None:
        raise ValueError("the tensor's rank must be known; call set_shape, or use gather")
    if (spare := len(x.shape) - sum(map(_width, parts))) < 0:
        raise ValueError(f"too many indices for the shape {x.shape}")
    if any(part is None or isinstance(part, slice) for part in parts if part is not _ALL):
        whole = [[part] if _is_basic(part) else [_ALL] * _width(part) for part in parts]
        x = strided_slice(x, tuple(each for entries in whole for each in entries))
    elif sum(part is ... for part in parts) > 1:
        raise ValueError("an index can hold only one ellipsis")

    indices: dict[int, Tensor] = {}  # By axis.
    axis = 0
    for part in parts:
        if not _is_basic(part):
            columns = _coordinates(x, axis, part) if part.dtype is dtypes.bool else [part]
            indices.update(enumerate(columns, axis))
        axis += spare if part is ... else max(_width(part), 1)

    # The indices' axes take the place of those they index, or come first if those lie apart.
    places = [number for number, part in enumerate(parts) if not _is_basic(part)]
    if places[-1] - places[0] < len(places):
        return _look_up(x, list(indices.values()), min(indices))
    order = [*indices, *(axis for axis in range(len(x.shape)) if axis not in indices)]
    return _look_up(transpose(x, order), list(indices.values()), 0)


def _coordinates(x: Tensor, first: int, mask: Tensor) -> list[Tensor]:
    """A mask stands for the coordinates at which it holds: one vector for each of its axes."""
    axes = zeros([size_along(x, first + n) for n in range(len(mask.shape))], dtypes.bool)
    merge(mask.spec.shape, axes.spec.shape, "the shapes of the mask and of its axes")
    return unstack(where(require_same_shape(mask, axes, name="mask")), axis=1)


def _look_up(x: Tensor, indices: list[Tensor], first: int) -> Tensor:
    """Index the neighboring axes from `first` on."""
    sizes, end = [size_along(x, axis) for axis in range(len(x.shape))], first + len(indices)
    merged: Any = None
    for index, length in zip(indices, sizes[first:], strict=False):
        length = cast(length, dtypes.int64)
        index = select((index < 0) & (index >= -length), index + length, index)
        if len(indices) > 1:  # Once they are merged, an index out of range would go unnoticed.
            index = gather(range_(length), index)
        merged = index if merged is None else merged * length + index
    if len(indices) > 1:
        x = reshape(x, [*sizes[:first], math.prod(sizes[first:end]), *sizes[end:]])
    return gather(x, merged, axis=first)


# Putting values at their coordinates, which undoes `gather_nd`.


def scatter_nd(
    indices: TensorLike, updates: TensorLike, shape: TensorLike, name: str | None = None
) -> Tensor:
    """Start from zeros of `shape`, and add an update at each `[i, j, ...]` in `indices`.

    `scatter_nd([[0], [2], [0]], [1, 2, 3], [4])` is `[4, 0, 2, 0]`.
    """
    with name_scope(name, "scatter_nd", [indices, updates, shape]) as scope:
        indices, updates, shape = map(convert_to_tensor, (indices, updates, shape))
        try:
            if indices.spec.shape == ():
                raise ValueError("the indices need a last axis that holds coordinates")
            depth = shapes.size_along(indices, -1)
            count = reduce_prod(shape[:depth])
            # Number the places that the coordinates can address, and look those numbers up.
            places = gather_nd(shapes.reshape(range_(count), shape[:depth]), indices)
            like = zeros(concat([shapes.shape(places, None, shape.dtype), shape[depth:]], 0), bool)
            merge(updates.spec.shape, like.spec.shape, "the shapes of the updates and their places")
        except ValueError as error:
            raise blame("scatter_nd", error) from None
        sums = unsorted_segment_sum(shapes.require_same_shape(updates, like), places, count)
        return shapes.reshape(sums, shape, scope)


# Counting elements, and pairs of labels.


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
    x = either_name("count_nonzero", input_tensor=input_tensor, input=input)
    with name_scope(name, "count_nonzero", [x]) as scope:
        ones = cast(cast(x, dtypes.bool), dtypes.int64)
        count = reduce_sum(ones, axis, keepdims, None, reduction_indices, keep_dims)
        return identity(cast(count, dtype), scope)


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
        try:
            shape = merge(labels.spec.shape, predictions.spec.shape, "the labels and predictions")
            merge(shape, weights.spec.shape, "the shapes of the labels and the weights")
        except ValueError as error:
            raise blame("confusion_matrix", error) from None
        pairs = stack([labels, predictions], -1)
        if num_classes is None:
            num_classes = maximum(reduce_max(pairs), -1) + 1
        return scatter_nd(pairs, cast(weights, dtype), [num_classes, num_classes], scope)


def _as_classes(x: TensorLike) -> Tensor:
    """A column counts as a vector."""
    classes = cast(x, dtypes.int64)
    return squeeze(classes, 1) if (classes.spec.shape or ())[1:] == (1,) else classes
