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
from minigraph.core.spec import either
from minigraph.core.store import GraphKeys
from minigraph.core.tensor import Operand
from minigraph.debug.watching import Site, Watching, watch_plan
from minigraph.eager.switching import eager_mode_of
from minigraph.graph.compiler import rewriting
from minigraph.graph.graph import Graph
from minigraph.graph.operation import Operation
from minigraph.graph.session import Session
from minigraph.ops.identity import placeholder
from minigraph.variables.state import global_variables, local_variables, variables_initializer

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


def compare_modes(
    make_step: Callable[[], Callable[..., Any]], batches: Iterable[Any], seed: int = 0
) -> Comparison:
    """Run `step(*batch)` for each batch in both modes, and compare its results and the variables.

    `make_step()` makes the model and returns `step`. It is called once for each mode, in a new
    graph with the random seed `seed`. The session runs only what `step` returns.
    """
    batches = [_as_arrays(batch) for batch in batches]
    if not batches:
        raise blame("compare_modes", ValueError("needs at least one batch; () is one with no data"))
    eagerly, in_session = _EagerRun(make_step, seed), _SessionRun(make_step, seed, batches)
    with in_session.session:
        for number, batch in enumerate(batches):
            results = eagerly.take_step(batch), in_session.take_step(batch)
            variable = _first_different_variable(eagerly.variables(), in_session.variables())
            if variable or list(map(_digest, results[0])) != list(map(_digest, results[1])):
                return _report(number, variable, _first_different_op(eagerly.log, in_session.log))
            eagerly.log.clear()
            in_session.log.clear()
    return Comparison()


def _as_arrays(batch: Any) -> list[Any]:
    """A tuple or a list holds one value for each parameter of the step. A dict stays a dict."""
    return [
        {key: to_array(x) for key, x in value.items()}
        if isinstance(value, dict)
        else to_array(value)
        for value in (batch if isinstance(batch, (tuple, list)) else [batch])
    ]


# The two runs


class _Event(NamedTuple):
    site: Site
    digest: tuple[Any, ...]
    variable: str | None


def _digest(value: Any) -> Any:
    if not isinstance(value, (np.ndarray, np.generic)):
        return None
    return value.dtype, value.shape, zlib.crc32(value.tobytes())


class _Run:
    def __init__(self, seed: int) -> None:
        self.graph, self.log = Graph(), list[_Event]()
        self.graph.seed = seed

    def watch(self, site: Site, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        cells = [x for x in inputs if isinstance(x, Cell)]
        if site.op.effects & Effect.WRITES:
            outputs = [cell.peek() for cell in cells]
        self.log.append(
            _Event(site, tuple(map(_digest, outputs)), cells[0].name if cells else None)
        )


def _variables_by_key() -> dict[str, tuple[Any, Any]]:
    return {v.checkpoint_key: (v, v.eval()) for v in global_variables() + local_variables()}


class _EagerRun(_Run):
    def __init__(self, make_step: Callable[[], Any], seed: int) -> None:
        super().__init__(seed)
        self._mode, self._watching = eager_mode_of(self.graph), Watching(self.watch)
        self._pass = functools.partial(watch_plan, self.watch)  # The step may be a `function`.
        with use_mode(self._mode), self._watching.at_the_bottom():
            self._step = make_step()

    def take_step(self, batch: list[Any]) -> list[Any]:
        with use_mode(self._mode), self._watching.at_the_bottom(), rewriting(self._pass):
            results = self._step(*nest.map_structure(self._mode.constant, batch))
            return [np.asarray(x) for x in flatten_parts(results) if isinstance(x, Operand)]

    def variables(self) -> dict[str, tuple[Any, Any]]:
        with use_mode(self._mode):
            return _variables_by_key()


class _SessionRun(_Run):
    def __init__(self, make_step: Callable[[], Any], seed: int, batches: list[Any]) -> None:
        super().__init__(seed)
        self.session, self._pass = (
            Session(graph=self.graph),
            functools.partial(watch_plan, self.watch),
        )
        with self.graph.as_default(), rewriting(self._pass):
            self._inputs = [
                placeholder(arrays[0].dtype, functools.reduce(either, [x.shape for x in arrays]))
                for arrays in zip(*map(nest.flatten, batches), strict=True)
            ]
            results = make_step()(*nest.pack_sequence_as(batches[0], self._inputs))
            self.session.run(variables_initializer(global_variables() + local_variables()))
        self._fetches = [x for x in flatten_parts(results) if isinstance(x, (Operand, Operation))]

    def take_step(self, batch: list[Any]) -> list[Any]:
        feeds = dict(zip(self._inputs, nest.flatten(batch), strict=True))
        with rewriting(self._pass):
            values = self.session.run(self._fetches, feeds)
        updates = self.graph.get_collection(GraphKeys.UPDATE_OPS)  # Eager mode has none to return.
        pairs = zip(self._fetches, values, strict=True)
        return [value for x, value in pairs if value is not None and x not in updates]

    def variables(self) -> dict[str, tuple[Any, Any]]:
        with self.graph.as_default(), self.session.as_default():
            return _variables_by_key()


# Finding the culprit


def _first_different_variable(
    eagerly: dict[str, Any], in_session: dict[str, Any]
) -> tuple[Any, str] | None:
    for key, (variable, _) in (in_session | eagerly).items():
        if key not in eagerly or key not in in_session:
            return variable, _ONLY_EAGERLY if key in eagerly else "exists only in the graph"
        if _digest(eagerly[key][1]) != _digest(in_session[key][1]):
            return variable, "ends with different values"
    return None


def _first_different_op(eagerly: list[_Event], in_session: list[_Event]) -> tuple[Site, str] | None:
    """A plan leaves ops out, so the logs are matched by each op's site, and not by position."""
    eager_digests: dict[Site, list[Any]] = defaultdict(list)
    session_digests: dict[Site, list[Any]] = defaultdict(list)
    for log, digests in ((eagerly, eager_digests), (in_session, session_digests)):
        for event in log:
            digests[event.site].append(event.digest)
    for site, digest, variable in eagerly:
        ours, theirs = eager_digests[site], session_digests[site]
        if digest in theirs:
            continue
        if any(other not in ours for other in theirs):
            return site, "gives different values" + (f" for {variable!r}" if variable else "")
        if site.op.effects & Effect.WRITES and len(theirs) < len(ours):
            return site, (
                f"writes {variable!r} eagerly, but the session never runs it; return it from the "
                "step, or wait for it with control_dependencies"
            )
    return None


def _report(step: int, variable: tuple[Any, str] | None, op: tuple[Site, str] | None) -> Comparison:
    key = variable[0].checkpoint_key if variable else None
    if op and not (variable and variable[1] == _ONLY_EAGERLY):  # Its first write is no culprit.
        return Comparison(step, op[0].op.name, key, op[0].location, f"{op[0]} {op[1]}")
    if variable:
        return Comparison(step, None, key, variable[0].location, f"{key!r} {variable[1]}")
    return Comparison(step, problem="the results differ, although no op that both ran does")
