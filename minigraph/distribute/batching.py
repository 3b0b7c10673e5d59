"""The plan passes that gather the steps on remote variables into a few round trips.

In creation order, a training step would wait for a server at every layer. But a plan may reorder
steps if it keeps their order on each variable, on the random streams, and around ops that reach
outside. So the worker does all that it can, then asks at once for all that it is waiting for. What
it never waits for, such as the updates, goes last, after anything here that could fail.
"""

import math
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from minigraph.core.dtypes import ELEMENTS
from minigraph.core.errors import InvalidArgumentError, blame, kernel_failure
from minigraph.core.mode import current_mode
from minigraph.core.op import Effect, define_op
from minigraph.core.resources import Cell
from minigraph.core.spec import HANDLE, LIKE, UNCHECKED, Array, Spec
from minigraph.core.tensor import Tensor, registry
from minigraph.distribute.server import Instruction, Named, Request, aligned, pickled
from minigraph.graph.control_flow.cond import cond_op
from minigraph.graph.operation import GraphTensor
from minigraph.graph.passes import remove_dead_steps
from minigraph.graph.plan import Plan, Step
from minigraph.ops import external, handles, logic, reductions
from minigraph.ops.rules import like_input

if TYPE_CHECKING:
    from minigraph.distribute.servers import RemoteCell

Needs = dict[Step, set[Step]]
Places = dict[Tensor, int]  # For each tensor, the number of a step in its plan.

# Sizes, in elements.
_LARGE_VALUE = 1 << 22  # Such an initial value is sent at once, so that few are in memory.
_SMALL_VALUE = 1 << 14  # Sending that many in vain costs far less than a round trip.


def batch_remote_steps(plan: Plan) -> None:
    for each in list(plan.walk()):
        tasks = {step: cells[0].task for step in each.steps if (cells := _remote_cells(each, step))}
        if tasks:
            groups = list(_schedule(each.steps, _needs(each), tasks))
            used = set(each.results)  # The tensors that must leave the group that computes them.
            for group in groups:
                used |= {x for s in group for x in s.inputs} - {y for s in group for y in s.outputs}
            each.steps = [_exchange_step(each, g, used) if g[0] in tasks else g[0] for g in groups]


def _remote_cells(plan: Plan, step: Step) -> list["RemoteCell"]:
    """Return the step's cells if it reads or writes variables on a server, and else nothing."""
    inputs = step.inputs if step.op.uses_variable else []
    cells: list[Any] = [plan.constants.get(x) for x in inputs if x.dtype.is_ref]
    tasks = {getattr(cell, "task", None) for cell in cells}
    if len(tasks) > 1:
        problem = "its variables are in different places; make slots with colocate_with(variable)"
        raise blame(str(step.operation), InvalidArgumentError(problem), step.operation.location)
    return cells if tasks - {None} else []


def _needs(plan: Plan) -> Needs:
    """Return, for each step, the steps that must come before it."""
    needs: Needs = {}
    makers: dict[Tensor, Step] = {}
    writers: dict[Hashable, Step] = {}  # The last one, for each variable.
    readers: dict[Hashable, list[Step]] = {}  # Since then.
    for step in plan.steps:
        before = needs[step] = {makers[x] for x in step.inputs if x in makers}
        effects = step.operation.effects
        pairs = zip(step.op.kinds(len(step.inputs)), step.inputs, strict=True)
        variables = [x for kind, x in pairs if x.dtype.is_ref and kind is not LIKE]
        uses: dict[Hashable, bool] = dict.fromkeys(variables, Effect.WRITES in effects)
        # The streams, and the world outside, are ordered as two more variables would be.
        if effects & Effect.RANDOM:
            uses[Effect.RANDOM] = True
        if uses or effects & Effect.EXTERNAL:
            uses[Effect.EXTERNAL] = bool(effects & Effect.EXTERNAL)
        for state, writes in uses.items():
            before.update([writers[state]] if state in writers else [])
            if writes:
                before.update(readers.pop(state, ()))
                writers[state] = step
            else:
                readers.setdefault(state, []).append(step)
        makers.update(dict.fromkeys(step.outputs, step))
    return needs


