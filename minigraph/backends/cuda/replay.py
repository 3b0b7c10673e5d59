"""Running a plan on the GPU: its copies to the host, and its runs of steps as CUDA graphs.

A graph's launches are recorded once, and then replayed without Python. It holds only addresses. So
it has a *mailbox*, an array with a fixed place for each small input and each small result that the
host wants. A run is one copy in, one launch and one copy out.
"""

import dataclasses
import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Container, Sequence
from typing import Any

import cupy as cp
import numpy as np

from minigraph import nest
from minigraph.backends.cuda.draws import DRAWS, EarlyDraw
from minigraph.backends.cuda.kernels import GpuKernel, belongs_on_host, passes_through
from minigraph.backends.cuda.launching import Check, Recording, recording, together
from minigraph.backends.cuda.variables import SPARSE_UPDATES, resident
from minigraph.backends.fusion import fuse
from minigraph.backends.groups import cells_of, joint_step, sizes
from minigraph.core import dtypes
from minigraph.core.dispatch import dispatch
from minigraph.core.errors import OpError, kernel_failure
from minigraph.core.mode import NOTHING, current_mode
from minigraph.core.op import Effect, Kernel, Op, define_op
from minigraph.core.resources import VARIABLE_LOCK, Cell, on_host
from minigraph.core.spec import INDEX, UNCHECKED, Array, Spec, is_known
from minigraph.core.tensor import Tensor
from minigraph.graph.compiler import BUILT_IN_PASSES, LastStage, Runnable
from minigraph.graph.emit import Program
from minigraph.graph.operation import Operation
from minigraph.graph.plan import Plan, Step
from minigraph.graph.warming import WarmingProgram
from minigraph.ops.gathering import unique_op, unsorted_segment_sum_op
from minigraph.ops.shapes import size_op

_SMALL = 1 << 17  # Bytes. A larger array travels by itself, which saves copying it into the mail.


@define_op(lambda x: x, UNCHECKED, on_host=True)
def to_host(x: Any) -> Any:
    return on_host(x)


def compile_plan(plan: Plan, last_stage: LastStage | None, leaves_on_gpu: bool) -> Runnable:
    """Return what runs a plan with steps on the GPU, once the other passes have had their turn."""
    if last_stage:  # A user's own is promised NumPy's arrays, so every result comes back at once.
        for step in [s for each in plan.walk() for s in each.steps if _is_on_gpu(s)]:
            step.kernel = step.kernel if passes_through(step.op) else _fetching(step.runnable())
        run = last_stage(plan)
        return (lambda arrays: run(list(map(on_host, arrays)))) if callable(run) else run
    for each in plan.walk():
        _leave_rows_unsummed(each)
        for step in list(each.steps):
            if step.op in DRAWS and isinstance(step.kernel, GpuKernel):
                each.rewrite(step, functools.partial(DRAWS[step.op], dispatch, **step.attributes))
    for rewrite in BUILT_IN_PASSES:
        rewrite(plan)
    for each in plan.walk():
        _copy_to_host(each, each is plan and not leaves_on_gpu)
    return WarmingProgram(plan, _fuse_and_capture)


def _fetching(kernel: Kernel) -> Kernel:
    return lambda *arrays, **attributes: nest.map_structure(on_host, kernel(*arrays, **attributes))


def _fuse_and_capture(plan: Plan) -> None:
    fuse(plan)
    for each in list(plan.walk()):
        capture(each)


def _is_on_gpu(step: Step) -> bool:
    specs = [x.spec for x in (*step.inputs, *step.outputs)]
    is_sent = step.backend == "cuda" and not belongs_on_host(step.op, specs)
    return is_sent or passes_through(step.op)


def _takes_any_arrays(step: Step) -> bool:
    """A kernel that a pass has chosen was written for NumPy's."""
    is_ours = step.kernel is None or isinstance(step.kernel, GpuKernel)
    return passes_through(step.op) or (is_ours and _is_on_gpu(step))


def _copy_to_host(plan: Plan, results_too: bool) -> None:
    """Add a step for each value that the host needs, unless that is certain to be there."""
    steps: list[Step] = []
    copies: dict[Tensor | None, Any] = {None: None}

    def fetched(x: Tensor, user: Step) -> Tensor:
        if x in copies or x in plan.constants or x.dtype.is_ref or x.dtype is dtypes.string:
            return copies.get(x, x)
        [step] = plan.record(lambda: to_host(current_mode().adopt(x)), user.operation)
        step.kernel, copies[x] = to_host.kernel, step.output
        steps.append(step)
        return step.output

    for step in plan.steps:
        if not _takes_any_arrays(step):
            step.inputs = [fetched(x, step) for x in step.inputs]
        if not _is_on_gpu(step):
            copies.update({y: y for y in step.outputs})
        steps.append(step)
    if results_too and steps:
        plan.results = [fetched(y, steps[-1]) for y in plan.results]
    plan.steps = steps


