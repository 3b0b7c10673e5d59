"""From a plan to programs: one for each set of fed shapes that keeps coming."""

import operator
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, Protocol, runtime_checkable

from minigraph.core.context import Binding
from minigraph.core.devices import ConfigProto, gpu, require_available
from minigraph.core.errors import OpError, blame
from minigraph.core.op import Op
from minigraph.core.spec import Array
from minigraph.graph.passes import BUILT_IN_PASSES
from minigraph.graph.plan import Pass, Plan
from minigraph.graph.warming import WarmingProgram

Runnable = Callable[[Sequence[Array]], Sequence[Array]]  # From the parameters to the results.
LastStage = Callable[[Plan], Runnable]
Shapes = tuple[tuple[int, ...], ...]
Pipeline = tuple[tuple[Pass, ...], LastStage | None]  # The user's passes and last stage.

_pipeline: ContextVar[Pipeline] = ContextVar("pipeline", default=((), None))
_SPECIALIZATIONS = 8  # Programs kept for one plan, besides the general one.
_FOR_FREE = 2  # Of those. Compiling costs as much as many runs, so the others must earn a place:
_RUNS_TO_EARN_A_PLACE = 50  # by so many runs, which make up an eighth of the general program's.
_shape_of = operator.attrgetter("shape")


class Compiler:
    """Runs one plan on its arguments, and compiles it as need be.

    Its results are NumPy's arrays, unless it `leaves_on_gpu` those that were computed there.
    """

    def __init__(
        self, make_plan: Callable[[], Plan], config: ConfigProto, leaves_on_gpu: bool = False
    ) -> None:
        self.make_plan, self._config, self._leaves_on_gpu = make_plan, config, leaves_on_gpu
        self._programs: dict[tuple[Any, ...], Runnable] = {}  # By back end, pipeline and shapes.
        self._general: tuple[Hashable, Runnable] | None = None  # For any shapes.
        self._sightings: Counter[Hashable] = Counter()  # Of shapes that have no program yet.

    def __call__(self, arguments: Sequence[Array]) -> Sequence[Array]:
        key = Op.backend, _pipeline.get(), *map(_shape_of, arguments)
        return (self._programs.get(key) or self._program_for(key))(arguments)

    def _program_for(self, key: tuple[Any, ...]) -> Runnable:
        if sum(known[:2] == key[:2] for known in self._programs) >= _FOR_FREE:
            if self._sightings.total() >= _SPECIALIZATIONS * _RUNS_TO_EARN_A_PLACE:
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

    def compile(self, shapes: Shapes | None) -> Any:
        """Return what the last stage makes, for arguments of these shapes or, with None, of any."""
        plan = self.checked_plan(shapes)
        used_gpu = plan.uses_gpu  # Then its arguments may be there, whatever the passes remove.
        for rewrite in passes_for(plan):
            rewrite(plan)
        if used_gpu or plan.uses_gpu:
            return gpu().compile_plan(plan, _pipeline.get()[1], self._leaves_on_gpu)
        return (_pipeline.get()[1] or WarmingProgram)(plan)

    def checked_plan(self, shapes: Shapes | None) -> Plan:
        """Make the plan, and refuse one that lacks a device before any of it runs."""
        plan = self.make_plan()
        for parameter, shape in zip(plan.parameters, shapes or (), strict=False):
            plan.specs[parameter] = parameter.spec._replace(shape=shape)
        remote = plan.resources if isinstance(plan.resources, Remote) else None
        for operation in (s.operation for p in plan.walk() for s in p.steps if s.operation.device):
            try:
                is_offered = remote and remote.offers(operation.device)
                if not (is_offered or self._config.allow_soft_placement):
                    require_available(operation.device)
            except OpError as error:
                error.op = operation
                raise blame(str(operation), error, operation.location) from None
        return plan


def passes_for(plan: Plan) -> Iterator[Pass]:
    """The built-in passes run first, and again after each of the user's, to tidy up."""
    yield from BUILT_IN_PASSES
    for rewrite in _pipeline.get()[0]:
        yield from (rewrite, *BUILT_IN_PASSES)
    yield from plan.resources.passes if isinstance(plan.resources, Remote) else ()


def is_customized() -> bool:
    """Tell whether the user's passes or last stage apply now."""
    return _pipeline.get() != ((), None)


def rewriting(*passes: Pass) -> Binding[Pipeline]:
    """Within a `with` block, have sessions and functions apply `passes` after the built-in ones."""
    earlier, last_stage = _pipeline.get()
    return Binding(_pipeline, ((*earlier, *passes), last_stage))


def compiling(last_stage: LastStage) -> Binding[Pipeline]:
    """Within a `with` block, have sessions and functions run `last_stage(plan)`, not a `Program`.

    That takes a list with an array for each of `plan.parameters`, and returns one for its results.
    """
    return Binding(_pipeline, (_pipeline.get()[0], last_stage))


@runtime_checkable
class Remote(Protocol):
    """Resources that have further devices, and passes that reach those."""

    passes: Sequence[Pass]

    def offers(self, device: str) -> bool: ...
