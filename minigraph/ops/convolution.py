"""Convolution, as matrix products of image patches with the kernel.

The output is linear in the images and in the kernel. So three ops, each of which finds one of
(images, kernel, output) from the other two, are each other's gradients, to any order.

In a *grouped* convolution, the input channels and the output channels are each cut into as many
runs, and run `g` of the output comes from run `g` of the input. So each group has a product of its
own, and the usual convolution is one group. With one channel in each it is *depthwise*. Those
matrices would be too small for BLAS, so it multiplies element by element.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from minigraph.core.annotations import Integers
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame, blaming
from minigraph.core.op import Call, define_op
from minigraph.core.scopes import name_scope
from minigraph.core.spec import FLOAT, LIKE, SIZES, Array, Spec, merge
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops import buffers, rules
from minigraph.ops.pooling import Sliding, Windows, in_format, read_sliding, windows_on
from minigraph.ops.rules import Gradients
from minigraph.ops.shapes import expand_dims, known_like, reshape, shape, size_along, squeeze
from minigraph.ops.summation import add_up, widen

_BLOCK = 1 << 20  # Elements. All the patches at once would be many times as large as the images.


def _geometry(
    images: tuple[int, ...], kernel: tuple[int, ...], sliding: Sliding
) -> tuple[Windows, int, bool]:
    """From two shapes, return the windows, the number of products, and whether it is depthwise.

    For the windows, each product's channels are images of their own, one batch after another.
    """
    (batch, height, width, channels), inputs, outputs = images, *kernel[2:]
    is_depthwise = inputs == 1 < channels == outputs
    groups = 1 if is_depthwise or not inputs else channels // inputs
    shape = (groups * batch, height, width, channels // groups)
    return windows_on(shape, kernel[:2], sliding), groups, is_depthwise


def _by_group(x: Array, groups: int) -> Array:
    """Return a view with a matrix for each group, which has all the leading axes as its rows."""
    return x.reshape(math.prod(x.shape[:-1]), groups, x.shape[-1] // groups).swapaxes(0, 1)


def _patch_matrices(
    images: Array, windows: Windows, groups: int
) -> Iterator[tuple[tuple[slice, ...], Array]]:
    """Yield each block of the output, as an index, and for each group a row for each window in it.

    A block is several images or, if they are large, several lines of one.
    """
    apart = buffers.contiguous(_by_group(widen(images), groups)).reshape(windows.shape)
    patches = windows.patches(windows.pad(apart))
    lines = _BLOCK // (groups * math.prod(patches.shape[2:]) or 1) or 1
    count = lines // (patches.shape[1] or 1) or 1
    patches = patches.reshape(groups, len(images), *patches.shape[1:])
    for first in range(0, len(images), count):
        for top in range(0, windows.size[0], lines):
            block = np.s_[first : first + count, top : top + lines]
            yield block, _copy_as_matrices(patches[:, *block])


def _copy_as_matrices(patches: Array) -> Array:
    """NumPy copies short runs slowly, so with few channels it goes along the image's lines."""
    groups, _, _, width, _, window_width, channels = patches.shape
    rows, columns = math.prod(patches.shape[1:4]), math.prod(patches.shape[4:])
    if window_width * channels < min(width, 16):
        transposed = buffers.contiguous(patches.transpose(0, 4, 5, 6, 1, 2, 3))
        return transposed.reshape(groups, columns, rows).mT
    return buffers.contiguous(patches).reshape(groups, rows, columns)


