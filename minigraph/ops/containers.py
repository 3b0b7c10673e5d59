"""Tensors that are no plain arrays: lists, optional values, and a `TensorArray`'s elements.

A graph's loops and branches need them. A loop collects a number of results that only a run will
tell, and a branch that is not taken leaves some gradients without a value.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from minigraph.core import dtypes, spec
from minigraph.core.op import Call, define_op
from minigraph.core.spec import ANY, LIKE, POSITION, SIZES, UNCHECKED, Array, Shape, Spec, merge
from minigraph.core.tensor import Tensor
from minigraph.ops import rules
from minigraph.ops.constants import zeros_like
from minigraph.ops.identity import pass_on
from minigraph.ops.rules import Gradients
from minigraph.ops.summation import require_in_range

_CONTAINER = Spec(dtypes.variant, ())  # Of a list, and of an array's elements.


def _like_last(*inputs: Spec, **_: bool) -> Spec:
    return rules.like_input(inputs[-1])


# Tensors that hold a linked list, which lets a loop take or leave one item a turn without copying.
#
# A list is used once, so its gradient is simply a list of its items' gradients. That list may end
# early: the items below got none, and count as zeros.


class LinkedList:
    """An item and the rest of the list. The empty list has no rest."""

    __slots__ = ("item", "rest")
    shape = ()

    def __init__(self, item: Any = None, rest: LinkedList | None = None) -> None:
        self.item, self.rest = item, rest

    def __iter__(self) -> Iterator[Array]:
        link = self
        while link.rest is not None:
            yield link.item
            link = link.rest


@define_op(lambda: _CONTAINER, name="EmptyList")
def empty_list() -> LinkedList:
    return LinkedList()


@define_op(rules.one_boolean, UNCHECKED, name="HasItems")
def has_items(items: LinkedList) -> np.bool_:
    return np.bool_(items.rest is not None)


@define_op(lambda item, items: _CONTAINER, UNCHECKED, UNCHECKED, name="Push")
def push(item: Array, items: LinkedList) -> LinkedList:
    return LinkedList(item, items)


@define_op(lambda items, item: [item, _CONTAINER], UNCHECKED, name="Pop")
def pop(items: LinkedList, item: Spec) -> list[Array | LinkedList | None]:
    return [items.item, items.rest]


@define_op(lambda items, like: [like.with_shape(like.shape), _CONTAINER], UNCHECKED, LIKE)
def pop_like(items: LinkedList, like: Array) -> list[Array | LinkedList | None]:
    return [np.zeros_like(like), items] if items.rest is None else [items.item, items.rest]


push.gradient(lambda call, grad: pop_like(grad, call.input))


@pop.gradient
@pop_like.gradient
def _(call: Call, grad_item: Tensor | None, grad_rest: Tensor | None) -> Tensor:
    item = zeros_like(call.output) if grad_item is None else grad_item
    return push(item, empty_list() if grad_rest is None else grad_rest)


def _same_length_rule(*sequences: Spec) -> None:
    if any(x.shape == () for x in sequences):
        raise ValueError("a scalar has no rows to loop over")
    rules.common_shape((x.shape and x.shape[:1] for x in sequences), "the numbers of rows")


@define_op(_same_length_rule, LIKE, name="SameLength")
def require_same_length(*sequences: Array) -> None:
    """The rule does the work, when the graph is built or else when it runs."""


@define_op(lambda x, reverse: _CONTAINER, ANY, name="ToList")
def to_list(x: Array, reverse: bool) -> LinkedList:
    """Return the rows, with the first on top, or the last if `reverse`."""
    items = LinkedList()
    for row in x if reverse else x[::-1]:
        items = LinkedList(row, items)
    return items


def _from_list_rule(items: Spec, item: Spec, reverse: bool) -> Spec:
    return item.with_shape(rules.insert_axis(item.shape, 0, None))


@define_op(_from_list_rule, UNCHECKED, name="FromList")
def from_list(items: LinkedList, item: Spec, reverse: bool) -> Array:
    """Undo `to_list`."""
    if rows := list(items):
        if len(shapes := {row.shape for row in rows}) > 1:
            problem = "vmap, map_fn and scan cannot stack rows of different shapes"
            raise ValueError(f"{problem}, such as {min(shapes)} and {max(shapes)}")
        return np.stack(rows[::-1] if reverse else rows)
    if not spec.is_known(item.shape):
        raise ValueError("there are no rows to tell a row's shape; give it with set_shape")
    return np.zeros((0, *item.shape), item.dtype.numpy)


from_list.gradient(lambda call, grad: to_list(grad, reverse=call.attributes["reverse"]))


@rules.adjoint_of(to_list)
@define_op(_like_last, UNCHECKED, LIKE)
def from_list_like(items: LinkedList, like: Array, reverse: bool) -> Array:
    rows = spec.library_of(like).zeros(like.shape, like.dtype)
    for index, row in enumerate(items):
        rows[-1 - index if reverse else index] = row
    return rows


# Tensors that a run may leave without a value.
#
# Eagerly, a tensor that the taken branch did not use gets no gradient. A graph must build ops for
# it all the same, and zeros would not do: `0 * inf` is NaN, and `0 + -0.0` changes a bit. So such a
# gradient is *optional*: a run may leave it *absent* (None) and skip the ops that would use it.
# Only an op with `takes_absent` gets to see an absent value.


@define_op(lambda spec: spec._replace(optional=True), name="Absent")
def absent(spec: Spec) -> None:
    return None


@define_op(lambda x: Spec(x.dtype, x.shape, optional=True), UNCHECKED, is_identity=True)
def as_optional(x: Array) -> Array:
    return x


@define_op(lambda x: Spec(x.dtype, x.shape), UNCHECKED, takes_absent=True, is_identity=True)
def as_present(x: Array) -> Array:
    """For a tensor that is optional, but known to be there."""
    return x


@define_op(rules.one_boolean, LIKE, takes_absent=True)
def all_present(*likes: Array | None) -> Array:
    return np.array(all(like is not None for like in likes))


def _or_zeros_rule(grad: Spec, like: Spec, *others: Spec) -> Spec:
    optional = like.optional or all(other.optional for other in others)
    return Spec(grad.dtype, merge(grad.shape, like.shape), optional=optional)


@define_op(_or_zeros_rule, UNCHECKED, LIKE, LIKE, name="OrZeros", takes_absent=True)
def or_zeros(
    grad: Array | None, like: Array | LinkedList | None, *others: Array | None
) -> Array | LinkedList | None:
    """Put zeros in the place of an absent gradient, unless all the `others` are absent too."""
    if grad is not None or like is None or all(other is None for other in others):
        return grad
    if isinstance(like, LinkedList):
        return LinkedList()
    return spec.library_of(like).zeros(like.shape, like.dtype)


as_optional.gradient(pass_on)
as_present.gradient(pass_on)
or_zeros.gradient(pass_on)


# The elements of a `TensorArray`, as one tensor, and the ops that read and write them.
#
# Tensors never change, so a write must leave the old array as it was, and copying it would make a
# loop of n writes cost n * n. Instead the elements hang in a binary tree. A write copies only the
# log(n) nodes on the way to its element, and shares the rest with the old tree.
#
# An array's gradient is another array, in which what was never written counts as zeros.

# A node is (element 0, the tree of the odd indices, the tree of the other even ones).
Tree = tuple[Array | None, "Tree", "Tree"] | None


def _find(tree: Tree, index: int) -> Array | None:
    while tree and index:
        tree, index = tree[1] if index % 2 else tree[2], (index - 1) // 2
    return tree[0] if tree else None


def _put(tree: Tree, index: int, value: Array) -> Tree:
    element, odd, even = tree or (None, None, None)
    if not index:
        return value, odd, even
    if index % 2:
        return element, _put(odd, (index - 1) // 2, value), even
    return element, odd, _put(even, (index - 1) // 2, value)


def _add(a: Tree, b: Tree) -> Tree:
    if not (a and b):
        return a or b
    element = b[0] if a[0] is None else a[0] if b[0] is None else a[0] + b[0]
    return element, _add(a[1], b[1]), _add(a[2], b[2])


@dataclass(eq=False, slots=True)
class Elements:
    """What such a tensor holds. Nobody changes it."""

    size: int
    grows: bool
    is_uniform: bool  # Must the elements all have one shape?
    element_shape: Shape = None  # If so, that shape, from the first write on.
    tree: Tree = None

    shape: ClassVar[Shape] = ()
    dtype: ClassVar[np.dtype] = np.dtype(object)

    def copy(self) -> Elements:
        return self  # Each write has copied its rows, so nobody else can change them.

    def __add__(self, other: Elements) -> Elements:
        """Add two gradients."""
        return replace(self, tree=_add(self.tree, other.tree))


def _new_rule(size: Spec, grows: bool, is_uniform: bool) -> Spec:
    rules.size_in(size, "the size")
    return _CONTAINER


@define_op(_new_rule, SIZES, name="TensorArray")
def new_elements(size: Array, grows: bool, is_uniform: bool) -> Elements:
    return Elements(int(size), grows, is_uniform)


@define_op(lambda array: Spec(dtypes.int32, ()), UNCHECKED, name="TensorArraySize")
def count_elements(array: Elements) -> Array:
    return np.array(array.size, np.int32)


def _write_rule(array: Spec, indices: Spec, rows: Spec) -> Spec:
    if indices.shape and rows.shape is not None:
        merge(indices.shape, rows.shape[:1], "the numbers of indices and rows")
    return _CONTAINER


@define_op(_write_rule, UNCHECKED, POSITION, ANY, name="TensorArrayWrite")
def write_elements(array: Elements, indices: Array, rows: Array) -> Elements:
    """Write at one index, or at a vector of them. Rows for the same index add up."""
    size = max(array.size, int(indices.max()) + 1) if array.grows and indices.size else array.size
    require_in_range(indices, size)
    shape, tree, new = rows.shape[indices.ndim :], array.tree, dict[int, Array]()
    merge(array.element_shape, shape, "the elements' shapes")
    rows = rows.copy().reshape(indices.size, *shape)
    for index, row in zip(np.ravel(indices).tolist(), rows, strict=True):
        new[index] = new[index] + row if index in new else row
        tree = _put(tree, index, new[index])
    return Elements(size, array.grows, array.is_uniform, shape if array.is_uniform else None, tree)


@write_elements.gradient
def _(call: Call, grad: Tensor) -> Gradients:
    _, indices, rows = call.inputs
    return (
        lambda: write_elements(grad, indices, zeros_like(rows)),
        None,
        lambda: read_like(grad, indices, rows),
    )


def _read_rule(array: Spec, indices: Spec, item: Spec) -> Spec:
    if indices.shape is None or item.shape is None:
        return item.with_shape(None)
    return item.with_shape(indices.shape + item.shape)


@define_op(_read_rule, UNCHECKED, POSITION, name="TensorArrayRead")
def read_elements(array: Elements, indices: Array, item: Spec) -> Array:
    """Read at one index, or at a vector of them. What was never written is zeros."""
    require_in_range(indices, array.size)
    rows = [_find(array.tree, index) for index in np.ravel(indices).tolist()]
    shape = merge(item.shape, array.element_shape, "the elements' shapes")
    for row in rows:
        if row is not None:
            shape = merge(shape, row.shape, "to be stacked, the elements' shapes")
            if row.dtype != item.dtype.numpy:
                raise TypeError(f"the elements must be {item.dtype}, but one is {row.dtype}")
    if rows and not spec.is_known(shape):
        raise ValueError("nothing was written there; to read zeros, give an `element_shape`")
    sizes = tuple(size or 0 for size in shape or ())
    return _stacked(rows, indices.shape, sizes, item.dtype.numpy)


@define_op(_like_last, UNCHECKED, POSITION, LIKE, name="TensorArrayReadLike")
def read_like(array: Elements, indices: Array, like: Array) -> Array:
    rows = [_find(array.tree, index) for index in np.ravel(indices).tolist()]
    return _stacked(rows, indices.shape, like.shape[indices.ndim :], like.dtype)


def _stacked(rows: list[Any], counts: tuple[int, ...], shape: tuple[int, ...], dtype: Any) -> Array:
    xp = spec.library_of(next((row for row in rows if row is not None), None))
    zero = b"" if dtype == dtypes.string.numpy else 0
    rows = [xp.full(shape, zero, dtype) if row is None else row for row in rows]
    if not counts:
        return rows[0]
    return (xp.stack(rows) if rows else xp.zeros(0, dtype)).reshape(counts + shape)


@read_elements.gradient
@read_like.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return write_elements(new_elements(0, grows=True, is_uniform=False), call.inputs[1], grad)
