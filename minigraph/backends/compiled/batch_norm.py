"""Batch norm with the channels last, in two passes over memory each way: sums, then the result."""

import numpy as np

from minigraph.backends.compiled.columns import Columns, add_up, channels_are_last, fold, repeated
from minigraph.backends.compiled.kernels import FLOAT32, Known, compiled, replaces
from minigraph.core.op import Kernel
from minigraph.core.spec import Array
from minigraph.ops import normalization
from minigraph.ops.buffers import empty

_LARGEST = float(np.finfo(np.float32).max)


def _columns(x: Known, gamma: Known) -> Columns | None:
    fits = len(gamma.shape) == 1 and channels_are_last(x, gamma)
    return Columns(x.shape, gamma.shape) if fits else None


@compiled
def _block_moments(
    first: int, last: int, block: int, period: int, x: Array, moments: Array
) -> None:
    """Find each block's mean, and its squares about that.

    The mean of the block's first quarter is near enough to center it on, and is corrected after.
    """
    for task in range(first, last):
        part = x[task * block : (task + 1) * block]
        mean, spread = moments[task, 0], moments[task, 1]
        rows, sample = len(part) // len(mean), part[: (len(part) // (4 * period) + 1) * period]
        add_up(sample, period, mean)
        for channel in range(len(mean)):
            mean[channel] /= len(sample) // len(mean)
        center = repeated(mean, period)
        rests, squares = np.zeros(period, np.float32), np.zeros(period, np.float32)
        for start in range(0, len(part), period):
            row = part[start : start + period]
            for j in range(len(row)):
                rest = row[j] - center[j]
                rests[j] += rest
                squares[j] += rest * rest
        fold(rests, mean)
        fold(squares, spread)
        for channel in range(len(mean)):
            error = mean[channel] / rows
            mean[channel] = center[channel] + error
            spread[channel] = abs(spread[channel] - rows * error * error)


@compiled
def _combine_moments(moments: Array, block: int, size: int, mean: Array, variance: Array) -> bool:
    """The variance is that within the blocks plus that between their means.

    Tell whether all the sums are finite in float32.
    """
    rows, finite = size // len(mean), True
    for channel in range(len(mean)):
        center = spread = 0.0
        for task in range(len(moments)):
            center += min(block, size - task * block) / size * moments[task, 0, channel]
        for task in range(len(moments)):
            between = (moments[task, 0, channel] - center) ** 2
            within = moments[task, 1, channel] / rows
            spread += min(block, size - task * block) / size * between + within
        mean[channel], variance[channel] = center, spread
        finite = finite and (abs(center) + spread) * rows <= _LARGEST
    return finite


@compiled
def _scales(gamma: Array, variance: Array, epsilon: float) -> Array:
    scales = np.empty(len(gamma), np.float32)
    for channel in range(len(gamma)):
        scales[channel] = gamma[channel] / np.sqrt(variance[channel] + np.float32(epsilon))
    return scales


@compiled
def _normalize(
    first: int,
    last: int,
    block: int,
    period: int,
    x: Array,
    gamma: Array,
    beta: Array,
    mean: Array,
    variance: Array,
    epsilon: float,
    y: Array,
) -> None:
    center, offset = repeated(mean, period), repeated(beta, period)
    scale = repeated(_scales(gamma, variance, epsilon), period)
    for start in range(first * block, min(last * block, len(x)), period):
        row, out = x[start : start + period], y[start:]
        for j in range(len(row)):
            out[j] = (row[j] - center[j]) * scale[j] + offset[j]


@replaces(normalization.normalize_by_statistics)
def _(x: Known, gamma: Known, *_: Known, epsilon: float) -> Kernel | None:
    if not (columns := _columns(x, gamma)):
        return None
    normalize = columns.loop(_normalize)

    def by_statistics(x: Array, *parameters: Array, epsilon: float) -> Array:
        normalize(x.ravel(), *parameters, epsilon, (y := empty(x.shape, FLOAT32)).ravel())
        return y

    return by_statistics


