"""An LSTM's steps: a product, and then all the gates' arithmetic in one loop.

No example depends on another, so each thread takes its share of the batch through all of time.
"""

import functools

import numpy as np

from minigraph.backends.compiled.kernels import FLOAT32, compiled, count_tasks, replaces
from minigraph.backends.compiled.loops import Load, Place, loop_for
from minigraph.backends.compiled.machine_code import HAS_FMA, Loop, for_numba
from minigraph.backends.compiled.products import multiply_any_tile
from minigraph.backends.compiled.threads import over_tasks
from minigraph.backends.compiled.tile import COLUMNS, ROWS
from minigraph.backends.formulas.values import FLOAT
from minigraph.backends.groups import Sizes
from minigraph.core.spec import Array
from minigraph.ops.buffers import contiguous, empty, full
from minigraph.ops.lstm import advance, lstm_gradient, lstm_op, retreat

_ARRAYS = 8  # That either loop takes. Its row `t * batch + example` has one number for each unit.


def _gates(array: int, period: int = 1 << 40, step: int = 4) -> list[Place]:
    """In `[..., step * units]`, an example's gates are four rows. They repeat after `period`."""
    return [Place(array, True, ((1, period, step),), gate) for gate in range(4)]


def _loads(places: list[Place]) -> list[Load]:
    return [Load(FLOAT, place) for place in places]


@functools.lru_cache(32)
def _forwards(batch: int, step: int) -> Loop:
    pairs = zip(_loads(_gates(0, batch, step)), _loads(_gates(1)), strict=True)
    values = advance([product + given for product, given in pairs], Load(FLOAT, Place(2, True)))
    places = [*_gates(3), Place(4, True), Place(5, True)]
    return loop_for(list(zip(places, values, strict=True)), _ARRAYS)


@functools.lru_cache(32)
def _backwards(batch: int, step: int) -> Loop:
    later_h, later_c = _loads([_gates(0, batch, step)[0], _gates(1, batch, 1)[0]])
    old_c, c, given_c, given_h = _loads([Place(array, True) for array in range(2, 6)])
    values = retreat(_loads(_gates(6)), old_c, c, given_c + later_c, given_h + later_h)
    return loop_for(list(zip([*_gates(7), later_c.place], values, strict=True)), _ARRAYS)


@compiled
def _steps(
    first: int, last: int, loop: Loop, ids: Sizes, product: tuple[Array, ...], sizes: Sizes
) -> None:
    """Each step multiplies `source[t]` into `out`: before its loop or, backwards, after it."""
    (source, panels, out), (time, batch, units, stride, backwards) = product, sizes
    top, bottom, depth = first * ROWS, min(last * ROWS, batch), panels.shape[1]
    rows, depths = np.minimum(np.arange(last * ROWS), batch - 1) * depth, np.arange(depth)
    for turn in range(time if top < bottom else 0):
        t = time - 1 - turn if backwards else turn
        if backwards:
            loop(t * batch + top, t * batch + bottom, units, time * batch * units, *ids)
        for n in range(len(panels)):
            left, panel = source[t], panels[n]
            wide = (units if backwards else 4 * units) - n * COLUMNS
            for i in range(top, bottom, ROWS):
                at = i, depth, i * stride + n * COLUMNS, stride
                multiply_any_tile(left, rows, depths, panel, out, at, wide)
        if not backwards:
            loop(t * batch + top, t * batch + bottom, units, time * batch * units, *ids)


def _through_time(source: Array, weights: Array, arrays: list[Array], backwards: bool) -> Array:
    """Return the last product. The loop takes each product, and then `arrays`."""
    (time, batch, depth), units, width = source.shape, min(weights.shape), weights.shape[1]
    count, tasks = count_tasks(width, COLUMNS), count_tasks(batch, ROWS)
    padded = np.pad(weights, [(0, 0), (0, count * COLUMNS - width)]) if width % COLUMNS else weights
    panels = full((count, depth, COLUMNS), padded.reshape(depth, count, -1).swapaxes(0, 1), FLOAT32)
    step = count_tasks(count * COLUMNS, units)  # Whole tiles fit, and a row is whole `units`.
    products = full((tasks * ROWS, step * units), 0, FLOAT32)
    loop, arrays = (_backwards if backwards else _forwards)(batch, step), [products, *arrays]
    addresses = (*map(id, arrays), *[id(products)] * (_ARRAYS - len(arrays)))
    sizes = time, batch, units, step * units, int(backwards)
    run = over_tasks(_steps, tasks, source.size * width // 16)
    run(for_numba(loop), addresses, (source, panels, products), sizes)
    return products[:batch, :width]


def _lstm(given: Array, c: Array, h: Array, weights: Array) -> list[Array]:
    cs, hs = (empty((len(given) + 1, *c.shape), FLOAT32) for _ in range(2))
    cs[0], hs[0], gates = c, h, empty(given.shape, FLOAT32)
    _through_time(hs[:-1], weights, [contiguous(given), cs, gates, cs[1:], hs[1:]], False)
    return [cs, hs, gates]


def _lstm_gradient(given: Array, c: Array, h: Array, weights: Array, *others: Array) -> list[Array]:
    for_cs, for_hs, cs, gates = map(contiguous, others)
    for_given, for_c = empty(given.shape, FLOAT32), np.zeros(c.shape, FLOAT32)
    arrays = [for_c, cs, cs[1:], for_cs[1:], for_hs[1:], gates, for_given]
    for_h = _through_time(for_given, weights.T, arrays, True)
    return [for_given, for_c + for_cs[0], for_h + for_hs[0]]


replaces(lstm_op)(lambda *_: _lstm if HAS_FMA else None)  # Their loops have `exp` and `tanh`.
replaces(lstm_gradient)(lambda *_: _lstm_gradient if HAS_FMA else None)
