"""slim's layers that normalize: by the batch, or each example on its own.

All compute `gamma * (inputs - mean) / sqrt(variance + epsilon) + beta`. They differ in the axes
over which the mean and the variance are taken.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import minigraph as mg
from minigraph import Tensor, TensorLike
from minigraph.compat.slim import conventions
from minigraph.compat.slim.arg_scopes import add_arg_scope
from minigraph.compat.slim.conventions import Keys, VariableKeys, activated, layer_format
from minigraph.compat.slim.variables import Scope, model_variable
from minigraph.core.errors import blame, blaming, refuse_unsupported
from minigraph.core.mode import current_mode
from minigraph.core.tensor import Operand
from minigraph.layers.arguments import Activation, known_size, read_axis
from minigraph.ops.normalization import read_epsilon, standardize
from minigraph.ops.rules import read_floats
from minigraph.ops.shapes import reshape_like
from minigraph.train.averaging import assign_debiased_average
from minigraph.variables.initializers import InitializerLike
from minigraph.variables.regularizers import Regularizer
from minigraph.variables.state import assign_moving_average
from minigraph.variables.variable_scopes import Reuse

# By the batch: minigraph's layer, with other defaults and a choice of where its updates go


class _BatchNorm(mg.layers.BatchNormalization):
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
        is_training = training if isinstance(training, Operand) else True
        enabled = mg.logical_and(is_training, mg.size(inputs) > 0)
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
    param_initializers: Mapping[str, InitializerLike] | None = None,
    param_regularizers: Mapping[str, Regularizer] | None = None,
    updates_collections: Keys = mg.GraphKeys.UPDATE_OPS,
    is_training: TensorLike = True,
    reuse: Reuse = None,
    variables_collections: VariableKeys = None,
    outputs_collections: Keys = None,
    trainable: bool = True,
    batch_weights: None = None,
    fused: bool | None = None,
    data_format: str = "NHWC",
    zero_debias_moving_mean: bool = False,
    scope: Scope = None,
    renorm: bool = False,
    renorm_clipping: Mapping[str, TensorLike] | None = None,
    renorm_decay: TensorLike = 0.99,
    adjustment: None = None,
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
    options: dict[str, Any] = {"fused": fused, "trainable": trainable, "name": "BatchNorm"}
    options.update(renorm=renorm, renorm_clipping=renorm_clipping, renorm_momentum=renorm_decay)
    options |= {f"{key}_initializer": value for key, value in (param_initializers or {}).items()}
    options |= {f"{key}_regularizer": value for key, value in (param_regularizers or {}).items()}
    moving = [*filter(None, [moving_vars]), mg.GraphKeys.MOVING_AVERAGE_VARIABLES]
    with mg.variable_scope(scope, "BatchNorm", [inputs], reuse=reuse) as opened:
        axis = 1 if layer_format(data_format) == "channels_first" else -1
        kind = _DebiasedBatchNorm if zero_debias_moving_mean else _BatchNorm
        layer = kind(axis, decay, epsilon, center, scale, _scope=opened, **options)
        conventions.use_model_variables(layer, variables_collections, restore, moving)
        outputs = layer(inputs, training=is_training)
        if updates_collections is None:
            with mg.control_dependencies(layer.pending):
                outputs = mg.identity(outputs)
        for key in mg.nest.flatten(updates_collections or []):
            current_mode().store.add_update(list(layer.pending), key)
        return activated(outputs, activation_fn, outputs_collections, opened)


# Each example on its own, which needs no moving statistics and no `is_training`


def _ranked(layer: str, inputs: TensorLike) -> tuple[Tensor, int]:
    x = read_floats(layer, inputs)
    if x.shape.ndims is None:
        raise ValueError("the input's rank must be known; give its placeholder a shape")
    return x, x.shape.ndims


def _finish(y: Tensor, sizes: Sequence[int], later_axes: int, given: Mapping[str, Any]) -> Tensor:
    """Scale, shift and activate `y`, as the `locals()` of a layer below say.

    `beta` and `gamma` are for axes that have these `sizes`, and that precede `later_axes`.
    """
    dtype, trainable = given["x"].dtype, given["trainable"]

    def parameter(name: str, default: InitializerLike) -> Tensor:
        start = (given.get("param_initializers") or {}).get(name, default)
        keys = conventions.get_variable_collections(given["variables_collections"], name)
        made = model_variable(name, sizes, dtype, start, trainable=trainable, collections=keys)
        aligned = mg.reshape(made, [*sizes] + [1] * later_axes) if later_axes else made
        return mg.cast(aligned, y.dtype)

    beta = parameter("beta", mg.zeros_initializer()) if given["center"] else None
    y = y * parameter("gamma", mg.ones_initializer()) if given["scale"] else y
    y = mg.cast(y if beta is None else y + beta, dtype)
    return activated(y, given["activation_fn"], given["outputs_collections"], given["opened"])


@add_arg_scope
def layer_norm(
    inputs: TensorLike,
    center: bool = True,
    scale: bool = True,
    activation_fn: Activation | None = None,
    reuse: Reuse = None,
    variables_collections: VariableKeys = None,
    outputs_collections: Keys = None,
    trainable: bool = True,
    begin_norm_axis: int = 1,
    begin_params_axis: int = -1,
    scope: Scope = None,
) -> Tensor:
    """Normalize over the axes from `begin_norm_axis` on: by default all but the batch's.

    `beta` and `gamma` span the axes from `begin_params_axis` on. Epsilon is 1e-12, or 1e-3 for
    float16.
    """
    with mg.variable_scope(scope, "LayerNorm", [inputs], reuse=reuse) as opened:
        with blaming("layer_norm"):
            x, rank = _ranked("layer_norm", inputs)
            axes = list(range(read_axis(begin_norm_axis, rank), rank))
            first = read_axis(begin_params_axis, rank)
            sizes = [known_size(x.shape, axis) for axis in range(first, rank)]
        y = standardize(x, axes, 1e-3 if x.dtype is mg.float16 else 1e-12)
        return _finish(y, sizes, 0, locals())


@add_arg_scope
def instance_norm(
    inputs: TensorLike,
    center: bool = True,
    scale: bool = True,
    epsilon: float = 1e-6,
    activation_fn: Activation | None = None,
    param_initializers: Mapping[str, InitializerLike] | None = None,
    reuse: Reuse = None,
    variables_collections: VariableKeys = None,
    outputs_collections: Keys = None,
    trainable: bool = True,
    data_format: str = "NHWC",
    scope: Scope = None,
) -> Tensor:
    """Normalize each channel of each example, over its positions."""
    is_first = layer_format(data_format) == "channels_first"
    with mg.variable_scope(scope, "InstanceNorm", [inputs], reuse=reuse) as opened:
        with blaming("instance_norm"):
            x, rank = _ranked("instance_norm", inputs)
            if rank < 2:
                raise ValueError(f"needs a batch axis and channels, but the shape is {x.shape}")
            axis = 1 if is_first else rank - 1
            channels = known_size(x.shape, axis)
        positions = [other for other in range(1, rank) if other != axis]
        y = standardize(x, positions, read_epsilon("instance_norm", epsilon))
        return _finish(y, [channels], rank - 1 - axis, locals())


@add_arg_scope
def group_norm(
    inputs: TensorLike,
    groups: int = 32,
    channels_axis: int = -1,
    reduction_axes: Sequence[int] = (-3, -2),
    center: bool = True,
    scale: bool = True,
    epsilon: float = 1e-6,
    activation_fn: Activation | None = None,
    param_initializers: Mapping[str, InitializerLike] | None = None,
    reuse: Reuse = None,
    variables_collections: VariableKeys = None,
    outputs_collections: Keys = None,
    trainable: bool = True,
    scope: Scope = None,
    mean_close_to_zero: bool = False,
) -> Tensor:
    """Split the channels into `groups` runs, and normalize each, over `reduction_axes` too.

    `mean_close_to_zero` allows a less exact formula for the variance, which is never used here.
    """
    with mg.variable_scope(scope, "GroupNorm", [inputs], reuse=reuse) as opened:
        with blaming("group_norm"):
            x, rank = _ranked("group_norm", inputs)
            axis = read_axis(channels_axis, rank)
            channels = known_size(x.shape, axis)
            positions = [read_axis(other, rank) for other in reduction_axes]
            if axis in positions:
                raise ValueError(f"reduction_axes {reduction_axes} include the channels' axis")
            if groups < 1 or channels % groups:
                raise ValueError(f"{channels} channels do not make {groups} equal groups")
        sizes: list[int | Tensor] = [mg.shape(x)[other] for other in range(rank)]
        sizes[axis : axis + 1] = groups, channels // groups
        within = [axis + 1, *(other + (other > axis) for other in positions)]
        y = standardize(mg.reshape(x, sizes), within, read_epsilon("group_norm", epsilon))
        return _finish(reshape_like(y, x), [channels], rank - 1 - axis, locals())