def _schedule(steps: list[Step], needs: Needs, tasks: dict[Step, int]) -> Iterator[list[Step]]:
    """Yield each local step alone, and the remote steps of each exchange together."""
    awaited: set[Step] = set()  # Those that a local step, or another server, depends on.
    for step in reversed(steps):
        here = tasks.get(step)
        awaited.update(
            s for s in needs[step] if here is None or step in awaited or tasks.get(s) != here
        )
    done: set[Step] = set()
    while steps:
        for step in steps:
            if (step not in tasks or _sends_large_value(step)) and needs[step] <= done:
                done.add(step)
                yield [step]
        steps = [step for step in steps if step not in done]
        last = not any(step not in tasks or step in awaited for step in steps)
        batch: dict[Step, None] = {}
        for step in steps:
            ready = all(
                s in done or (s in batch and tasks[s] == tasks.get(step)) for s in needs[step]
            )
            if step in tasks and ready and (last or step in awaited):
                batch[step] = None
        if batch:
            yield list(batch)
        done.update(batch)
        steps = [step for step in steps if step not in done]


def _sends_large_value(step: Step) -> bool:
    return step.op is handles.assign_op and (step.input.shape.num_elements() or 0) >= _LARGE_VALUE


# The step that replaces a batch of remote steps: one round trip to each of their servers.


@define_op(
    lambda *inputs, specs: specs, UNCHECKED, effects=Effect.READS | Effect.WRITES, takes_absent=True
)
def _exchange(*arrays: Array, specs: list[Spec]) -> list[Array]:
    raise NotImplementedError("only plans hold this op, each step with a kernel of its own")


def _exchange_step(plan: Plan, steps: list[Step], used: set[Tensor]) -> Step:
    """Return one step that runs `steps` on their servers, and fetches the outputs in `used`."""
    servers, by_task = _remote_cells(plan, steps[0])[0].servers, dict[int, list[Step]]()
    for step in steps:
        own = step.attributes["steps"] if step.op is _exchange else [step]
        by_task.setdefault(_remote_cells(plan, step)[0].task, []).extend(own)
    parts = {task: _Part(plan, own, used) for task, own in by_task.items()}

    def exchange(*arrays: Array | None) -> list[Array | None]:
        values, results = iter(arrays), []
        requests = {
            task: Request(part.instructions, [next(values) for _ in part.sent], part.wanted)
            for task, part in parts.items()
        }
        for task, reply in servers.exchange(requests).items():
            if reply.failure:
                operation = by_task[task][reply.failure.number].operation
                raise kernel_failure(str(operation), reply.failure.error(), operation.location)
            results += aligned(reply.values)
        return results

    inputs = [x for part in parts.values() for x in part.sent]
    outputs = [y for part in parts.values() for y in part.received]
    specs = [plan.spec(y) for y in outputs]
    (step,) = plan.record(lambda: _exchange(*inputs, specs=specs), steps[0].operation)
    step.outputs, step.attributes, step.kernel = outputs, {}, exchange
    return step


class _Part:
    """One server's steps, as instructions on numbered values."""

    def __init__(self, plan: Plan, steps: list[Step], used: set[Tensor]) -> None:
        made = dict.fromkeys(y for step in steps for y in step.outputs)
        taken = dict.fromkeys(x for step in steps for x in step.inputs)
        self.sent = [x for x in taken if not x.dtype.is_ref and x not in made]
        self.received = [y for y in made if y in used]
        position = {tensor: number for number, tensor in enumerate([*self.sent, *made])}
        self.wanted = [position[y] for y in self.received]
        names = position | {x: plan.constants[x].named for x in taken if x.dtype.is_ref}
        self.instructions = [_instruction(s, tuple(names[x] for x in s.inputs)) for s in steps]


