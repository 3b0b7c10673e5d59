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
        self.body, self._first, self._program = body, body.steps[0], functools.cache(Program)
        place, count = (
            {x: n for n, x in enumerate(body.parameters)},
            len(cells_of(body, self._first)),
        )
        columns = [[place[x] for x in each] for each in zip(*[s.inputs for s in body.steps])]  # noqa: B905
        self._cells = [
            [body.constants[body.parameters[n]] for n in each] for each in columns[:count]
        ]
        self._values, self._settings = columns[count], [[*set(x)] for x in columns[count + 1 :]]
        shapes = [cell.shape for cell in self._cells[0]]
        ends = [0, *itertools.accumulate(map(math.prod, shapes))]
        self._parts = list(zip(map(slice, ends, ends[1:]), shapes, strict=True))

    def run(self, *inputs: Any, joint: "Joint") -> list[Any]:
        for places in self._settings:  # AdamW, for one, counts each variable's steps by itself.
            if len(places) > 1 and len({inputs[n].tobytes() for n in places}) > 1:
                return list(self._program(self.body)(inputs))
        values = np.concatenate([inputs[n] for n in self._values], None)
        with VARIABLE_LOCK:
            wholes = [Cell("joint", self._first.inputs[0].dtype, values.shape) for _ in self._cells]
            for whole, cells in zip(wholes, self._cells, strict=True):
                whole.array = np.concatenate(list(map(Cell.read, cells)), None)
            settings = [inputs[places[0]] for places in self._settings]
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
    """Hold small updates back, past reads and counts of other variables, and run them as one."""
    used = {x for step in plan.steps for x in step.inputs}.union(plan.results)
    steps, held, written, total = list[Step](), list[Step](), set[Cell | None](), 0
    for step in [*plan.steps, None]:
        kind = step and used.isdisjoint(step.outputs) and _kind(plan, step)
        size = math.prod(sizes(plan.spec(step.input))) if step and kind else 0
        goes_on = kind == _kind(plan, held[0]) and total + size <= _MOST if kind and held else False
        may_pass = step and (step.op in (read_op, assign_add_op) or _is_dense_update(plan, step))
        if held and not (
            step and (goes_on or may_pass) and cells_of(plan, step).isdisjoint(written)
        ):
            inputs = list({x: None for each in held for x in each.inputs})
            joint = Joint(body := replace(plan, parameters=inputs, steps=held, results=[]))
            steps += (
                [joint_step(plan, joint_update, body, joint.run, joint=joint)] if held[1:] else held
            )
            held, written, total = [], set(), 0
        if step and kind:
            held, written, total = (
                [*held, step],
                written | cells_of(plan, step) | {None},
                total + size,
            )
        elif step:
            steps.append(step)
    plan.steps = steps


def _is_dense_update(plan: Plan, step: Step) -> bool:
    return step.op in FORMULAS and INDEX not in step.op.takes and step.verified


def _kind(plan: Plan, step: Step) -> Hashable:
    """Return what is equal for steps that can be joined, or None for one that cannot be."""
    is_dense = step.op is moving_average_op or _is_dense_update(plan, step)
    if not (is_dense and step.kernel is step.op.kernel) or any(
        x.spec.optional for x in step.inputs
    ):
        return None
    cells, handles = cells_of(plan, step), [x for x in step.inputs if x.dtype.is_ref]
    is_plain = len(cells) == len(handles) and all(type(cell) is Cell for cell in cells)
    if not is_plain or handles[0].dtype.size < 4 or math.prod(sizes(handles[0].spec)) > _SMALL:
        return None
    return step.op, repr(step.attributes), *[x.dtype.name for x in step.inputs]
