"""The pass that joins steps into groups.

It goes through the steps in order, and holds back each one that could be fused, together with the
held steps whose outputs it uses. When any other step needs one of their outputs, they are let go
as a group. So a group only ever waits for steps that are already in the new plan.
"""

import dataclasses
import math
import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from minigraph.backends.groups import Group, Role, Runner, compiled_runners, fused, role_of
from minigraph.core.mode import current_mode
from minigraph.core.op import Effect, Kernel
from minigraph.core.spec import LIKE, Array, is_known
from minigraph.core.tensor import Tensor
from minigraph.graph.emit import Program
from minigraph.graph.plan import Plan, Step
from minigraph.ops.buffers import empty

# Running a group with NumPy's own kernels, on one block of its first axis at a time.
#
# A block of each value fits in the cache, so only the group's inputs and outputs travel to memory.

BLOCK = 1 << 16  # Elements.
_WORTH_A_THREAD = 12  # Blocks.


class InBlocks:
    description = "block by block"
    smallest_alone = 1 << 62
    smallest = 1 << 17  # Fewer elements stay in the cache anyway.

    def takes(self, step: Step, plan: Plan, role: Role) -> bool:
        """NumPy has several routines for some ops, and may choose by the inputs' shapes."""
        op, inputs = step.op, list(map(plan.spec, step.inputs))
        shapes: Any = [x.shape or () for x in inputs]
        if step.backend == "cuda":
            return False
        if (choose := op.chooser(step.backend)) and choose(*inputs, **step.attributes):
            return False
        if role is Role.ROWS and (op.name == "SumLike" or inputs[0].dtype.size < 4):
            return False
        if role is Role.TOTAL or (op.name == "Pow" and all(shapes)):
            return False
        if (
            step.attributes.get("mean") and op.name == "Spread"
        ):  # It would count a block's elements.
            return step.attributes["axes"] == (-1,) and len(shapes[1]) > 1
        # One number for each row is little work, but leaving it out would cut a group in two.
        return any(math.prod(shape) >= self.smallest or shape[-1:] == (1,) for shape in shapes)

    def kernel_for(self, group: Group) -> Kernel:
        # A step's kernel is for its whole shape. Without one, a user's op is checked as it runs.
        body, shape = group.body, group.shape
        steps = [
            dataclasses.replace(step, kernel=step.op.kernel if step.op.is_built_in else None)
            for step in body.steps
        ]
        program = Program(dataclasses.replace(body, steps=steps))
        count = max(1, min(math.prod(shape) // BLOCK, shape[0] // 2))
        blocks = [slice(shape[0] * n // count, shape[0] * (n + 1) // count) for n in range(count)]
        specs: Any = body.parameter_specs, body.result_specs
        is_cut = [len(x.shape) == len(shape) and x.shape[0] > 1 for x in specs[0]]

        is_shared = count >= _WORTH_A_THREAD and all(step.op.is_built_in for step in steps)

        def in_blocks(*arrays: Array) -> list[Array]:
            outputs = [empty(spec.shape, spec.dtype.numpy) for spec in specs[1]]

            def compute(block: slice) -> None:
                parts = [x[block] if cut else x for x, cut in zip(arrays, is_cut, strict=True)]
                for output, part in zip(outputs, program(parts), strict=True):
                    output[block] = part

            (_in_two_threads if is_shared else list)(map(compute, blocks))
            return outputs

        return in_blocks


def _in_two_threads(work: Iterator[None]) -> None:
    """NumPy lets another thread run while it computes. A third would mostly wait for Python."""
    errors = []

    def help_out() -> None:
        try:
            list(work)
        except Exception as error:
            errors.append(error)

    (helper := threading.Thread(target=help_out, name="minigraph")).start()
    list(work)
    helper.join()
    if errors:
        raise errors.pop()


# The pass that joins steps into groups.

_MOST_STEPS = 100  # In a group. Beyond that, its values no longer stay in registers or the cache.
_MOST_HELD = 8  # Groups. Each keeps its inputs alive.


def fuse(plan: Plan) -> None:
    """Replace chains of elementwise steps, and sums along their rows, by single steps."""
    backends = sorted({step.backend for each in plan.walk() for step in each.steps})
    for runner in filter(None, [*map(compiled_runners.get, backends), InBlocks()]):
        for each in list(plan.walk()):
            uses = Counter([x for step in each.steps for x in step.inputs] + each.results)
            steps = []
            for members in _in_groups(each, runner):
                smallest = runner.smallest if len(members) > 1 else runner.smallest_alone
                if members[0].role and math.prod(_shape_of(members)) >= smallest:
                    steps.append(_join(each, members, uses, runner))
                else:
                    steps += [member.step for member in members]
            each.steps = steps


@dataclass(eq=False)
class _Member:
    step: Step
    role: Any = None
    shape: Any = None  # What it works on: the shape of its output, or of the input that it reduces.
    stretches: bool = False  # Does an input broadcast, other than a scalar?


def _examine(plan: Plan, step: Step, runner: Runner) -> _Member:
    """The member has no role if the step must run by itself."""
    specs: list[Any] = [plan.spec(x) for x in (*step.inputs, *step.outputs)]
    is_plain = step.verified and step.is_pure and not step.claimed and len(step.outputs) == 1
    if not is_plain or not all(
        is_known(x.shape) and all(x.shape) and not x.optional for x in specs
    ):
        return _Member(step)
    *inputs, output = specs
    role = role_of(step.op, inputs, step.attributes)
    if role is None or not runner.takes(step, plan, role):
        return _Member(step)
    if step.kernel is not step.op.prepare(inputs, step.attributes, step.backend).kernel:
        return _Member(step)  # A pass has chosen its kernel.
    shape = output.shape if role is Role.ELEMENTS else inputs[0].shape
    read = [
        x for x, kind in zip(inputs, step.op.kinds(len(inputs)), strict=True) if kind is not LIKE
    ]
    return _Member(step, role, shape, any(x.shape not in (shape, ()) for x in read))


def _shape_of(members: list[_Member]) -> tuple[int, ...]:
    return max(member.shape for member in members)


def _fit_together(members: list[_Member]) -> bool:
    shape = _shape_of(members)
    one_a_row = (*shape[:-1], 1) if len(shape) > 1 else shape
    if len(members) > _MOST_STEPS or any(m.shape not in (shape, one_a_row) for m in members):
        return False
    if any(m.role is not Role.ELEMENTS and m.shape != shape for m in members):
        return False
    # A total is added up in runs of one length, which take no notice of rows.
    has_rows = any(m.role is Role.ROWS or m.stretches or m.shape != shape for m in members)
    return not (has_rows and any(member.role is Role.TOTAL for member in members))


def _can_be_used(maker: _Member) -> bool:
    """Within the group, that is. A total is known only at the end, and a row's needs its axis."""
    keeps_axis = maker.role is Role.ROWS and maker.step.attributes.get("keepdims", True)
    return keeps_axis or maker.role is Role.ELEMENTS


def _is_total(plan: Plan, step: Step) -> bool:
    inputs = list(map(plan.spec, step.inputs))
    is_plain = step.is_pure and all(is_known(x.shape) for x in inputs)
    return is_plain and role_of(step.op, inputs, step.attributes) is Role.TOTAL


def _in_groups(plan: Plan, runner: Runner) -> Iterator[list[_Member]]:
    held: list[dict[Tensor, _Member]] = []  # Each group's members, by their outputs.

    def release(groups: list[dict[Tensor, _Member]]) -> list[list[_Member]]:
        held[:] = [group for group in held if not any(group is other for other in groups)]
        return [list(group.values()) for group in groups]

    needed, last = {x for step in plan.steps for x in step.inputs}, []
    for step in plan.steps:
        member = _examine(plan, step, runner)
        if member.role is None and _is_total(plan, step) and step.output not in needed:
            last.append([member])  # If a loss can wait, its terms and their gradient are one group.
            continue
        sources = [group for group in held if any(x in group for x in step.inputs)]
        if member.role is None:
            # A write must copy a variable whose snapshot is still held, and a branch may use any.
            waits_for_all = step.op.is_control_flow or step.effects & ~(
                Effect.READS | Effect.RANDOM
            )
            yield from release(list(held) if waits_for_all else sources)
            yield [member]
            continue
        joined = {step.output: member}
        for group in sources:
            usable = all(_can_be_used(group[x]) for x in step.inputs if x in group)
            if usable and _fit_together([*group.values(), *joined.values()]):
                joined = group | joined
                release([group])
            else:
                yield from release([group])
        held.append(joined)
        yield from release(held[:-_MOST_HELD])
    yield from release(list(held)) + last


def _join(plan: Plan, members: list[_Member], uses: Counter[Tensor], runner: Runner) -> Step:
    steps = [member.step for member in members]
    inside, made = Counter(x for step in steps for x in step.inputs), [s.output for s in steps]
    inputs = [
        x for x in inside if x not in made and (x not in plan.constants or plan.spec(x).shape)
    ]
    outputs = [y for y in made if uses[y] > inside[y] or y in plan.awaited] or made[-1:]
    body = Plan(plan.resources, plan.constants, plan.specs, inputs, steps, outputs)
    group = Group(body, _shape_of(members), [m.role for m in members], runner)
    [step] = plan.record(
        lambda: fused(current_mode().adopt(made[0]), group=group), steps[0].operation
    )
    step.inputs, step.outputs = inputs, outputs
    step.kernel = fused.prepare(body.parameter_specs, step.attributes, step.backend).kernel
    return step
