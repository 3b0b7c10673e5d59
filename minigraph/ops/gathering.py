"""Looking rows up by index, and adding rows up by index: each is the other's gradient.

A lookup in a large table touches few of its rows. So its gradient is `IndexedSlices`, which holds
only those, until something needs it as a whole.
"""

import math
from typing import NamedTuple

import numpy as np

from minigraph.core import dtypes, spec
from minigraph.core.annotations import Integer
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.dtypes import DType, DTypeLike, as_dtype
from minigraph.core.errors import blaming, refuse_unsupported
from minigraph.core.op import Call, define_op
from minigraph.core.scopes import name_scope
from minigraph.core.slices import IndexedSlices
from minigraph.core.spec import ANY, BOOL, INDEX, LIKE, NUMBER, SIZES, Array, Shape, Size, Spec
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops import buffers, rules, shapes
from minigraph.ops.constants import range_, zeros
from minigraph.ops.logic import select
from minigraph.ops.summation import add_rows, repeats, require_in_range, sum_by_index


def gather_rule(params: Spec, indices: Spec, axis: int = 0) -> Spec:
    if indices.shape is None:
        return params.with_shape(None)
    return params.with_shape(rules.replace_axis(params.shape, axis, *indices.shape))


@define_op(gather_rule, ANY, INDEX, name="Gather")
def gather_op(params: Array, indices: Array, axis: int) -> Array:
    require_in_range(indices, params.shape[axis])
    return params.take(indices, axis)


@gather_op.gradient
def gather_gradient(call: Call, grad: Tensor) -> Tensor | IndexedSlices:
    """Along axis 0 the gradient stays sparse, so that a step on a big table costs its rows."""
    params, indices = call.inputs
    if axis := call.attributes.get("axis", 0):
        return gather_gradient_op(grad, params, indices, axis=axis)
    rows = as_rows(grad, params, indices)
    return IndexedSlices(rows, shapes.reshape(indices, [-1]), shapes.shape(params))


def _as_rows_rule(x: Spec, table: Spec, indices: Spec) -> Spec:
    return x.with_shape(table.shape and (rules.product(indices.shape), *table.shape[1:]))


@define_op(_as_rows_rule, ANY, LIKE, LIKE)
def as_rows(x: Array, table: Array, indices: Array) -> Array:
    return x.reshape(indices.size, *table.shape[1:])


as_rows.gradient(shapes.reshape_back)


@define_op(rules.shaped_like_second, NUMBER, LIKE, INDEX, name="GatherGradient")
def gather_gradient_op(gathered: Array, like: Array, indices: Array, axis: int) -> Array:
    return sum_by_index(gathered, indices, like.shape, axis % len(like.shape))


gather_gradient_op.gradient(lambda call, grad: gather_op(grad, call.inputs[2], **call.attributes))


def gather(
    params: TensorLike,
    indices: TensorLike,
    validate_indices: bool | None = None,
    name: str | None = None,
    axis: Integer | None = None,
    batch_dims: int = 0,
) -> Tensor:
    """Return `params[indices]` along an axis. An index out of range, or negative, is an error.

    The first `batch_dims` axes of both go together: with one, row `i` is `params[i][indices[i]]`.

    >>> with mg.eager_mode():
    ...     print(mg.gather([10, 20, 30], [2, 0]).numpy())
    [30 10]
    """
    axis = batch_dims if axis is None else rules.static_int("Gather", "axis", axis)
    if batch_dims:
        with name_scope(name, "gather", [params, indices]) as scope, blaming("Gather"):
            params, indices = convert_to_tensor(params), convert_to_tensor(indices)
            return _gather_in_batches(params, indices, axis, batch_dims, scope)
    if axis == 0 and hasattr(params, "sparse_read"):  # A variable need not be read as a whole.
        return params.sparse_read(indices, name=name)
    return gather_op(params, indices, axis=axis, name=name)


def _gather_in_batches(x: Tensor, indices: Tensor, axis: int, batch_dims: int, name: str) -> Tensor:
    """Merge the axes up to `axis` into one, and add to each index where its own part starts."""
    if x.spec.shape is None or indices.spec.shape is None:
        raise ValueError("with `batch_dims`, the ranks must be known; call set_shape")
    sizes = [shapes.size_along(x, n) for n in range(len(x.shape))]
    counts = [shapes.size_along(indices, n) for n in range(len(indices.shape))]
    axis, batch = rules.positive_axis(axis, len(sizes)), batch_dims + len(counts) * (batch_dims < 0)
    if not 0 <= batch <= min(axis, len(counts)):
        raise ValueError(f"batch_dims={batch_dims} exceeds the axis, {axis}, or the indices' rank")
    spec.merge(x.spec.shape[:batch], indices.spec.shape[:batch], "the batch axes")
    expected = zeros([*sizes[:batch], *counts[batch:]], dtypes.bool)
    indices = shapes.require_same_shape(indices, expected)
    indices = gather(range_(sizes[axis]), indices)  # Later, one out of range would go unnoticed.
    for _ in range(batch, axis):
        indices = shapes.expand_dims(indices, batch)
    parts = math.prod(sizes[:axis])
    starts = shapes.reshape(range_(parts) * sizes[axis], sizes[:axis] + [1] * (len(counts) - batch))
    merged = shapes.reshape(x, [parts * sizes[axis], *sizes[axis + 1 :]])
    return gather_op(merged, starts + indices, axis=0, name=name)


