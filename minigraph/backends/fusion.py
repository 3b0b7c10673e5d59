"""The pass that joins steps into groups, and the way for a user's op into compiled ones.

The pass goes through the steps in order, and holds back each one that could be fused, together with
the held steps whose outputs it uses. When any other step needs one of their outputs, they are let
go as a group. So a group only ever waits for steps that are already in the new plan.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from minigraph.backends import groups
from minigraph.backends.formulas import inputs_read, users_formulas
from minigraph.backends.groups import Group, Role, Runner, Sizes, fused, joint_step, role_of, sizes
from minigraph.backends.joint_updates import join_updates
from minigraph.core.devices import gpu
from minigraph.core.errors import blame
from minigraph.core.op import Effect, Function, Kernel, Op
from minigraph.core.spec import LIKE, Spec, is_known
from minigraph.core.tensor import Tensor
from minigraph.graph.plan import Plan, Step

_MOST_STEPS = 100  # In a group. Beyond that, its values no longer stay in registers or the cache.
_MOST_HELD = 8  # Groups. Each keeps its inputs alive.


def fuse(plan: Plan) -> None:
    """Replace chains of elementwise steps, and sums along their rows, by single steps."""
    for runner in _runners({step.backend for each in plan.walk() for step in each.steps}):
        for each in list(plan.walk()):
            uses = Counter([x for step in each.steps for x in step.inputs] + each.results)
            steps = []
            for part in _in_groups(each, runner):
                steps += [part] if isinstance(part, Step) else _joined(each, part, uses, runner)
            each.steps = steps


def speed_up(plan: Plan) -> None:
    """Do all that a hot plan gets on the CPU."""
    fuse(plan)
    leave_python(plan)


def leave_python(plan: Plan) -> None:
    """Join a fused plan's steps into as few calls as the back end allows."""
    if any(step.backend == "numba" for step in plan.steps):
        from minigraph.backends.compiled.replay import replay

        replay(plan)
    join_updates(plan)


def _runners(backends: set[str]) -> Iterator[Runner]:
    """Each gets the steps that those before it have left."""
    if "cuda" in backends:
        yield gpu().InOneKernel()
    if "numba" in backends:
        from minigraph.backends.compiled.fusing import InOneLoop

        yield InOneLoop()
    yield groups.InBlocks()


class _Member(NamedTuple):
    step: Step
    role: Role
    shape: Sizes  # What it works on: the shape of its output, or of the input that it reduces.
    stretches: bool  # Does an input broadcast, other than a scalar?

    @property
    def is_usable(self) -> bool:
        """Within the group, that is. A total is known only at the end. A row's needs its axis."""
        keeps_axis = self.role is Role.ROWS and self.step.attributes.get("keepdims", True)
        return keeps_axis or self.role is Role.ELEMENTS


def _in_groups(plan: Plan, runner: Runner) -> Iterator[Step | list[_Member]]:
    """Yield the groups, and the steps that stay alone, in an order in which they can run."""
    held: list[dict[Tensor, _Member]] = []  # Each group's members, by their outputs.

    def release(leaving: list[dict[Tensor, _Member]]) -> list[list[_Member]]:
        held[:] = [group for group in held if group not in leaving]
        return [list(group.values()) for group in leaving]

    needed, last = {x for step in plan.steps for x in step.inputs}, []
    for step in plan.steps:
        sources = [group for group in held if any(x in group for x in step.inputs)]
        if member := _as_member(plan, step, runner):
            joined = {step.output: member}
            for group in sources:
                is_usable = all(group[x].is_usable for x in step.inputs if x in group)
                if is_usable and _fit_together([*group.values(), *joined.values()]):
                    joined = group | joined
                    held.remove(group)
                else:
                    yield from release([group])
            held.append(joined)
            yield from release(held[:-_MOST_HELD])
        elif _role(plan, step) is Role.TOTAL and step.output not in needed:
            last.append(step)  # If a loss can wait, its terms and their gradient are one group.
        else:
            # A write must copy a variable whose snapshot is still held, and a branch may use any.
            may_write = step.effects & ~(Effect.READS | Effect.RANDOM)
            yield from release(list(held) if may_write or step.op.is_control_flow else sources)
            yield step
    yield from release(list(held))
    yield from last


