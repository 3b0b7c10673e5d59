"""Reading and writing variables, and adding up rows by their indices.

A CUDA graph remembers addresses, so a variable's array never moves. Every write is in place, and a
read is a copy. While a graph is captured, `replay.py` makes only the copies that are needed.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import cupy as cp
import numpy as np

from minigraph.backends.cuda import launching
from minigraph.backends.cuda.elementwise import Load, Writer
from minigraph.backends.cuda.kernels import to_gpu
from minigraph.backends.cuda.launching import THREADS, each, fault, recording, replaces
from minigraph.backends.formulas import Formula
from minigraph.backends.formulas.values import DOUBLE, Kind
from minigraph.core.op import Op
from minigraph.core.resources import Cell
from minigraph.core.spec import INDEX, Array
from minigraph.ops import gathering, handles
from minigraph.ops.summation import add_rows, for_sums, require_in_range, widen
from minigraph.ops.updates import FORMULAS

_QUICK_TO_RANK = 1 << 13  # Indices. For more, comparing every pair is slower than sorting.


def resident(cell: Cell) -> Array:
    """Return a variable's array on the GPU, after bringing it whatever the host has written."""
    if cell.array is not None or cell.on_gpu is None:
        value = cell.read()
        if cell.on_gpu is None:
            cell.on_gpu = cp.empty(cell.shape, cell.dtype)
        cell.on_gpu.set(value)
        cell.array = None
    return cell.on_gpu


@replaces(handles.read_op)
def _snapshot(cell: Cell) -> Array:
    return resident(cell) if recording else resident(cell).copy()


@replaces(handles.resource_gather_op)
def _(cell: Cell, indices: Array) -> Array:
    require_in_range(indices, cell.shape[0])
    return resident(cell).take(to_gpu(indices), 0)


def _copy(target: Array, value: Array) -> None:
    value = value.view(np.uint16) if value.dtype == np.float16 else value
    each(target.size, "if (!fault[0]) x[i] = value[i];", x=target, value=value, fault=fault())


@replaces(handles.assign_op)
def _(cell: Cell, value: Array, returns: bool) -> Array | None:
    target = cp.empty(cell.shape, cell.dtype) if cell.on_gpu is None else cell.on_gpu
    _copy(target, value)
    cell.on_gpu, cell.array = target, None
    return _snapshot(cell) if returns else None


def _write(arrays: Sequence[Array], code: str, value: Array, *rows: Any, **given: Any) -> None:
    """Run `code`, which changes `x0[at]`, `x1[at]` and so on by the number `g` from `value`.

    `rows` has the arguments of `_in_turn`, for a write to only some rows.
    """
    wide = list(map(widen, arrays))
    given |= {f"x{n}": x for n, x in enumerate(wide)} | {"value": widen(value), "fault": fault()}
    if rows:
        _in_turn(code, *rows, **given)
    else:
        code = f"if (!fault[0]) {{ int at = i; auto g = value[i];\n{code} }}"
        each(arrays[0].size, code, **given)
    for array, changed in zip(arrays, wide, strict=True):
        if changed is not array:
            _copy(array, changed.astype(array.dtype))


def _in_turn(code: str, indices: Array, summed: bool = False, /, **given: Any) -> None:
    """Run `code` for each index and row, in their order, or once for the `summed` rows of an index.

    Two threads must not write to one place. So the positions are sorted by their indices, and the
    thread of an index's first position does the work of all the others too.
    """
    target, indices = given["x0"], to_gpu(indices).reshape(-1)
    element = "value[order[p] * width + column]" if given["value"].ndim else "value[0]"
    for_each = "for (; p < positions && indices[order[p]] == row; p++)"
    if summed:
        code = f"auto g = value[0]; g = 0; {for_each} g += {element};\n{code}"
    else:
        code = f"{for_each} {{ auto g = {element};\n{code} }}"
    body = f"""int p = i / width, column = i % width;
        long long row = indices[order[p]], at = row * width + column;
        if (fault[0] || row < 0 || row >= height || (p && indices[order[p - 1]] == row)) return;
        {code}"""
    given |= {
        "positions": indices.size,
        "width": math.prod(target.shape[1:]),
        "height": len(target),
    }
    each(indices.size * given["width"], body, indices=indices, order=_order(indices), **given)


