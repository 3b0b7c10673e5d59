"""Sorting along an axis, which is `top_k` of all the elements."""

from typing import Literal

from minigraph.annotations import Integer
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.scopes import name_scope
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops.arguments import static_int
from minigraph.ops.identity import identity
from minigraph.ops.joining import reverse
from minigraph.ops.ranking import top_k
from minigraph.ops.shapes import size_along, swap_axes

Direction = Literal["ASCENDING", "DESCENDING"]


def _sorted(op: str, values: TensorLike, axis: Integer, direction: str, name: str | None) -> Tensor:
    if direction not in ("ASCENDING", "DESCENDING"):
        raise blame(op, ValueError(f"direction is 'ASCENDING' or 'DESCENDING', not {direction!r}"))
    with name_scope(name, op, [values]) as scope:
        x, axis = convert_to_tensor(values), static_int(op, "axis", axis)
        x = swap_axes(op, x, axis, -1)
        count = size_along(x, -1)
        if direction == "DESCENDING":
            elements, places = top_k(x, count)
        else:  # Reversing before as well as after keeps equal elements in their order.
            elements, places = (reverse(part, -1) for part in top_k(reverse(x, -1), count))
            places = count - 1 - places
        return identity(swap_axes(op, elements if op == "sort" else places, axis, -1), scope)


def sort(
    values: TensorLike,
    axis: Integer = -1,
    direction: Direction = "ASCENDING",
    name: str | None = None,
) -> Tensor:
    """Sort the numbers along an axis. NaN counts as the largest."""
    return _sorted("sort", values, axis, direction, name)


def argsort(
    values: TensorLike,
    axis: Integer = -1,
    direction: Direction = "ASCENDING",
    stable: bool = False,
    name: str | None = None,
) -> Tensor:
    """Return the positions from which `sort` takes its elements. Equal ones keep their order."""
    return _sorted("argsort", values, axis, direction, name)
