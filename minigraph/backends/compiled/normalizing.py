"""The ops that normalize by sums of their input: batch norm, and the softmax cross-entropies.

Batch norm has the channels last, and takes two passes over memory each way: sums, then the result.
"""

import numpy as np

from minigraph.backends.compiled.columns import add_up, add_up_parts, cut_up, fold, repeated
from minigraph.backends.compiled.fusing import elementwise
from minigraph.backends.compiled.kernels import HAS_FMA, compiled
from minigraph.backends.compiled.launches import Buffer, Launches, known, new, require
from minigraph.backends.compiled.moving import checked_rows
from minigraph.backends.compiled.running import build, joins, replaces
from minigraph.backends.compiled.windows import not_finite
from minigraph.backends.formulas.table import exponentials
from minigraph.backends.formulas.values import DOUBLE, FLOAT, Value
from minigraph.core.spec import Array
from minigraph.ops import normalization
from minigraph.ops.arithmetic import multiply_op
from minigraph.ops.cross_entropy import softmax_cross_entropy_op, sparse_softmax_cross_entropy_op

_LARGEST = float(np.finfo(np.float32).max)


def _require_channels(x: Buffer, *per_channel: Buffer) -> None:
    require(x.shape and all(y.shape == x.shape[-1:] and y.dtype == FLOAT for y in per_channel))


@compiled
def _block_moments(tasks: range, block: int, period: int, x: Array, moments: Array) -> None:
    """Find each block's mean, and its squares about that.

    The mean of the block's first quarter is near enough to center it on, and is corrected after.
    """
    for task in tasks:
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
def _combine_moments(
    tasks: range, moments: Array, block: int, size: int, mean: Array, variance: Array
) -> bool:
    """The variance is that within the blocks plus that between their means.

    Tell whether any of the sums is not finite in float32.
    """
    rows, finite = size // len(mean), True
    center, spread = np.zeros(len(mean)), np.zeros(len(mean))
    for task in range(len(moments)):
        for j in range(len(mean)):
            center[j] += min(block, size - task * block) / size * moments[task, 0, j]
    for task in range(len(moments)):
        share = min(block, size - task * block) / size
        for j in range(len(mean)):
            spread[j] += share * (moments[task, 0, j] - center[j]) ** 2 + moments[task, 1, j] / rows
    for j in range(len(mean)):
        mean[j], variance[j] = center[j], spread[j]
        finite &= (abs(center[j]) + spread[j]) * rows <= _LARGEST
    return not finite


def _scale(gamma: Value, variance: Value, epsilon: Value) -> list[Value]:
    return [gamma / np.sqrt(variance + epsilon)]


def _shift_and_scale(x: Value, mean: Value, scale: Value, beta: Value) -> list[Value]:
    return [(x - mean) * scale + beta]


@replaces(normalization.normalize_by_statistics)
def _normalize(code: Launches, x: Buffer, *per_channel: Buffer, epsilon: float) -> Buffer:
    _require_channels(x, *per_channel)
    (gamma, beta, mean, variance), scale, y = per_channel, new(x.shape[-1:]), new(x.shape)
    elementwise(code, _scale, [gamma, variance, known(epsilon, FLOAT)], [scale])
    elementwise(code, _shift_and_scale, [x, mean, scale, beta], [y])
    return y


@replaces(normalization.normalize_by_batch)
def _(code: Launches, x: Buffer, gamma: Buffer, beta: Buffer, epsilon: float) -> list[Buffer]:
    _require_channels(x, gamma, beta)
    tasks, block, period = cut_up(x.size, gamma.size)
    moments, mean, variance = new((tasks, 2, gamma.size), DOUBLE), new(beta.shape), new(beta.shape)
    code.launch(_block_moments, tasks, x.size, block, period, x.ravel(), moments)
    code.check(_combine_moments, moments, block, x.size, mean, variance)
    return [_normalize(code, x, gamma, beta, mean, variance, epsilon=epsilon), mean, variance]


