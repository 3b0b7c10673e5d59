"""Regularizers: functions from a variable to a loss that keeps its values small."""

from collections.abc import Callable
from typing import Any

from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.mode import current_mode
from minigraph.core.scopes import init_scope
from minigraph.core.store import GraphKeys
from minigraph.core.tensor import Operand, ScalarLike, Tensor
from minigraph.core.transform import is_transformed
from minigraph.ops.arithmetic import add_n
from minigraph.ops.identity import at_least_float32, cast
from minigraph.ops.normalization import l2_loss
from minigraph.ops.reductions import reduce_sum
from minigraph.ops.unary import abs_

Regularizer = Callable[[Any], Tensor | None]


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

    def regularizer(weights: Operand) -> Tensor | None:
        losses = [loss for each in both if (loss := each(weights)) is not None]
        return add_n(losses) if losses else None

    return regularizer


def _scaled(name: str, scale: ScalarLike, measure: Callable[[Tensor], Tensor]) -> Regularizer:
    if not isinstance(scale, Operand) and scale < 0:
        raise blame(name, ValueError(f"the scale cannot be negative, but is {scale}"))

    def regularizer(weights: Operand) -> Tensor | None:
        if scale == 0:
            return None
        x = convert_to_tensor(weights)  # float16 may hold the loss, but not the sum behind it.
        factor = at_least_float32(scale) if isinstance(scale, Operand) else scale
        return cast(measure(at_least_float32(x)) * factor, x.dtype)

    return regularizer


class Penalty:
    """A loss of variables alone, `compute(owner)`, collected for as long as `owner` lives."""

    def __init__(self, owner: object, compute: Regularizer) -> None:
        self.compute = compute
        with init_scope():
            store = current_mode().store
            self.collected = store.add_for(GraphKeys.REGULARIZATION_LOSSES, owner, compute)

    def value(self, owner: object) -> Tensor | None:
        """Return the graph's tensor, or a new one if there is none or a transform must see it."""
        return self.compute(owner) if self.collected is None or is_transformed() else self.collected
