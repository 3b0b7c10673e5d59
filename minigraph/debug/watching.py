"""Seeing the values of every op: through a pass in a plan, and through a mode eagerly."""

import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, NamedTuple

from minigraph.core import nest
from minigraph.core.context import Setting
from minigraph.core.errors import Location, user_location
from minigraph.core.op import Attributes, Call, Kernel, Op
from minigraph.core.tensor import Tensor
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
_forward: ContextVar[Site | None] = ContextVar("site of the differentiated op", default=None)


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
        watcher(site, arrays, result if several else [result] * count)
        return result

    return watched


def arrays_in(tensors: Any) -> list[Any]:
    """Return the arrays of the eager tensors that an op took or gave."""
    return [x.array for x in nest.flatten(tensors) if x is not None]


class WatchingMode(EagerMode):
    """An eager mode that leaves each op to another, and then shows its arrays to `watcher`."""

    def __init__(self, eager: EagerMode, watcher: Watcher) -> None:
        super().__init__(eager.root, eager.store, eager.config)
        self._eager, self._watcher = eager, watcher
        self._sites: weakref.WeakKeyDictionary[Tensor, Site] = weakref.WeakKeyDictionary()

    def apply(self, op: Op, inputs: Sequence[Any], attributes: Attributes, name: str | None) -> Any:
        result = self._eager.apply(op, inputs, attributes, name)
        site = Site(op, user_location(), _forward.get())
        self._sites.update({y: site for y in nest.flatten(result) if y is not None})
        self._watcher(site, arrays_in(inputs), arrays_in(result))
        return result

    def differentiating(self, call: Call) -> AbstractContextManager[Any]:
        return Setting(_forward, self._sites.get(call.output))
