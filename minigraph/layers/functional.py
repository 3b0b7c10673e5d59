"""Layers as functions, which make a layer and call it once.

They find their variables by name. Eager mode calls them anew in each step, so there they need
`make_template`, or a scope that is reopened with `reuse=AUTO_REUSE`.
"""

import inspect
from collections.abc import Callable
from typing import Any

from minigraph.core.errors import blame
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.layers.base import Layer
from minigraph.layers.convolution import Conv1D, Conv2D, Conv2DTranspose, SeparableConv2D
from minigraph.layers.linear import Dense
from minigraph.layers.normalization import BatchNormalization
from minigraph.layers.stateless import AveragePooling2D, Dropout, Flatten, MaxPooling2D

_WINDOW_OPTIONS = "filters kernel_size strides padding data_format dilation_rate"
_KERNEL_OPTIONS = (
    "activation use_bias kernel_initializer bias_initializer kernel_regularizer bias_regularizer "
    "activity_regularizer kernel_constraint bias_constraint trainable name reuse"
)


def _functional(layer_class: type[Layer], title: str, order: str) -> Callable[..., Tensor]:
    """Return the function `title(inputs, ...)`, whose further parameters are those in `order`."""
    names = order.split()

    def function(inputs: TensorLike, *args: Any, **kwargs: Any) -> Tensor:
        try:
            options = signature.bind(inputs, *args, **kwargs).arguments
        except TypeError as error:
            raise blame(title, error) from None
        del options["inputs"]
        call_options = {"training": options.pop("training")} if "training" in options else {}
        layer = layer_class(
            _scope=options.get("name"), _reuse=options.pop("reuse", None), **options
        )
        layer.is_functional = True
        return layer(inputs, **call_options)

    defaults: dict[str, Any] = {"reuse": None, "training": False}
    for each in reversed(layer_class.__mro__):
        parameters = inspect.signature(each.__init__).parameters  # type: ignore[misc]
        defaults |= {name: parameter.default for name, parameter in parameters.items()}
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature(
        [inspect.Parameter("inputs", kind)]
        + [inspect.Parameter(name, kind, default=defaults[name]) for name in names]
    )
    vars(function)["__signature__"] = signature
    function.__name__ = function.__qualname__ = title
    function.__doc__ = f"Make a `{layer_class.__name__}` layer, and apply it to `inputs`."
    return function


dense = _functional(Dense, "dense", f"units {_KERNEL_OPTIONS}")
conv1d = _functional(Conv1D, "conv1d", f"{_WINDOW_OPTIONS} {_KERNEL_OPTIONS} groups")
conv2d = _functional(Conv2D, "conv2d", f"{_WINDOW_OPTIONS} {_KERNEL_OPTIONS} groups")
separable_conv2d = _functional(
    SeparableConv2D,
    "separable_conv2d",
    f"{_WINDOW_OPTIONS} depth_multiplier activation use_bias depthwise_initializer "
    "pointwise_initializer bias_initializer depthwise_regularizer pointwise_regularizer "
    "bias_regularizer activity_regularizer depthwise_constraint pointwise_constraint "
    "bias_constraint trainable name reuse",
)
conv2d_transpose = _functional(
    Conv2DTranspose,
    "conv2d_transpose",
    f"filters kernel_size strides padding data_format {_KERNEL_OPTIONS}",
)
max_pooling2d = _functional(
    MaxPooling2D, "max_pooling2d", "pool_size strides padding data_format name"
)
average_pooling2d = _functional(
    AveragePooling2D, "average_pooling2d", "pool_size strides padding data_format name"
)
flatten = _functional(Flatten, "flatten", "name data_format")
dropout = _functional(Dropout, "dropout", "rate noise_shape seed training name")
batch_normalization = _functional(
    BatchNormalization,
    "batch_normalization",
    "axis momentum epsilon center scale beta_initializer gamma_initializer moving_mean_initializer "
    "moving_variance_initializer beta_regularizer gamma_regularizer beta_constraint "
    "gamma_constraint training trainable name reuse renorm renorm_clipping renorm_momentum fused "
    "virtual_batch_size adjustment",
)
