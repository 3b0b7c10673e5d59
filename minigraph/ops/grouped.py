"""The NumPy routines of a grouped convolution, in which an output sees only some of the channels.

The input channels and the output channels are each cut into as many runs, and run `g` of the output
comes from run `g` of the input. With one input channel in each it is a *depthwise* convolution,
whose matrices would be too small for BLAS, so it multiplies element by element.
"""

import math
from collections.abc import Iterator

import numpy as np

from minigraph.core.spec import Array
from minigraph.ops.summation import add_up
from minigraph.ops.windows import Sliding, Windows


def _by_group(x: Array, groups: int) -> Array:
    """Return a matrix for each group, with all the leading axes as its rows."""
    return x.reshape(math.prod(x.shape[:-1]), groups, x.shape[-1] // groups).swapaxes(0, 1)


def _joined(matrices: Array, shape: tuple[int, ...]) -> Array:
    """Undo `_by_group`."""
    return np.ascontiguousarray(matrices.swapaxes(0, 1)).reshape(shape)


def _taps(images: Array, windows: Windows, groups: int) -> Iterator[Array]:
    for tap in windows.taps(windows.pad(images)):
        yield _by_group(tap.copy(), groups)


def _patches_by_output(images: Array, kernel_shape: tuple[int, ...], sliding: Sliding) -> Array:
    """Return the patches, with each channel once for each output that it feeds."""
    if (copies := kernel_shape[3] // images.shape[3]) != 1:
        images = images.repeat(copies, 3)
    windows = Windows(images.shape, (kernel_shape[0], kernel_shape[1]), sliding)
    return windows.patches(windows.pad(images))


def convolve(images: Array, kernel: Array, sliding: Sliding) -> Array:
    height, width, inputs, outputs = kernel.shape
    if inputs == 1:
        patches = _patches_by_output(images, kernel.shape, sliding)
        return np.ascontiguousarray(np.einsum("nhwijc,ijc->nhwc", patches, kernel[:, :, 0]))
    windows, groups = Windows(images.shape, (height, width), sliding), images.shape[3] // inputs
    shape = (len(images), *windows.size, outputs)
    y = np.zeros((groups, math.prod(shape[:3]), outputs // groups), images.dtype)
    for tap, place in zip(_taps(images, windows, groups), np.ndindex(height, width), strict=True):
        y += tap @ _by_group(kernel[place], groups)
    return _joined(y, shape)


def spread(y: Array, kernel: Array, windows: Windows) -> Array:
    """Return the gradient for the images, given `y` as that for the output."""
    channels, outputs = windows.shape[3], kernel.shape[3]
    groups, padded = channels // kernel.shape[2], np.zeros(windows.padded_shape, y.dtype)
    for tap, place in zip(windows.taps(padded), np.ndindex(windows.window), strict=True):
        if groups == channels == outputs:
            tap += y * kernel[place]
        else:
            tap += _joined(_by_group(y, groups) @ _by_group(kernel[place], groups).mT, tap.shape)
    return np.ascontiguousarray(windows.inside(padded))


def kernel_gradient(images: Array, shape: tuple[int, ...], y: Array, sliding: Sliding) -> Array:
    height, width, inputs, outputs = shape
    if inputs == 1:  # `einsum` adds one by one, which drifts, so it gets only one line at a time.
        lines = np.einsum("nhwijc,nhwc->nhijc", _patches_by_output(images, shape, sliding), y)
        return np.ascontiguousarray(add_up(lines, (0, 1))).reshape(shape)
    windows, groups = Windows(images.shape, (height, width), sliding), images.shape[3] // inputs
    total = np.empty(shape, y.dtype)
    for tap, place in zip(_taps(images, windows, groups), np.ndindex(height, width), strict=True):
        total[place] = _joined(tap.mT @ _by_group(y, groups), (inputs, outputs))
    return total
