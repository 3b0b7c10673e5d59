"""slim's layers with weights: the layer classes, with other names and defaults."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from minigraph.compat.slim.arg_scopes import add_arg_scope
from minigraph.compat.slim.conventions import (
    activated,
    collect_named_outputs,
    layer_format,
    with_model_variables,
)
from minigraph.core import dtypes
from minigraph.core.annotations import Integers
from minigraph.core.dtypes import DTypeLike
from minigraph.core.scopes import name_scope
from minigraph.core.tensor import ScalarLike, Tensor, TensorLike
from minigraph.layers import (
    AveragePooling2D,
    Conv2D,
    Conv2DTranspose,
    Dense,
    DepthwiseConv2D,
    Dropout,
    Flatten,
    Layer,
    MaxPooling2D,
    SeparableConv2D,
)
from minigraph.layers.arguments import Activation
from minigraph.ops.activations import relu
from minigraph.ops.activations import softmax as softmax_of_last_axis
from minigraph.ops.constants import one_hot
from minigraph.variables.initializers import (
    Initializer,
    InitializerLike,
    glorot_normal_initializer,
    glorot_uniform_initializer,
    zeros_initializer,
)
from minigraph.variables.regularizers import Regularizer
from minigraph.variables.variable_scopes import (
    Reuse,
    VariableScope,
    get_variable_scope,
    variable_scope,
)


def xavier_initializer(
    uniform: bool = True, seed: int | None = None, dtype: DTypeLike = dtypes.float32
) -> Initializer:
    """Glorot's initializer: evenly, or from a normal distribution that is cut off at two."""
    if uniform:
        return glorot_uniform_initializer(seed, dtype)
    return glorot_normal_initializer(seed, dtype)


_GLOROT, _ZEROS = glorot_uniform_initializer(), zeros_initializer()


def kernel_layer(
    make_layer: Callable[..., Layer],
    default_name: str,
    inputs: TensorLike,
    activation_fn: Any,
    normalizer_fn: Any,
    normalizer_params: Mapping[str, Any] | None,
    weights_initializer: Any,
    weights_regularizer: Any,
    biases_initializer: Any,
    biases_regularizer: Any,
    reuse: Any,
    variables_collections: Any,
    outputs_collections: Any,
    trainable: bool,
    scope: Any,
    restore: bool | None,
) -> Tensor:
    """Apply a layer with a kernel in a scope of its own, then its normalizer and activation."""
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
        outputs = with_model_variables(layer, variables_collections, restore)(inputs)
        if normalizer_fn is not None:
            outputs = normalizer_fn(outputs, **(normalizer_params or {}))
        return activated(outputs, activation_fn, outputs_collections, opened)


@add_arg_scope
def fully_connected(
    inputs: TensorLike,
    num_outputs: int,
    activation_fn: Activation | None = relu,
    normalizer_fn: Callable[..., Any] | None = None,
    normalizer_params: Mapping[str, Any] | None = None,
    weights_initializer: InitializerLike | None = _GLOROT,
    weights_regularizer: Regularizer | None = None,
    biases_initializer: InitializerLike | None = _ZEROS,
    biases_regularizer: Regularizer | None = None,
    reuse: Reuse = None,
    variables_collections: Any = None,
    outputs_collections: Any = None,
    trainable: bool = True,
    scope: str | VariableScope | None = None,
    restore: bool | None = None,
) -> Tensor:
    """`activation_fn(inputs @ weights + biases)`, by default with ReLU.

    A `normalizer_fn`, such as `batch_norm`, takes the place of the biases.
    """
    return kernel_layer(
        functools.partial(Dense, num_outputs),
        "fully_connected",
        inputs,
        activation_fn,
        normalizer_fn,
        normalizer_params,
        weights_initializer,
        weights_regularizer,
        biases_initializer,
        biases_regularizer,
        reuse,
        variables_collections,
        outputs_collections,
        trainable,
        scope,
        restore,
    )


