"""Convolution, as matrix products of image patches with the kernel.

The output is linear in the images and in the kernel. So three ops, each of which finds one of
(images, kernel, output) from the other two, are each other's gradients, to any order.
Where the images have more channels than the kernel takes, each leaves the work to `grouped.py`.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from minigraph.annotations import Integers
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.kinds import FLOAT, LIKE, SIZES
from minigraph.core.op import Call, define_op
from minigraph.core.spec import Array, Spec, merge
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops import buffers, grouped
from minigraph.ops.arguments import either_name
from minigraph.ops.matmul import matrix_product
from minigraph.ops.rules import shaped_like_second, sizes_in, with_rank
from minigraph.ops.shapes import known_like, shape
from minigraph.ops.summation import widen
from minigraph.ops.windows import Sliding, Windows, in_format, read_sliding

_BLOCK = 1 << 20  # Elements. All the patches at once would be many times as large as the images.


def _as_matrix(x: Array, leading: int) -> Array:
    return x.reshape(math.prod(x.shape[:leading]), math.prod(x.shape[leading:]))


def _patch_matrices(images: Array, windows: Windows) -> Iterator[tuple[Any, Array]]:
    """Yield each block of the output, as an index, and a row for each window's view in it.

    A block is several images or, if they are large, several lines of one.
    """
    patches = windows.patches(windows.pad(widen(images)))
    lines = _BLOCK // (math.prod(patches.shape[2:]) or 1) or 1
    count = lines // (patches.shape[1] or 1) or 1
    for first in range(0, len(patches), count):
        for top in range(0, patches.shape[1], lines):
            block = np.s_[first : first + count, top : top + lines]
            yield block, _copy_as_matrix(patches[block])


def _copy_as_matrix(patches: Array) -> Array:
    """NumPy copies short runs slowly, so with few channels it goes along the image's lines."""
    _, _, width, _, window_width, channels = patches.shape
    if window_width * channels < min(width, 16):
        return _as_matrix(buffers.contiguous(patches.transpose(3, 4, 5, 0, 1, 2)), 3).T
    return _as_matrix(buffers.contiguous(patches), 3)


def _conv2d_rule(images: Spec, kernel: Spec, sliding: Sliding) -> Spec:
    batch, *image, channels = with_rank(images, 4, "the input")
    *window, inputs, outputs = with_rank(kernel, 4, "the kernel")
    if channels is not None and inputs is not None and channels != inputs:
        if not 0 < inputs < channels or channels % inputs:
            raise ValueError(
                f"the input's {channels} channels must match the kernel's {inputs} input channels, "
                "or for groups be a multiple of them"
            )
        if outputs is not None and outputs % (groups := channels // inputs):
            raise ValueError(
                f"the input's {channels} channels are {groups} groups of the kernel's {inputs}, "
                f"but its {outputs} output channels do not make {groups} equal groups"
            )
    size = [sliding.output_size(axis, image[axis], window[axis]) for axis in (0, 1)]
    return images.with_shape((batch, *size, outputs))


@define_op(_conv2d_rule, FLOAT, FLOAT, name="Conv2D")
def _conv2d(images: Array, kernel: Array, sliding: Sliding) -> Array:
    if images.shape[3] != kernel.shape[2]:
        y = grouped.convolve(widen(images), widen(kernel), sliding)
        return y.astype(images.dtype, copy=False)
    windows = Windows(images.shape, kernel.shape[:2], sliding)
    weights = _as_matrix(widen(kernel), 3)
    y = buffers.empty((len(images), *windows.size, kernel.shape[3]), weights.dtype)
    for block, patches in _patch_matrices(images, windows):
        np.matmul(patches, weights, out=_as_matrix(y[block], 3))
    return y.astype(images.dtype, copy=False)


@_conv2d.gradient
def _(call: Call, grad: Tensor) -> Any:
    images, kernel = call.inputs
    return (
        lambda: _conv2d_transpose(grad, kernel, shape(images), **call.attributes),
        lambda: _conv2d_kernel_gradient(images, kernel, grad, **call.attributes),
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
    kernel = either_name("Conv2D", filter=filter, filters=filters)
    sliding = read_sliding("Conv2D", strides, padding, data_format, dilations)
    return in_format(data_format, input, lambda x: _conv2d(x, kernel, sliding=sliding, name=name))


def _transpose_rule(y: Spec, kernel: Spec, sizes: Spec, sliding: Sliding) -> Spec:
    images = y.with_shape(with_rank(y.with_shape(sizes_in(sizes)), 4, "the output"))
    expected = _conv2d_rule(images, kernel, sliding).shape
    merge(y.shape, expected, "the input's shape and that of a convolution of output_shape")
    return images


@define_op(_transpose_rule, FLOAT, FLOAT, SIZES, name="Conv2DTranspose")
def _conv2d_transpose(y: Array, kernel: Array, sizes: Array, sliding: Sliding) -> Array:
    windows = Windows(tuple(sizes.tolist()), kernel.shape[:2], sliding)
    if windows.shape[3] != kernel.shape[2]:
        return grouped.spread(widen(y), widen(kernel), windows).astype(y.dtype, copy=False)
    rows = _as_matrix(widen(y), 3)
    padded = buffers.full(windows.padded_shape, 0, rows.dtype)
    weights = widen(kernel).reshape(math.prod(windows.window), *kernel.shape[2:])
    for tap, matrix in zip(windows.taps(padded), weights, strict=True):
        tap += matrix_product(rows, matrix.T.copy()).reshape(tap.shape)
    return buffers.contiguous(windows.inside(padded)).astype(y.dtype, copy=False)


@_conv2d_transpose.gradient
def _(call: Call, grad: Tensor) -> Any:
    y, kernel, _ = call.inputs
    return (
        lambda: known_like(_conv2d(grad, kernel, **call.attributes), y),
        lambda: _conv2d_kernel_gradient(grad, kernel, y, **call.attributes),
    )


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
    op = _conv2d_transpose
    images = either_name(op.name, value=value, input=input)
    kernel = either_name(op.name, filter=filter, filters=filters)
    sliding = read_sliding(op.name, strides, padding, data_format, dilations)
    if data_format == "NCHW":
        sizes: Any = output_shape
        output_shape = [convert_to_tensor(sizes)[axis] for axis in (0, 2, 3, 1)]
    return in_format(
        data_format, images, lambda y: op(y, kernel, output_shape, sliding=sliding, name=name)
    )


@define_op(shaped_like_second, FLOAT, LIKE, FLOAT, name="Conv2DKernelGradient")
def _conv2d_kernel_gradient(images: Array, like: Array, y: Array, sliding: Sliding) -> Array:
    wide = widen(y.copy() if np.may_share_memory(images, y) else y)  # See `MatMul`.
    if images.shape[3] != like.shape[2]:
        return grouped.kernel_gradient(widen(images), like.shape, wide, sliding).astype(y.dtype)
    total = buffers.full(like.shape, 0, wide.dtype)
    for block, patches in _patch_matrices(images, Windows(images.shape, like.shape[:2], sliding)):
        total += matrix_product(patches.T, _as_matrix(wide[block], 3)).reshape(like.shape)
    return total.astype(y.dtype, copy=False)


@_conv2d_kernel_gradient.gradient
def _(call: Call, grad: Tensor) -> Any:
    images, _, y = call.inputs
    return (
        lambda: _conv2d_transpose(y, grad, shape(images), **call.attributes),
        None,
        lambda: _conv2d(images, grad, **call.attributes),
    )