def _leave_rows_unsummed(plan: Plan) -> None:
    """Let a sparse update add up the rows of a repeated index itself, in the same order.

    An optimizer does that with `unique`, whose result has a size that only the host can learn.
    """
    users: dict[Tensor, list[Step]] = defaultdict(list)
    for step in plan.steps:
        for x in step.inputs:
            users[x].append(step)

    def only_users(x: Tensor, *wanted: Container[Op]) -> list[Step]:
        found = [] if x in plan.results or x.spec.optional else users[x]
        fits = (s.op in ops and _takes_any_arrays(s) for s, ops in zip(found, wanted, strict=True))
        return found if len(found) == len(wanted) and all(fits) else []

    sizes, sums = [size_op], [unsorted_segment_sum_op]
    for unique in [step for step in plan.steps if step.op is unique_op]:
        distinct, positions = unique.outputs
        match only_users(distinct, sizes, SPARSE_UPDATES), only_users(positions, sums):
            case [size, update], [adding] if (
                adding.attributes.get("in_turn")
                and only_users(size.output, sums) == [adding]
                and only_users(adding.output, SPARSE_UPDATES) == [update]
                and adding.input.dtype is not dtypes.float16  # Its sums are rounded in between.
            ):
                originals = {distinct: unique.input, adding.output: adding.input}
                update.inputs = [originals.get(x, x) for x in update.inputs]
                update.attributes["summed"] = True
                plan.steps = [s for s in plan.steps if s not in (unique, size, adding)]


# CUDA graphs


@define_op(lambda *_, graph: graph.body.result_specs, UNCHECKED, plain_attributes=False)
def _cuda_graph(*arrays: Any, graph: "Replay") -> Sequence[Any]:
    with VARIABLE_LOCK:
        return graph.run(arrays)


def _bytes(spec: Spec) -> int:
    return math.prod(sizes(spec)) * spec.dtype.size


def _can_be_captured(plan: Plan, step: Step, made: Collection[Tensor], writes: bool) -> bool:
    """Its shapes must be the same in every run. `made` has the outputs of the graph so far."""
    if step.op is to_host:
        return step.input in made and _bytes(plan.spec(step.input)) <= _SMALL
    kernel = step.kernel
    if not isinstance(kernel, GpuKernel) or step.effects & (Effect.RANDOM | Effect.EXTERNAL):
        return False
    if kernel.may_stay_on_host and not writes and not any(x in made for x in step.inputs):
        return False
    pairs = zip(kernel.kinds, step.inputs, strict=True)
    if any((kind.on_host or x.dtype.is_ref) and x not in plan.constants for kind, x in pairs):
        return False
    specs = [plan.spec(x) for x in (*step.inputs, *step.outputs)]
    return not any(x.optional or x.dtype is dtypes.variant or not is_known(x.shape) for x in specs)


def capture(plan: Plan, except_for: Collection[Op] = ()) -> None:
    """Put one step in the place of each run of steps that a CUDA graph can hold."""
    last_use = {x: n for n, step in enumerate(plan.steps) for x in step.inputs}
    last_use |= dict.fromkeys(plan.results, math.inf)
    steps, held, made, writes = list[Step](), list[Step](), dict[Tensor, None](), False
    early: list[EarlyDraw] = []

    def release(now: int) -> None:
        taken = {x: None for step in held for x in step.inputs}
        inputs = [x for x in taken if x not in made and x not in plan.constants]
        outputs = [y for y in made if last_use.get(y, -1) >= now]
        body = Plan(plan.resources, plan.constants, plan.specs, inputs, held, outputs)
        graph = Replay(body, except_for, early)
        steps.append(joint_step(plan, _cuda_graph, body, _cuda_graph.kernel, graph=graph))

    for number, step in enumerate(plan.steps):
        is_fetched = any(x in made and x.op.op is to_host for x in step.inputs)
        is_allowed = step.op not in except_for and not is_fetched
        if is_allowed and _can_be_captured(plan, step, made, writes):
            held.append(step)
            made.update(dict.fromkeys(step.outputs))
            writes |= Effect.WRITES in step.effects
            continue
        # A step that needs nothing of the graph so far can go before it, and need not end it.
        # After a write it must not read, nor compute: an error would keep the write from happening.
        harmless = Effect.RANDOM | Effect.FED | (Effect.NONE if writes else Effect.READS)
        can_go_first = step.effects in harmless and (step.effects or not writes)
        if held and not (can_go_first and made.keys().isdisjoint(step.inputs)):
            release(number)
            held, made, early, writes = [], {}, [], False
        elif held and Effect.RANDOM in step.effects and step.op.is_built_in:
            early.append(EarlyDraw(step, len(held)))
        steps.append(step)
    if held:
        release(len(plan.steps))
    plan.steps = steps