@replaces(normalization.normalize_by_batch)
def _(x: Known, gamma: Known, beta: Known, epsilon: float) -> Kernel | None:
    if not (columns := _columns(x, gamma)):
        return None
    block_moments, normalize = columns.loop(_block_moments), columns.loop(_normalize)
    block, parts = columns.block, (columns.tasks, 2, columns.channels)

    def by_batch(x: Array, gamma: Array, beta: Array, epsilon: float) -> list[Array]:
        flat, y, moments = x.ravel(), empty(x.shape, FLOAT32), np.empty(parts)
        mean, variance = np.empty(gamma.shape, FLOAT32), np.empty(gamma.shape, FLOAT32)
        block_moments(flat, moments)
        if not _combine_moments(moments, block, x.size, mean, variance):
            return normalization.normalize_by_batch.kernel(x, gamma, beta, epsilon)
        normalize(flat, gamma, beta, mean, variance, epsilon, y.ravel())
        return [y, mean, variance]

    return by_batch


@compiled
def _block_sums(
    first: int, last: int, block: int, period: int, grad: Array, x: Array, mean: Array, sums: Array
) -> None:
    """Add up `grad` and `grad * (x - mean)` in each block."""
    center = repeated(mean, period)
    for task in range(first, last):
        plain, weighted = np.zeros(period, np.float32), np.zeros(period, np.float32)
        for start in range(task * block, min((task + 1) * block, len(x)), period):
            row, upstream = x[start : start + period], grad[start:]
            for j in range(len(row)):
                plain[j] += upstream[j]
                weighted[j] += upstream[j] * (row[j] - center[j])
        fold(plain, sums[task, 0])
        fold(weighted, sums[task, 1])


@compiled
def _combine_sums(
    sums: Array, variance: Array, epsilon: float, dgamma: Array, dbeta: Array
) -> None:
    for channel in range(len(variance)):
        plain = weighted = 0.0
        for task in range(len(sums)):
            plain += sums[task, 0, channel]
            weighted += sums[task, 1, channel]
        deviation = np.sqrt(variance[channel] + np.float32(epsilon))
        dgamma[channel], dbeta[channel] = np.float32(weighted) / deviation, plain


@compiled
def _input_gradient(
    first: int,
    last: int,
    block: int,
    period: int,
    grad: Array,
    x: Array,
    gamma: Array,
    mean: Array,
    variance: Array,
    epsilon: float,
    dgamma: Array,
    dbeta: Array,
    dx: Array,
) -> None:
    center, scale = repeated(mean, period), repeated(_scales(gamma, variance, epsilon), period)
    slope, offset = repeated(_scales(dgamma, variance, epsilon), period), repeated(dbeta, period)
    share = np.float32(len(gamma) / len(x))
    for j in range(period):
        slope[j], offset[j] = slope[j] * share, offset[j] * share
    for start in range(first * block, min(last * block, len(x)), period):
        row, upstream, out = x[start : start + period], grad[start:], dx[start:]
        for j in range(len(row)):
            out[j] = (upstream[j] - (row[j] - center[j]) * slope[j] - offset[j]) * scale[j]


@replaces(normalization.batch_norm_gradient)
def _(
    grad: Known, x: Known, gamma: Known, mean: Known, variance: Known, epsilon: float
) -> Kernel | None:
    fits = grad.shape == x.shape and gamma.shape == mean.shape == variance.shape
    if not fits or any(spec.dtype is not x.dtype for spec in (gamma, mean, variance)):
        return None
    if not (columns := _columns(x, gamma)):
        return None
    block_sums, input_gradient = columns.loop(_block_sums), columns.loop(_input_gradient)
    parts = (columns.tasks, 2, columns.channels)

    def gradient(
        grad: Array, x: Array, gamma: Array, mean: Array, variance: Array, epsilon: float
    ) -> list[Array]:
        if variance[variance.argmax()] == np.inf:
            return normalization.batch_norm_gradient.kernel(grad, x, gamma, mean, variance, epsilon)
        grad, flat = grad.ravel(), x.ravel()
        dx, sums = empty(x.shape, FLOAT32), np.empty(parts)
        dgamma, dbeta = np.empty(gamma.shape, FLOAT32), np.empty(gamma.shape, FLOAT32)
        block_sums(grad, flat, mean, sums)
        _combine_sums(sums, variance, epsilon, dgamma, dbeta)
        input_gradient(grad, flat, gamma, mean, variance, epsilon, dgamma, dbeta, dx.ravel())
        return [dx, dgamma, dbeta]

    return gradient
