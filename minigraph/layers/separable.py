"""Convolutional layers that filter each channel on its own, which takes far fewer weights."""

from typing import Any, Unpack

from minigraph.annotations import Integers
from minigraph.core.tensor import Tensor
from minigraph.layers.arguments import (
    ActivationOrName,
    InitializerOrName,
    KernelOptions,
    op_format,
    read_count,
    read_data_format,
    read_positive,
)
from minigraph.layers.convolution import Conv2D
from minigraph.layers.linear import ZEROS
from minigraph.ops.convolution_forms import depthwise_conv2d, separable_conv2d
from minigraph.variables.constraints import Constraint
from minigraph.variables.regularizers import Regularizer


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