def _instruction(step: Step, inputs: tuple[Named | int, ...]) -> Instruction:
    """Return the step as it can be sent, or raise."""
    try:
        if registry[step.op.name] is not step.op:  # A server finds an op by its name.
            raise ValueError("another op has the same type; give define_op another name")
        travelling = [*(x for x in step.inputs if not x.dtype.is_ref), *step.outputs]
        if odd := [x.dtype for x in travelling if x.dtype not in ELEMENTS]:
            raise TypeError(f"only numbers and booleans can travel, not {odd[0]}")
        return Instruction(step.op.name, inputs, pickled(step.attributes), len(step.outputs))
    except Exception as error:
        problem = InvalidArgumentError(f"cannot be sent to a server: {error}")
        raise blame(str(step.operation), problem, step.operation.location) from error


# Writes that are computed from their own variable, as by a constraint or `v.assign(v * beta)`.
#
# Between the read and the write another worker may write, and its update would be lost. So the
# server reads again and computes the formula itself, in the request that writes. If a part of the
# formula must stay here, the server refuses the write when the variable has changed meanwhile.

_ADDITIONS = handles.assign_add_op, handles.assign_sub_op
_REPLACEMENTS = handles.assign_op, handles.scatter_update_op
_WOULD_BE_LOST = (
    "another worker has written to this variable since it was read, and that update would be lost. "
    "Compute the new value, or the constraint, without a branch, a loop, a py_func or an op of "
    "your own, as with `where`; or use assign_add"
)


def redo_formulas(plan: Plan) -> None:
    for each in plan.walk():
        makers = {y: number for number, step in enumerate(each.steps) for y in step.outputs}
        written: Places = {}  # The last step that wrote each variable.
        groups = [[step] for step in each.steps]  # What takes the place of each step.
        for number, step in enumerate(each.steps):
            if _remote_cells(each, step):
                formula = _formula(each, step, makers, written)
                copies, checks = _with_copies(each, formula, step), []
                for place in _uses_that_stay(each, copies, makers, written):
                    checks += _require_unchanged(each, groups[place], each.steps[place], step)
                if len(steps := checks + copies) > 1:
                    made = {y for s in steps for y in s.outputs}
                    inputs = [x for s in steps for x in s.inputs if x not in made]
                    whole = Step(_exchange, inputs, {"steps": steps}, step.outputs, step.operation)
                    groups[number] = [whole]
            if Effect.WRITES in step.effects:
                written |= dict.fromkeys(step.inputs, number)
        each.steps = [step for group in groups for step in group]
    remove_dead_steps(plan)


def _formula(plan: Plan, write: Step, makers: Places, written: Places) -> list[Step]:
    """Return the steps behind a write that its server could run again, in their order."""
    # A debiased average is set, with a momentum of 0, from two variables beside it.
    debiases = write.op is handles.moving_average_op and plan.constants.get(write.inputs[2]) == 0
    if not (debiases or write.op in (*_REPLACEMENTS, *_ADDITIONS)):
        return []
    found, tensors, task = set[int](), list(write.inputs), _remote_cells(plan, write)[0].task
    for number in (makers[x] for x in tensors if x in makers):
        if cells := _remote_cells(plan, step := plan.steps[number]):
            is_source = step.input is write.input or (debiases and cells[0].task == task)
            belongs = is_source and number >= written.get(step.input, 0)
        else:  # Gradients stay here. An addition loses nothing, so it takes along only light work.
            is_light = step.op.elementwise or write.op not in _ADDITIONS
            travels = all(x.dtype in ELEMENTS for x in (*step.inputs, *step.outputs))
            belongs = step.is_pure and is_light and travels and not step.operation.gradient_of
        if belongs and step.op.is_built_in and number not in found:
            found.add(number)
            tensors += step.inputs if step.is_pure else []
    return [plan.steps[number] for number in sorted(found)]


