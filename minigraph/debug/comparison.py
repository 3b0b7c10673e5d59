"""Running one step eagerly and in a session, side by side, to find where they part."""

import functools
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from minigraph import nest
from minigraph.core.arrays import to_array
from minigraph.core.errors import Location, blame
from minigraph.core.mode import use_mode
from minigraph.core.op import Effect
from minigraph.core.resources import Cell
from minigraph.core.slices import flatten_parts
from minigraph.core.spec import Array, either
from minigraph.core.store import GraphKeys
from minigraph.core.tensor import Operand
from minigraph.debug.watching import Held, Site, Watching, watch_plan
from minigraph.eager.switching import eager_mode_of
from minigraph.graph.compiler import rewriting
from minigraph.graph.graph import Graph
from minigraph.graph.operation import Operation
from minigraph.graph.session import Session
from minigraph.ops.identity import placeholder
from minigraph.variables.state import global_variables, local_variables, variables_initializer
from minigraph.variables.variable import Variable

MakeStep = Callable[[], Callable[..., Any]]
Batch = list[Array | dict[str, Array]]  # One value for each parameter of the step.
_ONLY_EAGERLY = (
    "exists only eagerly, where each step makes its variables anew; "
    "make them outside the step, or use make_template"
)


@dataclass(frozen=True, repr=False)
class Comparison:
    """True if the modes agree. Otherwise, where they first differ; steps count from zero."""

    step: int | None = None
    op: str | None = None  # The type of the first op that differs, if one could be singled out.
    variable: str | None = None  # The first variable that differs, if any does.
    location: Location | None = None  # The user's line for that op, or else for that variable.
    problem: str = ""

    def __bool__(self) -> bool:
        return self.step is None

    def __repr__(self) -> str:
        if self:
            return "eager mode and the session agree, bit for bit"
        place = f"\n  at {self.location}" if self.location else ""
        return f"the modes differ in step {self.step}: {self.problem}{place}"


def compare_modes(make_step: MakeStep, batches: Iterable[Any], seed: int = 0) -> Comparison:
    """Run `step(*batch)` for each batch in both modes, and compare its results and the variables.

    `make_step()` makes the model and returns `step`. It is called once for each mode, in a new
    graph with the random seed `seed`. The session runs only what `step` returns.
    """
    batches = [_as_arrays(batch) for batch in batches]
    if not batches:
        raise blame("compare_modes", ValueError("needs at least one batch; () is one with no data"))
    graphs = Graph(), Graph()
    for graph in graphs:
        graph.seed = seed
    eager_step = _eagerly(make_step, graphs[0])
    with Session(graph=graphs[1]) as session:
        session_step = _in_session(make_step, session, batches)
        for number, batch in enumerate(batches):
            if not (comparison := _compare(number, eager_step(batch), session_step(batch))):
                return comparison
    return Comparison()


def _as_arrays(batch: Any) -> Batch:
    return [
        {key: to_array(x) for key, x in value.items()}
        if isinstance(value, dict)
        else to_array(value)
        for value in (batch if isinstance(batch, (tuple, list)) else [batch])
    ]


# The two runs. Each gives a function that takes one step, and returns its outcome.

_Digest = tuple[str, tuple[int, ...], int] | None  # An array's dtype, shape and checksum.


class _Event(NamedTuple):
    site: Site
    outputs: list[_Digest]  # Of a write, the variables' new values.
    variable: str | None


class _Outcome(NamedTuple):
    results: list[_Digest]
    variables: dict[str, tuple[Variable, _Digest]]  # By checkpoint key.
    events: list[_Event]


class _Log:
    def __init__(self) -> None:
        self._events: list[_Event] = []
        self.watch_plan = functools.partial(watch_plan, self.watch)

    def watch(self, site: Site, inputs: Held, outputs: Held) -> None:
        cells = [x for x in inputs if isinstance(x, Cell)]
        if site.op.effects & Effect.WRITES:
            outputs = [cell.peek() for cell in cells]
        self._events.append(_Event(site, _digests(outputs), cells[0].name if cells else None))

    def end_step(self, results: Held) -> _Outcome:
        events, self._events = self._events, []
        variables = global_variables() + local_variables()
        pairs = zip(variables, _digests(v.eval() for v in variables), strict=True)
        return _Outcome(_digests(results), {v.checkpoint_key: (v, x) for v, x in pairs}, events)


