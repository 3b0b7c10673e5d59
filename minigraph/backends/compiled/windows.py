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
from minigraph.backends.compiled.fusing import loop_of
from minigraph.backends.compiled.kernels import compiled
from minigraph.backends.compiled.launches import FLOAT32, Buffer, Launch, Launches, new, require
from minigraph.backends.compiled.loops import Place
from minigraph.backends.compiled.moving import move
from minigraph.backends.compiled.products import Offsets, product
from minigraph.backends.compiled.running import replaces
from minigraph.backends.formulas import Formula
from minigraph.backends.formulas.values import Value, select
from minigraph.backends.groups import Sizes
from minigraph.core.spec import Array
from minigraph.ops import pooling
from minigraph.ops.convolution import conv2d_kernel_gradient, conv2d_op, conv2d_transpose_op
from minigraph.ops.pooling import Pair, Sliding, Windows

_MOST_TERMS = 81  # In a depthwise window. Its loop has a term for each.
_MOST_LINES = 512  # In an image, whose sum does not yet drift in float32.


def _grid(padded: Sizes, size: Pair, steps: Pair) -> Array:
    """Return the offsets of a grid of pixels in one image."""
    _, _, width, channels = padded
    rows, columns = np.ogrid[: size[0], : size[1]]
    return ((rows * steps[0] * width + columns * steps[1]) * channels).ravel().astype(np.int64)


def _positions(padded: Sizes, size: Pair, strides: Pair) -> Offsets:
    """Where the window starts, for each pixel of the output."""
    return Offsets(padded[0] * math.prod(size), math.prod(padded[1:]), _grid(padded, size, strides))


def _taps(padded: Sizes, pixels: Array) -> Offsets:
    """Where each element of a patch lies, from the window's start, given where its pixels do."""
    table = (pixels[:, None] + np.arange(padded[3])).ravel()
    return Offsets(len(table), 0, table)


def _pad(code: Launches, images: Buffer, padded: Sizes, top: int, left: int) -> Buffer:
    below, right = padded[1] - images.shape[1] - top, padded[2] - images.shape[2] - left
    return move(code, lambda x: np.pad(x, [(0, 0), (top, below), (left, right)]), images, whole=1)


def _patches(code: Launches, images: Buffer, windows: Windows) -> tuple[Buffer, Offsets, Offsets]:
    padded, sliding = windows.padded_shape, windows.sliding
    require(all(windows.size))
    taps = _taps(padded, _grid(padded, windows.window, sliding.dilations))
    images = _pad(code, images, padded, windows.top, windows.left)
    return images, _positions(padded, windows.size, sliding.strides), taps


def _is_depthwise(images: Sizes, kernel: Sizes) -> bool:
    return kernel[2] == 1 < images[3] == kernel[3]


def _weighted_sum(*values: Value) -> list[Value]:
    first, *others = map(operator.mul, values[::2], values[1::2])
    return [sum(others, first)]


def _depthwise(code: Launches, x: Buffer, kernel: Buffer, windows: Windows, order: int) -> Buffer:
    """Each channel is on its own, so this is a formula whose rows are pixels. -1 flips the taps."""
    (batch, height, width, channels), (rows, columns) = windows.padded_shape, windows.size
    require(rows and columns and math.prod(windows.window) <= _MOST_TERMS)
    x = _pad(code, x, windows.padded_shape, windows.top, windows.left)
    (down, across), y = windows.sliding.strides, new((batch, rows, columns, channels))
    terms = (rows * columns, 1 << 40, height * width), (columns, rows, down * width)
    taps = _grid(x.shape, windows.window, windows.sliding.dilations)[::order] // channels
    loads = []
    for n, tap in enumerate(taps.tolist()):
        loads += [Place(0, True, (*terms, (1, columns, across)), tap), Place(1, True, (), n)]
    loop = loop_of(_weighted_sum, tuple((FLOAT32, place) for place in loads), (Place(2, True),))
    pixels, work = y.size // channels, y.size * len(taps) // 4
    code.add(Launch("depthwise", loop, [channels, y.size, x, kernel, y], pixels, work))
    return y


