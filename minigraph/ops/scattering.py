"""Putting values at their coordinates, which undoes `gather_nd`."""

from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.scopes import name_scope
from minigraph.core.spec import merge
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops import shapes
from minigraph.ops.constants import range_, zeros
from minigraph.ops.coordinates import gather_nd
from minigraph.ops.gathering import unsorted_segment_sum
from minigraph.ops.joining import concat
from minigraph.ops.reductions import reduce_prod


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
