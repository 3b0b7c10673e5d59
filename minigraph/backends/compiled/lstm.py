"""An LSTM's steps: a product, and then all the gates' arithmetic in one loop.

No example depends on another, so each thread takes its share of the batch through all of time.
"""

import functools

import numpy as np

from minigraph.backends.compiled.intrinsics import COLUMNS, ROWS, call, multiply_tile
from minigraph.backends.compiled.kernels import HAS_FMA, Loop, compiled
from minigraph.backends.compiled.launches import Buffer, Launches, Word, count_tasks, new, require
from minigraph.backends.compiled.loops import ENDLESS, Load, Place, loop_for
from minigraph.backends.compiled.moving import copy, full, move
from minigraph.backends.compiled.products import pack
from minigraph.backends.compiled.running import build, replaces
from minigraph.backends.formulas.values import FLOAT
from minigraph.core.spec import Array
from minigraph.ops.arithmetic import add_op
from minigraph.ops.lstm import advance, lstm_gradient, lstm_op, retreat

_ARRAYS = 8  # That either loop takes. Its row `t * batch + example` has one number for each unit.


def _gates(array: int, period: int = ENDLESS, step: int = 4) -> list[Place]:
    """In `[..., step * units]`, an example's gates are four rows. They repeat after `period`."""
    return [Place(array, True, ((1, period, step),), gate) for gate in range(4)]


@functools.lru_cache(32)
def _forwards(batch: int, step: int) -> Loop:
    pairs = zip(_gates(0, batch, step), _gates(1), strict=True)
    values = advance([Load(x) + Load(y) for x, y in pairs], Load(Place(2, True)))
    return loop_for([*_gates(3), Place(4, True), Place(5, True)], values)


@functools.lru_cache(32)
def _backwards(batch: int, step: int) -> Loop:
    later_h, later_c = Load(_gates(0, batch, step)[0]), Load(_gates(1, batch, 1)[0])
    old_c, c, given_c, given_h = (Load(Place(array, True)) for array in range(2, 6))
    values = retreat(map(Load, _gates(6)), old_c, c, given_c + later_c, given_h + later_h)
    return loop_for([*_gates(7), later_c.place], values)


@compiled
def _pack_panels(tasks: range, weights: Array, transposed: int, panels: Array) -> None:
    for n in tasks:
        pack(panels[n], weights, 0, weights.shape[transposed], n * COLUMNS, transposed)


@compiled
def _steps(
    tasks: range, source: Array, panels: Array, out: Array, backwards: int, words: tuple[int, ...]
) -> None:
    """Each step multiplies `source[t]` into `out`: before its loop or, backwards, after it."""
    (time, batch, depth), stride = source.shape, out.shape[1]
    loop, table = words[0], np.array(words)[1:]
    top, bottom = tasks.start * ROWS, min(tasks.stop * ROWS, batch)
    rows, depths = np.minimum(np.arange(bottom + ROWS), batch - 1) * depth, np.arange(depth)
    for turn in range(time):
        t = time - 1 - turn if backwards else turn
        if backwards:
            call(loop, t * batch + top, t * batch + bottom, table.ctypes.data)
        for n in range(len(panels)):
            wide = table[0] * (1 if backwards else 4) - n * COLUMNS
            for i in range(top, bottom, ROWS):
                at = i, depth, i * stride + n * COLUMNS, stride
                multiply_tile(wide, source[t], rows, depths, panels[n], out, at)
        if not backwards:
            call(loop, t * batch + top, t * batch + bottom, table.ctypes.data)


def _through_time(
    code: Launches, source: Buffer, weights: Buffer, arrays: list[Buffer], backwards: bool
) -> Buffer:
    """Return the last product, in wider rows. The loop takes each product, and then `arrays`."""
    require(HAS_FMA)  # It has `exp` and `tanh`.
    (time, batch, depth), units = source.shape, weights.shape[0]
    count, tasks = count_tasks(weights.size // depth, COLUMNS), count_tasks(batch, ROWS)
    panels = new((count, depth * COLUMNS))
    code.launch(_pack_panels, count, weights.size, weights, backwards, panels)
    step = count_tasks(count * COLUMNS, units)  # Whole tiles fit, and a row is whole `units`.
    products = full(code, (tasks * ROWS, step * units), 0, FLOAT)
    loop, work = (_backwards if backwards else _forwards)(batch, step), time * batch * weights.size
    words: list[Word] = [units, time * batch * units, products, *arrays]
    words += [0] * (_ARRAYS - 1 - len(arrays))
    code.launch(_steps, tasks, work // 16, source, panels, products, backwards, (loop, *words))
    return products


def _from_second(x: Buffer) -> Buffer:
    return Buffer(x.block, (x.shape[0] - 1, *x.shape[1:]), x.start + x.size // x.shape[0] * 4)


@replaces(lstm_op)
def _(code: Launches, given: Buffer, c: Buffer, h: Buffer, weights: Buffer) -> list[Buffer]:
    time, gates = given.shape[0], new(given.shape)
    cs, hs = (new((time + 1, *c.shape)) for _ in range(2))
    copy(code, c, next(cs.rows()))
    copy(code, h, next(hs.rows()))
    arrays = [given, cs, gates, _from_second(cs), _from_second(hs)]
    _through_time(code, hs.reshape(time, *h.shape), weights, arrays, backwards=False)
    return [cs, hs, gates]


@replaces(lstm_gradient)
def _(code: Launches, given: Buffer, c: Buffer, *others: Buffer) -> list[Buffer]:
    (_, weights, for_cs, for_hs, cs, gates), (batch, units) = others, c.shape
    for_given, for_c = new(given.shape), full(code, c.shape, 0, FLOAT)
    arrays = [for_c, cs, *map(_from_second, (cs, for_cs, for_hs)), gates, for_given]
    wide = _through_time(code, for_given, weights, arrays, backwards=True)
    for_h = move(code, lambda x: x[:batch, 0], wide.reshape(wide.shape[0], -1, units), whole=1)
    pairs = (for_c, next(for_cs.rows())), (for_h, next(for_hs.rows()))
    return [for_given, *[build(code, add_op, pair, {}) for pair in pairs]]
