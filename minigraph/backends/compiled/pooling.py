"""Pooling and its gradients. A task is one image, and the innermost loops run over its channels."""

import math

import numpy as np

from minigraph.backends.compiled.kernels import FLOAT32, Known, compiled, replaces
from minigraph.backends.compiled.machine_code import Loop
from minigraph.backends.compiled.threads import over_tasks
from minigraph.core.op import Kernel
from minigraph.core.spec import Array
from minigraph.ops import pooling
from minigraph.ops.buffers import empty
from minigraph.ops.pooling import Pair, Sliding, Windows

_MOST_TAPS = 128  # In a window whose sum does not yet drift in float32.


def _kernel(
    loop: Loop, images: Known, window: Pair, sliding: Sliding, *pooled: Known
) -> Kernel | None:
    """Return a kernel that has `loop` fill in the pooled images, or from `pooled`, their gradient.

    The loop is told, for each position of the window, which rows and which columns it covers.
    """
    if len(images.shape) != 4:
        return None
    windows = Windows(images.shape, window, sliding)
    pooled_shape = (images.shape[0], *windows.size, images.shape[3])
    if any(spec.shape != pooled_shape for spec in pooled):
        return None
    shape, spans = images.shape if pooled else pooled_shape, []
    for axis, before in enumerate((windows.top, windows.left)):
        starts = np.arange(windows.size[axis]) * sliding.strides[axis] - before
        spans.append(np.stack([starts, starts + window[axis]], 1).clip(0, images.shape[axis + 1]))
    for_images = over_tasks(loop, shape[0], 2 * math.prod(images.shape))

    def kernel(*arrays: Array, window: Pair, sliding: Sliding) -> Array:
        for_images(*spans, *arrays, out := empty(shape, FLOAT32))
        return out

    return kernel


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
def _(images: Known, window: Pair, sliding: Sliding) -> Kernel | None:
    return _kernel(_maxima, images, window, sliding)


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
def _(grad: Known, images: Known, maxima: Known, window: Pair, sliding: Sliding) -> Kernel | None:
    return _kernel(_route_to_maxima, images, window, sliding, grad, maxima)


@compiled
def _means(
    first: int, last: int, rows: Array, columns: Array, images: Array, zero: float, out: Array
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


@replaces(pooling.avg_pool_op)
def _(images: Known, window: Pair, sliding: Sliding) -> Kernel | None:
    means = _kernel(_means, images, window, sliding)
    zero = np.float32(0) if math.prod(window) <= _MOST_TAPS else np.float64(0)
    return (lambda images, **attributes: means(images, zero, **attributes)) if means else None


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
def _(grad: Known, like: Known, window: Pair, sliding: Sliding) -> Kernel | None:
    share_out = _kernel(_share_out, like, window, sliding, grad)
    return (lambda grad, like, **attributes: share_out(grad, **attributes)) if share_out else None
