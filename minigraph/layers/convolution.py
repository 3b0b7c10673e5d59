"""Convolutional layers."""

from typing import Any, Unpack

from minigraph.annotations import Integers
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
    read_pair,
)
from minigraph.layers.linear import ZEROS, KernelLayer
from minigraph.ops.convolution import conv2d, conv2d_transpose
from minigraph.ops.shapes import shape
from minigraph.variables.constraints import Constraint
from minigraph.variables.regularizers import Regularizer


class Conv2D(KernelLayer):
    """Slides `filters` kernels over images."""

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
        self.kernel_size = read_pair(layer, "kernel_size", kernel_size)
        self.strides = read_pair(layer, "strides", strides)
        self.dilation_rate = read_pair(layer, "dilation_rate", dilation_rate)
        self.padding = read_choice(layer, "padding", padding, "valid", "same")
        self.data_format = read_choice(
            layer, "data_format", data_format, "channels_last", "channels_first"
        )

    def input_channels(self, input_shape: Any) -> int:
        input_shape = TensorShape(input_shape)
        if input_shape.ndims != 4:
            raise ValueError(f"needs images of rank 4, but the input has the shape {input_shape}")
        return known_size(input_shape, op_format(self.data_format).index("C"))

    def build(self, input_shape: Any) -> None:
        channels = self.input_channels(input_shape)
        self.add_kernel_and_bias([*self.kernel_size, channels, self.filters], self.filters)

    def call(self, inputs: Tensor) -> Tensor:
        layout, padding = op_format(self.data_format), self.padding.upper()
        y = conv2d(
            inputs,
            self.kernel,
            self.strides,
            padding,
            data_format=layout,
            dilations=self.dilation_rate,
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
