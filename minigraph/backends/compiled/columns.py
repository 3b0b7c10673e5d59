"""Sums over a tensor whose last axes hold channels, with one number for each channel; running sums.

Rows of a few channels are too short for vector instructions. So several count as one long row, a
*period*, for which the channels' numbers are repeated.
"""

import functools
import math

import numpy as np

from minigraph.backends.compiled.kernels import compiled
from minigraph.backends.compiled.launches import Buffer, Launches, count_tasks, new, require
from minigraph.backends.compiled.running import replaces
from minigraph.backends.groups import Sizes
from minigraph.core.spec import Array
from minigraph.ops.reductions import Axes, cumsum_op, reduce_mean_op, reduce_sum_op
from minigraph.ops.shapes import sum_like

_BLOCK = 1 << 14  # The elements in one task. They fit in a core's cache.
_SHORTEST_PERIOD = 64
_MOST_PERIODS = 128  # In a task. A longer float32 sum would drift, so the rest is done in float64.


def cut_up(size: int, channels: int) -> tuple[int, int, int]:
    """Return the number of tasks, the elements in one task's block, and those in a period."""
    shortest = max(_SHORTEST_PERIOD, min(size, _BLOCK) // _MOST_PERIODS)
    period = channels * count_tasks(shortest, channels)
    block = period * max(count_tasks(_BLOCK, period), 16)
    return count_tasks(size, block), block, period


@compiled
def repeated(values: Array, period: int) -> Array:
    result = np.empty(period, np.float32)
    for start in range(0, period, len(values)):
        for channel in range(len(values)):
            result[np.uint64(start + channel)] = values[channel]
    return result


@compiled
def fold(period_sums: Array, sums: Array) -> None:
    """Add up the repeats of each channel, into float64 `sums`."""
    sums[:] = 0
    for start in range(0, len(period_sums), len(sums)):
        repeat = period_sums[start:]
        for channel in range(len(sums)):
            sums[channel] += repeat[channel]


@compiled
def add_up(x: Array, period: int, sums: Array) -> None:
    total = np.zeros(period, np.float32)
    for start in range(0, len(x), period):
        row = x[start : start + period]
        for j in range(len(row)):
            total[j] += row[j]
    fold(total, sums)


@compiled
def _add_up_blocks(tasks: range, block: int, period: int, x: Array, sums: Array) -> None:
    for task in tasks:
        part, n = divmod(task, len(x))
        add_up(x[n, part * block : (part + 1) * block], period, sums[part, n])


@compiled
def _add_up_parts(tasks: range, parts: Array, count: int, y: Array) -> None:
    sums = np.zeros(len(y))
    for part in parts:
        for j in range(len(y)):
            sums[j] += part[j]
    for j in range(len(y)):
        y[j] = sums[j] if count == 1 else sums[j] / count


def add_up_parts(code: Launches, parts: Buffer, shape: Sizes, count: int = 1) -> Buffer:
    """Return their sum, found in float64, over `count`."""
    y = new(shape)
    code.launch(_add_up_parts, 1, 0, parts.reshape(parts.shape[0], -1), count, y.ravel())
    return y


def _sum(code: Launches, x: Buffer, axes: list[int], shape: Sizes, is_mean: bool = False) -> Buffer:
    """The axes must be neighbors, and not the last. Those before them make a batch of sums."""
    require(axes and axes == list(range(axes[0], axes[-1] + 1)) and axes[-1] + 1 < len(x.shape))
    batch = math.prod(x.shape[: axes[0]])
    channels = math.prod(shape) // batch
    tasks, block, period = cut_up(x.size // batch, channels)
    sums = new((tasks, batch, channels), np.float64)
    code.launch(_add_up_blocks, tasks * batch, x.size, block, period, x.reshape(batch, -1), sums)
    return add_up_parts(code, sums, shape, x.size // batch // channels if is_mean else 1)


@replaces(sum_like)
def _(code: Launches, x: Buffer, like: Buffer) -> Buffer:
    require(len(like.shape) <= len(x.shape))
    padded = (None,) * (len(x.shape) - len(like.shape)) + like.shape
    require(all(size in (None, 1, own) for size, own in zip(padded, x.shape, strict=True)))
    return _sum(code, x, [n for n, size in enumerate(padded) if size != x.shape[n]], like.shape)


def _reduce(is_mean: bool, code: Launches, x: Buffer, axes: Axes, keepdims: bool) -> Buffer:
    summed = sorted(axis % len(x.shape) for axis in axes or ())
    shape = [1 if n in summed else size for n, size in enumerate(x.shape)]
    shape = [size for n, size in enumerate(shape) if keepdims or n not in summed]
    return _sum(code, x, summed, tuple(shape), is_mean)


replaces(reduce_sum_op)(functools.partial(_reduce, False))
replaces(reduce_mean_op)(functools.partial(_reduce, True))


@compiled
def _running_sums(tasks: range, x: Array, exclusive: int, reverse: int, y: Array) -> None:
    for row in tasks:
        total = 0.0 if exclusive else -0.0  # Adding to -0 changes no number, not even a zero.
        for n in range(x.shape[1]):
            at = np.uint64(x.shape[1] - 1 - n if reverse else n)
            before, total = total, total + x[row, at]
            y[row, at] = before if exclusive else total


@replaces(cumsum_op)
def _(code: Launches, x: Buffer, axis: int, exclusive: bool, reverse: bool) -> Buffer:
    """Along any other axis, NumPy adds whole rows at once."""
    require(axis in (-1, len(x.shape) - 1))
    y = new((rows := x.reshape(-1, x.shape[-1])).shape)
    code.launch(_running_sums, y.shape[0], 4 * y.size, rows, exclusive, reverse, y)
    return y.reshape(*x.shape)