class Replay:
    """Runs `body` step by step once, which compiles its kernels, and from then on as a graph."""

    def __init__(self, body: Plan, except_for: Collection[Op], early: list[EarlyDraw]) -> None:
        self.body, self._except_for, self._early = body, except_for, early
        self._run: Runnable = Program(body)
        self._runs = 0

    def run(self, arrays: Sequence[Any]) -> Sequence[Any]:
        if self._runs == 1:
            try:
                self._run = CudaGraph(self.body)
            except CannotCapture as error:  # So that op runs between smaller graphs.
                capture(rest := dataclasses.replace(self.body), {*self._except_for, error.args[0]})
                self._run = Program(rest)
            except MemoryError:  # Step by step, it needs no memory of its own.
                pass
            self._runs += 1
        try:
            results = self._run(arrays)
        except OpError as error:
            for draw in reversed(self._early):
                if error.op in [step.operation for step in self.body.steps[: draw.position]]:
                    draw.take_back()
            raise
        self._runs = self._runs or 1
        return results


class CannotCapture(Exception):
    """The kernel of the op that this holds has to wait for the GPU."""


class CudaGraph:
    """The launches of a plan's steps, with the arrays whose addresses they hold."""

    def __init__(self, body: Plan) -> None:
        small = [x for x in body.parameters if _bytes(body.spec(x)) <= _SMALL]
        fetched = [step.output for step in body.steps if step.op is to_host]
        # The mailbox has the arrays side by side: those that go in, those that come out, a fault.
        specs = [*map(body.spec, small + fetched), Spec(dtypes.int64, (2,))]
        starts = [0, *itertools.accumulate(-(-_bytes(x) // 16) * 16 for x in specs)]
        middle, end = starts[len(small)], starts[-1]
        mailboxes: list[Any] = [cp.zeros(end + 16, np.uint8), np.zeros(end + 16, np.uint8)]
        self._inbox = [memory[:middle] for memory in mailboxes]  # On the GPU, and on the host.
        self._outbox = [memory[middle:end] for memory in mailboxes]
        (*there, fault), (*here, self._fault) = (_places(x, starts, specs) for x in mailboxes)
        self._places, mail = (dict(zip(small + fetched, x, strict=True)) for x in (there, here))
        for x in set(body.parameters).difference(small):
            self._places[x] = cp.zeros(body.spec(x).shape, x.dtype.numpy)
        self._inputs: list[Any] = [(self._places[x], mail.get(x)) for x in body.parameters]
        self._constants = {step: _constants_of(body, step) for step in body.steps}
        constants = [x for each in self._constants.values() for x in each.values()]
        self._cells = {cell: resident(cell) for cell in constants if isinstance(cell, Cell)}
        # Later arrays must not be given the memory of the graph's temporary ones.
        self._pool, stream = cp.cuda.MemoryPool(), cp.cuda.Stream(non_blocking=True)
        state = Recording(fault, body.steps[0])
        try:
            with stream, cp.cuda.using_allocator(self._pool.malloc):
                try:
                    recording.append(state)
                    stream.begin_capture()  # From here on nothing runs: launches are only noted.
                    values = self._record(body, state)
                finally:
                    recording.clear()
                    self._graph = stream.end_capture()
        except (RuntimeError, ValueError) as error:
            raise CannotCapture(state.step.op) from error
        self._results = [mail[y] if y in fetched else values[y] for y in body.results]
        self._checks, self._has_mail_out = state.checks, bool(state.checks or fetched)

    def _record(self, body: Plan, state: Recording) -> dict[Tensor, Any]:
        """Run the steps. A read of a variable is its very array, until that is about to change."""
        last_use: dict[Tensor, Step | None] = {x: s for s in body.steps for x in s.inputs}
        last_use |= dict.fromkeys(body.results)
        values: dict[Tensor, Any] = {x: self._places[x] for x in body.parameters}
        views: dict[Tensor, Cell] = {}

        def run(step: Step) -> None:
            state.step, known = step, self._constants[step]
            inputs = [known[n] if n in known else values[x] for n, x in enumerate(step.inputs)]
            if step.op is to_host:
                return cp.copyto(self._places[step.output], cp.asarray(inputs[0]))
            result = step.runnable()(*inputs, **body.keywords(step))
            outputs = result if step.operation.returns_list else [result]
            values.update(zip(step.outputs, outputs, strict=False))
            for cell in [views.get(x) or body.constants.get(x) for x in step.inputs]:
                if isinstance(cell, Cell):
                    views.update({y: cell for y in step.outputs if _is_view(values[y], cell)})

        for steps in _in_batches(body):
            written = {cell for step in steps for cell in _written_by(body, step)}
            for x in [x for x, cell in views.items() if cell in written]:
                values[x] = values[x].copy()
                del views[x]
            with together() if len(steps) > 1 else NOTHING:
                list(map(run, steps))
            for x in {x for step in steps for x in (*step.inputs, *step.outputs)}:
                if last_use.get(x, steps[0]) in steps:  # Its memory can serve a later step.
                    values.pop(x, None)
                    views.pop(x, None)
        return values

    def __call__(self, arrays: Sequence[Any]) -> list[Array]:
        for cell in self._cells:
            if cell.array is not None:  # The host has written it, as a restore does.
                resident(cell)
        self._send(arrays)
        self._graph.launch()
        if self._has_mail_out:
            there, here = self._outbox
            there.get(out=here)
            if self._checks and (number := self._fault[0]):
                self._raise(*self._checks[number - 1])
        return [y.copy() for y in self._results]  # The next run overwrites the graph's own.

    def _send(self, arrays: Sequence[Any]) -> None:
        has_mail, on_gpu = False, []
        for x, (there, here) in zip(arrays, self._inputs, strict=True):
            if isinstance(x, cp.ndarray):
                on_gpu.append((there, x))
            elif here is None:
                there.set(np.ascontiguousarray(x))
            else:
                here[...], has_mail = x, True
        if has_mail:
            there, here = self._inbox
            there.set(here)
        for there, x in on_gpu:
            cp.copyto(there, x)

    def _raise(self, operation: Operation, dtype: np.dtype, check: Check) -> None:
        try:
            check(self._fault[1:].view(dtype)[0, ...])
        except ValueError as error:
            failure = kernel_failure(str(operation), error, operation.location)
            failure.op = operation
            raise failure  # noqa: B904 (It sets the cause itself.)


def _places(memory: Array, starts: list[int], specs: list[Spec]) -> list[Array]:
    pairs = zip(starts, specs, strict=False)
    return [memory[n : n + _bytes(x)].view(x.dtype.numpy).reshape(sizes(x)) for n, x in pairs]


def _is_view(value: Any, cell: Cell) -> bool:
    return isinstance(value, cp.ndarray) and cp.may_share_memory(value, cell.on_gpu)


def _constants_of(plan: Plan, step: Step) -> dict[int, Any]:
    """Return the step's constant inputs as its kernel takes them, by their positions."""
    kernel: Any = step.kernel
    known = [(n, plan.constants[x]) for n, x in enumerate(step.inputs) if x in plan.constants]
    return {n: kernel.placed(kernel.kinds[n], value) for n, value in known}


def _written_by(plan: Plan, step: Step) -> set[Cell | None]:
    return cells_of(plan, step) if Effect.WRITES in step.effects else set()


def _in_batches(plan: Plan) -> list[list[Step]]:
    """Return the steps one by one, but together those that each update variables of their own."""
    batches: list[list[Step]] = []
    changed: set[Cell | Tensor | None] = set()  # By the last batch, if others may still join it.
    for step in plan.steps:
        is_narrow = any(x.dtype.numpy == np.float16 for x in step.inputs)
        is_one_launch = step.op.is_built_in and not (is_narrow or INDEX in step.op.takes)
        written = _written_by(plan, step) if is_one_launch else set()
        can_join = written and changed and changed.isdisjoint([*written, *step.inputs])
        if not can_join:
            batches.append([])
            changed = set()
        batches[-1].append(step)
        changed.update(written, step.outputs if written else ())
    return batches
