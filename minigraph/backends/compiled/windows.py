"""Windows that slide over images: convolution, pooling, and their gradients.

Convolution is a product that reads the patches where they lie, in the padded images. A depthwise
one has no matrices worth the name, and so gets loops of its own.
"""

import functools
import math
import operator
from typing import Any

import numpy as np

from minigraph.backends.compiled.columns import add_up_parts, fold
from minigraph.backends.compiled.kernels import compiled
from minigraph.backends.compiled.launches import Argument, Buffer, Launches, new, require
from minigraph.backends.compiled.loops import ENDLESS, Place, Places, loop_of
from minigraph.backends.compiled.moving import move
from minigraph.backends.compiled.products import Matrices, Offsets, product
from minigraph.backends.compiled.running import replaces
from minigraph.backends.formulas.values import DOUBLE, FLOAT, Value, select
from minigraph.backends.groups import Sizes
from minigraph.core.op import Kernel
from minigraph.core.spec import Array
from minigraph.ops import pooling
from minigraph.ops.convolution import conv2d_kernel_gradient, conv2d_op, conv2d_transpose_op
from minigraph.ops.pooling import Pair, Sliding, Windows

_MOST_TERMS = 81  # In a depthwise window. Its loop has a term for each.
_MOST_LINES = 512  # In an image, whose sum does not yet drift in float32.
_MOST_TAPS = 128  # The same for a window's.


def _windows(images: Buffer, window: Sizes, sliding: Sliding, *outputs: Buffer) -> Windows:
    """Require that the window has some positions, and the `outputs` a pixel for each."""
    require(len(images.shape) == 4)
    windows = Windows(images.shape, (window[0], window[1]), sliding)
    pixels = images.shape[0], *windows.size
    require(all(pixels) and all(y.shape[:-1] == pixels for y in outputs))
    return windows


def _grid(padded: Sizes, size: Sizes, steps: Pair) -> Array:
    """Return the numbers of a grid of pixels in one image."""
    rows, columns = np.indices(size, np.int64)
    return (rows * steps[0] * padded[2] + columns * steps[1]).ravel()


def _pad(code: Launches, images: Buffer, padded: Sizes, top: int, left: int) -> Buffer:
    below, right = padded[1] - images.shape[1] - top, padded[2] - images.shape[2] - left
    return move(code, lambda x: np.pad(x, [(0, 0), (top, below), (left, right)]), images, whole=1)


def _padded(code: Launches, images: Buffer, windows: Windows) -> tuple[Buffer, Array]:
    """Also return the *taps*: where the window's pixels lie, from its start."""
    x = _pad(code, images, windows.padded_shape, windows.top, windows.left)
    return x, _grid(x.shape, windows.window, windows.sliding.dilations)


