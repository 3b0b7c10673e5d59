"""The pass that joins steps into groups.

It goes through the steps in order, and holds back each one that could be fused, together with the
held steps whose outputs it uses. When any other step needs one of their outputs, they are let go
as a group. So a group only ever waits for steps that are already in the new plan.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from minigraph.core.kinds import LIKE
from minigraph.core.mode import current_mode
from minigraph.core.op import Effect
from minigraph.core.spec import is_known
from minigraph.core.tensor import Tensor
from minigraph.fusion.blocks import InBlocks
from minigraph.fusion.group import Group, Runner, compiled_runners, fused
from minigraph.fusion.roles import Role, role_of
from minigraph.graph.plan import Plan, Step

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