def _digests(values: Iterable[Array | Cell | None]) -> list[_Digest]:
    arrays = (x if isinstance(x, (np.ndarray, np.generic)) else None for x in values)
    return [None if x is None else (x.dtype.str, x.shape, zlib.crc32(x.tobytes())) for x in arrays]


def _eagerly(make_step: MakeStep, graph: Graph) -> Callable[[Batch], _Outcome]:
    mode, log = eager_mode_of(graph), _Log()
    watching = Watching(log.watch)
    with use_mode(mode), watching.at_the_bottom():
        step = make_step()

    def take_step(batch: Batch) -> _Outcome:
        with use_mode(mode):
            with watching.at_the_bottom(), rewriting(log.watch_plan):  # It may be a `function`.
                results = flatten_parts(step(*nest.map_structure(mode.constant, batch)))
                arrays = [np.asarray(x) for x in results if isinstance(x, Operand)]
            return log.end_step(arrays)

    return take_step


def _in_session(
    make_step: MakeStep, session: Session, batches: Sequence[Batch]
) -> Callable[[Batch], _Outcome]:
    log = _Log()
    inputs = [
        placeholder(arrays[0].dtype, functools.reduce(either, [x.shape for x in arrays]))
        for arrays in zip(*map(nest.flatten, batches), strict=True)
    ]
    with rewriting(log.watch_plan):
        results = make_step()(*nest.pack_sequence_as(batches[0], inputs))
        session.run(variables_initializer(global_variables() + local_variables()))
    fetches = [x for x in flatten_parts(results) if isinstance(x, (Operand, Operation))]
    updates = session.graph.get_collection(GraphKeys.UPDATE_OPS)  # Eager mode has none to return.

    def take_step(batch: Batch) -> _Outcome:
        with rewriting(log.watch_plan):
            values = session.run(fetches, dict(zip(inputs, nest.flatten(batch), strict=True)))
        pairs = zip(fetches, values, strict=True)
        return log.end_step([value for x, value in pairs if value is not None and x not in updates])

    return take_step


# Finding the culprit


def _compare(step: int, eagerly: _Outcome, in_session: _Outcome) -> Comparison:
    variable, problem = _first_different_variable(eagerly, in_session)
    if variable is None and eagerly.results == in_session.results:
        return Comparison()
    key = None if variable is None else variable.checkpoint_key
    site, fault = _first_different_op(eagerly.events, in_session.events)
    if site and problem != _ONLY_EAGERLY:  # The first write to such a variable is no culprit.
        return Comparison(step, site.op.name, key, site.location, f"{site} {fault}")
    if variable is not None:
        return Comparison(step, None, key, variable.location, f"{key!r} {problem}")
    return Comparison(step, problem="the results differ, although no op that both ran does")


def _first_different_variable(ours: _Outcome, theirs: _Outcome) -> tuple[Variable | None, str]:
    eagerly, in_session = ours.variables, theirs.variables
    for key, (variable, _) in (in_session | eagerly).items():
        if key not in eagerly or key not in in_session:
            return variable, _ONLY_EAGERLY if key in eagerly else "exists only in the graph"
        if eagerly[key][1] != in_session[key][1]:
            return variable, "ends with different values"
    return None, ""


def _first_different_op(eagerly: list[_Event], in_session: list[_Event]) -> tuple[Site | None, str]:
    """A plan leaves ops out, so the logs are matched by each op's site, and not by position."""
    eager_outputs, session_outputs = _by_site(eagerly), _by_site(in_session)
    for site, outputs, variable in eagerly:
        ours, theirs = eager_outputs[site], session_outputs[site]
        if outputs in theirs:
            continue
        if any(other not in ours for other in theirs):
            return site, "gives different values" + (f" for {variable!r}" if variable else "")
        if site.op.effects & Effect.WRITES and len(theirs) < len(ours):
            return site, (
                f"writes {variable!r} eagerly, but the session never runs it; return it from the "
                "step, or wait for it with control_dependencies"
            )
    return None, ""


def _by_site(events: list[_Event]) -> dict[Site, list[list[_Digest]]]:
    outputs = defaultdict(list)
    for event in events:
        outputs[event.site].append(event.outputs)
    return outputs
