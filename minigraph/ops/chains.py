"""Tensors that hold a linked list, which lets a loop take or leave one item a turn without copying.

A chain is used once, so its gradient is simply a chain of its items' gradients. That chain may
end early: the items below got none, and count as zeros.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from minigraph.core import dtypes
from minigraph.core.kinds import ANY, LIKE, WHATEVER
from minigraph.core.op import Call, define_op
from minigraph.core.spec import Array, Spec, is_known, merge
from minigraph.core.tensor import Tensor
from minigraph.ops.constants import zeros_like

CHAIN = Spec(dtypes.variant, ())


class Chain:
    """An item and the rest of the list. The empty chain has no rest."""

    __slots__ = ("item", "rest")
    shape = ()

    def __init__(self, item: Any = None, rest: "Chain | None" = None) -> None:
        self.item, self.rest = item, rest

    def __iter__(self) -> Iterator[Any]:
        link = self
        while link.rest is not None:
            yield link.item
            link = link.rest


@define_op(lambda: CHAIN, name="EmptyChain")
def empty_chain() -> Chain:
    return Chain()


@define_op(lambda chain: Spec(dtypes.bool, ()), WHATEVER, name="HasItems")
def has_items(chain: Chain) -> Array:
    return np.bool_(chain.rest is not None)


@define_op(lambda item, chain: CHAIN, WHATEVER, WHATEVER, name="Push")
def push(item: Array, chain: Chain) -> Chain:
    return Chain(item, chain)


@push.gradient
def _(call: Call, grad: Tensor) -> Any:
    return _pop_like(grad, call.input)


@define_op(lambda chain, item: [item, CHAIN], WHATEVER, name="Pop")
def pop(chain: Chain, item: Spec) -> list[Any]:
    return [chain.item, chain.rest]


@define_op(lambda chain, like: [like.with_shape(like.shape), CHAIN], WHATEVER, LIKE)
def _pop_like(chain: Chain, like: Array) -> list[Any]:
    return [np.zeros_like(like), chain] if chain.rest is None else [chain.item, chain.rest]


@pop.gradient
@_pop_like.gradient
def _(call: Call, grad_item: Tensor | None, grad_rest: Tensor | None) -> Tensor:
    item = zeros_like(call.output) if grad_item is None else grad_item
    return push(item, empty_chain() if grad_rest is None else grad_rest)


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


@define_op(lambda x, reverse: CHAIN, ANY, name="ToChain")
def to_chain(x: Array, reverse: bool) -> Chain:
    """Return the rows, with the first on top, or the last if `reverse`."""
    chain = Chain()
    for row in x if reverse else x[::-1]:
        chain = Chain(row, chain)
    return chain


@to_chain.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return _from_chain_like(grad, call.input, **call.attributes)


def _from_chain_rule(chain: Spec, item: Spec, reverse: bool) -> Spec:
    return item.with_shape(None if item.shape is None else (None, *item.shape))


@define_op(_from_chain_rule, WHATEVER, name="FromChain")
def from_chain(chain: Chain, item: Spec, reverse: bool) -> Array:
    """Undo `to_chain`."""
    if rows := list(chain):
        return np.stack(rows[::-1] if reverse else rows)
    return np.zeros((0, *(item.shape if is_known(item.shape) else ())), item.dtype.numpy)


@define_op(lambda chain, like, reverse: like.with_shape(like.shape), WHATEVER, LIKE)
def _from_chain_like(chain: Chain, like: Array, reverse: bool) -> Array:
    rows = np.zeros(like.shape, like.dtype)
    for index, row in enumerate(chain):
        rows[-1 - index if reverse else index] = row
    return rows


@from_chain.gradient
@_from_chain_like.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return to_chain(grad, reverse=call.attributes["reverse"])