# By a mask


def _rows_rule(x: Spec, keys: Spec, count: Size, what: str) -> Spec:
    """`keys` has an element for each row of `x`, and `count` rows take the place of those."""
    if x.shape is None or keys.shape is None:
        return x.with_shape(None)
    spec.merge(x.shape[: len(keys.shape)], keys.shape, what)
    return x.with_shape((count, *x.shape[len(keys.shape) :]))


def _boolean_mask_rule(x: Spec, mask: Spec) -> Spec:
    return _rows_rule(x, mask, None, "the mask's shape and the start of the tensor's")


@define_op(_boolean_mask_rule, ANY, BOOL, name="BooleanMask")
def boolean_mask_op(x: Array, mask: Array) -> Array:
    return x[mask]


@rules.adjoint_of(boolean_mask_op)
@define_op(rules.shaped_like_second, ANY, LIKE, BOOL)
def _boolean_mask_gradient(kept: Array, like: Array, mask: Array) -> Array:
    whole = spec.library_of(kept).zeros(like.shape, kept.dtype)
    whole[mask] = kept
    return whole


def boolean_mask(
    tensor: TensorLike, mask: TensorLike, name: str | None = None, axis: int | None = None
) -> Tensor:
    """Return the rows of `tensor` at which `mask` is true."""
    refuse_unsupported("BooleanMask", axis=axis or None)
    return boolean_mask_op(tensor, mask, name=name)


# By coordinates along several axes at once


def as_table(x: Array, coordinates: Array) -> tuple[Array, Array]:
    """Merge the axes that `coordinates` address into one; return that view and its row numbers."""
    depth = coordinates.shape[-1]
    rows = spec.library_of(x).zeros(coordinates.shape[:-1], np.intp)
    for axis, length in enumerate(x.shape[:depth]):
        require_in_range(coordinates[..., axis], length, f"along axis {axis}, index")
        rows = rows * length + coordinates[..., axis]
    return x.reshape(math.prod(x.shape[:depth]), *x.shape[depth:]), rows


def _gather_nd_rule(params: Spec, indices: Spec) -> Spec:
    if indices.shape == ():
        raise ValueError("the indices need a last axis that holds coordinates, but are a scalar")
    if params.shape is None or indices.shape is None or (depth := indices.shape[-1]) is None:
        return params.with_shape(None)
    if depth > len(params.shape):
        raise ValueError(f"{depth} coordinates are too many for the shape {params.shape}")
    return params.with_shape(indices.shape[:-1] + params.shape[depth:])


@define_op(_gather_nd_rule, ANY, INDEX, name="GatherNd")
def gather_nd_op(params: Array, indices: Array) -> Array:
    table, rows = as_table(params, indices)
    return table.take(rows, 0)


def scatter_rule(updates: Spec, like: Spec, indices: Spec) -> Spec:
    places = _gather_nd_rule(like, indices)
    spec.merge(updates.shape, places.shape, "the shapes of the updates and their places")
    return updates.with_shape(like.shape)


@rules.adjoint_of(gather_nd_op)
@define_op(scatter_rule, NUMBER, LIKE, INDEX, name="ScatterNd")
def scatter_nd_op(updates: Array, like: Array, indices: Array) -> Array:
    table, rows = as_table(like, indices)
    return sum_by_index(updates, rows, table.shape).reshape(like.shape)


def gather_nd(
    params: TensorLike, indices: TensorLike, name: str | None = None, batch_dims: int = 0
) -> Tensor:
    """Return `params[i, j, ...]` for each vector `[i, j, ...]` along the last axis of `indices`."""
    refuse_unsupported("GatherNd", batch_dims=batch_dims or None)
    return gather_nd_op(params, indices, name=name)


# Adding rows up by index


def require_rows_fit(table: Shape, indices: Spec, rows: Spec) -> None:
    """Raise unless `rows` holds one row of `table` for each index."""
    if table == ():
        raise ValueError("a scalar has no rows")
    if table is not None and indices.shape is not None:
        expected = indices.shape + table[1:]
        spec.merge(rows.shape, expected, "the shapes of the values and the indexed rows")


