"""What a session checks, besides running its graph."""

import functools
import itertools
import random
import warnings
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterable
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from minigraph.core import dtypes
from minigraph.core.errors import FailedPreconditionError, InvalidArgumentError, blame
from minigraph.core.op import Effect
from minigraph.core.resources import Loads, Resources
from minigraph.core.spec import Array
from minigraph.core.tensor import Tensor
from minigraph.graph.compiler import Compiler
from minigraph.graph.graph import Graph
from minigraph.graph.operation import Operation, State, ancestors
from minigraph.graph.plan import Plan
from minigraph.graph.statistics import StatisticsCheck
from minigraph.ops.handles import assign_op, new_handle
from minigraph.ops.identity import placeholder_op
from minigraph.ops.random import stream_for
from minigraph.variables.collections import VariableTable
from minigraph.variables.variable import Variable

# A session's warning about a loop that builds ops where it means to run them.

_REPEATS_BEFORE_WARNING = 10

# `testing.evaluate`, and `check_gradients` through it, build and run as eager code does.
growth_is_intended: ContextVar[bool] = ContextVar("growth is intended", default=False)


class GrowthCheck:
    """Counts how often each line has added the same ops between two runs."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self.seen, self._warned = graph, len(graph.operations), False
        self._repeats: Counter[Hashable] = Counter()

    def note_new_ops(self) -> None:
        added, types = self._graph.operations[self.seen :], defaultdict(list)
        self.seen += len(added)
        for operation in [] if self._warned else added:
            types[operation.location].append(operation.type)
        for location, names in types.items():
            self._repeats[key := (location, *names)] += 1
            if self._repeats[key] >= _REPEATS_BEFORE_WARNING and not growth_is_intended.get():
                self._warned = True
                message = (
                    f"this line keeps adding ops ({names[-1]}) between runs, so the graph grows "
                    "and may be compiled anew. Build them once, before the loop, and feed "
                    f"what changes through a placeholder\n  at {location}"
                )
                return warnings.warn_explicit(message, UserWarning, *location)


# Questions about paths in a graph, answered by networkx. A plain run never imports it.

_LONGEST_CHAIN_SHOWN = 24


def as_digraph(operations: Iterable[Operation], fed: Container[Tensor] = ()) -> Any:
    """Return the operations with an edge from each to its users, marked `control` or not."""
    import networkx

    digraph: Any = networkx.DiGraph()
    digraph.add_nodes_from(operations)
    for operation in list(digraph):
        producers = [getattr(x, "op", None) for x in operation.inputs if x not in fed]
        for sources, control in ((operation.control_inputs, True), (producers, False)):
            edges = [(source, operation) for source in sources if source in digraph]
            digraph.add_edges_from(edges, control=control)
    return digraph


def describe_need(plan: Plan, placeholder: Operation) -> str:
    """Say that a placeholder was not fed, and by which chain of ops a fetch needs it."""
    import networkx

    digraph = as_digraph([step.operation for step in plan.steps], set(plan.parameters))
    distances = networkx.single_source_shortest_path_length(digraph, placeholder)
    fetch = next(operation for operation in distances if operation in plan.fetched)
    chain = networkx.shortest_path(digraph, placeholder, fetch)[::-1]
    lines = [f"    {fetch.name}"]
    for user, source in itertools.pairwise(chain):
        edge = "waits for (control edge)" if digraph[source][user]["control"] else "uses"
        lines.append(f"    {edge} {source.name}")
    if len(lines) > _LONGEST_CHAIN_SHOWN:  # The control edges are the ones that surprise.
        half = _LONGEST_CHAIN_SHOWN // 2
        middle = [line for line in lines[half:-half] if "(control edge)" in line][:half]
        lines[half:-half] = ["    ...", *middle, "    ..."] if middle else ["    ..."]
    spec = placeholder.output.spec
    need = f"needs a value ({spec.dtype}, shape {spec.shape}) in feed_dict, because the fetch"
    return "\n".join([need, *lines])


# Running a plan in another valid order, to show what depends on the order of creation.


def shuffle_steps(plan: Plan, seed: int) -> None:
    """Order the steps at random, within their data and control edges. Draws keep their order."""
    import networkx

    generator = random.Random(seed)
    for each in plan.walk():
        steps = {step.operation: step for step in each.steps}
        digraph = as_digraph(steps, set(each.parameters))
        digraph.add_edges_from(itertools.pairwise(o for o in steps if o.effects & Effect.RANDOM))
        priorities = {operation: generator.random() for operation in steps}
        order = networkx.lexicographical_topological_sort(digraph, priorities.__getitem__)
        each.steps = [steps[operation] for operation in order]


# An initializer runs before the first step, where eager mode may make its variable amid that step.


class _Stream(NamedTuple):
    generator: "np.random.Generator"
    state: Any  # From before the initializer.
    draws: set[Operation]  # The initializer's.


class LateStarts:
    """Finds the initial values that a run must compute again, each in its place among the ops.

    One is *late* if the run has a write or a seeded draw that comes before it, and changes it. A
    value that the program has already used, read or loaded stays as it is.
    """

    def __init__(self, graph: Graph) -> None:
        self._table, self._ran = graph.store.part(VariableTable), set[Operation]()
        # The handles and streams behind each initial value, with the number of the last op on each.
        self._needs: dict[Variable, dict[State, int]] = {}
        self._streams: dict[State, _Stream] = {}
        self._again: set[Operation] = set()

    def note_initializers(self, operations: set[Operation], resources: Resources) -> bool:
        """Prepare for the initializers among a run's `operations`. Tell whether there are any."""
        first = operations - self._again
        started = [v for v in list(self._table.by_key.values()) if v.initializer in first]
        if any(variable.initializer in self._ran for variable in started):  # It starts afresh.
            self._ran.clear()
        for variable in (v for v in started if v.initializer.op is assign_op):
            resources.used.discard(variable.anchor)
            first -= set(sources := ancestors([variable.initial_value]))
            uses = [(key, source) for source in sources for key in source.state()]
            if any(isinstance(key, Tensor) or isinstance(key[1], int | None) for key, _ in uses):
                self._needs[variable] = {key: source.number for key, source in uses}
                for key, draw in uses:
                    if isinstance(key, tuple):
                        generator = stream_for(key[0].name, key[1], resources)
                        fresh = _Stream(generator, generator.bit_generator.state, set())
                        self._streams.setdefault(key, fresh).draws.add(draw)
        self._ran.update(first if started else ())
        return bool(started)

    def note_step(self, operations: set[Operation], resources: Resources) -> list[Operation]:
        """Return what this run must do besides its own `operations`."""
        late = self._find_late(operations - self._ran, resources.used) if self._needs else []
        self._again = {variable.initializer for variable in late}
        joining, spent = list(self._again), {key for v in late for key in self._needs[v]}
        for stream in filter(None, map(self._streams.get, spent)):
            stream.generator.bit_generator.state = stream.state
            joining += stream.draws
        resources.used.update(
            operation.output for operation in operations if operation.op is new_handle
        )
        self._ran |= operations
        spent = spent.union(*[o.state() for o in operations if o.op.effects & Effect.RANDOM])
        self._streams = {key: each for key, each in self._streams.items() if key not in spent}
        self._needs = {v: each for v, each in self._needs.items() if spent.isdisjoint(each)}
        return joining

    def _find_late(self, operations: set[Operation], used: set[Tensor]) -> list[Variable]:
        first: dict[State, Operation] = {}  # To change each handle or stream.
        for operation in sorted(operations, key=lambda operation: -operation.number):
            if operation.op.effects & (Effect.WRITES | Effect.RANDOM):
                first |= dict.fromkeys(operation.state(), operation)
        late = []
        for variable, needs in self._needs.items():
            early = [first[x] for x in needs if x in first and first[x].number <= needs[x]]
            if early and used.isdisjoint([variable.anchor, *needs]):
                if any(o.effects & Effect.WRITES for o in ancestors([variable.initial_value])):
                    problem = (
                        f"its initial value waits for {early[0]}, which the initializer and this "
                        "run would both do. Make the variable before that op"
                    )
                    raise blame(repr(variable.name), ValueError(problem), variable.location)
                late.append(variable)
                first[variable.anchor] = variable.initializer  # Its copies are late too.
        return late


