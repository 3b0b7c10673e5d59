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

from minigraph.backends.compiled.kernels import compiled
from minigraph.backends.compiled.launches import Buffer, Launch, Launches, known, new, require
from minigraph.backends.compiled.moving import copy, stand_in
from minigraph.backends.compiled.running import Runnable, build
from minigraph.backends.groups import cells_of, joint_step, sizes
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

_MOST_UNROLLED = 1 << 14  # Steps, within one of the plan's own. A large one counts as several,
_ELEMENTS_PER_STEP = 1 << 12  # since it gains little, and its tables take time and memory.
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
        self.body, cells = body, sum(x.dtype.is_ref for x in body.parameters)
        arguments, results = [values[x] for x in body.parameters], [values[y] for y in body.results]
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
    reads = {s.output: plan.constants.get(s.input) for s in plan.steps if s.op is read_op}
    steps, start = list[Step](), 0
    while start < len(plan.steps):
        taken, start = _next_list(plan, start, last_use, reads)
        steps += taken
    plan.steps = steps
    for step in steps:
        for subplan in step.subplans:
            replay(subplan)


def _next_list(
    plan: Plan, start: int, last_use: dict[Tensor, float], reads: dict[Tensor, Cell | None]
) -> tuple[list[Step], int]:
    """Return what stands for the steps from `start` on, and the number of the first one left."""
    recorder, before, held, made = _Recorder(plan), list[Step](), list[Step](), set[Tensor]()
    code = recorder.code
    borrowed = set[Cell | None]()  # Python has read these for us, so a write would copy them.
    # Python can be handed arrays, but no loop's history. So no list can end while one is open.
    open_until, last_end = -1.0, (start, 0, 0, 0)
    for number in range(start, len(plan.steps)):
        step = plan.steps[number]
        is_harmless = (step.is_pure or step.effects == Effect.READS) and not code.late
        if recorder.takes(step, borrowed):
            borrowed.update(reads.get(x) for x in step.inputs if x not in made)
            held.append(step)
            made.update(step.outputs)
            histories = [y for y in step.outputs if y.dtype is dtypes.variant]
            open_until = max([open_until, *[last_use.get(y, -1) for y in histories]])
        elif not held or (is_harmless and open_until < number and made.isdisjoint(step.inputs)):
            before.append(step)  # It can run first, and so need not end the list.
        else:
            break
        if open_until <= number:
            last_end = number + 1, len(held), len(code.early), len(code.late)
    end, count, early, late = last_end
    del held[count:], code.early[early:], code.late[late:]
    if end == start:
        return [plan.steps[start]], start + 1
    if sum(s.op is not read_op for s in held) < 2 and not any(s.subplans for s in held):
        return before + held, end  # A list would save no call.
    outputs = [y for step in held for y in step.outputs if last_use.get(y, -1) >= end]
    return [*before, recorder.as_one_step(held, outputs)], end


class _Recorder:
    """Makes one list."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.code, self.values = plan, Launches(), Values()
        self.handles: dict[Cell, Tensor] = {}  # Of the variables that the list uses.
        self.late: set[Tensor | Cell | None] = set()  # What a write has touched, or has led to.
        self.budget = 0.0

    def takes(self, step: Step, borrowed: set[Cell | None]) -> bool:
        """Add the launches of one of the plan's own steps, and tell whether that was possible."""
        cells, writes = cells_of(self.plan, step), Effect.WRITES in step.effects
        if None in cells or (writes and (step.op.is_control_flow or cells & borrowed)):
            return False
        may_read_any = step.op.is_control_flow and bool(step.effects and self.code.late)
        follows_write = may_read_any or not self.late.isdisjoint([*step.inputs, *cells])
        self.code.is_late, self.budget = writes or follows_write, _MOST_UNROLLED
        with self.code.attempt():
            for x in step.inputs:
                if x not in self.values and x not in self.plan.constants:  # It is an argument.
                    dtype, shape, _, optional = spec = self.plan.spec(x)
                    require(dtype in dtypes.ELEMENTS and is_known(shape) and not optional)
                    self.values[x] = new(sizes(spec), dtype.numpy)
            self._evaluate(step, self.values)
            if self.code.is_late:
                self.late.update(step.outputs, cells if writes else ())
            return True
        return False

    def as_one_step(self, steps: list[Step], outputs: list[Tensor]) -> Step:
        taken = {x for step in steps for x in step.inputs}.difference(*[s.outputs for s in steps])
        arrays = [x for x in self.values if x in taken and x not in self.plan.constants]
        inputs = [*self.handles.values(), *arrays]
        body = replace(self.plan, parameters=inputs, steps=steps, results=outputs)
        replay = Replay(body, self.code, self.values)
        return joint_step(self.plan, replayed, body, replay.list.run, replay=replay)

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
            self._evaluate(step, values)
        return self._inputs(plan.results, values)

    def _evaluate(self, step: Step, values: Values) -> None:
        """Put the step's outputs among the `values`, and add the launches that they need."""
        require(self.budget > 0 and step.backend == "numba" and step.op.is_built_in)
        inputs, count = self._inputs(step.inputs, values), len(step.outputs)
        if not step.op.takes_absent and any(x is None for x in inputs):
            outputs: list[Any] = [None] * count
        elif step.op.is_control_flow:
            outputs = self._control_flow(step, inputs)
        else:
            choose = step.op.chooser("numba")
            require(not step.has_chosen_kernel and (choose is None or is_ours(choose)))
            try:
                result = self._apply(step, inputs)
            except Exception:  # If a run ever comes this way, it will report the error.
                require(False)
            outputs = list(result) if step.operation.returns_list else [result] * count
        for y, shape in zip(outputs, step.claimed or (), strict=False):
            require(y is None or compatible(y.shape, shape))
        self.budget -= 1 + sum(y.size for y in outputs if type(y) is Buffer) / _ELEMENTS_PER_STEP
        values.update(zip(step.outputs, outputs, strict=True))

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
        self.budget = (budget + self.budget) / 2  # So failed attempts cannot add up without end.
        if step.op is not while_op:
            return self._branch(*inputs, **parts)
        # A condition that reads a variable might be waiting for another thread to write it.
        require(all(each.is_pure for each in step.attributes["condition"].steps))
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
def _is_false(tasks: range, condition: Array) -> bool:
    return not condition[0]


@compiled
def _next_turn(tasks: range, turns: Array) -> bool:
    turns[0] += 1
    return True
