"""Seeing the values of every op: through a pass in a plan, and through a transform eagerly."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from minigraph import nest
from minigraph.context import Binding
from minigraph.core.errors import Location, user_location
from minigraph.core.mode import current_mode, differentiated
from minigraph.core.op import Attributes, Kernel, Op
from minigraph.core.resources import on_host
from minigraph.core.tensor import Tensor
from minigraph.core.transform import Transform, transforms
from minigraph.eager.mode import EagerMode
from minigraph.graph.operation import Operation
from minigraph.graph.plan import Plan, Step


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
        if self.forward is None:
            return self.op.name
        return (
            f"{self.op.name} (in the gradient of {self.forward.op.name}, {self.forward.location})"
        )


Watcher = Callable[[Site, Sequence[Any], Sequence[Any]], None]  # It gets inputs and outputs.


def watch_plan(watcher: Watcher, plan: Plan) -> None:
    """A pass that has each step show its arrays to `watcher`."""
    for each in plan.walk():
        for step in each.steps:
            if not step.subplans:
                step.kernel = _watched(watcher, step)


def _watched(watcher: Watcher, step: Step) -> Kernel:
    kernel, site = step.runnable(), Site.of(step.operation)
    several, count = step.operation.returns_list, len(step.outputs)

    def watched(*arrays: Any, **keywords: Any) -> Any:
        result = kernel(*arrays, **keywords)
        watcher(site, arrays, list(map(on_host, result if several else [result] * count)))
        return result

    return watched


def arrays_in(tensors: Any) -> list[Any]:
    """Return the arrays of the eager tensors that an op took or gave."""
    return [x.array for x in nest.flatten(tensors) if x is not None]


class Watching(Transform):
    """Shows `watcher` the arrays of each op that runs eagerly. `watch_plan` sees to the others."""

    is_debugger = True

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._sites: weakref.WeakKeyDictionary[Tensor, Site] = weakref.WeakKeyDictionary()

    def at_the_bottom(self) -> Binding[Any]:
        """Watch a `with` block from beneath any other transform, where tensors have arrays."""
        return Binding(transforms, (self, *transforms.get()))

    def apply(
        self, op: Op, inputs: Sequence[Tensor], attributes: Attributes, name: str | None
    ) -> Any:
        result = op(*inputs, name=name, **attributes)
        if isinstance(current_mode(), EagerMode) and not op.is_control_flow:
            call = differentiated.get()
            site = Site(op, user_location(), self._sites.get(call.output.bare) if call else None)
            self._sites.update({y: site for y in nest.flatten(result) if y is not None})
            self._watcher(site, arrays_in(inputs), arrays_in(result))
        return result
