"""`slim.learning`, of which minigraph has the op for one step of training."""

from collections.abc import Iterable, Mapping
from typing import Any

import minigraph as mg
from minigraph.core.errors import refuse_unsupported

__all__ = ["create_train_op"]


def create_train_op(
    total_loss: mg.Tensor,
    optimizer: mg.train.Optimizer,
    global_step: Any = ...,
    update_ops: Iterable[Any] | None = None,
    variables_to_train: Iterable[mg.Variable] | None = None,
    clip_gradient_norm: float = 0,
    summarize_gradients: bool = False,
    gate_gradients: int = 1,
    aggregation_method: Any = None,
    colocate_gradients_with_ops: bool = False,
    gradient_multipliers: Mapping[Any, Any] | None = None,
    check_numerics: bool = True,
) -> mg.Tensor:
    """Return the loss, as a graph's tensor that also runs `UPDATE_OPS` and a step of `optimizer`.

    Gradients are scaled by `gradient_multipliers`, found by variable or by name, and then each is
    clipped to `clip_gradient_norm`. `global_step=None` counts no steps.
    """
    refuse_unsupported("create_train_op", summarize_gradients=summarize_gradients)
    step = mg.train.get_or_create_global_step() if global_step is ... else global_step
    updates = mg.get_collection(mg.GraphKeys.UPDATE_OPS) if update_ops is None else update_ops
    with mg.control_dependencies(updates):
        loss = mg.identity(total_loss)
    if check_numerics:
        loss = mg.check_numerics(loss, "the loss is not finite")
    multipliers = gradient_multipliers or {}

    def adjusted(gradient: Any, variable: mg.Variable) -> Any:
        factor = multipliers.get(variable, multipliers.get(variable.op.name))
        if gradient is not None and factor is not None:
            if isinstance(gradient, mg.IndexedSlices):
                rows = gradient.values * factor
                gradient = mg.IndexedSlices(rows, gradient.indices, gradient.dense_shape)
            else:
                gradient = gradient * factor
        if gradient is not None and clip_gradient_norm > 0:
            gradient = mg.clip_by_norm(gradient, clip_gradient_norm)
        return gradient

    pairs = optimizer.compute_gradients(
        total_loss,
        variables_to_train,
        gate_gradients=gate_gradients,
        aggregation_method=aggregation_method,
        colocate_gradients_with_ops=colocate_gradients_with_ops,
    )
    trained = optimizer.apply_gradients([(adjusted(g, v), v) for g, v in pairs], step)
    with mg.control_dependencies([trained]):
        return mg.identity(loss, "train_op")
