"""Regularizers: functions from a variable to a loss that keeps its values small."""

from collections.abc import Callable
from typing import Any

from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.tensor import Operand, ScalarLike, Tensor
from minigraph.ops.arithmetic import add_n
from minigraph.ops.identity import at_least_float32, cast
from minigraph.ops.normalization import l2_loss
from minigraph.ops.reductions import reduce_sum
from minigraph.ops.unary import abs_

Regularizer = Callable[[Any], Tensor | None]


def _scaled(name: str, scale: ScalarLike, measure: Callable[[Any], Tensor]) -> Regularizer:
    if not isinstance(scale, Operand) and scale < 0:
        raise blame(name, ValueError(f"the scale cannot be negative, but is {scale}"))

    def regularizer(weights: Any) -> Tensor | None:
        if scale == 0:
            return None
        x = convert_to_tensor(weights)  # float16 may hold the loss, but not the sum behind it.
        factor = at_least_float32(scale) if isinstance(scale, Operand) else scale
        return cast(measure(at_least_float32(x)) * factor, x.dtype)

    return regularizer


def l1_regularizer(scale: ScalarLike, scope: str | None = None) -> Regularizer:
    """Penalize by `scale * sum(abs(weights))`. A scale of zero gives no loss at all."""
    return _scaled("l1_regularizer", scale, lambda weights: reduce_sum(abs_(weights)))


def l2_regularizer(scale: ScalarLike, scope: str | None = None) -> Regularizer:
    """Penalize by `scale * sum(weights ** 2) / 2`. A scale of zero gives no loss at all."""
    return _scaled("l2_regularizer", scale, l2_loss)


def l1_l2_regularizer(
    scale_l1: ScalarLike = 1.0, scale_l2: ScalarLike = 1.0, scope: str | None = None
) -> Regularizer:
    """Penalize by the sum of `l1_regularizer` and `l2_regularizer`."""
    both = l1_regularizer(scale_l1), l2_regularizer(scale_l2)

    def regularizer(weights: Any) -> Tensor | None:
        losses = [loss for each in both if (loss := each(weights)) is not None]
        return add_n(losses) if losses else None

    return regularizer
