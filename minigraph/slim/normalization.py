"""slim's batch norm: the layer, with other defaults and a choice of where its updates go."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from minigraph import nest
from minigraph.core.errors import blame, refuse_unsupported
from minigraph.core.mode import current_mode
from minigraph.core.scopes import control_dependencies
from minigraph.core.store import GraphKeys
from minigraph.core.tensor import Operand, Tensor, TensorLike
from minigraph.layers import (
    BatchNormalization,
)
from minigraph.layers.arguments import Activation
from minigraph.ops.identity import identity
from minigraph.ops.logic import logical_and
from minigraph.ops.shapes import size
from minigraph.slim.arg_scopes import add_arg_scope
from minigraph.slim.conventions import activated, layer_format, with_model_variables
from minigraph.train.debiasing import assign_debiased_average
from minigraph.variables.state import assign_moving_average
from minigraph.variables.variable_scopes import Reuse, VariableScope, variable_scope


class _BatchNorm(BatchNormalization):
    """Keeps its updates for `batch_norm` to place, instead of adding them to `UPDATE_OPS`."""

    pending: Sequence[Tensor] = ()

    def _can_fuse(self, rank: int) -> bool:
        """slim treats a batch of vectors as images of one pixel."""
        return rank in (2, 4)

    def add_update(self, updates: Any, inputs: Any = None) -> None:
        self.pending = updates() if self.trainable else ()


class _DebiasedBatchNorm(_BatchNorm):
    def _update_statistics(
        self, inputs: Tensor, mean: Tensor, variance: Tensor, training: TensorLike
    ) -> list[Tensor]:
        enabled = logical_and(training if isinstance(training, Operand) else True, size(inputs) > 0)
        return [
            assign_debiased_average(self.moving_mean, mean, self.momentum, enabled),
            assign_moving_average(self.moving_variance, variance, self.momentum, enabled),
        ]


@add_arg_scope
def batch_norm(
    inputs: TensorLike,
    decay: TensorLike = 0.999,
    center: bool = True,
    scale: bool = False,
    epsilon: float = 0.001,
    activation_fn: Activation | None = None,
    param_initializers: Mapping[str, Any] | None = None,
    param_regularizers: Mapping[str, Any] | None = None,
    updates_collections: Any = GraphKeys.UPDATE_OPS,
    is_training: TensorLike = True,
    reuse: Reuse = None,
    variables_collections: Any = None,
    outputs_collections: Any = None,
    trainable: bool = True,
    batch_weights: Any = None,
    fused: bool | None = None,
    data_format: str = "NHWC",
    zero_debias_moving_mean: bool = False,
    scope: str | VariableScope | None = None,
    renorm: bool = False,
    renorm_clipping: Any = None,
    renorm_decay: TensorLike = 0.99,
    adjustment: Callable[..., Any] | None = None,
    moving_vars: str | None = "moving_vars",
    restore: bool | None = None,
) -> Tensor:
    """Batch normalization, by default in training, with `beta` but no `gamma`.

    The updates join `updates_collections`; if that is None, computing the output runs them. The
    statistics join the collection `moving_vars`, and `moving_average_variables()`. With
    `zero_debias_moving_mean`, the moving mean's starting value has no weight in it.
    """
    refuse_unsupported("batch_norm", batch_weights=batch_weights, adjustment=adjustment)
    if renorm and zero_debias_moving_mean:
        problem = "renorm debiases its own averages, so leave zero_debias_moving_mean out"
        raise blame("batch_norm", ValueError(problem))
    options = {f"{key}_initializer": value for key, value in (param_initializers or {}).items()}
    options |= {f"{key}_regularizer": value for key, value in (param_regularizers or {}).items()}
    moving = [*filter(None, [moving_vars]), GraphKeys.MOVING_AVERAGE_VARIABLES]
    with variable_scope(scope, "BatchNorm", [inputs], reuse=reuse) as opened:
        axis = 1 if layer_format(data_format) == "channels_first" else -1
        layer = (_DebiasedBatchNorm if zero_debias_moving_mean else _BatchNorm)(
            axis,
            decay,
            epsilon,
            center,
            scale,
            renorm=renorm,
            renorm_clipping=renorm_clipping,
            renorm_momentum=renorm_decay,
            fused=fused,
            trainable=trainable,
            name="BatchNorm",
            _scope=opened,
            **options,
        )
        with_model_variables(
            layer,
            variables_collections,
            restore,
            {"moving_mean": moving, "moving_variance": moving},
        )
        outputs = layer(inputs, training=is_training)
        if updates_collections is None:
            with control_dependencies(layer.pending):
                outputs = identity(outputs)
        for key in nest.flatten(updates_collections or []):
            current_mode().add_update(list(layer.pending), key)
        return activated(outputs, activation_fn, outputs_collections, opened)
