"""slim's layer functions: the layer classes, with other names and defaults, under `arg_scope`."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from minigraph.core import nest
from minigraph.core.errors import blame, refuse_unsupported
from minigraph.core.mode import current_mode
from minigraph.core.scopes import control_dependencies
from minigraph.core.store import GraphKeys
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.layers import (
    AveragePooling2D,
    BatchNormalization,
    Conv2D,
    Conv2DTranspose,
    Dense,
    Dropout,
    Flatten,
    Layer,
    MaxPooling2D,
)
from minigraph.ops.activations import relu
from minigraph.ops.identity import identity
from minigraph.slim.arg_scopes import add_arg_scope
from minigraph.slim.variables import model_variable
from minigraph.variables.initializers import glorot_uniform_initializer, zeros_initializer
from minigraph.variables.scope import variable_scope

_GLOROT, _ZEROS = glorot_uniform_initializer(), zeros_initializer()
_NAMES = {"kernel": "weights", "bias": "biases"}
_FORMATS = {None: "channels_last", "NHWC": "channels_last", "NCHW": "channels_first"}


def _layer_format(data_format: str | None) -> str:
    if data_format not in _FORMATS:
        raise blame("slim", ValueError(f"data_format is 'NHWC' or 'NCHW', not {data_format!r}"))
    return _FORMATS[data_format]


def _with_model_variables(
    layer: Layer, collections: Any, restore: bool | None, extra: Mapping[str, Any] | None = None
) -> Layer:
    """Have `layer` make its variables through `model_variable`, under slim's names."""

    def make(name: str, *args: Any, **kwargs: Any) -> Any:
        name = _NAMES.get(name, name)
        keys = collections.get(name) if isinstance(collections, Mapping) else collections
        keys = [*(keys or ()), *(extra or {}).get(name, ())]
        kwargs |= {"collections": keys} if keys else {}
        kwargs |= {} if restore is None else {"restore": restore}
        return model_variable(name, *args, **kwargs)

    layer.make_variable = make
    return layer


def _collected(outputs: Tensor, collections: Any) -> Tensor:
    for key in nest.flatten(collections or []):
        current_mode().store.add_step_result(key, outputs)
    return outputs


def _kernel_layer(
    make_layer: Callable[..., Layer],
    default_name: str,
    inputs: TensorLike,
    activation_fn: Any = relu,
    normalizer_fn: Any = None,
    normalizer_params: Mapping[str, Any] | None = None,
    weights_initializer: Any = _GLOROT,
    weights_regularizer: Any = None,
    biases_initializer: Any = _ZEROS,
    biases_regularizer: Any = None,
    reuse: Any = None,
    variables_collections: Any = None,
    outputs_collections: Any = None,
    trainable: bool = True,
    scope: Any = None,
    restore: bool | None = None,
) -> Tensor:
    with variable_scope(scope, default_name, [inputs], reuse=reuse) as opened:
        layer = make_layer(
            use_bias=normalizer_fn is None and biases_initializer is not None,
            kernel_initializer=weights_initializer,
            kernel_regularizer=weights_regularizer,
            bias_initializer=biases_initializer,
            bias_regularizer=biases_regularizer,
            trainable=trainable,
            name=default_name,
            _scope=opened,
        )
        outputs = _with_model_variables(layer, variables_collections, restore)(inputs)
        if normalizer_fn is not None:
            outputs = normalizer_fn(outputs, **(normalizer_params or {}))
        return _collected(activation_fn(outputs) if activation_fn else outputs, outputs_collections)


@add_arg_scope
def fully_connected(inputs: TensorLike, num_outputs: int, *args: Any, **kwargs: Any) -> Tensor:
    """`activation_fn(inputs @ weights + biases)`, by default with ReLU.

    A `normalizer_fn`, such as `batch_norm`, takes the place of the biases. The further options are
    `normalizer_params`, `weights_initializer`, `weights_regularizer`, `biases_initializer`,
    `biases_regularizer`, `reuse`, `variables_collections`, `outputs_collections`, `trainable`,
    `scope` and `restore`.
    """
    return _kernel_layer(
        functools.partial(Dense, num_outputs), "fully_connected", inputs, *args, **kwargs
    )


@add_arg_scope
def conv2d(
    inputs: TensorLike,
    num_outputs: int,
    kernel_size: Any,
    stride: Any = 1,
    padding: str = "SAME",
    data_format: str | None = None,
    rate: Any = 1,
    *args: Any,
    **kwargs: Any,
) -> Tensor:
    """A convolution, by default with "SAME" padding and ReLU. See `fully_connected`."""
    layer = functools.partial(
        Conv2D, num_outputs, kernel_size, stride, padding, _layer_format(data_format), rate
    )
    return _kernel_layer(layer, "Conv", inputs, *args, **kwargs)