def _with_copies(plan: Plan, formula: list[Step], write: Step) -> list[Step]:
    """Return copies of what leads from a variable to the write, and last of the write itself."""
    fresh, steps = dict[Tensor, Tensor](), list[Step]()
    for step in formula:
        if not step.is_pure or any(x in fresh for x in step.inputs):
            steps.append(_again(plan, step))
            fresh.update(zip(step.outputs, steps[-1].outputs, strict=True))
    return [replace(s, inputs=[fresh.get(x, x) for x in s.inputs]) for s in (*steps, write)]


def _again(plan: Plan, step: Step) -> Step:
    if Effect.WRITES in step.effects:  # It has returned its variable's value.
        step = replace(step, op=handles.read_op, inputs=[step.input], attributes={})
    outputs = [GraphTensor(step.operation, 0, plan.spec(y)) for y in step.outputs]
    return replace(step, outputs=outputs)


def _uses_that_stay(plan: Plan, sent: list[Step], makers: Places, written: Places) -> list[int]:
    """Return where this side uses a variable for its new value. A gradient may be a bit stale."""
    variable, found = sent[-1].input, dict[int, Step]()
    tensors = [x for step in sent for x in step.inputs] if sent[-1].op in _REPLACEMENTS else []
    for number in (makers[x] for x in tensors if x in makers):
        step, is_recent = plan.steps[number], number >= written.get(variable, 0)
        if is_recent and number not in found and not step.operation.gradient_of:
            found[number] = step
            tensors += step.inputs
    uses = {n: step for n, step in found.items() if variable in step.inputs and not step.is_pure}
    return [
        n for n, step in uses.items() if _remote_cells(plan, step) or written.get(variable) != n
    ]


def _require_unchanged(plan: Plan, group: list[Step], use: Step, write: Step) -> list[Step]:
    """Return steps that read again what `use` has read, and fail if that differs."""
    if use.op.is_control_flow:  # It reads inside. With the write's operation, this stays before it.
        value = GraphTensor(write.operation, 0, like_input(write.input.spec))
        use = Step(read_if_initialized, [write.input], {}, [value], write.operation)
        group.insert(0, use)
    again = _again(plan, use)

    def compare() -> None:
        old, new = map(current_mode().adopt, (use.outputs[0], again.outputs[0]))
        is_same = logic.equal(old, new) | (logic.not_equal(old, old) & logic.not_equal(new, new))
        external.Assert(reductions.reduce_all(is_same), [_WOULD_BE_LOST])

    return [again, *plan.record(compare, write.operation)]


# Reading a branch's small variables before its `cond`.
#
# A branch that reads a variable waits for a server, so with a `training` tensor each batch norm
# would add a round trip. Outside the branches, those reads join the plan's first batch.


@define_op(like_input, HANDLE, effects=Effect.READS, on_host=True)
def read_if_initialized(cell: Cell) -> Array | None:
    """It must not fail, since the branch that wants the value may not run."""
    return cell.peek()


def prefetch_branch_reads(plan: Plan) -> None:
    for each in plan.walk():
        each.steps = [s for step in each.steps for s in (*_early_reads(step), step)]


def _early_reads(cond: Step) -> list[Step]:
    """Return the steps that read for a `cond`, whose branches now take their values as inputs."""
    if cond.op is not cond_op or cond.operation.effects & (Effect.WRITES | Effect.EXTERNAL):
        return []
    reads = []
    for branch in cond.subplans:
        for read in (step for step in branch.steps if step.op is handles.read_op):
            if (cells := _remote_cells(branch, read)) and math.prod(cells[0].shape) <= _SMALL_VALUE:
                reads.append(_read_early(read, cells[0]))
    values = [read.output for read in reads]
    cond.inputs = [*cond.inputs, *values]
    for branch in cond.subplans:
        branch.parameters += values
    return reads


def _read_early(read: Step, cell: "RemoteCell") -> Step:
    value = GraphTensor(read.operation, 0, read.output.spec)
    early = Step(read_if_initialized, read.inputs, {}, [value], read.operation)
    empty = Cell(*cell.named)  # Reading it raises the usual error.
    read.inputs, read.kernel = [value], lambda array: empty.read() if array is None else array
    return early