def _role(plan: Plan, step: Step) -> Role | None:
    inputs = list(map(plan.spec, step.inputs))
    is_plain = step.is_pure and all(is_known(x.shape) for x in inputs)
    return role_of(step.op, inputs, step.attributes) if is_plain else None


def _as_member(plan: Plan, step: Step, runner: Runner) -> _Member | None:
    """Return None if the step must run by itself."""
    specs, role = [plan.spec(x) for x in (*step.inputs, *step.outputs)], _role(plan, step)
    is_plain = step.verified and not (step.claimed or step.has_chosen_kernel)
    if role is None or not is_plain or len(step.outputs) != 1:
        return None
    is_full = all(is_known(x.shape) and all(x.shape) and not x.optional for x in specs)
    if not (is_full and runner.takes(step, plan, role)):
        return None
    *inputs, output = specs
    shape = sizes(output if role is Role.ELEMENTS else inputs[0])
    stretches = any(x.shape not in (shape, ()) for x in inputs_read(step.op, inputs))
    return _Member(step, role, shape, stretches)


def _fit_together(members: list[_Member]) -> bool:
    shape = max(member.shape for member in members)
    one_a_row = (*shape[:-1], 1) if len(shape) > 1 else shape
    if len(members) > _MOST_STEPS or any(m.shape not in (shape, one_a_row) for m in members):
        return False
    if any(m.role is not Role.ELEMENTS and m.shape != shape for m in members):
        return False
    # A total is added up in runs of one length, which take no notice of rows.
    has_rows = any(m.role is Role.ROWS or m.stretches or m.shape != shape for m in members)
    return not (has_rows and any(member.role is Role.TOTAL for member in members))


def _joined(
    plan: Plan, members: list[_Member], uses: Counter[Tensor], runner: Runner
) -> list[Step]:
    """Return one step for the group, or its own steps if it is too small to gain."""
    steps, shape = [m.step for m in members], max(m.shape for m in members)
    if math.prod(shape) < (runner.smallest if len(steps) > 1 else runner.smallest_alone):
        return steps
    inside, made = Counter(x for step in steps for x in step.inputs), [s.output for s in steps]
    inputs = [
        x for x in inside if x not in made and (x not in plan.constants or plan.spec(x).shape)
    ]
    outputs = [y for y in made if uses[y] > inside[y] or y in plan.awaited] or made[-1:]
    body = Plan(plan.resources, plan.constants, plan.specs, inputs, steps, outputs)
    group = Group(body, shape, {m.step.output: m.role for m in members}, runner)
    kernel = fused.prepare(body.parameter_specs, {"group": group}, steps[0].backend).kernel
    return [joint_step(plan, fused, body, kernel, group=group)]


def formula_for(op: Op) -> Callable[[Function], Function]:
    """Register `formula(*inputs, **attributes)`, which computes one element of an elementwise op.

    It uses operators, and NumPy's `where`, `exp`, `tanh`, `log` and the like, so the op's kernel
    may serve. On Numba and on the GPU, the op is then compiled for float32, and can be fused.
    """
    if not op.elementwise or op.is_built_in or LIKE in op.takes:
        problem = f"needs an elementwise op of yours that reads all its inputs, not {op}"
        raise blame("formula_for", ValueError(problem))

    def choose(*inputs: Spec, **attributes: Any) -> Kernel | None:
        from minigraph.backends.compiled.fusing import follow_formula  # Only now is Numba needed.

        return follow_formula(op, *inputs, **attributes)

    def register(formula: Function) -> Function:
        users_formulas[op] = formula
        op.kernel_for("numba")(choose)
        return formula

    return register
