"""Looking elements up by their coordinates along several axes at once."""

import math

import numpy as np

from minigraph.core.errors import refuse_unsupported
from minigraph.core.kinds import ANY, INDEX, LIKE, NUMBER
from minigraph.core.op import Call, define_op
from minigraph.core.spec import Array, Spec, library_of
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops.rules import shaped_like_second
from minigraph.ops.summation import add_rows, for_sums, require_in_range


def _as_table(x: Array, coordinates: Array) -> tuple[Array, Array]:
    """Merge the axes that `coordinates` address into one; return that view and its row numbers."""
    depth = coordinates.shape[-1]
    rows = library_of(x).zeros(coordinates.shape[:-1], np.intp)
    for axis, size in enumerate(x.shape[:depth]):
        require_in_range(coordinates[..., axis], size, f"along axis {axis}, index")
        rows = rows * size + coordinates[..., axis]
    return x.reshape(math.prod(x.shape[:depth]), *x.shape[depth:]), rows


def _gather_nd_rule(params: Spec, indices: Spec) -> Spec:
    if indices.shape == ():
        raise ValueError("the indices need a last axis that holds coordinates, but are a scalar")
    if params.shape is None or indices.shape is None or (depth := indices.shape[-1]) is None:
        return params.with_shape(None)
    if depth > len(params.shape):
        raise ValueError(f"{depth} coordinates are too many for the shape {params.shape}")
    return params.with_shape(indices.shape[:-1] + params.shape[depth:])


@define_op(_gather_nd_rule, ANY, INDEX)
def _gather_nd(params: Array, indices: Array) -> Array:
    table, rows = _as_table(params, indices)
    return table.take(rows, 0)


@_gather_nd.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return _gather_nd_gradient(grad, *call.inputs)


def gather_nd(
    params: TensorLike, indices: TensorLike, name: str | None = None, batch_dims: int = 0
) -> Tensor:
    """Return `params[i, j, ...]` for each vector `[i, j, ...]` along the last axis of `indices`."""
    refuse_unsupported("GatherNd", batch_dims=batch_dims or None)
    return _gather_nd(params, indices, name=name)


@define_op(shaped_like_second, NUMBER, LIKE, INDEX)
def _gather_nd_gradient(gathered: Array, like: Array, indices: Array) -> Array:
    result = library_of(gathered).zeros(like.shape, for_sums(gathered.dtype))
    add_rows(*_as_table(result, indices), gathered.astype(result.dtype))
    return result.astype(gathered.dtype)


@_gather_nd_gradient.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return _gather_nd(grad, call.inputs[2])