@compiled
def _depthwise_sums(
    first: int, last: int, lines: Array, taps: Array, images: Array, y: Array, parts: Array
) -> None:
    """For each image and tap, add up the products of whole lines, and then fold the columns."""
    for n in range(first, last):
        sums = np.zeros((len(taps), y.shape[2]), np.float32)
        for line, tap in np.ndindex(len(lines), len(taps)):
            pixels, slopes, total = images[n, lines[line] + taps[tap] :], y[n, line], sums[tap]
            for j in range(len(total)):
                total[j] += pixels[j] * slopes[j]
        for tap in range(len(taps)):
            fold(sums[tap], parts[n, tap])


def _depthwise_gradient(code: Launches, x: Buffer, y: Buffer, windows: Windows) -> Buffer:
    (batch, rows, _, channels), sliding = y.shape, windows.sliding
    require(all(windows.size) and rows <= _MOST_LINES and sliding.strides[1] == 1)
    x = _pad(code, x, windows.padded_shape, windows.top, windows.left)
    lines = _grid(x.shape, (rows, 1), sliding.strides)
    taps = _grid(x.shape, windows.window, sliding.dilations)
    parts = new((batch, len(taps), channels), np.float64)
    arrays = x.reshape(batch, -1), y.reshape(batch, rows, -1), parts
    code.launch(_depthwise_sums, batch, y.size * len(taps) // 4, lines, taps, *arrays)
    return add_up_parts(code, parts, (*windows.window, 1, channels))


@replaces(conv2d_op)
def _(code: Launches, images: Buffer, kernel: Buffer, sliding: Sliding) -> Buffer:
    height, width, inputs, outputs = kernel.shape
    windows = Windows(images.shape, (height, width), sliding)
    if _is_depthwise(images.shape, kernel.shape):
        return _depthwise(code, images, kernel, windows, 1)
    require(images.shape[3] == inputs)
    shape = images.shape[0], *windows.size, outputs
    return product(code, *_patches(code, images, windows), kernel, shape)


@replaces(conv2d_kernel_gradient)
def _(code: Launches, images: Buffer, like: Buffer, y: Buffer, sliding: Sliding) -> Buffer:
    require(len(images.shape) == len(like.shape) == 4)
    windows = Windows(images.shape, (like.shape[0], like.shape[1]), sliding)
    require(y.shape == (images.shape[0], *windows.size, like.shape[3]))
    if _is_depthwise(images.shape, like.shape):
        return _depthwise_gradient(code, images, y, windows)
    require(images.shape[3] == like.shape[2])
    padded, positions, taps = _patches(code, images, windows)
    return product(code, padded, taps, positions, y, like.shape)


@compiled
def not_finite(first: int, last: int, x: Array) -> bool:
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
    shape, window = tuple(sizes.value().tolist()), (kernel.shape[0], kernel.shape[1])
    require(min(shape) > 0)
    code.check(not_finite, kernel.ravel())  # The zeros around the pixels would turn into NaNs.
    windows = Windows(shape, window, sliding)
    if _is_depthwise(shape, kernel.shape):
        require(y.shape == shape and sliding[:2] == ((1, 1), "SAME") and math.prod(window) % 2)
        return _depthwise(code, y, kernel, windows, -1)
    require(shape[3] == kernel.shape[2])
    reach = [(window[axis] - 1) * sliding.dilations[axis] for axis in (0, 1)]
    top, left = reach[0] - windows.top, reach[1] - windows.left  # Of `y`, were it spread out.
    (down, across), phases = sliding.strides, {}
    above, before = top // down, left // across
    height = above + len(range(top, shape[1] + reach[0], down))
    width = before + len(range(left, shape[2] + reach[1], across))
    y = _pad(code, y, padded := (shape[0], height, width, y.shape[3]), above, before)
    rows, columns = np.indices(window).reshape(2, -1)[:, ::-1] * np.c_[[*sliding.dilations]]
    for i, j in np.ndindex(min(down, shape[1]), min(across, shape[2])):
        row, between_rows = divmod(i + rows - top, down)
        column, between_columns = divmod(j + columns - left, across)
        if (meets := (between_rows == 0) & (between_columns == 0)).any():
            size = len(range(i, shape[1], down)), len(range(j, shape[2], across))
            taps = _taps(padded, ((above + row) * width + before + column)[meets] * padded[3])
            order = np.arange(meets.size * shape[3]).reshape(-1, shape[3])[meets].T
            weights = kernel.reshape(-1, padded[3])
            weights = move(code, operator.itemgetter(order), weights, whole=1)  # A channel a row.
            positions, result = _positions(padded, size, (1, 1)), (shape[0], *size, shape[3])
            phases[i, j] = product(code, y, positions, taps, weights, result, transpose_b=True)

    def interleave(*parts: Array) -> Array:
        images = np.zeros(shape[:3], np.int64)
        for (i, j), part in zip(phases, parts, strict=True):
            images[:, i::down, j::across] = part
        return images

    require(phases)
    return move(code, interleave, *phases.values(), whole=1)


# Pooling. A task is one image, and the innermost loops run over its channels.

Places = tuple[Place, ...]

_MOST_TAPS = 128  # In a window whose sum does not yet drift in float32.


def _pool(
    code: Launches, loop: Any, windows: Windows, inputs: list[Any], *pooled: Buffer
) -> Buffer:
    """Have `loop` fill in the pooled images or, if some of `inputs` are `pooled`, their gradient.

    The loop is told, for each position of the window, which rows and which columns it covers.
    """
    images, spans = windows.shape, []
    pooled_shape = (images[0], *windows.size, images[3])
    require(all(windows.size) and all(x.shape == pooled_shape for x in pooled))
    for axis, before in enumerate((windows.top, windows.left)):
        starts = np.arange(windows.size[axis]) * windows.sliding.strides[axis] - before
        spans.append(np.stack([starts, starts + windows.window[axis]], 1).clip(0, images[axis + 1]))
    out = new(images if pooled else pooled_shape)
    code.launch(loop, images[0], 2 * math.prod(images), *spans, *inputs, out)
    return out


def _windows(images: Buffer, window: Pair, sliding: Sliding) -> Windows:
    require(len(images.shape) == 4)
    return Windows(images.shape, window, sliding)


# Small windows that tile the images, as most do, need no loops over them. A row is one pixel.


def _tiles(windows: Windows) -> tuple[Place, ...]:
    """Return the place of each pixel of the window, in the first array."""
    (down, across), (rows, columns), width = windows.window, windows.size, windows.shape[2]
    require(windows.window == windows.sliding.strides and down * across <= 16)
    require(windows.shape[1:3] == (rows * down, columns * across))
    terms = (columns, 1 << 40, down * width), (1, columns, across)
    return tuple(Place(0, True, terms, i * width + j) for i, j in np.ndindex(down, across))


def _over_tiles(
    code: Launches, formula: Formula, loads: Places, stores: Places, *arrays: Buffer
) -> Buffer:
    """Return the last of the arrays, which the loop fills in."""
    size, width = min(x.size for x in arrays), arrays[0].shape[3]
    loop = loop_of(formula, tuple((FLOAT32, place) for place in loads), stores)
    code.add(Launch("max_pool", loop, [width, size, *arrays], size // width, arrays[0].size))
    return arrays[-1]


def _largest(*pixels: Any) -> list[Value]:
    return [functools.reduce(np.maximum, pixels)]


def _to_first(grad: Value, maximum: Value, *pixels: Value) -> list[Value]:
    shares = []
    for pixel in pixels:
        shares.append(select(pixel == maximum, grad, 0))
        grad = select(pixel == maximum, 0, grad)
    return shares


@compiled
def _unsigned_range(start: int, stop: int) -> range:
    """Indices that cannot be negative spare Numba its test for counting from the end."""
    return range(np.uint64(start), np.uint64(stop))


@compiled
def _maxima(first: int, last: int, rows: Array, columns: Array, images: Array, out: Array) -> None:
    for n in _unsigned_range(first, last):
        for y, x in np.ndindex(len(rows), len(columns)):
            for c in range(out.shape[3]):
                out[n, y, x, c] = -np.inf
            for row in _unsigned_range(rows[y, 0], rows[y, 1]):
                for column in _unsigned_range(columns[x, 0], columns[x, 1]):
                    for c in range(out.shape[3]):
                        pixel, best = images[n, row, column, c], out[n, y, x, c]
                        out[n, y, x, c] = pixel if (pixel > best) | (pixel != pixel) else best


@replaces(pooling.max_pool_op)
def _(code: Launches, images: Buffer, **window: Any) -> Buffer:
    windows = _windows(images, **window)
    with code.attempt():
        taps, out = _tiles(windows), new((images.shape[0], *windows.size, images.shape[3]))
        return _over_tiles(code, _largest, taps, (Place(1, True),), images, out)
    return _pool(code, _maxima, windows, [images])


@compiled
def _route_to_maxima(
    first: int,
    last: int,
    rows: Array,
    columns: Array,
    grad: Array,
    images: Array,
    maxima: Array,
    out: Array,
) -> None:
    unclaimed, zero = np.empty(grad.shape[3], np.float32), np.float32(0)
    for n in _unsigned_range(first, last):
        out[n].ravel()[:] = 0
        for y, x in np.ndindex(len(rows), len(columns)):
            for c in range(len(unclaimed)):
                unclaimed[c] = grad[n, y, x, c]
            for row in _unsigned_range(rows[y, 0], rows[y, 1]):
                for column in _unsigned_range(columns[x, 0], columns[x, 1]):
                    for c in range(len(unclaimed)):
                        wins, rest = images[n, row, column, c] == maxima[n, y, x, c], unclaimed[c]
                        out[n, row, column, c] += rest if wins else zero
                        unclaimed[c] = zero if wins else rest


@replaces(pooling.max_pool_gradient)
def _(code: Launches, grad: Buffer, images: Buffer, maxima: Buffer, **window: Any) -> Buffer:
    windows = _windows(images, **window)
    with code.attempt():
        taps, pooled = _tiles(windows), (images.shape[0], *windows.size, images.shape[3])
        require(grad.shape == maxima.shape == pooled)
        loads, out = (Place(1, True), Place(2, True), *taps), new(images.shape)
        stores = tuple(x._replace(array=3) for x in taps)
        return _over_tiles(code, _to_first, loads, stores, images, grad, maxima, out)
    return _pool(code, _route_to_maxima, windows, [grad, images, maxima], grad, maxima)


@compiled
def _means(
    first: int, last: int, rows: Array, columns: Array, images: Array, zero: Array, out: Array
) -> None:
    sums = np.zeros(out.shape[3], zero.dtype)
    for image, y, x in np.ndindex(last - first, len(rows), len(columns)):
        sums[:] = 0
        for row in range(rows[y, 0], rows[y, 1]):
            for column in range(columns[x, 0], columns[x, 1]):
                pixel = images[first + image, row, column]
                for c in range(len(sums)):
                    sums[c] += pixel[c]
        count = np.float32((rows[y, 1] - rows[y, 0]) * (columns[x, 1] - columns[x, 0]))
        mean = out[first + image, y, x]
        for c in range(len(mean)):
            mean[c] = sums[c] / count


@replaces(pooling.avg_pool_op)
def _(code: Launches, images: Buffer, window: Pair, sliding: Sliding) -> Buffer:
    zero = np.zeros(1, np.float32 if math.prod(window) <= _MOST_TAPS else np.float64)
    return _pool(code, _means, _windows(images, window, sliding), [images, zero])


@compiled
def _share_out(first: int, last: int, rows: Array, columns: Array, grad: Array, out: Array) -> None:
    for image in range(first, last):
        out[image].ravel()[:] = 0
        for y, x in np.ndindex(len(rows), len(columns)):
            upstream = grad[image, y, x]
            count = np.float32((rows[y, 1] - rows[y, 0]) * (columns[x, 1] - columns[x, 0]))
            for row in range(rows[y, 0], rows[y, 1]):
                for column in range(columns[x, 0], columns[x, 1]):
                    target = out[image, row, column]
                    for c in range(len(target)):
                        target[c] += upstream[c] / count


@replaces(pooling.avg_pool_gradient)
def _(code: Launches, grad: Buffer, like: Buffer, **window: Any) -> Buffer:
    return _pool(code, _share_out, _windows(like, **window), [grad], grad)