@add_arg_scope
def conv2d(
    inputs: TensorLike,
    num_outputs: int,
    kernel_size: Integers,
    stride: Integers = 1,
    padding: str = "SAME",
    data_format: str | None = None,
    rate: Integers = 1,
    activation_fn: Activation | None = relu,
    normalizer_fn: Callable[..., Any] | None = None,
    normalizer_params: Mapping[str, Any] | None = None,
    weights_initializer: InitializerLike | None = _GLOROT,
    weights_regularizer: Regularizer | None = None,
    biases_initializer: InitializerLike | None = _ZEROS,
    biases_regularizer: Regularizer | None = None,
    reuse: Reuse = None,
    variables_collections: Any = None,
    outputs_collections: Any = None,
    trainable: bool = True,
    scope: str | VariableScope | None = None,
    restore: bool | None = None,
) -> Tensor:
    """A convolution, by default with "SAME" padding and ReLU. See `fully_connected`."""
    layer = functools.partial(
        Conv2D, num_outputs, kernel_size, stride, padding, layer_format(data_format), rate
    )
    return kernel_layer(
        layer,
        "Conv",
        inputs,
        activation_fn,
        normalizer_fn,
        normalizer_params,
        weights_initializer,
        weights_regularizer,
        biases_initializer,
        biases_regularizer,
        reuse,
        variables_collections,
        outputs_collections,
        trainable,
        scope,
        restore,
    )


@add_arg_scope
def conv2d_transpose(
    inputs: TensorLike,
    num_outputs: int,
    kernel_size: Integers,
    stride: Integers = 1,
    padding: str = "SAME",
    data_format: str = "NHWC",
    activation_fn: Activation | None = relu,
    normalizer_fn: Callable[..., Any] | None = None,
    normalizer_params: Mapping[str, Any] | None = None,
    weights_initializer: InitializerLike | None = _GLOROT,
    weights_regularizer: Regularizer | None = None,
    biases_initializer: InitializerLike | None = _ZEROS,
    biases_regularizer: Regularizer | None = None,
    reuse: Reuse = None,
    variables_collections: Any = None,
    outputs_collections: Any = None,
    trainable: bool = True,
    scope: str | VariableScope | None = None,
    restore: bool | None = None,
) -> Tensor:
    """A transposed convolution, with the defaults and options of `conv2d`."""
    layer = functools.partial(
        Conv2DTranspose, num_outputs, kernel_size, stride, padding, layer_format(data_format)
    )
    return kernel_layer(
        layer,
        "Conv2d_transpose",
        inputs,
        activation_fn,
        normalizer_fn,
        normalizer_params,
        weights_initializer,
        weights_regularizer,
        biases_initializer,
        biases_regularizer,
        reuse,
        variables_collections,
        outputs_collections,
        trainable,
        scope,
        restore,
    )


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
    activation_fn: Activation | None = relu,
    normalizer_fn: Callable[..., Any] | None = None,
    normalizer_params: Mapping[str, Any] | None = None,
    weights_initializer: InitializerLike | None = _GLOROT,
    pointwise_initializer: InitializerLike | None = None,
    weights_regularizer: Regularizer | None = None,
    biases_initializer: InitializerLike | None = _ZEROS,
    biases_regularizer: Regularizer | None = None,
    reuse: Reuse = None,
    variables_collections: Any = None,
    outputs_collections: Any = None,
    trainable: bool = True,
    scope: str | VariableScope | None = None,
    restore: bool | None = None,
) -> Tensor:
    """Filter each channel with `depthwise_weights`, then mix channels with `pointwise_weights`.

    With `num_outputs=None` nothing is mixed. The other options are those of `conv2d`.
    """

    def layer(kernel_initializer: Any, kernel_regularizer: Any, **options: Any) -> Layer:
        options |= {"kernel_size": kernel_size, "strides": stride, "padding": padding}
        options |= {"data_format": layer_format(data_format), "dilation_rate": rate}
        options |= {"depth_multiplier": depth_multiplier}
        options |= {"depthwise_initializer": kernel_initializer}
        options |= {"depthwise_regularizer": kernel_regularizer}
        if num_outputs is None:
            return DepthwiseConv2D(**options)
        pointwise = kernel_initializer if pointwise_initializer is None else pointwise_initializer
        options |= {"pointwise_initializer": pointwise, "pointwise_regularizer": kernel_regularizer}
        return SeparableConv2D(num_outputs, **options)

    return kernel_layer(
        layer,
        "SeparableConv2d",
        inputs,
        activation_fn,
        normalizer_fn,
        normalizer_params,
        weights_initializer,
        weights_regularizer,
        biases_initializer,
        biases_regularizer,
        reuse,
        variables_collections,
        outputs_collections,
        trainable,
        scope,
        restore,
    )


