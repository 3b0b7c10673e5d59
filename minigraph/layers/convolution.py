"""Convolutional layers."""

import warnings
from typing import Any, Unpack

from minigraph.core.advice import advise
from minigraph.core.annotations import Integers
from minigraph.core.errors import blame, user_location
from minigraph.core.tensor import Tensor
from minigraph.core.tensor_shape import TensorShape
from minigraph.layers.arguments import (
    ActivationOrName,
    InitializerOrName,
    KernelOptions,
    known_size,
    op_format,
    read_choice,
    read_count,
    read_data_format,
    read_pair,
    read_positive,
)
from minigraph.layers.linear import ZEROS, KernelLayer
from minigraph.ops.convolution import (
    conv1d,
    conv2d,
    conv2d_transpose,
    depthwise_conv2d,
    require_channels,
    separable_conv2d,
)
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
        strides: Integers = (1, 1),
        padding: str = "valid",
        data_format: str = "channels_last",
        dilation_rate: Integers = (1, 1),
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
        super().__init__(
            activation,
            use_bias,
            kernel_initializer,
            bias_initializer,
            kernel_regularizer,
            bias_regularizer,
            activity_regularizer,
            kernel_constraint,
            bias_constraint,
            trainable,
            name,
            **kwargs,
        )
        layer = type(self).__name__
        self.filters = read_count(layer, "filters", filters)
        self.groups = read_positive(layer, "groups", groups)
        if self.filters % self.groups:
            raise blame(layer, ValueError(f"{filters} filters do not make {groups} equal groups"))
        self.kernel_size = read_pair(layer, "kernel_size", kernel_size)[: self.rank]
        self.strides = read_pair(layer, "strides", strides)[: self.rank]
        self.dilation_rate = read_pair(layer, "dilation_rate", dilation_rate)[: self.rank]
        self.padding = read_choice(layer, "padding", padding, *self.paddings)
        self.data_format = read_choice(
            layer, "data_format", data_format, "channels_last", "channels_first"
        )

    def input_channels(self, input_shape: Any) -> int:
        input_shape = TensorShape(input_shape)
        if input_shape.ndims != self.rank + 2:
            needed = "images of rank 4" if self.rank == 2 else "sequences of rank 3"
            layout = (
                "(batch, height, width, channels)" if self.rank == 2 else "(batch, time, channels)"
            )
            fix = f". The axes are {layout}; x[..., None] adds one channel, and x[None] a batch"
            fix *= self.data_format == "channels_last"
            raise ValueError(f"needs {needed}, but the input has the shape {input_shape}{fix}")
        return known_size(input_shape, 1 if self.data_format == "channels_first" else self.rank + 1)

    def build(self, input_shape: Any) -> None:
        channels = self.input_channels(input_shape)
        if self._looks_channels_first(input_shape):  # No error: a feature map may look so too.
            message = f"the images have the shape {input_shape}. {_CHANNELS_LAST}"
            warnings.warn_explicit(message, UserWarning, *user_location())
        if channels % self.groups:
            raise ValueError(f"{channels} channels do not make {self.groups} equal groups")
        kernel_shape = [*self.kernel_size, channels // self.groups, self.filters]
        self.add_kernel_and_bias(kernel_shape, self.filters)

    def _looks_channels_first(self, shape: Any) -> bool:
        """Is it a square picture of one or three colours, as PyTorch would have it?"""
        sizes = TensorShape(shape).as_list()
        if len(sizes) != 4 or self.data_format != "channels_last" or self.kernel_size[0] == 1:
            return False
        return sizes[1] in (1, 3) and sizes[2] == sizes[3] and (sizes[3] or 0) > 4

    def check_channels(self, inputs: Tensor) -> None:
        channels = int(self.kernel.shape[-2]) * self.groups
        try:
            require_channels(inputs, self.rank + 2, op_format(self.data_format), channels)
        except ValueError as error:
            raise blame(f"{type(self).__name__} {self.name!r}", error) from None

    def call(self, inputs: Tensor) -> Tensor:
        self.check_channels(inputs)
        layout, padding = op_format(self.data_format), self.padding.upper()
        try:
            y = conv2d(
                inputs,
                self.kernel,
                self.strides,
                padding,
                data_format=layout,
                dilations=self.dilation_rate,
            )
        except ValueError as error:
            advise(error, f"The layer is {self!r}, and its input has the shape {inputs.shape}")
            advise(error, _CHANNELS_LAST * self._looks_channels_first(inputs.shape))
            raise
        return self.bias_and_activate(y, layout)


class Conv1D(Conv2D):
    """Slides `filters` kernels over sequences, `[batch, time, channels]`.

    The padding "causal" adds zeros only at the start, so that no output sees a later input.
    """

    rank = 1
    paddings = ("valid", "same", "causal")

    def __init__(
        self,
        filters: int,
        kernel_size: Integers,
        strides: Integers = 1,
        padding: str = "valid",
        data_format: str = "channels_last",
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
        kernel_size = read_positive("Conv1D", "kernel_size", kernel_size)
        strides = read_positive("Conv1D", "strides", strides)
        dilation_rate = read_positive("Conv1D", "dilation_rate", dilation_rate)
        super().__init__(
            filters, kernel_size, strides, padding, data_format, dilation_rate, activation,
            use_bias, kernel_initializer, bias_initializer, kernel_regularizer, bias_regularizer,
            activity_regularizer, kernel_constraint, bias_constraint, trainable, name,
            groups=groups, **kwargs,
        )  # fmt: skip

    def call(self, inputs: Tensor) -> Tensor:
        self.check_channels(inputs)
        layout, padding = op_format(self.data_format), self.padding.upper()
        if padding == "CAUSAL":
            amounts, padding = [[0, 0], [0, 0], [0, 0]], "VALID"
            amounts[layout.index("H")][0] = (self.kernel_size[0] - 1) * self.dilation_rate[0]
            inputs = pad(inputs, amounts)
        y = conv1d(
            inputs, self.kernel, self.strides, padding, None, layout, dilations=self.dilation_rate
        )
        return self.bias_and_activate(y, layout)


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
            filters,
            kernel_size,
            strides,
            padding,
            data_format,
            1,
            activation,
            use_bias,
            kernel_initializer,
            bias_initializer,
            kernel_regularizer,
            bias_regularizer,
            activity_regularizer,
            kernel_constraint,
            bias_constraint,
            trainable,
            name,
            **kwargs,
        )

    def build(self, input_shape: Any) -> None:
        channels = self.input_channels(input_shape)
        self.add_kernel_and_bias([*self.kernel_size, self.filters, channels], self.filters)

    def call(self, inputs: Tensor) -> Tensor:
        layout, sizes = op_format(self.data_format), shape(inputs)
        output = {"N": sizes[0], "C": self.filters}
        for axis, window, stride in zip("HW", self.kernel_size, self.strides, strict=True):
            overhang = max(window - stride, 0) if self.padding == "valid" else 0
            output[axis] = sizes[layout.index(axis)] * stride + overhang
        output_shape = [output[axis] for axis in layout]
        y = conv2d_transpose(
            inputs, self.kernel, output_shape, self.strides, self.padding.upper(), layout
        )
        return self.bias_and_activate(y, layout)


# Convolutional layers that filter each channel on its own, which takes far fewer weights.


class DepthwiseConv2D(Conv2D):
    """Slides `depth_multiplier` kernels over each channel, and mixes no channels.

    `depthwise_kernel` has the shape (height, width, channels, depth_multiplier).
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
        layer = type(self).__name__
        super().__init__(
            0, kernel_size, strides, padding, read_data_format(layer, data_format), dilation_rate,
            activation, use_bias, None, bias_initializer, None, bias_regularizer,
            activity_regularizer, None, bias_constraint, trainable, name, **kwargs,
        )  # fmt: skip
        self.depth_multiplier = read_positive(layer, "depth_multiplier", depth_multiplier)
        self.depthwise_initializer = depthwise_initializer
        self.depthwise_regularizer = depthwise_regularizer
        self.depthwise_constraint = depthwise_constraint

    def add_depthwise_kernel(self, input_shape: Any) -> int:
        """Make the kernel, and return the number of channels that it gives."""
        channels = self.input_channels(input_shape)
        self.depthwise_kernel = self.add_weight(
            "depthwise_kernel",
            [*self.kernel_size, channels, self.depth_multiplier],
            initializer=self.depthwise_initializer,
            regularizer=self.depthwise_regularizer,
            constraint=self.depthwise_constraint,
        )
        return channels * self.depth_multiplier

    def build(self, input_shape: Any) -> None:
        self.filters = self.add_depthwise_kernel(input_shape)
        self.add_bias(self.filters)

    def call(self, inputs: Tensor) -> Tensor:
        layout, padding = op_format(self.data_format), self.padding.upper()
        y = depthwise_conv2d(
            inputs, self.depthwise_kernel, self.strides, padding, self.dilation_rate, None, layout
        )
        return self.bias_and_activate(y, layout)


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
        self.filters = read_count("SeparableConv2D", "filters", filters)
        self.pointwise_initializer = pointwise_initializer
        self.pointwise_regularizer = pointwise_regularizer
        self.pointwise_constraint = pointwise_constraint

    def build(self, input_shape: Any) -> None:
        channels = self.add_depthwise_kernel(input_shape)
        self.pointwise_kernel = self.add_weight(
            "pointwise_kernel",
            [1, 1, channels, self.filters],
            initializer=self.pointwise_initializer,
            regularizer=self.pointwise_regularizer,
            constraint=self.pointwise_constraint,
        )
        self.add_bias(self.filters)

    def call(self, inputs: Tensor) -> Tensor:
        layout, padding = op_format(self.data_format), self.padding.upper()
        kernels = self.depthwise_kernel, self.pointwise_kernel
        y = separable_conv2d(
            inputs, *kernels, self.strides, padding, self.dilation_rate, None, layout
        )
        return self.bias_and_activate(y, layout)
