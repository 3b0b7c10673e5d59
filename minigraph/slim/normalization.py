"""slim's batch norm: the layer, with other defaults and a choice of where its updates go."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from minigraph import nest
from minigraph.core.errors import refuse_unsupported
from minigraph.core.mode import current_mode
from minigraph.core.scopes import control_dependencies
from minigraph.core.store import GraphKeys
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.layers import (
    BatchNormalization,
)
from minigraph.layers.arguments import Activation
from minigraph.ops.identity import identity
from minigraph.slim.arg_scopes import add_arg_scope
from minigraph.slim.conventions import activated, layer_format, with_model_variables
from minigraph.variables.variable_scopes import Reuse, VariableScope, variable_scope


class _BatchNorm(BatchNormalization):
    """Keeps its updates for `batch_norm` to place, instead of adding them to `UPDATE_OPS`."""

    pending: Sequence[Tensor] = ()

    def _can_fuse(self, rank: int) -> bool:
        """slim treats a batch of vectors as images of one pixel."""
        return rank in (2, 4)

    def add_update(self, updates: Any, inputs: Any = None) -> None:
        self.pending = updates() if self.trainable else ()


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
    statistics join the collection `moving_vars`, and `moving_average_variables()`.
    """
    refuse_unsupported(
        "batch_norm",
        batch_weights=batch_weights,
        zero_debias_moving_mean=zero_debias_moving_mean,
        adjustment=adjustment,
    )
    options = {f"{key}_initializer": value for key, value in (param_initializers or {}).items()}
    options |= {f"{key}_regularizer": value for key, value in (param_regularizers or {}).items()}
    moving = [*filter(None, [moving_vars]), GraphKeys.MOVING_AVERAGE_VARIABLES]
    with variable_scope(scope, "BatchNorm", [inputs], reuse=reuse) as opened:
        axis = 1 if layer_format(data_format) == "channels_first" else -1
        layer = _BatchNorm(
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