def _order(indices: Array) -> Array:
    """Return the positions, sorted by their indices. A warp counts those that come before one."""
    if indices.size > _QUICK_TO_RANK:
        return indices.argsort(kind="stable")
    body = f"""int p = blockIdx.x * {THREADS // 32} + threadIdx.x / 32, before = 0;
        if (p >= count) return;
        for (int q = threadIdx.x % 32; q < count; q += 32)
            before += x[q] < x[p] || (x[q] == x[p] && q < p);
        for (int lanes = 16; lanes; lanes /= 2) before += __shfl_xor_sync(~0u, before, lanes);
        order[before] = p;"""
    order = cp.empty(indices.size, np.int32)
    blocks = launching.blocks_for(order.size, THREADS // 32)
    launching.launch(blocks, body, x=indices, order=order, count=order.size)
    return order


@replaces(gathering.first_positions)
def _(indices: Array) -> Array:
    search = "int p = 0; while (x[p] != x[i]) p++; first[i] = p;"
    each(indices.size, search, x=indices, first=(first := cp.empty(indices.size, np.int64)))
    return first


@replaces(add_rows)
def _add_rows(target: Array, indices: Array, rows: Array) -> None:
    _write([target], "x0[at] += g;", rows, indices)


@replaces(gathering.unsorted_segment_sum_op)
def _(data: Array, ids: Array, count: Array, in_turn: bool = False) -> Array:
    def check(ids: Array) -> None:  # Rows with a negative id are dropped.
        require_in_range(ids[ids >= 0], int(count), "segment id")

    launching.require(ids := to_gpu(ids), "x[i] < size", check, size=int(count))
    dtype = data.dtype if in_turn else for_sums(data.dtype)
    _add_rows(totals := cp.zeros((int(count), *data.shape[ids.ndim :]), dtype), ids, data)
    return totals.astype(data.dtype, copy=False)


def _change(code: str, cell: Cell, *inputs: Array, returns: bool) -> Array | None:
    *indices, value = inputs
    if indices:
        require_in_range(indices[0], cell.shape[0])
    _write([resident(cell)], code, value, *indices)
    return _snapshot(cell) if returns else None


replaces(handles.assign_add_op, handles.scatter_add_op)(functools.partial(_change, "x0[at] += g;"))
replaces(handles.assign_sub_op, handles.scatter_sub_op)(functools.partial(_change, "x0[at] -= g;"))
replaces(handles.scatter_update_op)(functools.partial(_change, "x0[at] = g;"))


@functools.cache
def _as_code(formula: Formula, dtype: Kind, count: int, settings: int, **options: bool) -> str:
    """A formula is the one that NumPy runs, called here on values. It updates `count` variables."""
    places = [f"x{n}[at]" for n in range(count)]
    codes = *places, "g", *(f"setting{n}[0]" for n in range(settings))
    return Writer().compute(formula(*[Load(dtype, code) for code in codes], **options), places)


def _blend(average: Array, value: Array, decay: float) -> list[Array]:
    return [handles.blend(average, value, decay, 1 - decay)]


@replaces(handles.moving_average_op)
def _(cell: Cell, value: Array, momentum: Array, enabled: Array) -> Array:
    code = f"if (enabled[0]) {{ {_as_code(_blend, DOUBLE, 1, 1)} }}"
    _write([resident(cell)], code, value, setting0=widen(momentum), enabled=enabled)
    return _snapshot(cell)


def _update(op: Op, *inputs: Any, summed: bool = False, **options: bool) -> None:
    (formula, count, spares_rows), rows = FORMULAS[op], []
    arrays, (grad, *settings) = list(map(resident, inputs[:count])), inputs[count:]
    if op in SPARSE_UPDATES:
        require_in_range(indices := settings.pop(0), len(arrays[0]))
        if spares_rows:
            rows = [indices, summed]
        else:
            _add_rows(dense := cp.zeros(arrays[0].shape, grad.dtype), indices, grad)
            grad = dense
    code = _as_code(formula, np.promote_types(grad.dtype, "f"), count, len(settings), **options)
    _write(arrays, code, grad, *rows, **{f"setting{n}": widen(x) for n, x in enumerate(settings)})


SPARSE_UPDATES = {op for op in FORMULAS if INDEX in op.takes}
for _op in FORMULAS:
    replaces(_op)(functools.partial(_update, _op))