def _densify_rule(values: Spec, indices: Spec, dense_shape: Spec) -> Spec:
    require_rows_fit(rules.sizes_in(dense_shape), indices, values)
    return values.with_shape(rules.sizes_in(dense_shape))


@define_op(_densify_rule, NUMBER, INDEX, SIZES, name="Densify")
def densify(values: Array, indices: Array, dense_shape: Array) -> Array:
    dense = spec.library_of(values).zeros(dense_shape.tolist(), values.dtype)
    require_in_range(indices, len(dense))
    add_rows(dense, indices, values)
    return dense


densify.gradient(lambda call, grad: gather_op(grad, call.inputs[1], axis=0))


def _segment_sum_rule(data: Spec, ids: Spec, count: Spec, in_turn: bool = False) -> Spec:
    segments = rules.size_in(count, "num_segments")
    return _rows_rule(data, ids, segments, "the ids' shape and the start of the data's")


@define_op(_segment_sum_rule, NUMBER, INDEX, SIZES, name="UnsortedSegmentSum")
def unsorted_segment_sum_op(data: Array, ids: Array, count: Array, in_turn: bool = False) -> Array:
    """`in_turn` rounds after each row, as `densify` does: a gradient's form must not show."""
    if ids.shape == (int(count),) and np.array_equal(ids, np.arange(len(ids))):  # No repeats.
        return data + 0  # As in any sum, -0.0 turns into 0.0.
    shape = (int(count), *data.shape[ids.ndim :])
    if not (kept := ids >= 0).all():
        ids, data = ids[kept], data[kept]
    require_in_range(ids, shape[0], "segment id")
    if not in_turn:
        return sum_by_index(data, ids, shape)
    add_rows(sums := buffers.full(shape, 0, data.dtype), ids, data)
    return sums


def _pad_rank_rule(mask: Spec, like: Spec) -> Spec:
    if mask.shape is None or like.shape is None:
        return mask.with_shape(None)
    return mask.with_shape(mask.shape + (1,) * (len(like.shape) - len(mask.shape)))


@define_op(_pad_rank_rule, BOOL, LIKE)
def pad_rank(mask: Array, like: Array) -> Array:
    return mask.reshape(mask.shape + (1,) * (len(like.shape) - mask.ndim))


@unsorted_segment_sum_op.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    ids = call.inputs[1]
    rows = gather_op(grad, select(ids >= 0, ids, 0), axis=0)
    return shapes.known_like(select(pad_rank(ids >= 0, rows), rows, 0), call.input)


def unsorted_segment_sum(
    data: TensorLike, segment_ids: TensorLike, num_segments: TensorLike, name: str | None = None
) -> Tensor:
    """Add up the rows of `data` that share an id. Rows with a negative id are dropped."""
    return unsorted_segment_sum_op(data, segment_ids, num_segments, name=name)


# Repeated indices


class Unique(NamedTuple):
    """The distinct values, and for each element its position among them."""

    y: Tensor
    idx: Tensor


def _unique_rule(x: Spec, dtype: DType) -> list[Spec]:
    return [x.with_shape((None,)), Spec(dtype, rules.with_rank(x, 1, "the input"))]


@define_op(_unique_rule, ANY, name="Unique", differentiable=False, on_host=True)
def unique_op(x: Array, dtype: DType) -> list[Array]:
    if x.dtype.kind != "f" and not repeats(x).size:
        return [x, np.arange(len(x), dtype=dtype.numpy)]
    values, first, positions = np.unique(x, return_index=True, return_inverse=True)
    order = first.argsort()
    return [values[order], order.argsort()[positions].astype(dtype.numpy)]


def unique(x: TensorLike, out_idx: DTypeLike = dtypes.int32, name: str | None = None) -> Unique:
    """Return a vector's distinct values in order of appearance, and where each element went."""
    return Unique(*unique_op(x, dtype=as_dtype(out_idx), name=name))


def sum_duplicates(slices: IndexedSlices) -> IndexedSlices:
    """Return the same slices with one row for each index."""
    distinct, positions = unique(slices.indices)
    rows = unsorted_segment_sum_op(slices.values, positions, shapes.size(distinct), in_turn=True)
    return IndexedSlices(rows, distinct, slices.dense_shape)


@define_op(lambda indices: Spec(dtypes.int64, rules.with_rank(indices, 1, "the indices")), INDEX)
def first_positions(indices: Array) -> Array:
    _, first, positions = np.unique(indices, return_index=True, return_inverse=True)
    return first[positions].astype(np.int64)


def sum_into_first_rows(slices: IndexedSlices) -> IndexedSlices:
    """Like `sum_duplicates`, but later rows stay, as zeros. So no shape depends on the data."""
    positions = first_positions(slices.indices)
    rows = unsorted_segment_sum_op(slices.values, positions, shapes.size(positions), in_turn=True)
    return IndexedSlices(rows, slices.indices, slices.dense_shape)
