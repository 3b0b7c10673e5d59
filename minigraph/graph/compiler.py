"""From a way to make a plan to programs, one for each set of fed shapes that keeps coming."""

import operator
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from minigraph.core.config import ConfigProto
from minigraph.core.devices import require_available
from minigraph.core.errors import InvalidArgumentError, OpError, blame
from minigraph.core.op import Op
from minigraph.graph.emit import Program
from minigraph.graph.inputs import placeholder_op
from minigraph.graph.passes import PASSES, extra_passes
from minigraph.graph.paths import describe_need
from minigraph.graph.plan import Plan

_SPECIALIZATIONS = 8  # Programs kept for one plan, besides the general one.
_RUNS_TO_EARN_A_PLACE = 50  # Once those are taken. Compiling costs as much as many runs.
Shapes = tuple[tuple[int, ...], ...]
_shape_of = operator.attrgetter("shape")


class Compiler:
    """Runs one plan on its arguments, and compiles it as need be."""

    def __init__(self, make_plan: Callable[[], Plan], config: ConfigProto) -> None:
        self.make_plan, self._config = make_plan, config
        self._programs: dict[Any, Program] = {}  # By fed shapes, back end and extra passes.
        self._general: tuple[Any, Program] | None = None
        self._sightings: Counter[Any] = Counter()

    def __call__(self, arguments: Sequence[Any]) -> Sequence[Any]:
        key = Op.backend, extra_passes.get(), *map(_shape_of, arguments)
        return (self._programs.get(key) or self._program_for(key))(arguments)

    def _program_for(self, key: tuple[Any, ...]) -> Program:
        if len(self._programs) >= _SPECIALIZATIONS:
            if len(self._sightings) > 1000:
                self._sightings.clear()
            self._sightings[key] += 1
            if self._sightings[key] < _RUNS_TO_EARN_A_PLACE:
                general = self._general
                if general is None or general[0] != key[:2]:
                    general = self._general = key[:2], self.compile(None)
                return general[1]
            del self._sightings[key]
        program = self.compile(key[2:])
        self._programs = dict([*self._programs.items(), (key, program)][-_SPECIALIZATIONS:])
        return program

    def compile(self, shapes: Shapes | None) -> Program:
        plan = self.checked_plan(shapes)
        for rewrite in (*PASSES, *extra_passes.get(), *plan.resources.passes):
            rewrite(plan)
        return Program(plan)

    def checked_plan(self, shapes: Shapes | None) -> Plan:
        """Make the plan, and refuse one that cannot finish before any of it runs."""
        plan = self.make_plan()
        for parameter, shape in zip(plan.parameters, shapes or (), strict=False):
            plan.specs[parameter] = parameter.spec._replace(shape=shape)
        for step in (step for each in plan.walk() for step in each.steps):
            try:
                if step.op is placeholder_op:
                    raise InvalidArgumentError(describe_need(plan, step.operation))
                device, soft = step.operation.device, self._config.allow_soft_placement
                if device and not plan.resources.offers(device) and not soft:
                    require_available(device)
            except OpError as error:
                error.op = step.operation
                raise blame(str(step.operation), error, step.operation.location) from None
        return plan
