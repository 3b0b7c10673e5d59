"""Tensors that a run may leave without a value.

Eagerly, a tensor that the taken branch did not use gets no gradient. A graph must build ops for
it all the same, and zeros would not do: `0 * inf` is NaN, and `0 + -0.0` changes a bit. So such a
gradient is *optional*: a run may leave it *absent* (None) and skip the ops that would use it. Only
an op with `takes_absent` gets to see an absent value.
"""

from typing import Any

import numpy as np

from minigraph.core import dtypes
from minigraph.core.kinds import LIKE, UNCHECKED
from minigraph.core.op import define_op
from minigraph.core.spec import Array, Spec, library_of, merge
from minigraph.ops.identity import pass_on
from minigraph.ops.linked_lists import LinkedList


@define_op(lambda spec: spec._replace(optional=True), name="Absent")
def absent(spec: Spec) -> None:
    return None


@define_op(lambda x: Spec(x.dtype, x.shape, optional=True), UNCHECKED, is_identity=True)
def as_optional(x: Any) -> Any:
    return x


@define_op(lambda x: Spec(x.dtype, x.shape), UNCHECKED, takes_absent=True, is_identity=True)
def as_present(x: Any) -> Any:
    """For a tensor that is optional, but known to be there."""
    return x


@define_op(lambda *likes: Spec(dtypes.bool, ()), LIKE, takes_absent=True)
def all_present(*likes: Any) -> Array:
    return np.array(all(like is not None for like in likes))


def _or_zeros_rule(grad: Spec, like: Spec, *others: Spec) -> Spec:
    optional = like.optional or all(other.optional for other in others)
    return Spec(grad.dtype, merge(grad.shape, like.shape), optional=optional)


@define_op(_or_zeros_rule, UNCHECKED, LIKE, LIKE, name="OrZeros", takes_absent=True)
def or_zeros(grad: Array, like: Any, *others: Array) -> Any:
    """Put zeros in the place of an absent gradient, unless all the `others` are absent too."""
    if grad is not None or like is None or all(other is None for other in others):
        return grad
    return (
        LinkedList()
        if isinstance(like, LinkedList)
        else library_of(like).zeros(like.shape, like.dtype)
    )


as_optional.gradient(pass_on)
as_present.gradient(pass_on)
or_zeros.gradient(pass_on)
