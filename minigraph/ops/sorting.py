"""Ordering the elements along an axis: the largest few, or all of them.

An order has no gradient. So one op finds the positions, and another takes the elements from there.
"""

from typing import Literal, NamedTuple

import numpy as np

from minigraph.core import dtypes, spec
from minigraph.core.annotations import Integer
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.op import define_op
from minigraph.core.scopes import name_scope
from minigraph.core.spec import FLOAT, INDEX, LIKE, NUMBER, SIZES, Array, Spec
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops import rules
from minigraph.ops.identity import identity
from minigraph.ops.joining import reverse
from minigraph.ops.shapes import size_along, swap_axes

_FEW = 4096  # Elements, which are sorted sooner than a few of them are picked out.


class TopK(NamedTuple):
    """The largest elements, and their positions along the last axis."""

    values: Tensor
    indices: Tensor


def _top_k_rule(x: Spec, k: Spec) -> Spec:
    count = rules.size_in(k, "k")
    if x.shape == ():
        raise ValueError("a scalar has no axis to rank along")
    if x.shape and (size := x.shape[-1]) is not None and (count or 0) > size:
        raise ValueError(f"k is {count}, but the last axis of the shape {x.shape} is shorter")
    return Spec(dtypes.int32, x.shape and (*x.shape[:-1], count))


@define_op(_top_k_rule, NUMBER, SIZES, name="TopK", differentiable=False)
def top_k_op(x: Array, k: Array) -> Array:
    count, size = int(k), x.shape[-1]
    if 0 < 4 * count < size and x.size > _FEW and not spec.is_on_gpu(x):
        return _top_few(x.reshape(-1, size), count).reshape(*x.shape[:-1], count)
    # Sorting the mirror image puts the first of equal elements first. So would sorting `-x`, but
    # not every integer has a negative.
    order = x[..., ::-1].argsort(kind="stable")[..., ::-1]
    return (size - 1 - order[..., :count]).astype(np.int32, order="C")


def _top_few(rows: Array, count: int) -> Array:
    """A partition finds each row's `count`th largest, and only what is not below that is sorted."""
    least = np.partition(rows, -count)[:, -count, None]
    row, column = np.divmod(np.flatnonzero(~(rows < least)), rows.shape[1])
    ascending = column[np.lexsort((-column, rows[row, column], row))].astype(np.int32)
    return ascending[np.bincount(row).cumsum()[:, None] - 1 - np.arange(count)]


@define_op(rules.shaped_like_second, NUMBER, INDEX, name="TakeAlong")
def take_along_op(x: Array, indices: Array) -> Array:
    return np.take_along_axis(x, indices, -1)


@rules.adjoint_of(take_along_op)
@define_op(rules.shaped_like_second, NUMBER, LIKE, INDEX)
def put_along(values: Array, like: Array, indices: Array) -> Array:
    result = spec.library_of(values).zeros(like.shape, values.dtype)
    np.put_along_axis(result, indices, values, -1)  # No position occurs twice in a ranking.
    return result


def top_k(
    input: TensorLike, k: TensorLike = 1, sorted: bool = True, name: str | None = None
) -> TopK:
    """Return the `k` largest along the last axis, always descending. In a tie, the first wins."""
    x = convert_to_tensor(input)
    indices = top_k_op(x, k)
    return TopK(take_along_op(x, indices, name=name), indices)


def _in_top_k_rule(predictions: Spec, targets: Spec, k: Spec) -> Spec:
    rules.with_rank(k, 0, "k")
    rows = rules.with_rank(predictions, 2, "the predictions")[:1]
    count = rules.with_rank(targets, 1, "the targets")
    return Spec(dtypes.bool, spec.merge(rows, count, "the numbers of rows and targets"))


@define_op(_in_top_k_rule, FLOAT, INDEX, INDEX)
def _in_top_k(predictions: Array, targets: Array, k: Array) -> Array:
    valid = (targets >= 0) & (targets < predictions.shape[1]) & np.isfinite(predictions).all(1)
    scores = np.take_along_axis(predictions, np.where(valid, targets, 0)[:, None], 1)
    return valid & ((predictions > scores).sum(1) < k)


def in_top_k(
    predictions: TensorLike, targets: TensorLike, k: TensorLike, name: str | None = None
) -> Tensor:
    """Tell for each row whether fewer than `k` classes score higher than its target.

    It is false for a target out of range, and for a row with a score that is not finite.
    """
    return _in_top_k(predictions, targets, k, name=name)


# Sorting along an axis, which is `top_k` of all the elements

Direction = Literal["ASCENDING", "DESCENDING"]


def _sorted(op: str, values: TensorLike, axis: Integer, direction: str, name: str | None) -> Tensor:
    rules.require_either(op, "direction", direction, "ASCENDING", "DESCENDING")
    with name_scope(name, op, [values]) as scope:
        x, axis = convert_to_tensor(values), rules.static_int(op, "axis", axis)
        x = swap_axes(op, x, axis, -1)
        count = size_along(x, -1)
        if direction == "DESCENDING":
            places = top_k_op(x, count)
        else:  # Reversing before as well as after keeps equal elements in their order.
            places = count - 1 - reverse(top_k_op(reverse(x, -1), count), -1)
        result = take_along_op(x, places) if op == "sort" else places
        return identity(swap_axes(op, result, axis, -1), scope)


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
