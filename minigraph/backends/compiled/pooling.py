"""Pooling and its gradients. A task is one image, and the innermost loops run over its channels."""

import functools
import math
from typing import Any

import numpy as np

from minigraph.backends.compiled.builders import replaces
from minigraph.backends.compiled.fusing import loop_of
from minigraph.backends.compiled.kernels import compiled
from minigraph.backends.compiled.launches import FLOAT32, Buffer, Launch, Launches, new, require
from minigraph.backends.compiled.loops import Place
from minigraph.backends.formulas import Formula
from minigraph.backends.formulas.values import Value, select
from minigraph.core.spec import Array
from minigraph.ops import pooling
from minigraph.ops.pooling import Pair, Sliding, Windows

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
