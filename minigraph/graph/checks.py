"""What a session checks, besides running its graph."""

import functools
import itertools
import random
import warnings
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterable
from contextvars import ContextVar
from typing import Any

from minigraph.core import dtypes
from minigraph.core.errors import FailedPreconditionError, InvalidArgumentError, blame
from minigraph.core.op import Effect
from minigraph.core.resources import Loads
from minigraph.core.tensor import Tensor
from minigraph.graph.compiler import Compiler
from minigraph.graph.graph import Graph
from minigraph.graph.operation import Operation, ancestors
from minigraph.graph.plan import Plan
from minigraph.graph.statistics import StatisticsCheck
from minigraph.ops.handles import assign_op
from minigraph.ops.identity import placeholder_op
from minigraph.variables.collections import VariableTable

# A session's warning about a loop that builds ops where it means to run them.

_REPEATS_BEFORE_WARNING = 10

# `testing.evaluate`, and `check_gradients` through it, build and run as eager code does.
growth_is_intended: ContextVar[bool] = ContextVar("growth is intended", default=False)


class GrowthCheck:
    """Counts how often each line has added the same ops between two runs."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self.seen, self._warned = graph, len(graph.operations), False
        self._repeats: Counter[Any] = Counter()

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


def as_digraph(operations: Iterable[Operation], fed: Container[Any] = ()) -> Any:
    """Return the operations with an edge from each to its users, marked `control` or not."""
    import networkx

    digraph: Any = networkx.DiGraph()
    digraph.add_nodes_from(operations)
    for operation in list(digraph):
        producers = [getattr(x, "op", None) for x in operation.inputs if x not in fed]
        for sources, control in ((operation.control_inputs, True), (producers, False)):
            digraph.add_edges_from(
                [(s, operation) for s in sources if s in digraph], control=control
            )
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
    return "\n".join(
        [
            f"needs a value ({spec.dtype}, shape {spec.shape}) in feed_dict, because the fetch",
            *lines,
        ]
    )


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


def require_starts_in_order(graph: Graph, operations: set[Operation], ran: set[Operation]) -> None:
    """Refuse to run an op after an initial value that was made later, and that it would change."""
    variables = list(graph.store.part(VariableTable).by_key.values())
    if not graph.store.matches_eager_mode or any(v.initializer in operations for v in variables):
        return
    first: dict[Hashable, Operation] = {}
    for operation in sorted(operations - ran, key=lambda operation: -operation.number):
        if operation.op.effects & (Effect.WRITES | Effect.RANDOM):
            first |= dict.fromkeys(operation.state(), operation)
    involved = [v for v in variables if v.is_made_in_step or v.op in operations]
    for variable in [v for v in involved if v.initializer.op is assign_op]:
        for source in ancestors([variable.initial_value]):
            for early in filter(None, map(first.get, source.state())):
                if early.number <= source.number:
                    problem = (
                        f"its initial value comes after {early} ({early.location}), which changes "
                        "it, but a session computes it first. Make the variable before that op; or "
                        "give a random value as a function: Variable(lambda: random_normal(...))"
                    )
                    raise blame(repr(variable.name), ValueError(problem), variable.location)
    ran |= operations


class SessionChecks:
    """Looks for missing feeds, a growing graph and forgotten updates, and may shuffle the steps."""

    def __init__(self, graph: Graph, schedule_seed: int | None, loads: Loads) -> None:
        self._operations, self._schedule_seed = graph.operations, schedule_seed
        self._growth, self._statistics = GrowthCheck(graph), StatisticsCheck(graph)
        self._has_run: set[Compiler] = set()
        self._loads, self._assignments = loads, functools.cache(_assignments)
        self._graph, self._planned = graph, set[Operation]()

    def note_plan(self, plan: Plan) -> None:
        """Refuse a plan that lacks a feed, before any of it runs."""
        for operation in (step.operation for step in plan.steps if step.op is placeholder_op):
            error = InvalidArgumentError(describe_need(plan, operation))
            error.op = operation
            raise blame(str(operation), error, operation.location)
        operations = {step.operation for each in plan.walk() for step in each.steps}
        require_starts_in_order(self._graph, operations, self._planned)
        if self._schedule_seed is not None:
            shuffle_steps(plan, self._schedule_seed)

    def note_run(self, compiler: Compiler, fed: list[Tensor], arrays: list[Any]) -> None:
        if len(self._operations) != self._growth.seen:
            self._growth.note_new_ops()
        if self._loads:
            self._refuse_wiping(self._assignments(compiler))
        if compiler not in self._has_run or self._statistics.has_suspects:
            self._has_run.add(compiler)
            pairs = zip(fed, arrays, strict=True)
            flags = {x: array for x, array in pairs if x.dtype is dtypes.bool and array.size == 1}
            self._statistics.note_run(compiler.make_plan, flags)

    def _refuse_wiping(self, assignments: set[Operation]) -> None:
        """To initialize loaded weights is a fresh start only after use, and with nothing new."""
        for initializers, was_used in list(self._loads.items()):
            if not initializers <= assignments:
                self._loads[initializers] = True
            elif was_used and not assignments.difference(*map(self._assignments, self._has_run)):
                del self._loads[initializers]
            else:
                problem = (
                    "it would overwrite the weights that were loaded. Run it before loading, or "
                    "set only the rest, as with variables_initializer(optimizer.variables())"
                )
                raise blame("The initializer", FailedPreconditionError(problem))


def _assignments(compiler: Compiler) -> set[Operation]:
    return {step.operation for step in compiler.make_plan().steps if step.op is assign_op}
