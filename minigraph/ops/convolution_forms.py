"""Convolutions that are `conv2d` in another shape: over sequences, and channel by channel."""

from typing import Any

from minigraph.annotations import Integers
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.scopes import name_scope
from minigraph.core.spec import merge
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops.arguments import either_name, read_floats, static_ints
from minigraph.ops.convolution import conv2d
from minigraph.ops.rules import with_rank
from minigraph.ops.shapes import expand_dims, reshape, size_along, squeeze

_IMAGE_FORMATS = {None: "NHWC", "NWC": "NHWC", "NHWC": "NHWC", "NCW": "NCHW", "NCHW": "NCHW"}


def require_channels(x: Tensor, rank: int, data_format: str | None, channels: int | None) -> None:
    """Hold `x` to a number of channels. `conv2d` would take a multiple of it for groups."""
    sizes = list(with_rank(x.spec, rank, "the input"))
    axis = 1 if data_format == "NCHW" else -1
    merge((sizes[axis],), (channels,), "the input's channels and the kernel's input channels")
    if sizes[axis] is None:
        sizes[axis] = channels
        x.set_shape(sizes)


def conv1d(
    value: TensorLike | None = None,
    filters: TensorLike | None = None,
    stride: Integers | None = None,
    padding: str | None = None,
    use_cudnn_on_gpu: bool | None = None,
    data_format: str | None = None,
    name: str | None = None,
    input: TensorLike | None = None,
    dilations: Integers | None = None,
) -> Tensor:
    """Slide a kernel of the shape (width, input channels, output channels) over sequences.

    They are `[batch, width, channels]`, or with the format "NCW" `[batch, channels, width]`.
    """
    op, value = "conv1d", either_name("conv1d", value=value, input=input)
    if data_format not in _IMAGE_FORMATS:
        raise blame(op, ValueError(f"data_format is 'NWC' or 'NCW', not {data_format!r}"))
    layout = _IMAGE_FORMATS[data_format]
    height = layout.index("H")  # A sequence is an image of one line.

    def for_images(argument: str, given: Any) -> list[int]:
        numbers = list(static_ints(op, argument, 1 if given is None else given))
        if len(numbers) not in (1, 3):
            raise blame(op, ValueError(f"`{argument}` is one number or three, not {given}"))
        numbers.insert(height if len(numbers) == 3 else 0, 1)
        return numbers

    with name_scope(name, op, [value, filters]) as scope:
        x = read_floats(op, value)
        kernel = convert_to_tensor(filters, preferred_dtype=x.dtype)  # type: ignore[arg-type]
        try:
            with_rank(x.spec, 3, "the input")
            with_rank(kernel.spec, 3, "the kernel")
        except ValueError as error:
            raise blame(op, error) from None
        strides, gaps = for_images("stride", stride), for_images("dilations", dilations)
        images, kernel = expand_dims(x, height), expand_dims(kernel, 0)
        y = conv2d(images, kernel, strides, padding, data_format=layout, dilations=gaps)
        return squeeze(y, height, scope)


def depthwise_conv2d(
    input: TensorLike,
    filter: TensorLike,
    strides: Integers,
    padding: str,
    rate: Integers | None = None,
    name: str | None = None,
    data_format: str | None = None,
    dilations: Integers | None = None,
) -> Tensor:
    """Convolve each channel on its own, with a kernel of (height, width, channels, multiplier).

    Output channel `c * multiplier + m` is input channel `c` under `filter[:, :, c, m]`.
    """
    op = "depthwise_conv2d"
    rate = either_name(op, rate=rate, dilations=dilations)
    with name_scope(name, "depthwise", [input, filter]):
        images = read_floats(op, input)
        kernel = convert_to_tensor(filter, preferred_dtype=images.dtype)
        try:
            require_channels(images, 4, data_format, with_rank(kernel.spec, 4, "the kernel")[2])
        except ValueError as error:
            raise blame(op, error) from None
        height, width, channels, multiplier = (size_along(kernel, axis) for axis in range(4))
        kernel = reshape(kernel, [height, width, 1, channels * multiplier])  # A group a channel.
        layout = data_format or "NHWC"
        return conv2d(images, kernel, strides, padding, data_format=layout, dilations=rate)


def separable_conv2d(
    input: TensorLike,
    depthwise_filter: TensorLike,
    pointwise_filter: TensorLike,
    strides: Integers,
    padding: str,
    rate: Integers | None = None,
    name: str | None = None,
    data_format: str | None = None,
    dilations: Integers | None = None,
) -> Tensor:
    """Apply `depthwise_conv2d`, and then mix the channels at each pixel.

    `pointwise_filter` has the shape (1, 1, channels * multiplier, output channels).
    """
    op, layout = "separable_conv2d", data_format or "NHWC"
    with name_scope(name, op, [input, depthwise_filter, pointwise_filter]):
        y = depthwise_conv2d(
            input, depthwise_filter, strides, padding, rate, None, layout, dilations
        )
        mixing = convert_to_tensor(pointwise_filter, preferred_dtype=y.dtype)
        needed = (1, 1, y.shape.as_list()[layout.index("C")], None)
        try:
            merge(mixing.spec.shape, needed, "the pointwise kernel's shape and the one it needs")
        except ValueError as error:
            raise blame(op, error) from None
        return conv2d(y, mixing, 1, "VALID", data_format=layout)
