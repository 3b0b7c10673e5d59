"""slim's layers as functions: each makes one of minigraph's layers, and applies it in a scope."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import minigraph as mg
from minigraph import DTypeLike, Tensor, TensorLike, layers
from minigraph.compat.slim.arg_scopes import add_arg_scope
from minigraph.compat.slim.conventions import (
    Keys,
    VariableKeys,
    activated,
    collect_named_outputs,
    layer_format,
    with_model_variables,
)
from minigraph.compat.slim.variables import Scope
from minigraph.core.annotations import Integers
from minigraph.core.tensor import ScalarLike
from minigraph.layers.arguments import Activation
from minigraph.variables.initializers import Initializer, InitializerLike
from minigraph.variables.regularizers import Regularizer
from minigraph.variables.variable_scopes import Reuse

# Layers with a kernel

GLOROT, ZEROS = mg.glorot_uniform_initializer(), mg.zeros_initializer()


def xavier_initializer(
    uniform: bool = True, seed: int | None = None, dtype: DTypeLike = mg.float32
) -> Initializer:
    """Glorot's initializer: evenly, or from a normal distribution that is cut off at two."""
    return (mg.glorot_uniform_initializer if uniform else mg.glorot_normal_initializer)(seed, dtype)


def kernel_layer(make: Callable[..., layers.Layer], default_name: str, /, **given: Any) -> Tensor:
    """Apply a layer with a kernel in a scope of its own, then its normalizer and activation.

    Each function below hands over all its arguments, of which this reads the ones that they share.
    """
    x, normalizer = given["inputs"], given["normalizer_fn"]
    with mg.variable_scope(given["scope"], default_name, [x], reuse=given["reuse"]) as scope:
        layer = make(
            use_bias=normalizer is None and given["biases_initializer"] is not None,
            kernel_initializer=given["weights_initializer"],
            kernel_regularizer=given["weights_regularizer"],
            bias_initializer=given["biases_initializer"],
            bias_regularizer=given["biases_regularizer"],
            trainable=given["trainable"],
            name=default_name,
            _scope=scope,
        )
        keys, restore = given["variables_collections"], given.get("restore")
        y = with_model_variables(layer, keys, restore)(x)
        if normalizer is not None:
            y = normalizer(y, **(given["normalizer_params"] or {}))
        return activated(y, given["activation_fn"], given["outputs_collections"], scope)


@add_arg_scope
def fully_connected(
    inputs: TensorLike,
    num_outputs: int,
    activation_fn: Activation | None = mg.nn.relu,
    normalizer_fn: Callable[..., Tensor] | None = None,
    normalizer_params: Mapping[str, Any] | None = None,
    weights_initializer: InitializerLike | None = GLOROT,
    weights_regularizer: Regularizer | None = None,
    biases_initializer: InitializerLike | None = ZEROS,
    biases_regularizer: Regularizer | None = None,
    reuse: Reuse = None,
    variables_collections: VariableKeys = None,
    outputs_collections: Keys = None,
    trainable: bool = True,
    scope: Scope = None,
    restore: bool | None = None,
) -> Tensor:
    """`activation_fn(inputs @ weights + biases)`, by default with ReLU.

    A `normalizer_fn`, such as `batch_norm`, takes the place of the biases.
    """
    return kernel_layer(functools.partial(layers.Dense, num_outputs), "fully_connected", **locals())


@add_arg_scope
def conv2d(
    inputs: TensorLike,
    num_outputs: int,
    kernel_size: Integers,
    stride: Integers = 1,
    padding: str = "SAME",
    data_format: str | None = None,
    rate: Integers = 1,
    activation_fn: Activation | None = mg.nn.relu,
    normalizer_fn: Callable[..., Tensor] | None = None,
    normalizer_params: Mapping[str, Any] | None = None,
    weights_initializer: InitializerLike | None = GLOROT,
    weights_regularizer: Regularizer | None = None,
    biases_initializer: InitializerLike | None = ZEROS,
    biases_regularizer: Regularizer | None = None,
    reuse: Reuse = None,
    variables_collections: VariableKeys = None,
    outputs_collections: Keys = None,
    trainable: bool = True,
    scope: Scope = None,
    restore: bool | None = None,
) -> Tensor:
    """A convolution, by default with "SAME" padding and ReLU. See `fully_connected`."""
    layer = functools.partial(
        layers.Conv2D, num_outputs, kernel_size, stride, padding, layer_format(data_format), rate
    )
    return kernel_layer(layer, "Conv", **locals())


@add_arg_scope
def conv2d_transpose(
    inputs: TensorLike,
    num_outputs: int,
    kernel_size: Integers,
    stride: Integers = 1,
    padding: str = "SAME",
    data_format: str = "NHWC",
    activation_fn: Activation | None = mg.nn.relu,
    normalizer_fn: Callable[..., Tensor] | None = None,
    normalizer_params: Mapping[str, Any] | None = None,
    weights_initializer: InitializerLike | None = GLOROT,
    weights_regularizer: Regularizer | None = None,
    biases_initializer: InitializerLike | None = ZEROS,
    biases_regularizer: Regularizer | None = None,
    reuse: Reuse = None,
    variables_collections: VariableKeys = None,
    outputs_collections: Keys = None,
    trainable: bool = True,
    scope: Scope = None,
    restore: bool | None = None,
) -> Tensor:
    """A transposed convolution, with the defaults and options of `conv2d`."""
    layer = functools.partial(
        layers.Conv2DTranspose, num_outputs, kernel_size, stride, padding, layer_format(data_format)
    )
    return kernel_layer(layer, "Conv2d_transpose", **locals())


