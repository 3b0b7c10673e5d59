"""The ops that write variables: the optimizers' rules, assignments and the moving average.

Each is one loop, which stores the results of a formula from `ops/` where it loaded the old values.
"""

import functools
from collections.abc import Sequence
from typing import Any

from minigraph.backends.compiled.fusing import elementwise
from minigraph.backends.compiled.launches import Buffer, Declined, Launch, Launches, new, require
from minigraph.backends.compiled.loops import ENDLESS, LOADABLE, Place, loop_of
from minigraph.backends.compiled.moving import checked_rows, full, scatter_sum, snapshot
from minigraph.backends.compiled.running import joins, replaces
from minigraph.backends.formulas import Formula
from minigraph.backends.formulas.values import DOUBLE, FLOAT, Value, select
from minigraph.core.op import Op
from minigraph.core.spec import INDEX
from minigraph.ops import handles, updates
from minigraph.ops.gathering import densify, unsorted_segment_sum_op

Buffers = Sequence[Buffer]


def _on_rows(
    code: Launches, formula: Formula, tables: Buffers, inputs: Buffers, **options: bool
) -> Launch:
    """One thread takes the rows in turn, since an index may come twice."""
    rows, indices, *settings = inputs
    count, runs = len(tables), checked_rows(code, indices, tables[0].shape[0])
    places = tuple(Place(n, True, ((1, ENDLESS, 3),), 1, count) for n in range(count))  # In `runs`.
    scalars = [Place(n, False, (), dtype=x.dtype) for n, x in enumerate(settings, count + 2)]
    loop = loop_of(formula, (*places, Place(count + 1, True), *scalars), places, **options)
    name, arrays = formula.__name__.strip("_"), [*tables, runs, rows, *settings]
    return code.over_rows(name, loop, rows.size // indices.size, rows.size, arrays, work=0)


@functools.cache
def _in_float32(formula: Formula) -> Formula:
    return functools.wraps(formula)(
        lambda *xs, **options: formula(*[x.to(FLOAT) for x in xs], **options)
    )


def _optimizer(op: Op, code: Launches, /, *inputs: Buffer, **options: bool) -> None:
    """The inputs are the variable and its slots, the gradient, any indices, and the settings."""
    formula, count, spares_rows = updates.FORMULAS[op]
    variables, (grad, *settings) = list(inputs[:count]), inputs[count:]
    indices = settings.pop(0) if INDEX in op.takes else None
    require(all(x.dtype in LOADABLE for x in settings))
    formula = _in_float32(formula)
    try:
        if indices is not None and spares_rows:
            launch = _on_rows(code, formula, variables, [grad, indices, *settings], **options)
        else:
            grad = grad if indices is None else _sums(code, grad, indices, variables[0].shape[0])
            launch = elementwise(code, formula, [*variables, grad, *settings], variables, **options)
    except TypeError:  # The op's rule does not count the settings.
        raise Declined from None
    launch.written = variables


for _op in updates.FORMULAS:
    replaces(_op)(functools.partial(_optimizer, _op))


def _assign(variable: Value, value: Value) -> list[Value]:
    return [value]


def _add(variable: Value, change: Value) -> list[Value]:
    return [variable + change]


def _subtract(variable: Value, change: Value) -> list[Value]:
    return [variable - change]


def _sums(code: Launches, rows: Buffer, indices: Buffer, count: int) -> Buffer:
    """Add up an embedding's gradient: row by row, into zeros."""
    require(len(indices.shape) == 1)
    _on_rows(code, _add, [sums := full(code, (count, *rows.shape[1:]), 0, FLOAT)], [rows, indices])
    return sums


@replaces(unsorted_segment_sum_op)
def _(code: Launches, data: Buffer, ids: Buffer, count: Buffer, in_turn: bool = False) -> Buffer:
    require(count.value())
    like = new((int(count.value()), *data.shape[len(ids.shape) :]))
    if in_turn:
        return _sums(code, data, ids, like.shape[0])
    return scatter_sum(code, data, like, ids, 0)


@replaces(densify)
def _(code: Launches, rows: Buffer, indices: Buffer, dense_shape: Buffer) -> Buffer:
    require(dense_shape.value()[0] and tuple(dense_shape.value()[1:]) == rows.shape[1:])
    return _sums(code, rows, indices, int(dense_shape.value()[0]))


def _write(
    formula: Formula, code: Launches, variable: Buffer, *inputs: Buffer, returns: bool
) -> Buffer | None:
    """The inputs are a value for the whole variable, or else indices and their rows."""
    *indices, value = inputs
    if indices:
        require(value.shape)
        _on_rows(code, formula, [variable], [value, *indices]).written = [variable]
    else:
        require(variable.dtype in LOADABLE)
        elementwise(code, formula, [variable, value], [variable]).written = [variable]
    return snapshot(code, variable) if returns else None


joins(handles.assign_op)(functools.partial(_write, _assign))
joins(handles.assign_add_op)(functools.partial(_write, _add))
joins(handles.assign_sub_op)(functools.partial(_write, _subtract))
replaces(handles.scatter_add_op)(functools.partial(_write, _add))
replaces(handles.scatter_sub_op)(functools.partial(_write, _subtract))


def _blend(average: Any, value: Any, decay: Any, enabled: Value) -> list[Value]:
    decay = decay.to(DOUBLE)
    blended: Any = handles.blend(average.to(DOUBLE), value.to(DOUBLE), decay, 1 - decay)
    return [select(enabled, blended.to(FLOAT), average)]


@replaces(handles.moving_average_op)
def _(code: Launches, average: Buffer, value: Buffer, decay: Buffer, enabled: Buffer) -> Buffer:
    require(decay.dtype in LOADABLE)
    elementwise(code, _blend, [average, value, decay, enabled], [average]).written = [average]
    return snapshot(code, average)
