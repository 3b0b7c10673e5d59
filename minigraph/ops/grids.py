"""The coordinates of every point of a grid."""

from typing import Literal

from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.scopes import name_scope
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops.shapes import broadcast_to, reshape, size


def meshgrid(
    *args: TensorLike, indexing: Literal["xy", "ij"] = "xy", name: str | None = None
) -> list[Tensor]:
    """Repeat each vector along the axes of the others. With "xy", the first two swap their axes.

    `meshgrid([1, 2], [3, 4])` is `[[1, 2], [1, 2]]` and `[[3, 3], [4, 4]]`.
    """
    if indexing not in ("xy", "ij"):
        raise blame("meshgrid", ValueError(f"indexing is 'xy' or 'ij', not {indexing!r}"))
    axes = list(range(len(args)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    with name_scope(name, "meshgrid", args):
        vectors = [convert_to_tensor(x) for x in args]
        grid = [size(vectors[axis]) for axis in axes]
        return [
            broadcast_to(reshape(x, [-1] + [1] * (len(axes) - 1 - axis)), grid)
            for x, axis in zip(vectors, axes, strict=True)
        ]
