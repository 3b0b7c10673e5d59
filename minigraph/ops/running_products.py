"""`cumprod`. Its gradient divides by nothing, and so is right at zeros, to any order."""

from typing import Any

import numpy as np

from minigraph.annotations import Integer
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.kinds import FLOAT, NUMBER
from minigraph.core.op import Call, define_op
from minigraph.core.spec import Array
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops.arguments import static_int
from minigraph.ops.arithmetic import multiply
from minigraph.ops.masking import zero_or_product
from minigraph.ops.rules import along_axis, like_input
from minigraph.ops.summation import for_sums


def _in_order(x: Array, axis: int, reverse: bool) -> Array:
    """Return a view whose rows are the steps."""
    return np.moveaxis(x, axis, 0)[:: -1 if reverse else 1]


@define_op(along_axis, NUMBER)
def _exclusive_cumprod(x: Array, axis: int, reverse: bool) -> Array:
    """`y[0] = 1`, and `y[i + 1] = x[i] * y[i]`."""
    y = np.ones_like(x)
    _in_order(y, axis, reverse)[1:] = _in_order(x, axis, reverse)[:-1].cumprod(0, for_sums(x.dtype))
    return y


@define_op(like_input, FLOAT, FLOAT)
def _recurrence(x: Array, terms: Array, axis: int, reverse: bool) -> Array:
    """`y[0] = 0`, and `y[i + 1] = x[i] * y[i] + terms[i]`."""
    result = np.zeros_like(x, for_sums(x.dtype))
    y, factors, terms = (_in_order(array, axis, reverse) for array in (result, x, terms))
    for i in range(len(y) - 1):
        y[i + 1] = np.where(y[i] == 0, 0, factors[i] * y[i]) + terms[i]  # Even if a factor is inf.
    return result.astype(x.dtype)


@_exclusive_cumprod.gradient
@_recurrence.gradient
def _(call: Call, grad: Tensor) -> Any:
    """What reaches each `y[i + 1]` obeys the same recurrence, from the other end."""
    axis, reverse = call.attributes["axis"], call.attributes["reverse"]
    reaching = _recurrence(call.input, grad, axis=axis, reverse=not reverse)
    return lambda: zero_or_product(reaching, call.output), reaching


def cumprod(
    x: TensorLike,
    axis: Integer = 0,
    exclusive: bool = False,
    reverse: bool = False,
    name: str | None = None,
) -> Tensor:
    """Return running products. `exclusive` and `reverse` are as for `cumsum`."""
    x, axis = convert_to_tensor(x), static_int("cumprod", "axis", axis)
    before = _exclusive_cumprod(x, axis=axis, reverse=reverse, name=name if exclusive else None)
    return before if exclusive else multiply(before, x, name)
