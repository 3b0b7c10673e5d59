"""Loops over a tensor whose last axes hold channels, with one number for each channel.

Rows of a few channels are too short for vector instructions. So several count as one long row, a
*period*, for which the channels' numbers are repeated.
"""

import functools
import math

import numpy as np

from minigraph.backends.compiled.kernels import FLOAT32, Known, compiled, count_tasks, replaces
from minigraph.backends.compiled.machine_code import Loop
from minigraph.backends.compiled.threads import over_tasks
from minigraph.core.op import Kernel
from minigraph.core.spec import Array
from minigraph.ops.activations import bias_add_op
from minigraph.ops.buffers import empty
from minigraph.ops.shapes import sum_like

_BLOCK = 1 << 15  # The elements in one task. They fit in a core's cache.
_SHORTEST_PERIOD = 64
_MOST_PERIODS = 128  # In a task. A longer float32 sum would drift, so the rest is done in float64.


class Columns:
    """How a tensor of one shape is cut into tasks, which are whole numbers of periods."""

    def __init__(self, shape: tuple[int, ...], channel_shape: tuple[int, ...]) -> None:
        self.size, self.channels = math.prod(shape), math.prod(channel_shape)
        shortest = max(_SHORTEST_PERIOD, min(self.size, _BLOCK) // _MOST_PERIODS)
        self.period = self.channels * count_tasks(shortest, self.channels)
        self.block = self.period * max(count_tasks(_BLOCK, self.period), 16)
        self.tasks = count_tasks(self.size, self.block)

    def loop(self, loop: Loop) -> Loop:
        """Return a function of `arguments` that runs `loop(first, last, block, period, ...)`."""
        return functools.partial(over_tasks(loop, self.tasks, self.size), self.block, self.period)


def channels_are_last(x: Known, channels: Known) -> bool:
    return bool(channels.shape) and x.shape[len(x.shape) - len(channels.shape) :] == channels.shape


@compiled
def repeated(values: Array, period: int) -> Array:
    result = np.empty(period, np.float32)
    for start in range(0, period, len(values)):
        for channel in range(len(values)):
            result[start + channel] = values[channel]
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
def _add_up_blocks(first: int, last: int, block: int, period: int, x: Array, sums: Array) -> None:
    for task in range(first, last):
        add_up(x[task * block : (task + 1) * block], period, sums[task])


@replaces(sum_like)
def _(x: Known, like: Known) -> Kernel | None:
    if x.shape == like.shape or not channels_are_last(x, like):
        return None
    columns = Columns(x.shape, like.shape)
    add_up_blocks, parts = columns.loop(_add_up_blocks), (columns.tasks, columns.channels)

    def sum_columns(x: Array, like: Array) -> Array:
        add_up_blocks(x.ravel(), sums := np.empty(parts))
        return (sums.sum(0) if len(sums) > 1 else sums).astype(FLOAT32).reshape(like.shape)

    return sum_columns


@compiled
def _add_bias(
    first: int, last: int, block: int, period: int, x: Array, bias: Array, y: Array
) -> None:
    offset = repeated(bias, period)
    for start in range(first * block, min(last * block, len(x)), period):
        row, out = x[start : start + period], y[start:]
        for j in range(len(row)):
            out[j] = row[j] + offset[j]


@replaces(bias_add_op)
def _(x: Known, bias: Known) -> Kernel:
    add_bias = Columns(x.shape, bias.shape).loop(_add_bias)

    def bias_add(x: Array, bias: Array) -> Array:
        add_bias(x.ravel(), bias, (y := empty(x.shape, FLOAT32)).ravel())
        return y

    return bias_add
