"""slim's layers for videos, `(batch, frames, height, width, channels)`, from the ops for images.

Each frame is treated as an image of its own. A convolution first lays the frames of a window side
by side as further channels, and a pooling goes over the frames afterwards.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import minigraph as mg
from minigraph import Tensor, TensorLike, reshape
from minigraph.compat.slim import add_arg_scope, collect_named_outputs
from minigraph.compat.slim.conventions import Keys, VariableKeys
from minigraph.compat.slim.layers import GLOROT, ZEROS, kernel_layer
from minigraph.compat.slim.variables import Scope
from minigraph.core.annotations import Integers
from minigraph.core.errors import blame, refuse_unsupported
from minigraph.layers.arguments import Activation, known_size, read_choice, read_count
from minigraph.layers.linear import KernelLayer
from minigraph.ops.rules import static_ints
from minigraph.ops.shapes import size_along
from minigraph.variables.initializers import InitializerLike
from minigraph.variables.regularizers import Regularizer
from minigraph.variables.variable_scopes import Reuse


def _triple(layer: str, argument: str, value: Integers) -> tuple[int, ...]:
    numbers = tuple(static_ints(layer, argument, value))
    if len(numbers) not in (1, 3) or min(numbers) < 1:
        raise blame(layer, ValueError(f"`{argument}` is one or three positive sizes, not {value}"))
    return numbers * (3 // len(numbers))


def _sizes(layer: str, videos: Tensor) -> list[int | Tensor]:
    """Return the five sizes: numbers where they are known, and tensors otherwise."""
    if videos.shape.ndims != 5:
        raise blame(layer, ValueError(f"needs videos of rank 5, but the shape is {videos.shape}"))
    return [size_along(videos, axis) for axis in range(5)]


def _frame_by_frame(layer: str, op: Callable[[Tensor], Tensor], videos: Tensor) -> Tensor:
    batch, frames, *image = _sizes(layer, videos)
    images = op(reshape(videos, [batch * frames, *image]))[None]
    return reshape(images, [batch, frames, *_sizes(layer, images)[2:]])


class _Conv3D(KernelLayer):
    def __init__(
        self, filters: int, window: Integers, strides: Integers, rates: Integers, padding: str,
        **options: Any,
    ) -> None:  # fmt: skip
        super().__init__(**options)
        self.filters = read_count("conv3d", "num_outputs", filters)
        self.window = _triple("conv3d", "kernel_size", window)
        self.strides = _triple("conv3d", "stride", strides)
        self.rates = _triple("conv3d", "rate", rates)
        self.padding = read_choice("conv3d", "padding", padding, "same", "valid").upper()

    def build(self, input_shape: mg.TensorShape) -> None:
        if input_shape.ndims != 5:
            raise ValueError(f"needs videos of rank 5, but the shape is {input_shape}")
        self.frames, channels = known_size(input_shape, 1), known_size(input_shape, 4)
        self.add_kernel_and_bias([*self.window, channels, self.filters], self.filters)

    def call(self, videos: Tensor) -> Tensor:
        (length, *window), (stride, *strides), (rate, *rates) = (
            self.window, self.strides, self.rates
        )  # fmt: skip
        span, frames = (length - 1) * rate + 1, self.frames
        if self.padding == "SAME":
            missing = max((frames - 1) // stride * stride + span - frames, 0)
            videos = mg.pad(videos, [[0, 0], [missing // 2, missing - missing // 2], *[[0, 0]] * 3])
            frames += missing
        if span > frames:
            raise blame("conv3d", ValueError(f"the kernel spans {span} of only {frames} frames"))
        starts = frames - span + 1
        taps = [videos[:, offset : offset + starts : stride] for offset in range(0, span, rate)]
        kernel = mg.transpose(self.kernel, [1, 2, 0, 3, 4])
        kernel = reshape(kernel, [*window, -1, self.filters])

        def convolve(images: Tensor) -> Tensor:
            y = mg.nn.conv2d(images, kernel, strides, self.padding, dilations=rates)
            return self.bias_and_activate(y, "NHWC")

        return _frame_by_frame("conv3d", convolve, mg.concat(taps, 4))


@add_arg_scope
def convolution3d(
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
) -> Tensor:
    """`conv2d` with a further axis, for a known number of frames."""
    refuse_unsupported("conv3d", data_format=data_format not in (None, "NDHWC"))
    layer = functools.partial(_Conv3D, num_outputs, kernel_size, stride, rate, padding)
    return kernel_layer(layer, "Conv", **locals())


def _pooling(name: str, default_name: str, pool2d: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def pool3d(
        inputs: TensorLike,
        kernel_size: Integers,
        stride: Integers = 2,
        padding: str = "VALID",
        data_format: str = "NDHWC",
        outputs_collections: Keys = None,
        scope: str | None = None,
    ) -> Tensor:
        """Pool over windows of frames, height and width, by default with a stride of two."""
        refuse_unsupported(name, data_format=data_format != "NDHWC")
        length, *window = _triple(name, "kernel_size", kernel_size)
        step, *strides = _triple(name, "stride", stride)
        pool = functools.partial(pool2d, padding=padding.upper())
        with mg.name_scope(scope, default_name, [inputs]) as path:
            x = mg.convert_to_tensor(inputs)
            x = _frame_by_frame(name, lambda images: pool(images, window, strides), x)
            batch, frames, height, width, channels = _sizes(name, x)
            rows = reshape(x, [batch, frames, height * width, channels])
            rows = pool(rows, [length, 1], [step, 1])[None]
            x = reshape(rows, [batch, _sizes(name, rows)[2], height, width, channels])
            return collect_named_outputs(outputs_collections, path, x)

    pool3d.__name__ = pool3d.__qualname__ = name
    return add_arg_scope(pool3d)


conv3d = convolution3d
max_pool3d = _pooling("max_pool3d", "MaxPool3D", mg.nn.max_pool)
avg_pool3d = _pooling("avg_pool3d", "AvgPool3D", mg.nn.avg_pool)