def _patches(x: Buffer, taps: Array, size: Sizes, strides: Pair) -> Matrices:
    """Return the matrix with a row for each position of the window, and its patch in that row."""
    batch, channels, starts = x.shape[0], x.shape[3], _grid(x.shape, size, strides)
    positions = Offsets(batch * len(starts), x.size // batch, starts * channels)
    elements = (taps[:, None] * channels + np.arange(channels)).ravel()
    return x.reshape(1, -1), positions, Offsets(len(elements), 0, elements)


def _places(windows: Windows, taps: Array) -> Places:
    """Return where the taps are in a loop's first array, if its rows are the output's pixels."""
    (_, height, width, _), (rows, columns) = windows.padded_shape, windows.size
    down, across = windows.sliding.strides
    # The second term counts on through the batch, so add the rows that no window starts on.
    next_image = rows * columns, ENDLESS, (height - rows * down) * width
    terms = (1, columns, across), (columns, ENDLESS, down * width), next_image
    return tuple(Place(0, True, terms, tap) for tap in taps.tolist())


# Convolution


def _is_depthwise(images: Sizes, kernel: Sizes) -> bool:
    """Decline a convolution in groups of any other size."""
    require(kernel[2] == images[3] or kernel[2] == 1 < images[3] == kernel[3])
    return kernel[2] != images[3]


def _weighted_sum(*values: Value) -> list[Value]:
    first, *others = map(operator.mul, values[::2], values[1::2])
    return [sum(others, first)]


def _depthwise(code: Launches, x: Buffer, kernel: Buffer, windows: Windows, order: int) -> Buffer:
    """Each channel is on its own, so this is a formula whose rows are pixels. -1 flips the taps."""
    require(math.prod(windows.window) <= _MOST_TERMS)
    (x, taps), channels = _padded(code, x, windows), x.shape[3]
    pixels, y = _places(windows, taps[::order]), new((x.shape[0], *windows.size, channels))
    loads = tuple(place for n, tap in enumerate(pixels) for place in (tap, Place(1, True, (), n)))
    loop = loop_of(_weighted_sum, loads, (Place(2, True),))
    code.over_rows("depthwise", loop, channels, y.size, [x, kernel, y], y.size * len(taps) // 4)
    return y


@compiled
def _depthwise_sums(
    tasks: range, lines: Array, taps: Array, images: Array, y: Array, parts: Array
) -> None:
    """For each image and tap, add up the products of whole lines, and then fold the columns."""
    for n in tasks:
        sums = np.zeros((len(taps), y.shape[2]), np.float32)
        for line, tap in np.ndindex(len(lines), len(taps)):
            pixels, slopes, total = images[n, lines[line] + taps[tap] :], y[n, line], sums[tap]
            for j in range(len(total)):
                total[j] += pixels[j] * slopes[j]
        for tap in range(len(taps)):
            fold(sums[tap], parts[n, tap])


def _depthwise_gradient(code: Launches, x: Buffer, y: Buffer, windows: Windows) -> Buffer:
    (batch, rows, _, channels), strides = y.shape, windows.sliding.strides
    require(rows <= _MOST_LINES and strides[1] == 1)
    x, taps = _padded(code, x, windows)
    offsets = _grid(x.shape, (rows, 1), strides) * channels, taps * channels
    parts = new((batch, len(taps), channels), DOUBLE)
    arrays = x.reshape(batch, -1), y.reshape(batch, rows, -1), parts
    code.launch(_depthwise_sums, batch, y.size * len(taps) // 4, *offsets, *arrays)
    return add_up_parts(code, parts, (*windows.window, 1, channels))


@replaces(conv2d_op)
def _(code: Launches, images: Buffer, kernel: Buffer, sliding: Sliding) -> Buffer:
    windows = _windows(images, kernel.shape, sliding)
    if _is_depthwise(images.shape, kernel.shape):
        return _depthwise(code, images, kernel, windows, 1)
    patches = _patches(*_padded(code, images, windows), windows.size, sliding.strides)
    return product(code, patches, kernel, (images.shape[0], *windows.size, kernel.shape[3]))


@replaces(conv2d_kernel_gradient)
def _(code: Launches, images: Buffer, like: Buffer, y: Buffer, sliding: Sliding) -> Buffer:
    require(len(like.shape) == 4 and y.shape[3:] == like.shape[3:])
    windows = _windows(images, like.shape, sliding, y)
    if _is_depthwise(images.shape, like.shape):
        return _depthwise_gradient(code, images, y, windows)
    x, positions, taps = _patches(*_padded(code, images, windows), windows.size, sliding.strides)
    return product(code, (x, taps, positions), y, like.shape)


@compiled
def not_finite(tasks: range, x: Array) -> bool:
    finite = True
    for element in x:
        finite &= np.isfinite(element)
    return not finite


@replaces(conv2d_transpose_op)
def _(code: Launches, y: Buffer, kernel: Buffer, sizes: Buffer, sliding: Sliding) -> Buffer:
    """Convolve `y`, as if spread out by the strides, with the flipped kernel.

    With strides, a pixel meets `y` under only some taps, and zeros under the rest. The pixels that
    share those taps, a *phase*, have a product of their own, which leaves the zeros out.
    """
    shape, strides, phases = tuple(sizes.value().tolist()), sliding.strides, {}
    require(min(shape) > 0)
    code.check(not_finite, kernel.ravel())  # The zeros around the pixels would turn into NaNs.
    windows = _windows(new(shape), kernel.shape, sliding)
    if _is_depthwise(shape, kernel.shape):
        require(sliding[:2] == ((1, 1), "SAME") and math.prod(windows.window) % 2)
        return _depthwise(code, y, kernel, windows, -1)
    image, corner = np.array(shape[1:3]), np.array([windows.top, windows.left])
    # Under tap `t`, the output's pixel `p` meets the pixel `(p - distances[t]) / strides` of `y`.
    distances = np.array([*np.ndindex(windows.window)]) * sliding.dilations - corner
    before, rows = distances[-1] // strides, kernel.reshape(-1, y.shape[3])
    height, width = before + (image - 1 + corner) // strides + 1
    y = _pad(code, y, (shape[0], height, width), *before)
    for phase in np.ndindex(*np.minimum(strides, image)):
        pixels, between = np.divmod(phase - distances, strides)
        if (meets := np.flatnonzero(~between.any(1))).size:
            size = tuple(len(range(*each)) for each in zip(phase, image, strides, strict=True))
            patches = _patches(y, (before + pixels[meets]) @ (y.shape[2], 1), size, (1, 1))
            order = meets * shape[3] + np.arange(shape[3])[:, None]  # A channel a row.
            weights = move(code, operator.itemgetter(order), rows, whole=1)
            phases[phase] = product(code, patches, weights, (shape[0], *size, shape[3]), True)

    def interleave(*parts: Array) -> Array:
        images = np.zeros(shape[:3], np.int64)
        for (i, j), part in zip(phases, parts, strict=True):
            images[:, i :: strides[0], j :: strides[1]] = part
        return images

    require(phases)
    return move(code, interleave, *phases.values(), whole=1)


# Pooling. A task is one image, and the innermost loops run over its channels.


@compiled
def _covered(y: int, x: int, moves: Sizes, images: Sizes) -> tuple[range, range]:
    """Return the rows and the columns under the window, for this pixel of the output.

    They cannot be negative, which spares Numba its test for counting from the end.
    """
    height, width, down, across, above, before = moves
    top, left = y * down - above, x * across - before
    rows = range(np.uint64(max(top, 0)), np.uint64(min(top + height, images[1])))
    return rows, range(np.uint64(max(left, 0)), np.uint64(min(left + width, images[2])))


@compiled
def _maxima(tasks: range, moves: Sizes, images: Array, out: Array) -> None:
    for n in tasks:
        for y, x in np.ndindex(out.shape[1:3]):
            rows, columns = _covered(y, x, moves, images.shape)
            for c in range(out.shape[3]):
                out[n, y, x, c] = -np.inf
            for row in rows:
                for column in columns:
                    for c in range(out.shape[3]):
                        pixel, best = images[n, row, column, c], out[n, y, x, c]
                        out[n, y, x, c] = pixel if (pixel > best) | (pixel != pixel) else best


@compiled
def _route_to_maxima(
    tasks: range, moves: Sizes, grad: Array, images: Array, maxima: Array, out: Array
) -> None:
    """The first maximum gets all of a window's gradient."""
    unclaimed, zero = np.empty(grad.shape[3], np.float32), np.float32(0)
    for n in tasks:
        out[n].ravel()[:] = 0
        for y, x in np.ndindex(grad.shape[1:3]):
            rows, columns = _covered(y, x, moves, out.shape)
            for c in range(len(unclaimed)):
                unclaimed[c] = grad[n, y, x, c]
            for row in rows:
                for column in columns:
                    for c in range(len(unclaimed)):
                        wins, rest = images[n, row, column, c] == maxima[n, y, x, c], unclaimed[c]
                        out[n, row, column, c] += rest if wins else zero
                        unclaimed[c] = zero if wins else rest


@compiled
def _means(tasks: range, moves: Sizes, images: Array, out: Array) -> None:
    for n in tasks:
        out[n].ravel()[:] = 0
        for y, x in np.ndindex(out.shape[1:3]):
            rows, columns = _covered(y, x, moves, images.shape)
            for row in rows:
                for column in columns:
                    for c in range(out.shape[3]):
                        out[n, y, x, c] += images[n, row, column, c]
            for c in range(out.shape[3]):
                out[n, y, x, c] /= np.float32(len(rows) * len(columns))


@compiled
def _share_out(tasks: range, moves: Sizes, grad: Array, out: Array) -> None:
    shares = np.empty(grad.shape[3], np.float32)
    for n in tasks:
        out[n].ravel()[:] = 0
        for y, x in np.ndindex(grad.shape[1:3]):
            rows, columns = _covered(y, x, moves, out.shape)
            for c in range(len(shares)):
                shares[c] = grad[n, y, x, c] / np.float32(len(rows) * len(columns))
            for row in rows:
                for column in columns:
                    for c in range(len(shares)):
                        out[n, row, column, c] += shares[c]


def _slide(code: Launches, function: Kernel, windows: Windows, *arguments: Argument) -> None:
    moves = *windows.window, *windows.sliding.strides, windows.top, windows.left
    code.launch(function, windows.shape[0], 2 * math.prod(windows.shape), moves, *arguments)


def _largest(*pixels: Any) -> list[Value]:
    return [functools.reduce(np.maximum, pixels)]


def _to_first(grad: Value, maximum: Value, *pixels: Value) -> list[Value]:
    shares = []
    for pixel in pixels:
        shares.append(select(pixel == maximum, grad, 0))
        grad = select(pixel == maximum, 0, grad)
    return shares


def _tiles(windows: Windows) -> Places:
    """Small windows that tile the images, as most do, need no loops over them. Return the taps."""
    (down, across), (rows, columns) = windows.window, windows.size
    fits = windows.window == windows.sliding.strides and down * across <= 16
    if not fits or windows.shape[1:3] != (rows * down, columns * across):
        return ()
    return _places(windows, _grid(windows.shape, windows.window, (1, 1)))


@replaces(pooling.max_pool_op)
def _(code: Launches, images: Buffer, window: Pair, sliding: Sliding) -> Buffer:
    windows = _windows(images, window, sliding)
    out = new((images.shape[0], *windows.size, images.shape[3]))
    if taps := _tiles(windows):
        loop = loop_of(_largest, taps, (Place(1, True),))
        code.over_rows("max_pool", loop, out.shape[3], out.size, [images, out], images.size)
    else:
        _slide(code, _maxima, windows, images, out)
    return out


@replaces(pooling.max_pool_gradient)
def _(
    code: Launches, grad: Buffer, images: Buffer, maxima: Buffer, window: Pair, sliding: Sliding
) -> Buffer:
    windows, out = _windows(images, window, sliding, grad), new(images.shape)
    require(grad.shape == maxima.shape and grad.shape[3] == images.shape[3])
    if taps := _tiles(windows):
        stores, arrays = tuple(x._replace(array=3) for x in taps), [images, grad, maxima, out]
        loop = loop_of(_to_first, (Place(1, True), Place(2, True), *taps), stores)
        code.over_rows("max_pool", loop, grad.shape[3], grad.size, arrays, images.size)
    else:
        _slide(code, _route_to_maxima, windows, grad, images, maxima, out)
    return out


@replaces(pooling.avg_pool_op)
def _(code: Launches, images: Buffer, window: Pair, sliding: Sliding) -> Buffer:
    windows, is_small = _windows(images, window, sliding), math.prod(window) <= _MOST_TAPS
    out = new((images.shape[0], *windows.size, images.shape[3]), FLOAT if is_small else DOUBLE)
    _slide(code, _means, windows, images, out)
    return out if is_small else add_up_parts(code, out.reshape(1, -1), out.shape)


@replaces(pooling.avg_pool_gradient)
def _(code: Launches, grad: Buffer, like: Buffer, window: Pair, sliding: Sliding) -> Buffer:
    windows, out = _windows(like, window, sliding, grad), new(like.shape)
    require(grad.shape[3] == like.shape[3])
    _slide(code, _share_out, windows, grad, out)
    return out
