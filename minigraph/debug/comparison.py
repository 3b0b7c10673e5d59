"""Running one step eagerly and in a session, side by side, to find where they part."""

import functools
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

import minigraph as mg
from minigraph import nest
from minigraph.core.arrays import to_array
from minigraph.core.errors import Location
from minigraph.core.resources import Cell
from minigraph.core.slices import flatten_parts
from minigraph.core.spec import either
from minigraph.core.tensor import Operand
from minigraph.debug.watching import Held, Site, Watching, watch_plan
from minigraph.eager.switching import eager_mode_of
from minigraph.extend import Array, Effect, blame, rewriting, use_mode

MakeStep = Callable[[], Callable[..., Any]]
Batch = list[Array | dict[str, Array]]  # One value for each parameter of the step.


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
    for_eager_mode, graph = mg.Graph(), mg.Graph()
    for_eager_mode.seed = graph.seed = seed
    with mg.Session(graph=graph) as session:
        runs = _eagerly(make_step, for_eager_mode, batches), _fed(make_step, session, batches)
        for number, logs in enumerate(zip(*runs, strict=True)):
            if not (comparison := _compare(number, *logs)):
                return comparison
    return Comparison()


def _as_arrays(batch: Any) -> Batch:
    values = batch if isinstance(batch, (tuple, list)) else [batch]
    return [{k: to_array(x[k]) for k in x} if isinstance(x, dict) else to_array(x) for x in values]


# The two runs. Each yields its log after every step.

_Digest = tuple[str, tuple[int, ...], int] | None  # An array's dtype, shape and checksum.


def _digest(x: Array | Cell | None) -> _Digest:
    if not isinstance(x, (np.ndarray, np.generic)):
        return None
    content = repr(x.tolist()).encode() if x.dtype == object else x.tobytes()  # Not addresses.
    return x.dtype.str, x.shape, zlib.crc32(content)


class _Log:
    """What each op gave in one mode's latest step, and how that step ended."""

    def __init__(self) -> None:
        self._running: list[tuple[Site, list[_Digest], str | None]] = []
        self.watch_plan = functools.partial(watch_plan, self.watch)

    def watch(self, site: Site, inputs: Held, outputs: Held) -> None:
        """Note an op's outputs, or of a write the variables' new values, and its variable."""
        cells = [x for x in inputs if isinstance(x, Cell)]
        if site.op.effects & Effect.WRITES:
            outputs = [cell.peek() for cell in cells]
        self._running.append((site, [*map(_digest, outputs)], cells[0].name if cells else None))

    def end_step(self, results: Held) -> None:
        self.events, self._running = self._running, []
        self.results = list(map(_digest, results))
        self.variables = {v.checkpoint_key: v for v in mg.global_variables() + mg.local_variables()}
        self.values = {key: _digest(variable.eval()) for key, variable in self.variables.items()}
        self.by_site = defaultdict(list)
        for site, outputs, _ in self.events:
            self.by_site[site].append(outputs)


def _eagerly(make_step: MakeStep, graph: mg.Graph, batches: list[Batch]) -> Iterator[_Log]:
    mode, log = eager_mode_of(graph), _Log()
    watching = Watching(log.watch)
    with use_mode(mode), watching.at_the_bottom():
        step = make_step()
    for batch in batches:
        with use_mode(mode):
            with watching.at_the_bottom(), rewriting(log.watch_plan):  # It may be a `function`.
                results = flatten_parts(step(*nest.map_structure(mode.constant, batch)))
                arrays = [np.asarray(x) for x in results if isinstance(x, Operand)]
            log.end_step(arrays)
        yield log


def _fed(make_step: MakeStep, session: mg.Session, batches: list[Batch]) -> Iterator[_Log]:
    log = _Log()
    inputs = [
        mg.placeholder(arrays[0].dtype, functools.reduce(either, [x.shape for x in arrays]))
        for arrays in zip(*map(nest.flatten, batches), strict=True)
    ]
    with rewriting(log.watch_plan):
        results = make_step()(*nest.pack_sequence_as(batches[0], inputs))
        session.run(mg.variables_initializer(mg.global_variables() + mg.local_variables()))
    fetches = [x for x in flatten_parts(results) if isinstance(x, (Operand, mg.Operation))]
    updates = mg.get_collection(mg.GraphKeys.UPDATE_OPS)  # Eager mode has none to return.
    for batch in batches:
        with rewriting(log.watch_plan):
            values = session.run(fetches, dict(zip(inputs, nest.flatten(batch), strict=True)))
        pairs = zip(fetches, values, strict=True)
        log.end_step([value for x, value in pairs if value is not None and x not in updates])
        yield log


# Finding the culprit


def _compare(step: int, eagerly: _Log, in_session: _Log) -> Comparison:
    ours, theirs = eagerly.values, in_session.values
    key = next((key for key in theirs | ours if ours.get(key) != theirs.get(key)), None)
    if key is None and eagerly.results == in_session.results:
        return Comparison()
    site, fault = _first_different_op(eagerly, in_session)
    if site and (key is None or key in theirs):  # The first write to a new variable is no culprit.
        return Comparison(step, site.op.name, key, site.location, f"{site} {fault}")
    if key is None:
        return Comparison(step, problem="the results differ, although no op that both ran does")
    problem = "ends with different values" if key in ours else "exists only in the graph"
    if key not in theirs:
        problem = "exists only eagerly, where each step makes its variables anew; "
        problem += "make them outside the step, or use make_template"
    location = (in_session.variables | eagerly.variables)[key].location
    return Comparison(step, None, key, location, f"{key!r} {problem}")


def _first_different_op(eagerly: _Log, in_session: _Log) -> tuple[Site | None, str]:
    """A plan leaves ops out, so the logs are matched by each op's site, and not by position."""
    for site, outputs, variable in eagerly.events:
        ours, theirs = eagerly.by_site[site], in_session.by_site[site]
        if outputs in theirs:
            continue
        if any(other not in ours for other in theirs):
            return site, "gives different values" + (f" for {variable!r}" if variable else "")
        if site.op.effects & Effect.WRITES and len(theirs) < len(ours):
            fix = "return it from the step, or wait for it with control_dependencies"
            return site, f"writes {variable!r} eagerly, but the session never runs it; {fix}"
    return None, ""