@add_arg_scope
def conv2d_transpose(
    inputs: TensorLike,
    num_outputs: int,
    kernel_size: Any,
    stride: Any = 1,
    padding: str = "SAME",
    data_format: str | None = None,
    *args: Any,
    **kwargs: Any,
) -> Tensor:
    """A transposed convolution, with the defaults and options of `conv2d`."""
    layer = functools.partial(
        Conv2DTranspose, num_outputs, kernel_size, stride, padding, _layer_format(data_format)
    )
    return _kernel_layer(layer, "Conv2d_transpose", inputs, *args, **kwargs)


class _BatchNorm(BatchNormalization):
    """Keeps its updates for `batch_norm` to place, instead of adding them to `UPDATE_OPS`."""

    pending: Sequence[Tensor] = ()

    def add_update(self, updates: Any, inputs: Any = None) -> None:
        self.pending = updates() if self.trainable else ()


@add_arg_scope
def batch_norm(
    inputs: TensorLike,
    decay: TensorLike = 0.999,
    center: bool = True,
    scale: bool = False,
    epsilon: float = 0.001,
    activation_fn: Any = None,
    param_initializers: Mapping[str, Any] | None = None,
    param_regularizers: Mapping[str, Any] | None = None,
    updates_collections: Any = GraphKeys.UPDATE_OPS,
    is_training: TensorLike = True,
    reuse: Any = None,
    variables_collections: Any = None,
    outputs_collections: Any = None,
    trainable: bool = True,
    batch_weights: Any = None,
    fused: bool | None = None,
    data_format: str = "NHWC",
    zero_debias_moving_mean: bool = False,
    scope: Any = None,
    renorm: bool = False,
    renorm_clipping: Any = None,
    renorm_decay: TensorLike = 0.99,
    adjustment: Any = None,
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
        axis = 1 if _layer_format(data_format) == "channels_first" else -1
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
        _with_model_variables(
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
        return _collected(activation_fn(outputs) if activation_fn else outputs, outputs_collections)


@add_arg_scope
def max_pool2d(
    inputs: TensorLike,
    kernel_size: Any,
    stride: Any = 2,
    padding: str = "VALID",
    data_format: str = "NHWC",
    outputs_collections: Any = None,
    scope: str | None = None,
) -> Tensor:
    """Take the maximum of each window, by default with a stride of two."""
    layer = MaxPooling2D(
        kernel_size, stride, padding, _layer_format(data_format), scope or "MaxPool2D"
    )
    return _collected(layer(inputs), outputs_collections)


@add_arg_scope
def avg_pool2d(
    inputs: TensorLike,
    kernel_size: Any,
    stride: Any = 2,
    padding: str = "VALID",
    data_format: str = "NHWC",
    outputs_collections: Any = None,
    scope: str | None = None,
) -> Tensor:
    """Take the mean of each window, by default with a stride of two."""
    layer = AveragePooling2D(
        kernel_size, stride, padding, _layer_format(data_format), scope or "AvgPool2D"
    )
    return _collected(layer(inputs), outputs_collections)


@add_arg_scope
def flatten(
    inputs: TensorLike, outputs_collections: Any = None, scope: str | None = None
) -> Tensor:
    """Keep the batch axis, and join the others."""
    return _collected(Flatten(name=scope or "Flatten")(inputs), outputs_collections)


@add_arg_scope
def dropout(
    inputs: TensorLike,
    keep_prob: TensorLike = 0.5,
    noise_shape: Any = None,
    is_training: TensorLike = True,
    outputs_collections: Any = None,
    scope: str | None = None,
    seed: int | None = None,
) -> Tensor:
    """In training, keep each element with the probability `keep_prob`, and scale those up."""
    layer = Dropout(1 - keep_prob, noise_shape, seed, scope or "Dropout")
    return _collected(layer(inputs, training=is_training), outputs_collections)


def repeat(
    inputs: TensorLike, repetitions: int, layer: Callable[..., Tensor], *args: Any, **kwargs: Any
) -> Tensor:
    """Apply `layer` several times with the same arguments, in the scopes `scope/scope_1`, ..."""
    return _chain("Repeat", inputs, layer, [args] * repetitions, kwargs)


def stack(
    inputs: TensorLike, layer: Callable[..., Tensor], stack_args: Iterable[Any], **kwargs: Any
) -> Tensor:
    """Apply `layer` once for each of `stack_args`, an argument or a tuple of them."""
    arguments = [each if isinstance(each, (list, tuple)) else [each] for each in stack_args]
    return _chain("Stack", inputs, layer, arguments, kwargs)


def _chain(
    default_name: str,
    x: Any,
    layer: Callable[..., Tensor],
    arguments: Sequence[Any],
    options: dict[str, Any],
) -> Tensor:
    scope = options.pop("scope", None)
    stem = scope or getattr(layer, "__name__", default_name.lower())
    with variable_scope(scope, default_name, [x]):
        for number, each in enumerate(arguments, 1):
            x = layer(x, *each, scope=f"{stem}_{number}", **options)
    return x
