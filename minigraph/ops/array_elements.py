"""The elements of a `TensorArray`, as one tensor, and the ops that read and write them.

Tensors never change, so a write must leave the old array as it was, and copying it would make a
loop of n writes cost n * n. Instead the elements hang in a binary tree. A write copies only the
log(n) nodes on the way to its element, and shares the rest with the old tree.

An array's gradient is another array, in which what was never written counts as zeros.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from minigraph.core import dtypes
from minigraph.core.kinds import ANY, LIKE, POSITION, SIZES, UNCHECKED
from minigraph.core.op import Call, define_op
from minigraph.core.spec import Array, Shape, Spec, is_known, library_of, merge
from minigraph.core.tensor import Tensor
from minigraph.ops.constants import zeros_like
from minigraph.ops.rules import sizes_in, with_rank
from minigraph.ops.summation import require_in_range

# A node is (element 0, the tree of the odd indices, the tree of the other even ones).
Tree = tuple[Array | None, "Tree", "Tree"] | None
_NOTHING = None, None, None
_ELEMENTS = Spec(dtypes.variant, ())


def _find(tree: Tree, index: int) -> Array | None:
    while tree and index:
        tree, index = tree[1] if index % 2 else tree[2], (index - 1) // 2
    return tree[0] if tree else None


def _put(tree: Tree, index: int, value: Array) -> Tree:
    element, odd, even = tree or _NOTHING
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
    dtype: ClassVar[Any] = np.dtype(object)

    def copy(self) -> Elements:
        return self  # Each write has copied its rows, so nobody else can change them.

    def __add__(self, other: Elements) -> Elements:
        """Add two gradients."""
        return replace(self, tree=_add(self.tree, other.tree))


def _new_rule(size: Spec, grows: bool, is_uniform: bool) -> Spec:
    with_rank(size, 0, "the size")
    sizes_in(size)
    return _ELEMENTS


@define_op(_new_rule, SIZES, name="TensorArray")
def new_elements(size: Array, grows: bool, is_uniform: bool) -> Elements:
    return Elements(int(size), grows, is_uniform)


@define_op(lambda array: Spec(dtypes.int32, ()), UNCHECKED, name="TensorArraySize")
def count_elements(array: Elements) -> Array:
    return np.array(array.size, np.int32)


def _write_rule(array: Spec, indices: Spec, rows: Spec) -> Spec:
    if indices.shape and rows.shape is not None:
        merge(indices.shape, rows.shape[:1], "the numbers of indices and rows")
    return _ELEMENTS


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
def _(call: Call, grad: Tensor) -> Any:
    _, indices, rows = call.inputs
    return (
        lambda: write_elements(grad, indices, zeros_like(rows)),
        None,
        lambda: _read_like(grad, indices, rows),
    )


def _read_rule(array: Spec, indices: Spec, item: Spec) -> Spec:
    known = indices.shape is not None and item.shape is not None
    return item.with_shape((*(indices.shape or ()), *(item.shape or ())) if known else None)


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
    if rows and not is_known(shape):
        raise ValueError("nothing was written there; to read zeros, give an `element_shape`")
    sizes = tuple(size or 0 for size in shape or ())
    return _stacked(rows, indices.shape, sizes, item.dtype.numpy)


@define_op(
    lambda array, indices, like: like.with_shape(like.shape),
    UNCHECKED,
    POSITION,
    LIKE,
    name="TensorArrayReadLike",
)
def _read_like(array: Elements, indices: Array, like: Array) -> Array:
    rows = [_find(array.tree, index) for index in np.ravel(indices).tolist()]
    return _stacked(rows, indices.shape, like.shape[indices.ndim :], like.dtype)


def _stacked(rows: list[Any], counts: tuple[int, ...], shape: tuple[int, ...], dtype: Any) -> Array:
    xp = library_of(next((row for row in rows if row is not None), None))
    rows = [xp.zeros(shape, dtype) if row is None else row for row in rows]
    if not counts:
        return rows[0]
    return (xp.stack(rows) if rows else xp.zeros(0, dtype)).reshape(counts + shape)


@read_elements.gradient
@_read_like.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return write_elements(new_elements(0, grows=True, is_uniform=False), call.inputs[1], grad)