def _conv2d_rule(images: Spec, kernel: Spec, sliding: Sliding) -> Spec:
    batch, *image, channels = rules.with_rank(images, 4, "the input")
    *window, inputs, outputs = rules.with_rank(kernel, 4, "the kernel")
    if channels is not None and inputs is not None and channels != inputs:
        given = f"the input's {channels} channels"
        if not 0 < inputs < channels or channels % inputs:
            problem = f"{given} must match the kernel's {inputs} input channels"
            raise ValueError(f"{problem}, or for groups be a multiple of them")
        if outputs is not None and outputs % (groups := channels // inputs):
            problem = f"{given} are {groups} groups of the kernel's {inputs}, but its {outputs}"
            raise ValueError(f"{problem} output channels do not make {groups} equal groups")
    size = [sliding.output_size(axis, image[axis], window[axis]) for axis in (0, 1)]
    return images.with_shape((batch, *size, outputs))


@define_op(_conv2d_rule, FLOAT, FLOAT, name="Conv2D")
def conv2d_op(images: Array, kernel: Array, sliding: Sliding) -> Array:
    windows, groups, is_depthwise = _geometry(images.shape, kernel.shape, sliding)
    y = buffers.empty((len(images), *windows.size, kernel.shape[3]), widen(kernel).dtype)
    if is_depthwise:
        patches = windows.patches(windows.pad(widen(images))).transpose(0, 1, 3, 4, 2, 5)
        arrays = [patches, widen(kernel).repeat(windows.size[1], 2), y]
        if sliding.strides[1] == 1:  # Columns and channels then make one axis, for one long loop.
            arrays = [x.reshape(*x.shape[:-2], math.prod(x.shape[-2:])) for x in arrays]
        np.einsum("nhij...,ij...->nh...", *arrays[:2], out=arrays[2])
    else:
        weights = _by_group(widen(kernel), groups)
        for block, patches in _patch_matrices(images, windows, groups):
            np.matmul(patches, weights, out=_by_group(y[block], groups))
    return y.astype(images.dtype, copy=False)


@conv2d_op.gradient
def _(call: Call, grad: Tensor) -> Gradients:
    images, kernel = call.inputs
    return (
        lambda: conv2d_transpose_op(grad, kernel, shape(images), **call.attributes),
        lambda: conv2d_kernel_gradient(images, kernel, grad, **call.attributes),
    )


def _transpose_rule(y: Spec, kernel: Spec, sizes: Spec, sliding: Sliding) -> Spec:
    images = y.with_shape(rules.with_rank(y.with_shape(rules.sizes_in(sizes)), 4, "the output"))
    expected = _conv2d_rule(images, kernel, sliding).shape
    merge(y.shape, expected, "the input's shape and that of a convolution of output_shape")
    return images


@define_op(_transpose_rule, FLOAT, FLOAT, SIZES, name="Conv2DTranspose")
def conv2d_transpose_op(y: Array, kernel: Array, sizes: Array, sliding: Sliding) -> Array:
    windows, groups, is_depthwise = _geometry(tuple(sizes.tolist()), kernel.shape, sliding)
    keeps_size = sliding[:2] == ((1, 1), "SAME") and math.prod(windows.window) % 2
    if is_depthwise and keeps_size and np.isfinite(kernel).all():  # Padding times inf is NaN.
        return conv2d_op.kernel(y, kernel[::-1, ::-1], sliding)
    wide = widen(y)
    padded, rows = buffers.full(windows.padded_shape, 0, wide.dtype), _by_group(wide, groups)
    part = buffers.empty((*rows.shape[:2], windows.shape[3]), wide.dtype)
    for tap, weights in zip(windows.taps(padded), itertools.chain(*widen(kernel)), strict=True):
        if is_depthwise:
            np.multiply(rows, weights, out=part)
        else:
            np.matmul(rows, _by_group(weights, groups).mT.copy(), out=part)
        tap += part.reshape(tap.shape)
    apart = windows.inside(padded).reshape(groups, len(y), *windows.shape[1:])
    images = buffers.contiguous(apart.transpose(1, 2, 3, 0, 4))
    return images.reshape(sizes).astype(y.dtype, copy=False)


@conv2d_transpose_op.gradient
def _(call: Call, grad: Tensor) -> Gradients:
    y, kernel, _ = call.inputs
    return (
        lambda: known_like(conv2d_op(grad, kernel, **call.attributes), y),
        lambda: conv2d_kernel_gradient(grad, kernel, y, **call.attributes),
    )


@define_op(rules.shaped_like_second, FLOAT, LIKE, FLOAT, name="Conv2DKernelGradient")
def conv2d_kernel_gradient(images: Array, like: Array, y: Array, sliding: Sliding) -> Array:
    wide = widen(y.copy() if np.may_share_memory(images, y) else y)  # See `MatMul`.
    windows, groups, is_depthwise = _geometry(images.shape, like.shape, sliding)
    if is_depthwise:  # `einsum` adds one by one, which drifts, so it gets only one line at a time.
        lines = np.einsum("nhwijc,nhwc->nhijc", windows.patches(windows.pad(widen(images))), wide)
        return add_up(lines, (0, 1)).astype(y.dtype, order="C").reshape(like.shape)
    sums = _by_group(total := buffers.full(like.shape, 0, wide.dtype), groups)
    for block, patches in _patch_matrices(images, windows, groups):
        sums += patches.mT @ _by_group(wide[block], groups)
    return total.astype(y.dtype, copy=False)


@conv2d_kernel_gradient.gradient
def _(call: Call, grad: Tensor) -> Gradients:
    images, _, y = call.inputs
    return (
        lambda: conv2d_transpose_op(y, grad, shape(images), **call.attributes),
        None,
        lambda: conv2d_op(images, grad, **call.attributes),
    )


def conv2d(
    input: TensorLike,
    filter: TensorLike | None = None,
    strides: Integers | None = None,
    padding: str | None = None,
    use_cudnn_on_gpu: bool = True,
    data_format: str = "NHWC",
    dilations: Integers | None = None,
    name: str | None = None,
    filters: TensorLike | None = None,
) -> Tensor:
    """Slide a kernel of the shape (height, width, input channels, output channels) over images.

    Images with `groups` times as many channels are convolved in groups: the channels and the
    outputs are each cut into that many runs, and an output sees only its own run.
    """
    kernel = rules.either_name("Conv2D", filter=filter, filters=filters)
    sliding = read_sliding("Conv2D", strides, padding, data_format, dilations)
    return in_format(data_format, input, lambda x: conv2d_op(x, kernel, sliding=sliding, name=name))


def conv2d_transpose(
    value: TensorLike | None = None,
    filter: TensorLike | None = None,
    output_shape: TensorLike | None = None,
    strides: Integers | None = None,
    padding: str = "SAME",
    data_format: str = "NHWC",
    name: str | None = None,
    input: TensorLike | None = None,
    filters: TensorLike | None = None,
    dilations: Integers | None = None,
) -> Tensor:
    """Spread images out to `output_shape`: the gradient of `conv2d` with respect to its input.

    The kernel's shape is (height, width, output channels / groups, input channels).
    """
    op = conv2d_transpose_op
    images = rules.either_name(op.name, value=value, input=input)
    kernel = rules.either_name(op.name, filter=filter, filters=filters)
    sliding = read_sliding(op.name, strides, padding, data_format, dilations)
    if data_format == "NCHW" and output_shape is not None:
        output_shape = [convert_to_tensor(output_shape)[axis] for axis in (0, 2, 3, 1)]
    return in_format(
        data_format, images, lambda y: op(y, kernel, output_shape, sliding=sliding, name=name)
    )


# Convolutions that are `conv2d` in another shape: over sequences, and channel by channel.

_IMAGE_FORMATS = {None: "NHWC", "NWC": "NHWC", "NHWC": "NHWC", "NCW": "NCHW", "NCHW": "NCHW"}


def require_channels(x: Tensor, rank: int, data_format: str | None, channels: int | None) -> None:
    """Hold `x` to a number of channels. `conv2d` would take a multiple of it for groups."""
    sizes = list(rules.with_rank(x.spec, rank, "the input"))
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
    op, value = "conv1d", rules.either_name("conv1d", value=value, input=input)
    if data_format not in _IMAGE_FORMATS:
        raise blame(op, ValueError(f"data_format is 'NWC' or 'NCW', not {data_format!r}"))
    layout = _IMAGE_FORMATS[data_format]
    height = layout.index("H")  # A sequence is an image of one line.

    def for_images(argument: str, given: Integers | None) -> list[int]:
        numbers = list(rules.static_ints(op, argument, 1 if given is None else given))
        if len(numbers) not in (1, 3):
            raise blame(op, ValueError(f"`{argument}` is one number or three, not {given}"))
        numbers.insert(height if len(numbers) == 3 else 0, 1)
        return numbers

    with name_scope(name, op, [value, filters]) as scope, blaming(op):
        x = rules.read_floats(op, value)
        kernel = convert_to_tensor(filters, preferred_dtype=x.dtype)  # type: ignore[arg-type]
        rules.with_rank(x.spec, 3, "the input")
        rules.with_rank(kernel.spec, 3, "the kernel")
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
    rate = rules.either_name(op, rate=rate, dilations=dilations)
    with name_scope(name, "depthwise", [input, filter]), blaming(op):
        images = rules.read_floats(op, input)
        kernel = convert_to_tensor(filter, preferred_dtype=images.dtype)
        require_channels(images, 4, data_format, rules.with_rank(kernel.spec, 4, "the kernel")[2])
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
    with name_scope(name, op, [input, depthwise_filter, pointwise_filter]), blaming(op):
        rate = rules.either_name(op, rate=rate, dilations=dilations)
        y = depthwise_conv2d(input, depthwise_filter, strides, padding, rate, data_format=layout)
        mixing = convert_to_tensor(pointwise_filter, preferred_dtype=y.dtype)
        needed = (1, 1, y.shape.as_list()[layout.index("C")], None)
        merge(mixing.spec.shape, needed, "the pointwise kernel's shape and the one it needs")
        return conv2d(y, mixing, 1, "VALID", data_format=layout)
