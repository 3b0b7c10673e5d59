"""Pooling and its gradients. A task is one image, and the innermost loops run over its channels."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from minigraph.backends.compiled.kernels import FLOAT32, compiled, replaces
from minigraph.backends.compiled.threads import over_tasks
from minigraph.core.op import Kernel
from minigraph.core.spec import Array
from minigraph.ops.buffers import empty
from minigraph.ops.pooling import Pair, Sliding, Windows

_MOST_TAPS = 128  # In a window whose sum does not yet drift in float32.


@compiled
def unsigned_range(start: int, stop: int) -> Any:
    """Indices that cannot be negative spare Numba its test for counting from the end."""
    return range(np.uint64(start), np.uint64(stop))


def _pooling(loop: Callable[..., None], windows: Windows, shape: tuple[int, ...]) -> Kernel:
    """Return a kernel that has `loop` fill an array of `shape`.

    The loop is told, for each position of the window, which rows and which columns it covers.
    """
    spans = []
    for axis, before in enumerate((windows.top, windows.left)):
        starts = np.arange(windows.size[axis]) * windows.sliding.strides[axis] - before
        spans.append(
            np.stack([starts, starts + windows.window[axis]], 1).clip(0, windows.shape[axis + 1])
        )
    for_images = over_tasks(loop, shape[0], 2 * math.prod(windows.shape))

    def kernel(*arrays: Array, window: Pair, sliding: Sliding) -> Array:
        for_images(*spans, *arrays, out := empty(shape, FLOAT32))
        return out

    return kernel


def _pooled_shape(windows: Windows) -> tuple[int, ...]:
    return (windows.shape[0], *windows.size, windows.shape[3])


def _pooled(loop: Callable[..., None], images: Any, window: Pair, sliding: Sliding) -> Kernel:
    windows = Windows(images.shape, window, sliding)
    return _pooling(loop, windows, _pooled_shape(windows))


def _unpooled(
    loop: Callable[..., None], images: Any, pooled: list[Any], window: Pair, sliding: Sliding
) -> Kernel | None:
    """Return a gradient's kernel, if all of `pooled` have the shape that pooling gives."""
    if len(images.shape) != 4:
        return None
    windows = Windows(images.shape, window, sliding)
    fits = all(spec.shape == _pooled_shape(windows) for spec in pooled)
    return _pooling(loop, windows, images.shape) if fits else None


@compiled
def _maxima(first: int, last: int, rows: Array, columns: Array, images: Array, out: Array) -> None:
    for n in unsigned_range(first, last):
        for y, x in np.ndindex(len(rows), len(columns)):
            for c in range(out.shape[3]):
                out[n, y, x, c] = -np.inf
            for row in unsigned_range(rows[y, 0], rows[y, 1]):
                for column in unsigned_range(columns[x, 0], columns[x, 1]):
                    for c in range(out.shape[3]):
                        pixel, best = images[n, row, column, c], out[n, y, x, c]
                        out[n, y, x, c] = pixel if (pixel > best) | (pixel != pixel) else best


@replaces("MaxPool")
def _(images: Any, window: Pair, sliding: Sliding) -> Kernel:
    return _pooled(_maxima, images, window, sliding)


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
    for n in unsigned_range(first, last):
        out[n].ravel()[:] = 0
        for y, x in np.ndindex(len(rows), len(columns)):
            for c in range(len(unclaimed)):
                unclaimed[c] = grad[n, y, x, c]
            for row in unsigned_range(rows[y, 0], rows[y, 1]):
                for column in unsigned_range(columns[x, 0], columns[x, 1]):
                    for c in range(len(unclaimed)):
                        wins, rest = images[n, row, column, c] == maxima[n, y, x, c], unclaimed[c]
                        out[n, row, column, c] += rest if wins else zero
                        unclaimed[c] = zero if wins else rest


@replaces("MaxPoolGradient")
def _(grad: Any, images: Any, maxima: Any, window: Pair, sliding: Sliding) -> Kernel | None:
    return _unpooled(_route_to_maxima, images, [grad, maxima], window, sliding)


@compiled
def _means(
    first: int, last: int, rows: Array, columns: Array, images: Array, zero: Any, out: Array
) -> None:
    sums = np.full(out.shape[3], zero)
    for image, y, x in np.ndindex(last - first, len(rows), len(columns)):
        sums[:] = zero
        for row in range(rows[y, 0], rows[y, 1]):
            for column in range(columns[x, 0], columns[x, 1]):
                pixel = images[first + image, row, column]
                for c in range(len(sums)):
                    sums[c] += pixel[c]
        count = np.float32((rows[y, 1] - rows[y, 0]) * (columns[x, 1] - columns[x, 0]))
        mean = out[first + image, y, x]
        for c in range(len(mean)):
            mean[c] = sums[c] / count


@replaces("AvgPool")
def _(images: Any, window: Pair, sliding: Sliding) -> Kernel:
    means = _pooled(_means, images, window, sliding)
    zero = np.float32(0) if math.prod(window) <= _MOST_TAPS else np.float64(0)
    return lambda images, **attributes: means(images, zero, **attributes)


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


@replaces("AvgPoolGradient")
def _(grad: Any, like: Any, window: Pair, sliding: Sliding) -> Kernel | None:
    if not (share_out := _unpooled(_share_out, like, [grad], window, sliding)):
        return None
    return lambda grad, like, **attributes: share_out(grad, **attributes)