@add_arg_scope
def separable_convolution2d(
    inputs: TensorLike,
    num_outputs: int | None,
    kernel_size: Integers,
    depth_multiplier: int = 1,
    stride: Integers = 1,
    padding: str = "SAME",
    data_format: str = "NHWC",
    rate: Integers = 1,
    activation_fn: Activation | None = mg.nn.relu,
    normalizer_fn: Callable[..., Tensor] | None = None,
    normalizer_params: Mapping[str, Any] | None = None,
    weights_initializer: InitializerLike | None = GLOROT,
    pointwise_initializer: InitializerLike | None = None,
    weights_regularizer: Regularizer | None = None,
    biases_initializer: InitializerLike | None = ZEROS,
    biases_regularizer: Regularizer | None = None,
    reuse: Reuse = None,
    variables_collections: VariableKeys = None,
    outputs_collections: Keys = None,
    trainable: bool = True,
    scope: Scope = None,
    restore: bool | None = None,
) -> Tensor:
    """Filter each channel with `depthwise_weights`, then mix channels with `pointwise_weights`.

    With `num_outputs=None` nothing is mixed. The other options are those of `conv2d`.
    """

    def layer(
        kernel_initializer: InitializerLike, kernel_regularizer: Regularizer, **options: Any
    ) -> layers.Layer:
        options |= {"kernel_size": kernel_size, "strides": stride, "padding": padding}
        options |= {"data_format": layer_format(data_format), "dilation_rate": rate}
        options |= {"depth_multiplier": depth_multiplier}
        options |= {"depthwise_initializer": kernel_initializer}
        options |= {"depthwise_regularizer": kernel_regularizer}
        if num_outputs is None:
            return layers.DepthwiseConv2D(**options)
        pointwise = kernel_initializer if pointwise_initializer is None else pointwise_initializer
        options |= {"pointwise_initializer": pointwise, "pointwise_regularizer": kernel_regularizer}
        return layers.SeparableConv2D(num_outputs, **options)

    return kernel_layer(layer, "SeparableConv2d", **locals())


separable_conv2d = separable_convolution2d  # `repeat` names its scopes after the long name.


# Layers without variables. The path of a layer's name scope is also the alias of its output.


@add_arg_scope
def max_pool2d(
    inputs: TensorLike,
    kernel_size: Integers,
    stride: Integers = 2,
    padding: str = "VALID",
    data_format: str = "NHWC",
    outputs_collections: Keys = None,
    scope: str | None = None,
) -> Tensor:
    """Take the maximum of each window, by default with a stride of two."""
    order = layer_format(data_format)
    with mg.name_scope(scope or "MaxPool2D", values=[inputs]) as path:
        pool = layers.MaxPooling2D(kernel_size, stride, padding, order, name=path)
        return collect_named_outputs(outputs_collections, path, pool(inputs))


@add_arg_scope
def avg_pool2d(
    inputs: TensorLike,
    kernel_size: Integers,
    stride: Integers = 2,
    padding: str = "VALID",
    data_format: str = "NHWC",
    outputs_collections: Keys = None,
    scope: str | None = None,
) -> Tensor:
    """Take the mean of each window, by default with a stride of two."""
    order = layer_format(data_format)
    with mg.name_scope(scope or "AvgPool2D", values=[inputs]) as path:
        pool = layers.AveragePooling2D(kernel_size, stride, padding, order, name=path)
        return collect_named_outputs(outputs_collections, path, pool(inputs))


@add_arg_scope
def flatten(
    inputs: TensorLike, outputs_collections: Keys = None, scope: str | None = None
) -> Tensor:
    """Keep the batch axis, and join the others."""
    with mg.name_scope(scope or "Flatten", values=[inputs]) as path:
        return collect_named_outputs(outputs_collections, path, layers.Flatten(name=path)(inputs))


@add_arg_scope
def dropout(
    inputs: TensorLike,
    keep_prob: ScalarLike = 0.5,
    noise_shape: TensorLike | None = None,
    is_training: TensorLike = True,
    outputs_collections: Keys = None,
    scope: str | None = None,
    seed: int | None = None,
) -> Tensor:
    """In training, keep each element with the probability `keep_prob`, and scale those up."""
    with mg.name_scope(scope or "Dropout", values=[inputs]) as path:
        layer = layers.Dropout(1 - keep_prob, noise_shape, seed, path)
        outputs = layer(inputs, training=is_training)
    alias = mg.get_variable_scope().qualify(scope or path.split("/")[-2])
    return collect_named_outputs(outputs_collections, alias, outputs)


@add_arg_scope
def softmax(logits: TensorLike, scope: str | None = None) -> Tensor:
    """Turn the last axis into probabilities."""
    with mg.name_scope(scope, "softmax", [logits]):
        return mg.nn.softmax(logits)


@add_arg_scope
def one_hot_encoding(
    labels: TensorLike,
    num_classes: int,
    on_value: ScalarLike = 1.0,
    off_value: ScalarLike = 0.0,
    outputs_collections: Keys = None,
    scope: str | None = None,
) -> Tensor:
    """Turn each label into a vector with `on_value` at that place, and `off_value` elsewhere."""
    with mg.name_scope(scope, "OneHotEncoding", [labels]) as path:
        outputs = mg.one_hot(labels, num_classes, on_value, off_value)
    return collect_named_outputs(outputs_collections, path, outputs)


# One layer several times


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
    arguments: Sequence[Sequence[Any]],
    options: dict[str, Any],
) -> Tensor:
    scope = options.pop("scope", None)
    stem = scope or getattr(layer, "__name__", default_name.lower())
    with mg.variable_scope(scope, default_name, [x]):
        for number, each in enumerate(arguments, 1):
            x = layer(x, *each, scope=f"{stem}_{number}", **options)
    return x
