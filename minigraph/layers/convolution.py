"""Convolutional layers. `Conv2D` comes first; the others change its kernel and its op."""

import warnings
from typing import Unpack

from minigraph.core.annotations import Integers
from minigraph.core.errors import advise, blame, user_location
from minigraph.core.tensor import Tensor
from minigraph.core.tensor_shape import ShapeLike, TensorShape
from minigraph.layers import arguments
from minigraph.layers.arguments import ActivationOrName, InitializerOrName, KernelOptions
from minigraph.layers.linear import ZEROS, KernelLayer
from minigraph.ops import convolution
from minigraph.ops.joining import pad
from minigraph.ops.shapes import shape
from minigraph.variables.constraints import Constraint
from minigraph.variables.regularizers import Regularizer

_CHANNELS_LAST = (
    "Convolutions take the channels last: (batch, height, width, channels). If yours come first, "
    'pass x.transpose(0, 2, 3, 1), or give the layer data_format="channels_first"'
)


class Conv2D(KernelLayer):
    """Slides `filters` kernels over images.

    With `groups`, the channels and the filters are each cut into that many runs, and a filter
    sees only its own run. `kernel` has the shape (height, width, channels / groups, filters).

    >>> images = mg.zeros([8, 28, 28, 1])  # The batch, height, width and channels.
    >>> print(mg.layers.Conv2D(16, 3, strides=2, padding="same")(images).shape)
    (8, 14, 14, 16)
    """

    rank = 2  # The number of axes along which the kernels slide.
    paddings: tuple[str, ...] = ("valid", "same")

    def __init__(
        self,
        filters: int,
        kernel_size: Integers,
        strides: Integers = 1,
        padding: str = "valid",
        data_format: str | None = "channels_last",
        dilation_rate: Integers = 1,
        activation: ActivationOrName | None = None,
        use_bias: bool = True,
        kernel_initializer: InitializerOrName | None = None,
        bias_initializer: InitializerOrName | None = ZEROS,
        kernel_regularizer: Regularizer | None = None,
        bias_regularizer: Regularizer | None = None,
        activity_regularizer: Regularizer | None = None,
        kernel_constraint: Constraint | None = None,
        bias_constraint: Constraint | None = None,
        trainable: bool = True,
        name: str | None = None,
        *,
        groups: int = 1,
        **kwargs: Unpack[KernelOptions],
    ) -> None:
        super().__init__(trainable, name, activity_regularizer=activity_regularizer, **kwargs)
        layer = type(self).__name__
        self.activation, self.use_bias = arguments.read_activation(layer, activation), use_bias
        self.kernel_initializer, self.bias_initializer = kernel_initializer, bias_initializer
        self.kernel_regularizer, self.bias_regularizer = kernel_regularizer, bias_regularizer
        self.kernel_constraint, self.bias_constraint = kernel_constraint, bias_constraint
        self.filters = arguments.read_count(layer, "filters", filters)
        self.groups = arguments.read_positive(layer, "groups", groups)
        if self.filters % self.groups:
            raise blame(layer, ValueError(f"{filters} filters do not make {groups} equal groups"))
        self.kernel_size = arguments.read_sizes(layer, "kernel_size", kernel_size, self.rank)
        self.strides = arguments.read_sizes(layer, "strides", strides, self.rank)
        self.dilation_rate = arguments.read_sizes(layer, "dilation_rate", dilation_rate, self.rank)
        self.padding = arguments.read_choice(layer, "padding", padding, *self.paddings)
        self.data_format = arguments.read_data_format(layer, data_format)

    def build(self, input_shape: ShapeLike) -> None:
        channels = self.input_channels(input_shape)
        if self._looks_channels_first(input_shape):  # No error: a feature map may look so too.
            message = f"the images have the shape {input_shape}. {_CHANNELS_LAST}"
            warnings.warn_explicit(message, UserWarning, *user_location())
        if channels % self.groups:
            raise ValueError(f"{channels} channels do not make {self.groups} equal groups")
        kernel_shape = [*self.kernel_size, channels // self.groups, self.filters]
        self.add_kernel_and_bias(kernel_shape, self.filters)

    def call(self, inputs: Tensor) -> Tensor:
        layout = arguments.op_format(self.data_format)
        try:
            y = self._convolve(inputs, self.padding.upper(), layout)
        except ValueError as error:
            if hasattr(error, "location"):  # It names an op already, and so not the layer.
                advise(error, f"The layer is {self!r}, and its input has the shape {inputs.shape}")
            advise(error, _CHANNELS_LAST if self._looks_channels_first(inputs.shape) else "")
            blame(f"{type(self).__name__} {self.name!r}", error)
            raise
        return self.bias_and_activate(y, layout)

    def _convolve(self, x: Tensor, padding: str, layout: str) -> Tensor:
        convolution.require_channels(x, 4, layout, int(self.kernel.shape[-2]) * self.groups)
        rate = self.dilation_rate
        return convolution.conv2d(x, self.kernel, self.strides, padding, True, layout, rate)

    def input_channels(self, input_shape: ShapeLike) -> int:
        input_shape = TensorShape(input_shape)
        if input_shape.ndims != (rank := self.rank + 2):
            kind, axes = ("images", "height, width") if rank == 4 else ("sequences", "time")
            problem = f"needs {kind} of rank {rank}, but the input has the shape {input_shape}"
            if self.data_format == "channels_last":
                problem += f". The axes are (batch, {axes}, channels); "
                problem += "x[..., None] adds one channel, and x[None] a batch"
            raise ValueError(problem)
        return arguments.known_size(input_shape, 1 if self.data_format == "channels_first" else -1)

    def _looks_channels_first(self, shape: ShapeLike) -> bool:
        """Is it a square picture of one or three colours, as PyTorch would have it?"""
        sizes = TensorShape(shape).sizes or ()
        if len(sizes) != 4 or self.data_format != "channels_last" or self.kernel_size[0] == 1:
            return False
        return sizes[1] in (1, 3) and sizes[2] == sizes[3] and (sizes[3] or 0) > 4


class Conv1D(Conv2D):
    """Slides `filters` kernels over sequences, `[batch, time, channels]`.

    The padding "causal" adds zeros only at the start, so that no output sees a later input.
    """

    rank = 1
    paddings = ("valid", "same", "causal")

    def _convolve(self, x: Tensor, padding: str, layout: str) -> Tensor:
        convolution.require_channels(x, 3, layout, int(self.kernel.shape[-2]) * self.groups)
        if padding == "CAUSAL":
            amounts, padding = [[0, 0], [0, 0], [0, 0]], "VALID"
            amounts[layout.index("H")][0] = (self.kernel_size[0] - 1) * self.dilation_rate[0]
            x = pad(x, amounts)
        stride, rate = self.strides, self.dilation_rate
        return convolution.conv1d(x, self.kernel, stride, padding, None, layout, dilations=rate)


class Conv2DTranspose(Conv2D):
    """Enlarges images by its strides: the gradient of a convolution, used as a layer."""

    def __init__(
        self,
        filters: int,
        kernel_size: Integers,
        strides: Integers = (1, 1),
        padding: str = "valid",
        data_format: str = "channels_last",
        activation: ActivationOrName | None = None,
        use_bias: bool = True,
        kernel_initializer: InitializerOrName | None = None,
        bias_initializer: InitializerOrName | None = ZEROS,
        kernel_regularizer: Regularizer | None = None,
        bias_regularizer: Regularizer | None = None,
        activity_regularizer: Regularizer | None = None,
        kernel_constraint: Constraint | None = None,
        bias_constraint: Constraint | None = None,
        trainable: bool = True,
        name: str | None = None,
        **kwargs: Unpack[KernelOptions],
    ) -> None:
        super().__init__(
            filters, kernel_size, strides, padding, data_format, 1, activation, use_bias,
            kernel_initializer, bias_initializer, kernel_regularizer, bias_regularizer,
            activity_regularizer, kernel_constraint, bias_constraint, trainable, name, **kwargs,
        )  # fmt: skip

    def build(self, input_shape: ShapeLike) -> None:
        channels = self.input_channels(input_shape)
        self.add_kernel_and_bias([*self.kernel_size, self.filters, channels], self.filters)

    def _convolve(self, x: Tensor, padding: str, layout: str) -> Tensor:
        sizes = shape(x)
        output = {"N": sizes[0], "C": self.filters}
        for axis, window, stride in zip("HW", self.kernel_size, self.strides, strict=True):
            overhang = max(window - stride, 0) if padding == "VALID" else 0
            output[axis] = sizes[layout.index(axis)] * stride + overhang
        wanted = [output[axis] for axis in layout]
        return convolution.conv2d_transpose(x, self.kernel, wanted, self.strides, padding, layout)


class DepthwiseConv2D(Conv2D):
    """Slides `depth_multiplier` kernels over each channel, and mixes no channels.

    That takes far fewer weights: `depthwise_kernel` is (height, width, channels, depth_multiplier).
    """

    def __init__(
        self,
        kernel_size: Integers,
        strides: Integers = (1, 1),
        padding: str = "valid",
        depth_multiplier: int = 1,
        data_format: str | None = None,
        activation: ActivationOrName | None = None,
        use_bias: bool = True,
        depthwise_initializer: InitializerOrName | None = "glorot_uniform",
        bias_initializer: InitializerOrName | None = "zeros",
        depthwise_regularizer: Regularizer | None = None,
        bias_regularizer: Regularizer | None = None,
        activity_regularizer: Regularizer | None = None,
        depthwise_constraint: Constraint | None = None,
        bias_constraint: Constraint | None = None,
        *,
        dilation_rate: Integers = (1, 1),
        trainable: bool = True,
        name: str | None = None,
        **kwargs: Unpack[KernelOptions],
    ) -> None:
        super().__init__(
            0, kernel_size, strides, padding, data_format, dilation_rate, activation, use_bias,
            None, bias_initializer, None, bias_regularizer, activity_regularizer, None,
            bias_constraint, trainable, name, **kwargs,
        )  # fmt: skip
        layer = type(self).__name__
        self.depth_multiplier = arguments.read_positive(layer, "depth_multiplier", depth_multiplier)
        self.depthwise_initializer = depthwise_initializer
        self.depthwise_regularizer = depthwise_regularizer
        self.depthwise_constraint = depthwise_constraint

    def add_depthwise_kernel(self, input_shape: ShapeLike) -> int:
        """Make the kernel, and return the number of channels that it gives."""
        channels = self.input_channels(input_shape)
        kernel_shape = [*self.kernel_size, channels, self.depth_multiplier]
        self.depthwise_kernel = self._add_as_set("depthwise_kernel", kernel_shape)
        return channels * self.depth_multiplier

    def build(self, input_shape: ShapeLike) -> None:
        self.filters = self.add_depthwise_kernel(input_shape)
        self.add_bias(self.filters)

    def _convolve(self, x: Tensor, padding: str, layout: str) -> Tensor:
        kernel, rate = self.depthwise_kernel, self.dilation_rate
        return convolution.depthwise_conv2d(x, kernel, self.strides, padding, rate, None, layout)


class SeparableConv2D(DepthwiseConv2D):
    """A depthwise convolution, and then one of size 1 that mixes its channels into `filters`.

    `pointwise_kernel` has the shape (1, 1, channels * depth_multiplier, filters).
    """

    def __init__(
        self,
        filters: int,
        kernel_size: Integers,
        strides: Integers = (1, 1),
        padding: str = "valid",
        data_format: str = "channels_last",
        dilation_rate: Integers = (1, 1),
        depth_multiplier: int = 1,
        activation: ActivationOrName | None = None,
        use_bias: bool = True,
        depthwise_initializer: InitializerOrName | None = None,
        pointwise_initializer: InitializerOrName | None = None,
        bias_initializer: InitializerOrName | None = ZEROS,
        depthwise_regularizer: Regularizer | None = None,
        pointwise_regularizer: Regularizer | None = None,
        bias_regularizer: Regularizer | None = None,
        activity_regularizer: Regularizer | None = None,
        depthwise_constraint: Constraint | None = None,
        pointwise_constraint: Constraint | None = None,
        bias_constraint: Constraint | None = None,
        trainable: bool = True,
        name: str | None = None,
        **kwargs: Unpack[KernelOptions],
    ) -> None:
        super().__init__(
            kernel_size, strides, padding, depth_multiplier, data_format, activation, use_bias,
            depthwise_initializer, bias_initializer, depthwise_regularizer, bias_regularizer,
            activity_regularizer, depthwise_constraint, bias_constraint,
            dilation_rate=dilation_rate, trainable=trainable, name=name, **kwargs,
        )  # fmt: skip
        self.filters = arguments.read_count("SeparableConv2D", "filters", filters)
        self.pointwise_initializer = pointwise_initializer
        self.pointwise_regularizer = pointwise_regularizer
        self.pointwise_constraint = pointwise_constraint

    def build(self, input_shape: ShapeLike) -> None:
        kernel_shape = [1, 1, self.add_depthwise_kernel(input_shape), self.filters]
        self.pointwise_kernel = self._add_as_set("pointwise_kernel", kernel_shape)
        self.add_bias(self.filters)

    def _convolve(self, x: Tensor, padding: str, layout: str) -> Tensor:
        kernels, rate = (self.depthwise_kernel, self.pointwise_kernel), self.dilation_rate
        return convolution.separable_conv2d(x, *kernels, self.strides, padding, rate, None, layout)
