"""Tensors that hold a linked list, which lets a loop take or leave one item a turn without copying.

A list is used once, so its gradient is simply a list of its items' gradients. That list may
end early: the items below got none, and count as zeros.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from minigraph.core import dtypes
from minigraph.core.kinds import ANY, LIKE, UNCHECKED
from minigraph.core.op import Call, define_op
from minigraph.core.spec import Array, Spec, is_known, library_of, merge
from minigraph.core.tensor import Tensor
from minigraph.ops.constants import zeros_like

LIST = Spec(dtypes.variant, ())


class LinkedList:
    """An item and the rest of the list. The empty list has no rest."""

    __slots__ = ("item", "rest")
    shape = ()

    def __init__(self, item: Any = None, rest: "LinkedList | None" = None) -> None:
        self.item, self.rest = item, rest

    def __iter__(self) -> Iterator[Any]:
        link = self
        while link.rest is not None:
            yield link.item
            link = link.rest


@define_op(lambda: LIST, name="EmptyList")
def empty_list() -> LinkedList:
    return LinkedList()


@define_op(lambda items: Spec(dtypes.bool, ()), UNCHECKED, name="HasItems")
def has_items(items: LinkedList) -> np.bool_:
    return np.bool_(items.rest is not None)


@define_op(lambda item, items: LIST, UNCHECKED, UNCHECKED, name="Push")
def push(item: Array, items: LinkedList) -> LinkedList:
    return LinkedList(item, items)


@push.gradient
def _(call: Call, grad: Tensor) -> Any:
    return _pop_like(grad, call.input)


@define_op(lambda items, item: [item, LIST], UNCHECKED, name="Pop")
def pop(items: LinkedList, item: Spec) -> list[Any]:
    return [items.item, items.rest]


@define_op(lambda items, like: [like.with_shape(like.shape), LIST], UNCHECKED, LIKE)
def _pop_like(items: LinkedList, like: Array) -> list[Any]:
    return [np.zeros_like(like), items] if items.rest is None else [items.item, items.rest]


@pop.gradient
@_pop_like.gradient
def _(call: Call, grad_item: Tensor | None, grad_rest: Tensor | None) -> Tensor:
    item = zeros_like(call.output) if grad_item is None else grad_item
    return push(item, empty_list() if grad_rest is None else grad_rest)


def _same_length_rule(*sequences: Spec) -> None:
    if any(x.shape == () for x in sequences):
        raise ValueError("a scalar has no rows to loop over")
    functools.reduce(
        lambda a, b: merge(a, b, "the numbers of rows"),
        [x.shape and x.shape[:1] for x in sequences],
    )


@define_op(_same_length_rule, LIKE, name="SameLength")
def require_same_length(*sequences: Array) -> None:
    """The rule does the work, when the graph is built or else when it runs."""


@define_op(lambda x, reverse: LIST, ANY, name="ToList")
def to_list(x: Array, reverse: bool) -> LinkedList:
    """Return the rows, with the first on top, or the last if `reverse`."""
    items = LinkedList()
    for row in x if reverse else x[::-1]:
        items = LinkedList(row, items)
    return items


@to_list.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return _from_list_like(grad, call.input, **call.attributes)


def _from_list_rule(items: Spec, item: Spec, reverse: bool) -> Spec:
    return item.with_shape(None if item.shape is None else (None, *item.shape))


@define_op(_from_list_rule, UNCHECKED, name="FromList")
def from_list(items: LinkedList, item: Spec, reverse: bool) -> Array:
    """Undo `to_list`."""
    if rows := list(items):
        if len(shapes := {row.shape for row in rows}) > 1:
            problem = "vmap, map_fn and scan cannot stack rows of different shapes"
            raise ValueError(f"{problem}, such as {min(shapes)} and {max(shapes)}")
        return np.stack(rows[::-1] if reverse else rows)
    return np.zeros((0, *(item.shape if is_known(item.shape) else ())), item.dtype.numpy)


@define_op(lambda items, like, reverse: like.with_shape(like.shape), UNCHECKED, LIKE)
def _from_list_like(items: LinkedList, like: Array, reverse: bool) -> Array:
    rows = library_of(like).zeros(like.shape, like.dtype)
    for index, row in enumerate(items):
        rows[-1 - index if reverse else index] = row
    return rows


@from_list.gradient
@_from_list_like.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return to_list(grad, reverse=call.attributes["reverse"])