separable_conv2d = separable_convolution2d  # `repeat` names its scopes after the long name.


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


# slim's layers without variables.


def _apply(
    make_layer: Callable[..., Layer],
    inputs: TensorLike,
    collections: Any,
    scope: str | None,
    default_name: str,
) -> Tensor:
    """The path of the layer's name scope is also the alias of its output."""
    with name_scope(scope or default_name, values=[inputs]) as path:
        return collect_named_outputs(collections, path, make_layer(name=path)(inputs))


@add_arg_scope
def max_pool2d(
    inputs: TensorLike,
    kernel_size: Integers,
    stride: Integers = 2,
    padding: str = "VALID",
    data_format: str = "NHWC",
    outputs_collections: Any = None,
    scope: str | None = None,
) -> Tensor:
    """Take the maximum of each window, by default with a stride of two."""
    layer = functools.partial(MaxPooling2D, kernel_size, stride, padding, layer_format(data_format))
    return _apply(layer, inputs, outputs_collections, scope, "MaxPool2D")


@add_arg_scope
def avg_pool2d(
    inputs: TensorLike,
    kernel_size: Integers,
    stride: Integers = 2,
    padding: str = "VALID",
    data_format: str = "NHWC",
    outputs_collections: Any = None,
    scope: str | None = None,
) -> Tensor:
    """Take the mean of each window, by default with a stride of two."""
    layer = functools.partial(
        AveragePooling2D, kernel_size, stride, padding, layer_format(data_format)
    )
    return _apply(layer, inputs, outputs_collections, scope, "AvgPool2D")


@add_arg_scope
def flatten(
    inputs: TensorLike, outputs_collections: Any = None, scope: str | None = None
) -> Tensor:
    """Keep the batch axis, and join the others."""
    return _apply(Flatten, inputs, outputs_collections, scope, "Flatten")


@add_arg_scope
def dropout(
    inputs: TensorLike,
    keep_prob: ScalarLike = 0.5,
    noise_shape: TensorLike | None = None,
    is_training: TensorLike = True,
    outputs_collections: Any = None,
    scope: str | None = None,
    seed: int | None = None,
) -> Tensor:
    """In training, keep each element with the probability `keep_prob`, and scale those up."""
    with name_scope(scope or "Dropout", values=[inputs]) as path:
        outputs = Dropout(1 - keep_prob, noise_shape, seed, path)(inputs, training=is_training)
    alias = get_variable_scope().qualify(scope or path.split("/")[-2])
    return collect_named_outputs(outputs_collections, alias, outputs)


@add_arg_scope
def softmax(logits: TensorLike, scope: str | None = None) -> Tensor:
    """Turn the last axis into probabilities."""
    with name_scope(scope, "softmax", [logits]):
        return softmax_of_last_axis(logits)


@add_arg_scope
def one_hot_encoding(
    labels: TensorLike,
    num_classes: int,
    on_value: ScalarLike = 1.0,
    off_value: ScalarLike = 0.0,
    outputs_collections: Any = None,
    scope: str | None = None,
) -> Tensor:
    """Turn each label into a vector with `on_value` at that place, and `off_value` elsewhere."""
    with name_scope(scope, "OneHotEncoding", [labels]) as path:
        outputs = one_hot(labels, num_classes, on_value, off_value)
    return collect_named_outputs(outputs_collections, path, outputs)
