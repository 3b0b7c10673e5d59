"""Seeing the values of every op, and stopping at the first that makes a NaN.

Eagerly a transform sees them, and in a plan a pass wraps each step's kernel.
"""

import functools
import weakref
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple

import numpy as np

from minigraph import Operation, Tensor, executing_eagerly, nest
from minigraph.core.context import Binding, block
from minigraph.core.errors import InvalidArgumentError, Location, user_location
from minigraph.core.mode import differentiated
from minigraph.core.op import Attributes, Kernel
from minigraph.core.resources import Cell, on_host
from minigraph.core.transform import transforms
from minigraph.debug.subject import steps_in
from minigraph.extend import Array, Effect, Op, Plan, Step, Transform, blame, rewriting
from minigraph.graph.control_flow.subgraph import Body


class Site(NamedTuple):
    """Where an op was called, in terms that both modes share."""

    op: Op
    location: Location
    forward: "Site | None" = None  # If the op is part of a gradient, the op that it is for.

    @classmethod
    def of(cls, operation: Operation) -> "Site":
        forward = operation.gradient_of
        return cls(operation.op, operation.location, cls.of(forward) if forward else None)

    def __str__(self) -> str:
        if forward := self.forward:
            return f"{self.op.name} (in the gradient of {forward.op.name}, {forward.location})"
        return self.op.name


Held = Sequence[Array | Cell | None]  # What some tensors hold. A handle holds its variable's cell.
Watcher = Callable[[Site, Held, Held], None]  # It gets an op's inputs and its outputs.


class Watching(Transform):
    """Shows `watcher` the arrays of each op that runs eagerly. `watch_plan` sees to the others."""

    is_debugger = True

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._sites: weakref.WeakKeyDictionary[Tensor, Site] = weakref.WeakKeyDictionary()

    def at_the_bottom(self) -> Binding[tuple[Transform, ...]]:
        """Watch a `with` block from beneath any other transform, where tensors have arrays."""
        return Binding(transforms, (self, *transforms.get()))

    def apply(
        self, op: Op, inputs: Sequence[Tensor], attributes: Attributes, name: str | None
    ) -> Any:
        result = op(*inputs, name=name, **attributes)
        if executing_eagerly() and not op.is_control_flow:
            outputs, call = [y for y in nest.flatten(result) if y is not None], differentiated.get()
            site = Site(op, user_location(), self._sites.get(call.output.bare) if call else None)
            self._sites.update(dict.fromkeys(outputs, site))
            self._watcher(site, [x.static_value() for x in inputs], [y.array for y in outputs])
        return result


def watch_plan(watcher: Watcher, plan: Plan) -> None:
    """A pass that has each step show its arrays to `watcher`."""

    def watched(step: Step, site: Site, kernel: Kernel, /, *arrays: Array, **keywords: Any) -> Any:
        result = kernel(*arrays, **keywords)
        outputs = result if step.operation.returns_list else [result] * len(step.outputs)
        watcher(site, arrays, list(map(on_host, outputs)))
        return result

    for step in steps_in(plan):
        if not step.subplans:
            step.kernel = functools.partial(watched, step, Site.of(step.operation), step.runnable())


# Stopping at the first op that makes a NaN or an infinity.


@block
def find_nans() -> Generator[None, None, None]:
    """Within a block, raise `InvalidArgumentError` at the first op that makes a NaN or infinity.

    An infinity that an op merely receives, such as a mask's, passes. A NaN never does.
    """
    with rewriting(_check_steps), Watching(_check).at_the_bottom():
        yield


def _check(site: Site, inputs: Held, outputs: Held) -> None:
    cells = [x for x in inputs if isinstance(x, Cell)]
    if site.op.effects & Effect.WRITES:
        outputs = [*outputs, *(cell.peek() for cell in cells)]
    else:
        inputs = [*inputs, *(cell.peek() for cell in cells)]
    if _are_finite(outputs):
        return
    if _hold_nan(outputs):
        problem = "got a NaN, and passed it on" if _hold_nan(inputs) else "made a NaN"
    elif _are_finite(inputs):
        problem = "made an infinity"
    else:
        return
    if cells:
        problem += f" in the variable {cells[0].name!r}"
    if ranges := [_describe(x) for x in _floats(inputs) if x.size]:
        problem += f"; its inputs: {'; '.join(ranges)}"
    raise blame(str(site), InvalidArgumentError(problem), site.location)


def _floats(values: Held) -> list[Array]:
    return [x for x in values if isinstance(x, (np.ndarray, np.generic)) and x.dtype.kind == "f"]


def _are_finite(values: Held) -> bool:
    return all(np.isfinite(array).all() for array in _floats(values))


def _hold_nan(values: Held) -> bool:
    return any(np.isnan(array).any() for array in _floats(values))


def _describe(array: Array) -> str:
    if array.size == 1:
        return f"{array.item():.4g}"
    return f"{array.shape} from {array.min():.4g} to {array.max():.4g}"


def _check_steps(plan: Plan) -> None:
    bad = [x for x, value in plan.constants.items() if not _are_finite([value])]
    makers = {x.op for x in bad if x.graph is not None and x.op.inputs}
    _unfold(plan, {o for o in makers if all(x in plan.constants for x in o.inputs)}, None)
    watch_plan(_check, plan)


def _unfold(plan: Plan, operations: set[Operation], body: Body | None) -> None:
    """Give the plan back the steps whose bad values were computed while it was compiled."""
    for step in plan.steps:
        for key, value in step.attributes.items():
            if isinstance(value, Plan):
                _unfold(value, operations, step.operation.attributes[key])
    for operation in operations:
        if body is (operation.graph if isinstance(operation.graph, Body) else None):
            plan.awaited.update(plan.add_step(operation, set(operation.outputs)).outputs)
            later = (n for n, s in enumerate(plan.steps) if s.operation.number >= operation.number)
            plan.steps.insert(next(later), plan.steps.pop())
