"""Ops that only move elements: slices, transposes, joins, padding and lookups.

Where each element goes is found once, by letting NumPy move the elements' numbers instead. What
stays side by side makes a *run*, and the launch is a table of runs to copy.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from minigraph.backends.compiled.fusing import elementwise
from minigraph.backends.compiled.kernels import compiled
from minigraph.backends.compiled.launches import Buffer, Launch, Launches, known, new, require
from minigraph.backends.compiled.loops import LOADABLE
from minigraph.backends.compiled.running import joins, replaces
from minigraph.backends.formulas.values import Value
from minigraph.core.dtypes import float32
from minigraph.core.op import Op
from minigraph.core.spec import LIKE, Array
from minigraph.ops import gathering, handles, indexing, joining, shapes
from minigraph.ops.constants import fill_like

_FEW_RUNS, _SHORTEST_RUN = 1 << 12, 16  # Many short runs take longer than NumPy's own copying.
_LARGEST = 1 << 23  # Elements. Numbering more would take too much memory.


@compiled
def _copy_runs(tasks: range, runs: Array, x: Array, y: Array) -> None:
    """A run is its start in `y`, its start in `x` or else -1 for zeros, and its length."""
    for n in tasks:
        target, source, length = np.uint64(runs[n, 0]), runs[n, 1], np.uint64(runs[n, 2])
        if source < 0:
            for j in range(length):
                y[target + j] = 0
        else:
            for j in range(length):
                y[target + j] = x[np.uint64(source) + j]


def _add_copies(code: Launches, runs: Buffer | Array, x: Buffer, y: Buffer) -> None:
    require(x.dtype == y.dtype and x.dtype in LOADABLE)
    code.launch(_copy_runs, runs.shape[0], y.size // 2, runs, x.ravel(), y.ravel())


def _same(x: Value) -> list[Value]:
    return [x]


def copy(code: Launches, x: Buffer, y: Buffer) -> Launch:
    require(x.shape in ((), y.shape) and x.dtype == y.dtype and x.dtype in LOADABLE)
    return elementwise(code, _same, [x], [y])


@joins(handles.read_op)
def snapshot(code: Launches, variable: Buffer) -> Buffer:
    """The copy is left out in the end, unless the variable is written while it is needed."""
    y = new(variable.shape, variable.dtype)
    copy(code, variable, y).snapshot = y.block, variable.block
    return y


def full(code: Launches, shape: tuple[int, ...], value: float, dtype: np.dtype) -> Buffer:
    copy(code, known(value, dtype), y := new(shape, dtype))
    return y


joins(fill_like)(lambda code, like, value, dtype: full(code, like.shape, value, dtype.numpy))


def move(code: Launches, arrange: Callable[..., Any], *inputs: Buffer, whole: int = 0) -> Any:
    """Return the one or several results of `arrange`, which moves elements, or adds zeros.

    It leaves the `whole` last axes as they are, and does not get to see them.
    """
    kept = inputs[0].shape[len(inputs[0].shape) - whole :]
    unit = math.prod(kept)
    ends = np.cumsum([1, *[x.size // unit for x in inputs]])  # The numbers start at 1.
    if len(code.counting) < ends[-1]:  # Many small slices of one large array can share this.
        code.counting = np.arange(ends[-1])
    parts = zip(np.split(code.counting, ends)[1:], inputs, strict=False)
    numbers = [part.reshape(x.shape[: len(x.shape) - whole]) for part, x in parts]

    def moved(sources: Array) -> Buffer:
        shape, flat = (*np.shape(sources), *kept), np.ravel(sources)
        require(flat.size)
        goes_on = (flat[1:] == flat[:-1] + (flat[:-1] > 0)) & ~np.isin(flat[1:], ends)
        starts = np.flatnonzero(np.r_[True, ~goes_on])
        require(whole or len(starts) <= _FEW_RUNS + flat.size // _SHORTEST_RUN)
        owners = np.searchsorted(ends, firsts := flat[starts], "right").clip(1) - 1
        runs = np.c_[starts, firsts - ends[owners], np.diff(starts, append=flat.size)] * unit
        if len(runs) == 1 and firsts[0]:  # It is a view.
            x = inputs[owners[0]]
            return Buffer(x.block, shape, x.start + int(runs[0, 1]) * x.dtype.itemsize)
        y = new(shape, inputs[0].dtype)
        for n in np.unique(owners):
            _add_copies(code, runs[owners == n].astype(np.int64), inputs[n], y)
        return y

    result = arrange(*numbers)
    return list(map(moved, result)) if isinstance(result, list) else moved(result)


def stand_in(x: Buffer) -> Array:
    return np.broadcast_to(np.zeros((), x.dtype), x.shape)


def _by_moving(op: Op, code: Launches, /, *inputs: Buffer, **attributes: Any) -> Any:
    pairs = list(zip(op.kinds(len(inputs)), inputs, strict=True))
    moved = [kind for kind, _ in pairs if kind is not LIKE and float32 in kind.accepts]
    require(sum(x.size for x in inputs) <= _LARGEST)

    def arrange(*numbers: Array) -> Any:
        remaining = iter(numbers)
        arrays = [
            next(remaining) if kind in moved else stand_in(x) if kind is LIKE else x.value()
            for kind, x in pairs
        ]
        return op.kernel(*arrays, **attributes)

    return move(code, arrange, *[x for kind, x in pairs if kind in moved])


_MOVING = (
    shapes.transpose_op, indexing.strided_slice_op, indexing.strided_slice_gradient,
    joining.concat_op, joining.stack_op, joining.unstack_op, joining.split_op, joining.split_like,
    joining.slice_op, joining.slice_gradient, joining.pad_op, gathering.gather_op,
)  # fmt: skip
for _op in _MOVING:
    joins(_op)(functools.partial(_by_moving, _op))


# Rows that only a run will name


@compiled
def _out_of_range(tasks: range, indices: Array, count: int, width: int, runs: Array) -> bool:
    for n, index in enumerate(indices):
        if not 0 <= index < count:
            return True
        runs[n, 0], runs[n, 1], runs[n, 2] = n * width, index * width, width
    return False


def checked_rows(code: Launches, indices: Buffer, count: int, width: int = 1) -> Buffer:
    """Return the runs that look up these rows. The list gives up unless all are below `count`."""
    runs = new((indices.size, 3), np.int64)
    code.check(_out_of_range, indices.ravel(), count, width, runs)
    return runs


@joins(gathering.gather_op, handles.resource_gather_op)
def _(code: Launches, table: Buffer, indices: Buffer, axis: int = 0) -> Buffer:
    require(axis == 0)
    runs = checked_rows(code, indices, table.shape[0], math.prod(table.shape[1:]))
    _add_copies(code, runs, table, y := new((*indices.shape, *table.shape[1:]), table.dtype))
    return y


@compiled
def _add_to_rows(tasks: range, runs: Array, x: Array, y: Array) -> None:
    """A task adds up one `x[task]` in float64. Here a run's start in the table is just its row."""
    sums = np.empty(y.shape[1:])
    for task in tasks:
        sums[:] = 0
        for n in range(len(runs)):
            row = np.uint64(runs[n, 1])
            for j in range(x.shape[2]):
                sums[row, j] += x[task, n, j]
        totals, target = sums.ravel(), y[task].ravel()
        for j in range(len(totals)):
            target[j] = totals[j]


@replaces(gathering.gather_gradient_op)
def scatter_sum(code: Launches, x: Buffer, like: Buffer, indices: Buffer, axis: int) -> Buffer:
    """Add each slice of `x` to the one that its index names, in zeros that are `like` a table."""
    axis %= len(like.shape)
    before, count, after = like.shape[:axis], like.shape[axis], like.shape[axis + 1 :]
    require(x.shape == (*before, *indices.shape, *after))
    tasks, runs, y = math.prod(before), checked_rows(code, indices, count), new(like.shape)
    slices = x.reshape(tasks, indices.size, -1), y.reshape(tasks, count, -1)
    code.launch(_add_to_rows, tasks, 2 * x.size, runs, *slices)
    return y