class SessionChecks:
    """Looks for missing feeds, a growing graph and forgotten updates, and may shuffle the steps."""

    def __init__(self, graph: Graph, schedule_seed: int | None, loads: Loads) -> None:
        self._graph, self._schedule_seed, self._loads = graph, schedule_seed, loads
        self._growth, self._statistics = GrowthCheck(graph), StatisticsCheck(graph)
        self._starts = LateStarts(graph)
        self._settled: set[Compiler] = set()  # Those whose further runs can hold no surprise.
        self._assigned: set[Operation] = set()
        self._contents = functools.cache(_contents)

    def note_plan(self, plan: Plan) -> None:
        """Refuse a plan that lacks a feed, before any of it runs."""
        for operation in (step.operation for step in plan.steps if step.op is placeholder_op):
            error = InvalidArgumentError(describe_need(plan, operation))
            error.op = operation
            raise blame(str(operation), error, operation.location)
        if self._schedule_seed is not None:
            shuffle_steps(plan, self._schedule_seed)

    def note_run(
        self, compiler: Compiler, fed: list[Tensor], arrays: list[Array]
    ) -> list[Operation]:
        """Check a run that is about to begin. Return any ops that must join it, just this once."""
        if len(self._graph.operations) != self._growth.seen:
            self._growth.note_new_ops()
        if compiler in self._settled and not (self._loads or self._statistics.has_suspects):
            return []
        operations, resources = self._contents(compiler)
        self._refuse_wiping(operations)
        pairs = zip(fed, arrays, strict=True)
        flags = {x: array for x, array in pairs if x.dtype is dtypes.bool and array.size == 1}
        self._statistics.note_run(compiler.make_plan, flags)
        if compiler in self._settled:
            return []
        self._assigned |= {operation for operation in operations if operation.op is assign_op}
        agrees = self._graph.store.matches_eager_mode
        if agrees and self._starts.note_initializers(operations, resources):
            self._settled.clear()
            return []
        joining = self._starts.note_step(operations, resources) if agrees else []
        self._settled.add(compiler)
        return joining

    def _refuse_wiping(self, operations: set[Operation]) -> None:
        """To initialize loaded weights is a fresh start only after use, and with nothing new."""
        for initializers, was_used in list(self._loads.items()):
            if not initializers <= operations:
                if not (was_used or operations.isdisjoint(o.input.op for o in initializers)):
                    self._loads[initializers] = initializers.isdisjoint(operations)
            elif was_used and all(
                o in self._assigned for o in operations - initializers if o.op is assign_op
            ):
                del self._loads[initializers]
            else:
                problem = (
                    "it would wipe the values that were loaded; run it first, or set only the "
                    "rest, as with variables_initializer(optimizer.variables())"
                )
                raise blame("The initializer", FailedPreconditionError(problem))


def _contents(compiler: Compiler) -> tuple[set[Operation], Resources]:
    plan = compiler.make_plan()
    return {step.operation for each in plan.walk() for step in each.steps}, plan.resources
