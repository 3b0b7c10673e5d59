"""The ops that write variables: the optimizers' rules, scatters and the moving average.

Each is one loop, which stores the results of a formula from `ops/` where it loaded the old values.
"""

import functools
import math
from typing import Any

import numpy as np

from minigraph.backends.compiled.kernels import FLOAT32, Known, count_tasks, replaces
from minigraph.backends.compiled.loops import RUN, Load, Place, loop_for
from minigraph.backends.compiled.machine_code import Loop
from minigraph.backends.compiled.threads import over_tasks
from minigraph.backends.formulas import Formula
from minigraph.backends.formulas.values import DOUBLE, FLOAT, Kind, Value
from minigraph.core.op import Kernel, Op
from minigraph.core.resources import Cell
from minigraph.core.spec import INDEX, Array
from minigraph.ops import updates
from minigraph.ops.buffers import full
from minigraph.ops.gathering import unsorted_segment_sum_op
from minigraph.ops.handles import blend, moving_average_op, scatter_add_op, scatter_sub_op
from minigraph.ops.summation import require_in_range

_OPTIMIZERS = (
    updates.apply_gradient_descent, updates.apply_momentum, updates.apply_adam,
    updates.apply_adagrad, updates.apply_rms_prop, updates.apply_centered_rms_prop,
    updates.sparse_apply_momentum, updates.sparse_apply_adagrad, updates.sparse_apply_rms_prop,
    updates.sparse_apply_centered_rms_prop,
)  # fmt: skip


@functools.cache
def _loop(
    formula: Formula, count: int, settings: tuple[Kind, ...], is_sparse: bool, **options: bool
) -> Loop:
    """It takes `count` variables, the gradient, one array of settings, and the indices if any."""
    places = [Place(n, True, indices=count + 2 if is_sparse else None) for n in range(count)]
    arrays = [Load(FLOAT, place) for place in (*places, Place(count, True))]
    numbers = [Load(kind, Place(count + 1, False, (), n)) for n, kind in enumerate(settings)]
    results = formula(*arrays, *numbers, **options)
    return loop_for(list(zip(places, results, strict=True)), count + (3 if is_sparse else 2))


def _on_all(loop: Loop, count: int, size: int) -> Loop:
    """Return a function of the arrays, which runs the loop on all their elements."""
    return functools.partial(over_tasks(loop, count_tasks(size, RUN), 2 * count * size), RUN, size)


def _on_rows(
    loop: Loop, variables: list[Array], rows: Array, indices: Array, *settings: Array | float
) -> None:
    """One thread takes the rows in turn, since an index may come twice."""
    arrays = rows.ravel(), np.array(settings, np.float32), indices.astype(np.int64).ravel()
    loop(0, indices.size, rows.size // indices.size, rows.size, *variables, *arrays)


def _optimizer(op: Op, *specs: Known, **options: bool) -> Kernel | None:
    """The inputs are the variable and its slots, the gradient, any indices, and the settings."""
    (formula, count), is_sparse = updates.FORMULAS[op.name], INDEX in op.takes
    settings = specs[count + (2 if is_sparse else 1) :]
    try:
        loop = _loop(formula, count, (FLOAT,) * len(settings), is_sparse, **options)
    except TypeError:  # The op's rule does not count the settings.
        return None
    update = _on_all(loop, count, math.prod(specs[0].shape))

    def dense(*inputs: Any, **_: bool) -> None:
        variables = map(Cell.writable, inputs[:count])
        update(*variables, inputs[count].ravel(), np.array(inputs[count + 1 :], np.float32))

    def sparse(*inputs: Any, **_: bool) -> None:
        require_in_range(inputs[count + 1], specs[0].shape[0])
        _on_rows(loop, list(map(Cell.writable, inputs[:count])), *inputs[count:])

    return sparse if is_sparse else dense


for _op in _OPTIMIZERS:
    replaces(_op)(functools.partial(_optimizer, _op))


def _add(variable: Value, row: Value, sign: Value) -> list[Value]:
    return [variable + row * sign]


def _add_rows(table: Array, rows: Array, indices: Array, sign: int) -> None:
    _on_rows(_loop(_add, 1, (FLOAT,), True), [table], rows, indices, sign)


def _scatter(sign: int, handle: Known, indices: Known, rows: Known, returns: bool) -> Kernel | None:
    def scatter(cell: Cell, indices: Array, rows: Array, returns: bool) -> Array | None:
        require_in_range(indices, cell.shape[0])
        _add_rows(cell.writable(), rows, indices, sign)
        return cell.array

    return scatter if rows.shape else None


replaces(scatter_add_op)(functools.partial(_scatter, 1))
replaces(scatter_sub_op)(functools.partial(_scatter, -1))


@replaces(unsorted_segment_sum_op)
def _(data: Known, ids: Known, count: Known, in_turn: bool = False) -> Kernel | None:
    """This form adds up an embedding's gradient: row by row, as scattering into zeros does."""

    def add_in_turn(data: Array, ids: Array, count: Array, in_turn: bool) -> Array:
        if ids.min() < 0 or ids.max() >= count:
            return unsorted_segment_sum_op.kernel(data, ids, count, in_turn)
        _add_rows(sums := full((int(count), *data.shape[1:]), 0, FLOAT32), data, ids, 1)
        return sums

    return add_in_turn if in_turn and len(ids.shape) == 1 else None


def _blend_in_float64(average: Any, value: Any, decay: Any) -> list[Value]:
    blended: Any = blend(average.to(DOUBLE), value.to(DOUBLE), decay, 1 - decay)
    return [blended.to(FLOAT)]


@replaces(moving_average_op)
def _(handle: Known, *_: Known) -> Kernel:
    update = _on_all(_loop(_blend_in_float64, 1, (DOUBLE,), False), 1, math.prod(handle.shape))

    def average(cell: Cell, value: Array, momentum: Array, enabled: Array) -> Array:
        if enabled:
            update(cell.writable(), value.ravel(), np.array(momentum, np.float64))
        return cell.read()

    return average
