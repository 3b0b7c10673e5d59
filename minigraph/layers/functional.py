"""Layers as functions, which make a layer and call it once.

They find their variables by name. Eager mode calls them anew in each step, so there they need
`make_template`, or a scope that is reopened with `reuse=AUTO_REUSE`.
"""

import inspect
from collections.abc import Mapping
from typing import Protocol, TypedDict, Unpack

from minigraph.core.annotations import Integers
from minigraph.core.errors import blame
from minigraph.core.tensor import ScalarLike, Tensor, TensorLike
from minigraph.layers.arguments import ActivationOrName, InitializerOrName
from minigraph.layers.base import Layer
from minigraph.layers.convolution import Conv1D, Conv2D, Conv2DTranspose, SeparableConv2D
from minigraph.layers.linear import Dense
from minigraph.layers.normalization import BatchNormalization
from minigraph.layers.stateless import AveragePooling2D, Dropout, Flatten, MaxPooling2D
from minigraph.variables.constraints import Constraint
from minigraph.variables.regularizers import Regularizer
from minigraph.variables.variable_scopes import Reuse


class _Keywords(TypedDict, total=False):
    """All that these functions take, so that a type checker finds a misspelt one."""

    units: int
    filters: int
    groups: int
    depth_multiplier: int
    kernel_size: Integers
    pool_size: Integers
    strides: Integers
    dilation_rate: Integers
    padding: str
    data_format: str | None
    activation: ActivationOrName | None
    use_bias: bool
    kernel_initializer: InitializerOrName | None
    bias_initializer: InitializerOrName | None
    depthwise_initializer: InitializerOrName | None
    pointwise_initializer: InitializerOrName | None
    beta_initializer: InitializerOrName | None
    gamma_initializer: InitializerOrName | None
    moving_mean_initializer: InitializerOrName | None
    moving_variance_initializer: InitializerOrName | None
    kernel_regularizer: Regularizer | None
    bias_regularizer: Regularizer | None
    depthwise_regularizer: Regularizer | None
    pointwise_regularizer: Regularizer | None
    beta_regularizer: Regularizer | None
    gamma_regularizer: Regularizer | None
    activity_regularizer: Regularizer | None
    kernel_constraint: Constraint | None
    bias_constraint: Constraint | None
    depthwise_constraint: Constraint | None
    pointwise_constraint: Constraint | None
    beta_constraint: Constraint | None
    gamma_constraint: Constraint | None
    rate: ScalarLike
    noise_shape: TensorLike | None
    seed: int | None
    axis: Integers
    momentum: TensorLike
    epsilon: float
    center: bool
    scale: bool
    renorm: bool
    renorm_clipping: Mapping[str, TensorLike] | None
    renorm_momentum: TensorLike
    fused: bool | None
    training: TensorLike
    trainable: bool
    name: str | None
    reuse: Reuse


class _Functional(Protocol):
    def __call__(
        self, inputs: TensorLike, *args: object, **kwargs: Unpack[_Keywords]
    ) -> Tensor: ...


def _functional(layer_class: type[Layer], title: str, order: str = "") -> _Functional:
    """Return the function `title(inputs, ...)`, whose further parameters are those in `order`.

    By default they are the class's own, with `reuse` before those that must be named.
    """

    def function(inputs: TensorLike, *args: object, **kwargs: object) -> Tensor:
        try:
            options = signature.bind(inputs, *args, **kwargs).arguments
        except TypeError as error:
            raise blame(title, error) from None
        del options["inputs"]
        call_options = {"training": options.pop("training")} if "training" in options else {}
        reuse = options.pop("reuse", None)
        layer = layer_class(_scope=options.get("name"), _reuse=reuse, **options)
        layer.is_functional = True
        return layer(inputs, **call_options)

    kind, own = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.signature(layer_class).parameters
    defaults = {name: each.default for name, each in own.items()}
    defaults |= {"reuse": None, "training": False}
    names = [name for name, each in own.items() if each.kind is kind]
    names += ["reuse"] if layer_class.has_variables else []
    names += [name for name, each in own.items() if each.kind is each.KEYWORD_ONLY]
    signature = inspect.Signature(
        [inspect.Parameter("inputs", kind)]
        + [inspect.Parameter(name, kind, default=defaults[name]) for name in order.split() or names]
    )
    vars(function)["__signature__"] = signature
    function.__name__ = function.__qualname__ = title
    function.__doc__ = f"Make a `{layer_class.__name__}` layer, and apply it to `inputs`."
    return function


dense = _functional(Dense, "dense")
conv1d = _functional(Conv1D, "conv1d")
conv2d = _functional(Conv2D, "conv2d")
separable_conv2d = _functional(SeparableConv2D, "separable_conv2d")
conv2d_transpose = _functional(Conv2DTranspose, "conv2d_transpose")
max_pooling2d = _functional(MaxPooling2D, "max_pooling2d")
average_pooling2d = _functional(AveragePooling2D, "average_pooling2d")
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
