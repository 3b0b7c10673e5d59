"""The pass that makes a hot plan leave Python: each run of steps becomes one list of launches.

It goes through the steps as a run would, but with buffers for the arrays that only a run will have.
So whatever needs no such array happens now, once: sizes and counters are computed, lists are filled
and emptied, and a loop whose turns can be counted is unrolled. Other loops and branches become
jumps. A step with no builder ends one list and starts the next.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from minigraph.backends.compiled.builders import build
from minigraph.backends.compiled.kernels import compiled
from minigraph.backends.compiled.launches import (
    Buffer,
    Declined,
    Launch,
    Launches,
    known,
    new,
    require,
)
from minigraph.backends.compiled.moving import copy, stand_in
from minigraph.backends.compiled.running import Runnable
from minigraph.backends.groups import cells_of, joint_step
from minigraph.core import dtypes
from minigraph.core.arrays import QUIET
from minigraph.core.op import Effect, Kernel, define_op, is_ours
from minigraph.core.resources import Cell
from minigraph.core.spec import LIKE, UNCHECKED, Array, Spec, compatible, is_known
from minigraph.core.tensor import Tensor
from minigraph.graph.control_flow.loop import value_in_turn, while_op
from minigraph.graph.emit import Program
from minigraph.graph.plan import Plan, Step
from minigraph.ops import containers, gathering, shapes
from minigraph.ops.handles import read_op
from minigraph.transforms.running_sums import accumulate, along_with

Values = dict[Tensor, Any]  # A buffer, or else what the tensor holds in every run.

_MOST_UNROLLED = 1 << 14  # Steps, within one of the plan's own.
_LARGEST_KNOWN = 1 << 12  # Elements, of a value that is computed now.

_RESHAPING = {
    shapes.reshape_op, shapes.reshape_like, shapes.expand_dims_op, shapes.squeeze_op,
    shapes.flatten, gathering.as_rows, gathering.pad_rank,
}  # fmt: skip
_HANDING_ON = {  # Their kernels never look at an element, so buffers serve them as well.
    containers.push, containers.pop, containers.pop_like, containers.has_items, containers.or_zeros,
    containers.all_present, value_in_turn, along_with,
}  # fmt: skip


class Replay:
    """Some steps of a plan, as `body`, and the list that stands for them."""

    def __init__(self, body: Plan, code: Launches, values: Values) -> None:
        self.body, arguments = body, [values[x] for x in body.parameters]
        cells, results = (
            sum(x.dtype.is_ref for x in body.parameters),
            [*map(values.get, body.results)],
        )
        program = functools.cache(lambda: Program(body))  # It finds the error, and the user's line.
        self.list = Runnable(code, arguments, cells, results, lambda *x, replay: program()(x))

    @property
    def label(self) -> str:
        """The memory layout and the list of kernels, for `debug.explain`."""
        run, names = self.list, [getattr(x, "name", "captured") for x in self.body.parameters]
        names = ["constant", *names, *[f"result{n}" for n in range(len(run.numbers) - len(names))]]

        def shown(x: Buffer) -> str:
            number, offset = run.place_of(x)
            name = [*names, "scratch"][number].removesuffix(":0")
            return f"{name}[{offset}:{offset + x.size * x.dtype.itemsize}]" if number else name

        lines = [f"a list for {len(self.body.steps)} steps, with {run.scratch:,} bytes of scratch:"]
        for n, x in enumerate(run.launches):
            jump = f", then perhaps to {run.launches.index(x.target)}" if x.target else ""
            shared = f", in {x.shares} shares" * (x.shares > 1)
            lines.append(f"{n:4} {x.name}({', '.join(map(shown, x.buffers))}){shared}{jump}")
        return "\n".join(lines)


@define_op(lambda *_, replay: replay.body.result_specs, UNCHECKED, plain_attributes=False)
def replayed(*arrays: Any, replay: Replay) -> list[Array]:
    """The op that stands for a list of launches in a plan."""
    return replay.list.run(*arrays, replay=replay)


def replay(plan: Plan) -> None:
    """Put one step in the place of each run of steps that have builders."""
    last_use: dict[Tensor, float] = {x: n for n, s in enumerate(plan.steps) for x in s.inputs}
    last_use |= dict.fromkeys(plan.results, math.inf)
    snapshots = {s.output: plan.constants.get(s.input) for s in plan.steps if s.op is read_op}
    steps, start = list[Step](), 0
    while start < len(plan.steps):
        recorder = _Recorder(plan)
        before, held, end = recorder.take(start, last_use, snapshots)
        steps += before + (recorder.as_steps(held, end, last_use) if held else [])
        start = end
    plan.steps = steps
    for subplan in [subplan for step in steps for subplan in step.subplans]:
        replay(subplan)


class _Recorder:
    """Makes one list."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.code, self.values = plan, Launches(), Values()
        self.handles: dict[Cell, Tensor] = {}  # Of the variables that the list uses.
        self.late: set[Tensor | Cell] = set()  # What a write has touched, or has led to.
        self.budget = 0

    def take(
        self, start: int, last_use: dict[Tensor, float], snapshots: dict[Tensor, Any]
    ) -> tuple[list[Step], list[Step], int]:
        """Return the steps that can go before the list, those in it, and where the next begins."""
        before, held, made = list[Step](), list[Step](), set[Tensor]()
        borrowed = set[
            Cell | None
        ]()  # Python holds a snapshot of these, so a write would copy them.
        open_until, closed = -1.0, (0, 0, 0, start)  # Python can be given arrays, but not lists.
        for number in range(start, len(self.plan.steps)):
            step, outputs = self.plan.steps[number], None
            cells = cells_of(self.plan, step)
            writes = Effect.WRITES in step.effects
            with self.code.attempt():
                require(None not in cells and not (writes and cells & borrowed))
                outputs = self._take_step(step, cells, writes)
            if outputs is not None:
                borrowed.update(snapshots.get(x) for x in step.inputs if x not in made)
                held.append(step)
                made.update(step.outputs)
                for y, value in zip(step.outputs, outputs, strict=True):
                    self.values[y] = value
                    if y.dtype is dtypes.variant:
                        open_until = max(open_until, last_use.get(y, -1))
            elif not held or self._can_go_first(step, made, open_until >= number):
                before.append(step)
            else:
                break
            if open_until <= number:
                closed = len(held), len(self.code.early), len(self.code.late), number + 1
        count, early, late, end = closed
        del self.code.early[early:], self.code.late[late:]
        return (
            (before, held[:count], end) if end > start else ([self.plan.steps[start]], [], end + 1)
        )

    def _can_go_first(self, step: Step, made: set[Tensor], is_open: bool) -> bool:
        is_harmless = step.is_pure or step.effects == Effect.READS
        return is_harmless and not (self.code.late or is_open) and made.isdisjoint(step.inputs)

    def _take_step(self, step: Step, cells: set[Any], writes: bool) -> list[Any]:
        for x in step.inputs:
            if x not in self.values and x not in self.plan.constants:  # It will be an argument.
                dtype, shape, _, optional = self.plan.spec(x)
                require(dtype in dtypes.ELEMENTS and is_known(shape) and not optional)
                self.values[x] = new(shape or (), dtype.numpy)  # type: ignore[arg-type]
        may_read_any = step.op.is_control_flow and bool(step.effects and self.code.late)
        self.code.is_late = (
            writes or may_read_any or not self.late.isdisjoint([*step.inputs, *cells])
        )
        require(not (writes and step.op.is_control_flow))
        self.budget = _MOST_UNROLLED
        outputs = self._evaluate(step, self._inputs(step.inputs, self.values))
        if self.code.is_late:
            self.late.update(step.outputs, cells if writes else ())
        return outputs

    def as_steps(self, held: list[Step], end: int, last_use: dict[Tensor, float]) -> list[Step]:
        """Return one step for those `held`, unless that would save no call."""
        plan, made = self.plan, [y for step in held for y in step.outputs]
        if sum(s.op is not read_op for s in held) < 2 and not any(s.subplans for s in held):
            return held
        taken = {x for step in held for x in step.inputs}.difference(made)
        inputs = [x for x in self.values if x in taken and x not in plan.constants]
        outputs = [y for y in made if last_use.get(y, -1) >= end]
        body = replace(
            plan, parameters=[*self.handles.values(), *inputs], steps=held, results=outputs
        )
        replay = Replay(body, self.code, self.values)
        return [joint_step(plan, replayed, body, replay.list.run, replay=replay)]

    # Going through steps

    def _inputs(self, tensors: Sequence[Tensor], values: Values) -> list[Any]:
        constants = self.plan.constants
        for x in tensors:
            if isinstance(cell := constants.get(x), Cell) and cell not in self.handles:
                self.handles[cell], self.values[x] = x, new(cell.shape, cell.dtype)
        return [constants[x] if x in constants else values.get(x) for x in tensors]

    def _buffer(self, x: Any) -> Buffer:
        if isinstance(x, Cell):
            return self.values[self.handles[x]]
        require(isinstance(x, (Buffer, np.ndarray, np.generic)) and x.dtype.kind in "biuf")
        return x if isinstance(x, Buffer) else known(x)

    def _call(self, plan: Plan, *arguments: Any) -> list[Any]:
        values = dict(zip(plan.parameters, arguments, strict=True))
        for step in plan.steps:
            outputs = self._evaluate(step, self._inputs(step.inputs, values))
            values.update(zip(step.outputs, outputs, strict=True))
        return self._inputs(plan.results, values)

    def _evaluate(self, step: Step, inputs: list[Any]) -> list[Any]:
        """Return the step's outputs, and add the launches that they need."""
        self.budget -= 1
        require(self.budget > 0 and step.backend == "numba" and step.op.is_built_in)
        if not step.op.takes_absent and any(x is None for x in inputs):
            return [None] * len(step.outputs)
        if step.op.is_control_flow:
            outputs = self._control_flow(step, inputs)
        else:
            require(not step.has_chosen_kernel and is_ours(step.op.chooser("numba") or build))
            try:
                result = self._apply(step, inputs)
            except (TypeError, ValueError, IndexError):  # The run will report it.
                raise Declined from None
            outputs = list(result) if step.operation.returns_list else [result] * len(step.outputs)
        for y, shape in zip(outputs, step.claimed or (), strict=False):
            require(y is None or compatible(y.shape, shape))
        return outputs

    def _apply(self, step: Step, inputs: list[Any]) -> Any:
        op, first = step.op, next((x for x in inputs if x is not None), None)
        if op.is_identity or (op is accumulate and any(x is None for x in inputs)):
            return first
        pairs = list(zip(inputs, op.kinds(len(inputs)), strict=True))
        given = [stand_in(x) if kind is LIKE and isinstance(x, Buffer) else x for x, kind in pairs]
        if op in _HANDING_ON:
            return op.kernel(*given, **step.attributes)
        if op is containers.to_list:
            return op.kernel(list(self._buffer(first).rows()), **step.attributes)
        if op in (containers.from_list, containers.from_list_like):
            return self._stack(list(inputs[0]), *inputs[1:], reverse=step.attributes["reverse"])
        require(all(x is not None for x in inputs))
        specs = [
            Spec(tensor.dtype, x.shape).holding(self._buffer(x).value() if kind.static else None)
            for tensor, (x, kind) in zip(step.inputs, pairs, strict=True)
        ]
        answer, kernel = op.prepare(specs, step.attributes, "numba")
        shapes = [x.shape for x in ([answer] if isinstance(answer, Spec) else answer or [])]
        is_small = all(is_known(shape) and math.prod(shape) <= _LARGEST_KNOWN for shape in shapes)
        if step.is_pure and is_small and not any(isinstance(x, Buffer) for x in given):
            require(op is not accumulate or isinstance(first, (np.ndarray, np.generic)))
            return QUIET.copy().run(kernel, *given, **self.plan.keywords(step))
        if op in _RESHAPING or (op.changes_only_shape and shapes == [specs[0].shape]):
            return self._buffer(first).reshape(*shapes[0])  # type: ignore[misc]
        buffers = [new(x.shape, x.dtype) if kind is LIKE else self._buffer(x) for x, kind in pairs]
        return build(self.code, op, buffers, step.attributes)

    def _stack(self, items: list[Any], *like: Any, reverse: bool) -> Buffer:
        require(items and all(x.shape[0] == len(items) for x in like))
        rows = list(map(self._buffer, items[::-1] if reverse else items))
        stacked = new((len(rows), *rows[0].shape), rows[0].dtype)
        self._assign(list(stacked.rows()), rows)
        return stacked

    # Branches and loops

    def _control_flow(self, step: Step, inputs: list[Any]) -> list[Any]:
        """If the conditions are known now, the op's own kernel can go the way that they say."""
        parts = {
            key: functools.partial(self._call, x) if isinstance(x, Plan) else x
            for key, x in step.attributes.items()
        }
        budget = self.budget
        with self.code.attempt():
            return step.op.kernel(*inputs, **parts)
        self.budget = budget
        if step.op is not while_op:
            return self._branch(*inputs, **parts)
        require(
            all(s.is_pure for s in step.attributes["condition"].steps)
        )  # A read might wait for a write.
        return self._loop(*inputs, **parts)

    def _jump_unless(self, condition: Any, target: Launch) -> None:
        self.code.launch(_is_false, 1, 0, self._buffer(condition).ravel()).target = target

    def _assign(self, places: list[Buffer], values: Sequence[Any]) -> list[Buffer]:
        """Copy the values to the places, or to new ones if there are none yet."""
        buffers = list(map(self._buffer, values))
        places = places or [new(x.shape, x.dtype) for x in buffers]
        for x, place in zip(buffers, places, strict=True):
            require(x.shape == place.shape)
            if x is not place:
                copy(self.code, x, place)
        return places

    def _branch(self, pred: Any, *captured: Any, true: Kernel, false: Kernel) -> list[Any]:
        self._jump_unless(pred, otherwise := Launch("else"))
        results = self._assign([], true(*captured))
        self._jump_unless(np.False_, end := Launch("end"))
        self.code.add(otherwise)
        self._assign(results, false(*captured))
        self.code.add(end)
        return [pred, *results]

    def _loop(
        self, *inputs: Any, condition: Kernel, body: Kernel, count: int, saves: int
    ) -> list[Any]:
        require(not saves)
        *state, turns = self._assign([], [*inputs[:count], np.int32(0)])
        start = self.code.add(Launch("while"))
        self._jump_unless(condition(*state, *inputs[count:])[0], end := Launch("end"))
        results, blocks = body(*state, *inputs[count:]), [x.block for x in state]
        for n, x in enumerate(results):  # One loop variable may get the old value of another.
            if x is not state[n] and isinstance(x, Buffer) and x.block in blocks:
                [results[n]] = self._assign([], [x])
        self._assign(state, results)
        self.code.launch(_next_turn, 1, 0, turns.ravel()).target = start
        self.code.add(end)
        return [*state, turns]


@compiled
def _is_false(first: int, last: int, condition: Array) -> bool:
    return not condition[0]


@compiled
def _next_turn(first: int, last: int, turns: Array) -> bool:
    turns[0] += 1
    return True
