"""slim's layers without variables."""

import functools
from collections.abc import Callable
from typing import Any

from minigraph.annotations import Integers
from minigraph.core.scopes import name_scope
from minigraph.core.tensor import ScalarLike, Tensor, TensorLike
from minigraph.layers import AveragePooling2D, Dropout, Flatten, Layer, MaxPooling2D
from minigraph.ops.activations import softmax as softmax_of_last_axis
from minigraph.ops.constants import one_hot
from minigraph.slim.arg_scopes import add_arg_scope
from minigraph.slim.conventions import layer_format
from minigraph.slim.end_points import collect_named_outputs
from minigraph.variables.variable_scopes import get_variable_scope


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
