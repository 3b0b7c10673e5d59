"""The pass that updates many small variables in one call, since NumPy is slow to start each.

An update treats every element alike. So it gives the same bits on the variables laid end to end.
"""

import functools
import itertools
import math
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from minigraph.backends.groups import cells_of, joint_step, sizes
from minigraph.core.op import define_op
from minigraph.core.resources import VARIABLE_LOCK, Cell
from minigraph.core.spec import INDEX, UNCHECKED
from minigraph.graph.emit import Program
from minigraph.graph.plan import Plan, Step
from minigraph.ops.handles import assign_add_op, moving_average_op, read_op
from minigraph.ops.updates import FORMULAS

_SMALL, _MOST = 1 << 12, 1 << 15  # Elements: of one variable, and of all in one call.


class Joint:
    """Steps of one op. Each takes some variables, an array of their shape, and then settings."""

    def __init__(self, body: Plan) -> None:
        self._first, self._one_by_one = body.steps[0], functools.cache(lambda: Program(body))
        count = len(cells_of(body, self._first))
        columns = list(zip(*[step.inputs for step in body.steps], strict=True))  # One an input.
        self._cells = [[body.constants[x] for x in column] for column in columns[:count]]
        place = {x: n for n, x in enumerate(body.parameters)}
        self._values = [place[x] for x in columns[count]]
        self._settings = [[place[x] for x in set(column)] for column in columns[count + 1 :]]
        shapes = [cell.shape for cell in self._cells[0]]
        ends = [0, *itertools.accumulate(map(math.prod, shapes))]
        self._parts = [(slice(ends[n], ends[n + 1]), shape) for n, shape in enumerate(shapes)]

    def run(self, *inputs: Any, joint: "Joint") -> list[Any]:
        for places in self._settings:  # AdamW, for one, counts each variable's steps by itself.
            if len(places) > 1 and len({inputs[n].tobytes() for n in places}) > 1:
                return list(self._one_by_one()(inputs))
        values = np.concatenate([inputs[n] for n in self._values], None)
        settings = [inputs[places[0]] for places in self._settings]
        with VARIABLE_LOCK:
            wholes = [Cell("joint", self._first.inputs[0].dtype, values.shape) for _ in self._cells]
            for whole, cells in zip(wholes, self._cells, strict=True):
                whole.array = np.concatenate(list(map(Cell.read, cells)), None)
            self._first.op.kernel(*wholes, values, *settings, **self._first.attributes)
            flats = [whole.read() for whole in wholes]
            new = [x[part].reshape(shape).copy() for x in flats for part, shape in self._parts]
            # One call of C code writes them all, so Ctrl-C cannot come between.
            list(map(setattr, itertools.chain(*self._cells), itertools.repeat("array"), new))
        return []


@define_op(lambda *_, joint: [], UNCHECKED, plain_attributes=False)
def joint_update(*inputs: Any, joint: Joint) -> list[Any]:
    """The op that stands for several updates in a plan."""
    return joint.run(*inputs, joint=joint)


def join_updates(plan: Plan) -> None:
    """Hold small updates back, past reads and writes of other variables, and run them as one."""
    used = {x for step in plan.steps for x in step.inputs}.union(plan.results)
    steps, held, written, room = list[Step](), list[Step](), set[Cell | None](), _MOST
    for step in plan.steps:
        cells = cells_of(plan, step)
        is_independent = None not in cells and cells.isdisjoint(written)
        kind = _kind(plan, step) if used.isdisjoint(step.outputs) else None
        if kind:
            size = math.prod(sizes(plan.spec(step.input)))
            can_wait = bool(held) and kind == _kind(plan, held[0]) and size <= room
        else:
            can_wait = step.op in (read_op, assign_add_op) or _is_dense_update(step)
        if held and not (can_wait and is_independent):
            steps.append(_joined(plan, held))
            held, written, room = [], set(), _MOST
        (held if kind else steps).append(step)
        if kind:
            written, room = written | cells, room - size
    plan.steps = [*steps, _joined(plan, held)] if held else steps


def _joined(plan: Plan, steps: list[Step]) -> Step:
    if len(steps) == 1:
        return steps[0]
    inputs = list(dict.fromkeys(x for step in steps for x in step.inputs))
    joint = Joint(body := replace(plan, parameters=inputs, steps=steps, results=[]))
    return joint_step(plan, joint_update, body, joint.run, joint=joint)


def _is_dense_update(step: Step) -> bool:
    return step.op in FORMULAS and INDEX not in step.op.takes and step.verified


def _kind(plan: Plan, step: Step) -> Hashable:
    """Return what is equal for steps that can be joined, or None for one that cannot be."""
    is_update = step.op is moving_average_op or _is_dense_update(step)
    may_be_skipped = any(x.spec.optional for x in step.inputs)
    if not is_update or may_be_skipped or step.kernel is not step.op.kernel:
        return None
    cells, handles = cells_of(plan, step), [x for x in step.inputs if x.dtype.is_ref]
    is_plain = len(cells) == len(handles) and None not in cells and handles[0].dtype.size >= 4
    if not is_plain or math.prod(sizes(handles[0].spec)) > _SMALL:
        return None
    return step.op, repr(step.attributes), *[x.dtype.name for x in step.inputs]
