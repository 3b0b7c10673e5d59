"""Convolution as a product that reads the patches where they lie, in the padded images."""

import math

import numpy as np

from minigraph.backends.compiled.kernels import FLOAT32, Known, compiled, replaces
from minigraph.backends.compiled.products import Offsets, product
from minigraph.core.op import Kernel
from minigraph.core.spec import Array
from minigraph.ops.buffers import full
from minigraph.ops.convolution import conv2d_kernel_gradient, conv2d_op, conv2d_transpose_op
from minigraph.ops.pooling import Pair, Sliding, Windows


def _grid(padded: tuple[int, ...], size: Pair, steps: Pair) -> Array:
    """Return the offsets of a grid of pixels in one image."""
    _, _, width, channels = padded
    rows, columns = np.ogrid[: size[0], : size[1]]
    return ((rows * steps[0] * width + columns * steps[1]) * channels).ravel().astype(np.int64)


def _positions(padded: tuple[int, ...], size: Pair, strides: Pair) -> Offsets:
    """Where the window starts, for each pixel of the output."""
    return Offsets(padded[0] * math.prod(size), math.prod(padded[1:]), _grid(padded, size, strides))


def _taps(padded: tuple[int, ...], pixels: Array) -> Offsets:
    """Where each element of a patch lies, from the window's start, given where its pixels do."""
    table = (pixels[:, None] + np.arange(padded[3])).ravel()
    return Offsets(len(table), 0, table)


def _patches(windows: Windows) -> tuple[Offsets, Offsets]:
    padded, sliding = windows.padded_shape, windows.sliding
    taps = _taps(padded, _grid(padded, windows.window, sliding.dilations))
    return _positions(padded, windows.size, sliding.strides), taps


@replaces(conv2d_op)
def _(images: Known, kernel: Known, sliding: Sliding) -> Kernel | None:
    height, width, inputs, outputs = kernel.shape
    if images.shape[3] != inputs:
        return None
    windows = Windows(images.shape, (height, width), sliding)
    multiply = product(*_patches(windows), outputs, (images.shape[0], *windows.size, outputs))
    return lambda images, kernel, sliding: multiply(windows.pad(images), kernel)


@replaces(conv2d_kernel_gradient)
def _(images: Known, kernel: Known, y: Known, sliding: Sliding) -> Kernel | None:
    if len(images.shape) != 4 or len(kernel.shape) != 4 or images.shape[3] != kernel.shape[2]:
        return None
    windows = Windows(images.shape, (kernel.shape[0], kernel.shape[1]), sliding)
    if y.shape != (images.shape[0], *windows.size, kernel.shape[3]):
        return None
    positions, taps = _patches(windows)
    multiply = product(taps, positions, kernel.shape[3], kernel.shape)
    return lambda images, like, y, sliding: multiply(windows.pad(images), y)


@compiled
def _all_finite(x: Array) -> bool:
    finite = True
    for element in x.ravel():
        finite &= np.isfinite(element)
    return finite


@replaces(conv2d_transpose_op)
def _(y: Known, kernel: Known, sizes: Known, sliding: Sliding) -> Kernel | None:
    """Convolve `y`, as if spread out by the strides, with the flipped kernel.

    With strides, a pixel meets `y` under only some taps, and zeros under the rest. The pixels that
    share those taps, a *phase*, have a product of their own, which leaves the zeros out.
    """
    if sizes.values is None or min(sizes.values) < 1 or sizes.values[3] != kernel.shape[2]:
        return None
    shape, window = sizes.values, (kernel.shape[0], kernel.shape[1])
    windows = Windows(shape, window, sliding)
    reach = [(window[axis] - 1) * sliding.dilations[axis] for axis in (0, 1)]
    top, left = reach[0] - windows.top, reach[1] - windows.left  # Of `y`, were it spread out.
    (down, across), phases = sliding.strides, []
    above, before = top // down, left // across
    height = above + len(range(top, shape[1] + reach[0], down))
    width = before + len(range(left, shape[2] + reach[1], across))
    padded = (shape[0], height, width, y.shape[3])
    rows, columns = np.indices(window).reshape(2, -1)[:, ::-1] * np.c_[[*sliding.dilations]]
    for i, j in np.ndindex(min(down, shape[1]), min(across, shape[2])):
        row, between_rows = divmod(i + rows - top, down)
        column, between_columns = divmod(j + columns - left, across)
        if (meets := (between_rows == 0) & (between_columns == 0)).any():
            size = len(range(i, shape[1], down)), len(range(j, shape[2], across))
            taps = _taps(padded, ((above + row) * width + before + column)[meets] * padded[3])
            positions, result = _positions(padded, size, (1, 1)), (shape[0], *size, shape[3])
            phases.append((i, j, meets, product(positions, taps, shape[3], result)))

    def convolve_by_phases(y: Array, kernel: Array, sizes: Array, sliding: Sliding) -> Array | None:
        if not _all_finite(kernel):  # The zeros around the pixels would turn into NaNs.
            return conv2d_transpose_op.kernel(y, kernel, sizes, sliding)
        if y.shape != padded:
            inner, y = y, full(padded, 0, FLOAT32)
            y[:, above : above + inner.shape[1], before : before + inner.shape[2]] = inner
        weights = kernel.reshape(-1, *kernel.shape[2:]).swapaxes(1, 2)
        images = None if down == across == 1 else full(shape, 0, FLOAT32)
        for i, j, meets, multiply in phases:
            part = multiply(y, np.ascontiguousarray(weights[meets]))
            if images is None:
                return part
            images[:, i::down, j::across] = part
        return images

    return convolve_by_phases