@compiled
def _block_sums(
    tasks: range, block: int, period: int, grad: Array, x: Array, mean: Array, sums: Array
) -> None:
    """Add up `grad` and `grad * (x - mean)` in each block."""
    center = repeated(mean, period)
    for task in tasks:
        plain, weighted = np.zeros(period, np.float32), np.zeros(period, np.float32)
        for start in range(task * block, min((task + 1) * block, len(x)), period):
            row, upstream = x[start : start + period], grad[start:]
            for j in range(len(row)):
                plain[j] += upstream[j]
                weighted[j] += upstream[j] * (row[j] - center[j])
        fold(plain, sums[task, 0])
        fold(weighted, sums[task, 1])


def _per_channel(
    plain: Value, weighted: Value, gamma: Value, variance: Value, epsilon: Value, share: Value
) -> list[Value]:
    deviation = np.sqrt(variance + epsilon)
    dgamma = weighted / deviation
    return [dgamma, plain, dgamma / deviation * share, plain * share, gamma / deviation]


def _input_gradient(grad: Value, x: Value, mean: Value, *factors: Value) -> list[Value]:
    slope, offset, scale = factors
    return [(grad - (x - mean) * slope - offset) * scale]


@replaces(normalization.batch_norm_gradient)
def _(code: Launches, grad: Buffer, x: Buffer, *given: Buffer, epsilon: float) -> list[Buffer]:
    require(grad.shape == x.shape)
    _require_channels(x, *given)
    (gamma, mean, variance), (tasks, block, period) = given, cut_up(x.size, x.shape[-1])
    code.check(not_finite, variance)
    parts, dx = new((tasks, 2, gamma.size), DOUBLE), new(x.shape)
    code.launch(_block_sums, tasks, x.size, block, period, grad.ravel(), x.ravel(), mean, parts)
    sums = add_up_parts(code, parts, (2, gamma.size)).rows()
    settings = [known(number, FLOAT) for number in (epsilon, gamma.size / x.size)]
    dgamma, dbeta, *factors = outputs = [new(gamma.shape) for _ in range(5)]
    elementwise(code, _per_channel, [*sums, gamma, variance, *settings], outputs)
    elementwise(code, _input_gradient, [grad, x, mean, *factors], [dx])
    return [dx, dgamma, dbeta]


@joins(normalization.unbiased)
def _(code: Launches, variance: Buffer, x: Buffer) -> Buffer:
    count = x.size // variance.size
    return build(code, multiply_op, [variance, known(count / max(count - 1, 1), FLOAT)], {})


# The softmax cross-entropies. A task is one row of logits: its loss, and that loss's slopes.


@compiled
def _finish(
    tasks: range, logits: Array, labels: Array, rows: Array, losses: Array, slopes: Array
) -> None:
    """`slopes` come as `exponentials`, and `rows` as each row's top and the sum of the others."""
    for row in tasks:
        top, excess, total = rows[0, row], np.log1p(np.float64(rows[1, row])), 1 + rows[1, row]
        for j in range(logits.shape[1]):
            slopes[row, j] /= np.float32(total)
        if labels.ndim == 1:
            losses[row] = excess - (logits[row, labels[row]] - top)
            slopes[row, labels[row]] = np.expm1(-losses[row])
        else:
            loss = 0.0
            for j in range(logits.shape[1]):
                label, cost = labels[row, j], excess - (logits[row, j] - top)
                if label:  # A class without a share costs nothing, even at a logit of -inf.
                    loss += label * cost
                    slopes[row, j] = np.expm1(-cost) if label == 1 else slopes[row, j] - label
            losses[row] = loss


@replaces(softmax_cross_entropy_op, sparse_softmax_cross_entropy_op)
def _(code: Launches, logits: Buffer, labels: Buffer, axis: int = -1) -> list[Buffer]:
    require(HAS_FMA and logits.shape and axis in (len(logits.shape) - 1, -1))
    losses, slopes, classes = new(logits.shape[:-1]), new(logits.shape), logits.shape[-1]
    if labels.dtype.kind in "iu":
        checked_rows(code, labels := labels.ravel(), classes)
    else:
        labels = labels.reshape(-1, classes)
    logits, powers = logits.reshape(-1, classes), slopes.reshape(-1, classes)
    rows = new((2, losses.size))
    elementwise(code, exponentials, [logits], [powers, *rows.rows()], along_rows=True)
    code.launch(_finish, losses.size, logits.size, logits, labels, rows, losses.ravel(), powers)
    return [losses, slopes]
