"""Stopping at the first op that makes a NaN or an infinity."""

from collections.abc import Generator, Sequence
from typing import Any

import numpy as np

from minigraph.context import block
from minigraph.core.errors import InvalidArgumentError, blame
from minigraph.core.op import Effect
from minigraph.core.resources import Cell
from minigraph.debug.watching import Site, Watching, watch_plan
from minigraph.eager.mode import EagerMode
from minigraph.graph.compiler import rewriting
from minigraph.graph.plan import Plan


@block
def find_nans() -> Generator[None, None, None]:
    """Within a block, raise `InvalidArgumentError` at the first op that makes a NaN or infinity.

    An infinity that an op merely receives, such as a mask's, passes. A NaN never does.
    """
    with rewriting(_check_steps), Watching(_check).at_the_bottom():
        yield


def _check(site: Site, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
    cells = [x for x in inputs if isinstance(x, Cell)]
    if site.op.effects & Effect.WRITES:
        outputs = [*outputs, *(cell.peek() for cell in cells)]
    else:
        inputs = [*inputs, *(cell.peek() for cell in cells)]
    if not _holds(_not_finite, outputs):
        return
    if _holds(np.isnan, outputs):
        problem = "got a NaN, and passed it on" if _holds(np.isnan, inputs) else "made a NaN"
    elif _holds(_not_finite, inputs):
        return
    else:
        problem = "made an infinity"
    if cells:
        problem += f" in the variable {cells[0].name!r}"
    if ranges := [_describe(x) for x in _floats(inputs) if x.size]:
        problem += f"; its inputs: {'; '.join(ranges)}"
    raise blame(str(site), InvalidArgumentError(problem), site.location)


def _floats(values: Sequence[Any]) -> list[Any]:
    return [x for x in values if isinstance(x, (np.ndarray, np.generic)) and x.dtype.kind == "f"]


def _not_finite(array: Any) -> Any:
    return ~np.isfinite(array)


def _holds(test: Any, values: Sequence[Any]) -> bool:
    return any(test(array).any() for array in _floats(values))


def _describe(array: Any) -> str:
    if array.size == 1:
        return f"{array.item():.4g}"
    return f"{array.shape} from {array.min():.4g} to {array.max():.4g}"


def _check_steps(plan: Plan) -> None:
    bad: list[Any] = [x for x, value in plan.constants.items() if _holds(_not_finite, [value])]
    makers = {x.op for x in bad if x.graph is not None and x.op.inputs}
    _unfold(plan, {o for o in makers if all(x in plan.constants for x in o.inputs)}, None)
    watch_plan(_check, plan)


def _unfold(plan: Plan, operations: set[Any], graph: Any) -> None:
    """Give the plan back the steps whose bad values were computed while it was compiled."""
    for step in plan.steps:
        for key, value in step.attributes.items():
            if isinstance(value, Plan):
                _unfold(value, operations, step.operation.attributes[key])
    for operation in operations:
        if operation.graph is graph or (graph is None and _is_outermost(operation.graph)):
            plan.awaited.update(plan.add_step(operation, set(operation.outputs)).outputs)
            later = (n for n, s in enumerate(plan.steps) if s.operation.number >= operation.number)
            plan.steps.insert(next(later), plan.steps.pop())


def _is_outermost(graph: Any) -> bool:
    return graph is graph.root or isinstance(graph.parent, EagerMode)
