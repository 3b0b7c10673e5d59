"""`slim.learning`, of which minigraph has the op for one step of training."""

from collections.abc import Iterable, Mapping
from typing import Any

from minigraph.core.errors import refuse_unsupported
from minigraph.core.scopes import control_dependencies
from minigraph.core.slices import IndexedSlices
from minigraph.core.store import GraphKeys
from minigraph.core.tensor import Tensor
from minigraph.ops.clipping import clip_by_norm
from minigraph.ops.external import check_numerics as require_finite
from minigraph.ops.identity import identity
from minigraph.train.optimizer import Optimizer
from minigraph.train.schedules import get_or_create_global_step
from minigraph.variables.collections import get_collection
from minigraph.variables.variable import Variable

__all__ = ["create_train_op"]


def create_train_op(
    total_loss: Tensor,
    optimizer: Optimizer,
    global_step: Any = ...,
    update_ops: Iterable[Any] | None = None,
    variables_to_train: Iterable[Variable] | None = None,
    clip_gradient_norm: float = 0,
    summarize_gradients: bool = False,
    gate_gradients: int = 1,
    aggregation_method: Any = None,
    colocate_gradients_with_ops: bool = False,
    gradient_multipliers: Mapping[Any, Any] | None = None,
    check_numerics: bool = True,
) -> Tensor:
    """Return the loss, as a graph's tensor that also runs `UPDATE_OPS` and a step of `optimizer`.

    Gradients are scaled by `gradient_multipliers`, found by variable or by name, and then each is
    clipped to `clip_gradient_norm`. `global_step=None` counts no steps.
    """
    refuse_unsupported("create_train_op", summarize_gradients=summarize_gradients)
    step = get_or_create_global_step() if global_step is ... else global_step
    updates = get_collection(GraphKeys.UPDATE_OPS) if update_ops is None else update_ops
    with control_dependencies(updates):
        loss = identity(total_loss)
    if check_numerics:
        loss = require_finite(loss, "the loss is not finite")
    multipliers = gradient_multipliers or {}

    def adjusted(gradient: Any, variable: Variable) -> Any:
        factor = multipliers.get(variable, multipliers.get(variable.op.name))
        if gradient is not None and factor is not None:
            if isinstance(gradient, IndexedSlices):
                rows = gradient.values * factor
                gradient = IndexedSlices(rows, gradient.indices, gradient.dense_shape)
            else:
                gradient = gradient * factor
        if gradient is not None and clip_gradient_norm > 0:
            gradient = clip_by_norm(gradient, clip_gradient_norm)
        return gradient

    pairs = optimizer.compute_gradients(
        total_loss,
        variables_to_train,
        gate_gradients=gate_gradients,
        aggregation_method=aggregation_method,
        colocate_gradients_with_ops=colocate_gradients_with_ops,
    )
    trained = optimizer.apply_gradients([(adjusted(g, v), v) for g, v in pairs], step)
    with control_dependencies([trained]):
        return identity(loss, "train_op")
