"""The step that replaces a batch of remote steps: one round trip to each of their servers."""

from typing import Any

import numpy as np

from minigraph.core.dtypes import ELEMENTS
from minigraph.core.errors import InvalidArgumentError, blame, kernel_failure
from minigraph.core.kinds import UNCHECKED
from minigraph.core.op import Effect, define_op
from minigraph.core.spec import Spec
from minigraph.core.tensor import registry
from minigraph.distribute.server import Instruction, Request, pickled
from minigraph.graph.plan import Plan, Step

_ON_VARIABLES = Effect.READS | Effect.WRITES


def remote_cells(plan: Plan, step: Step) -> list[Any]:
    """Return the step's cells if it reads or writes variables on a server, and else nothing."""
    handles = [x for x in step.inputs if x.dtype.is_ref] if step.op.effects & _ON_VARIABLES else []
    cells = [plan.constants.get(handle) for handle in handles]
    tasks = {getattr(cell, "task", None) for cell in cells}
    if len(tasks) > 1:
        problem = "its variables are in different places; make slots with colocate_with(variable)"
        raise blame(str(step.operation), InvalidArgumentError(problem), step.operation.location)
    return cells if tasks - {None} else []


def _instruction(step: Step, inputs: tuple[Any, ...]) -> Instruction:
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


class _Part:
    """One server's steps, as instructions on numbered values."""

    def __init__(self, plan: Plan, steps: list[Step], used: set[Any]) -> None:
        self.steps = steps
        made = [y for step in steps for y in step.outputs]
        own = set(made)
        self.sent = list(
            {x: None for s in steps for x in s.inputs if not x.dtype.is_ref and x not in own}
        )
        self.received = [y for y in made if y in used]
        position = {tensor: number for number, tensor in enumerate(self.sent + made)}
        self.wanted = [position[y] for y in self.received]
        self.instructions = [
            _instruction(
                step,
                tuple(
                    plan.constants[x].named if x.dtype.is_ref else position[x] for x in step.inputs
                ),
            )
            for step in steps
        ]


def exchange_step(plan: Plan, steps: list[Step], used: set[Any], servers: Any) -> Step:
    """Return one step that runs `steps` on their servers, and fetches the outputs in `used`."""
    by_task: dict[int, list[Step]] = {}
    for step in steps:
        by_task.setdefault(remote_cells(plan, step)[0].task, []).append(step)
    parts = {task: _Part(plan, own, used) for task, own in by_task.items()}

    def exchange(*arrays: Any) -> list[Any]:
        values, results = iter(arrays), []
        requests = {
            task: Request(part.instructions, [next(values) for _ in part.sent], part.wanted)
            for task, part in parts.items()
        }
        for task, reply in servers.exchange(requests).items():
            if reply.failure:
                operation = parts[task].steps[reply.failure.number].operation
                raise kernel_failure(str(operation), reply.failure.error(), operation.location)
            results += [
                x if x is None else np.require(x, requirements=["C", "A"]) for x in reply.values
            ]
        return results

    inputs = [x for part in parts.values() for x in part.sent]
    outputs = [y for part in parts.values() for y in part.received]
    specs = [plan.spec(y) for y in outputs]
    (step,) = plan.record(lambda: _exchange(*inputs, specs=specs), steps[0].operation)
    step.outputs, step.attributes, step.kernel = outputs, {}, exchange
    return step


@define_op(lambda *inputs, specs: specs, UNCHECKED, effects=_ON_VARIABLES, takes_absent=True)
def _exchange(*arrays: Any, specs: list[Spec]) -> list[Any]:
    raise NotImplementedError("only plans hold this op, each step with a kernel of its own")
