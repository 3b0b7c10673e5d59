"""What a session checks, besides running its graph."""

import itertools
import random
import warnings
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from contextvars import ContextVar
from typing import Any

from minigraph.core import dtypes
from minigraph.core.errors import InvalidArgumentError, blame, user_location
from minigraph.core.op import Effect
from minigraph.core.resources import Cell
from minigraph.core.store import Listener
from minigraph.core.tensor import Tensor
from minigraph.graph.compiler import Compiler
from minigraph.graph.control_flow.cond import cond_op
from minigraph.graph.graph import Graph
from minigraph.graph.operation import Operation
from minigraph.graph.plan import Plan
from minigraph.ops.control_flow import as_condition
from minigraph.ops.handles import moving_average_op, read_op
from minigraph.ops.identity import const, placeholder_op, with_default_op
from minigraph.ops.normalization import normalize_by_batch, normalize_by_statistics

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


# A session's warning about batch norm's moving statistics that training has left behind.


class StatisticsCheck:
    """Notes the statistics that a training plan skips, and warns if they are used or saved new."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._seen, self._warned = graph, 0, False
        self._updates: dict[Operation, Operation] = {}  # Each with its `BatchNorm` op.
        # While an array is held here, any write or restore must give the cell another.
        self._skipped: dict[Tensor, tuple[Cell, Any, Operation]] = {}
        self._examined: set[Any] = set()  # Plans, each with the values of its flags.
        self.has_suspects = False  # Only then need a repeated run be noted.

    def note_run(self, make_plan: Callable[[], Plan], flags: dict[Tensor, Any]) -> None:
        """Examine a plan once for each setting of its boolean feeds."""
        if (key := (make_plan, *map(bool, flags.values()))) not in self._examined:
            if self._examine(make_plan, flags):
                self._examined.clear()
            self._examined.add(key)
            self.has_suspects = bool(self._skipped) and not self._warned

    def _examine(self, make_plan: Callable[[], Plan], feeds: dict[Tensor, Any]) -> bool:
        """Return whether more statistics are now suspect, so that older plans need a new look."""
        added = self._graph.operations[self._seen :]
        self._seen += len(added)
        self._updates |= {o: source for o in added if (source := normalization_behind(o))}
        if self._warned or not self._updates:
            return False
        plan, suspects = make_plan(), len(self._skipped)
        running = dict.fromkeys(_certain_to_run(plan, feeds))
        if any(operation.op is normalize_by_statistics for operation in running):
            for operation in running:
                if operation.op is read_op and operation.input in self._skipped:
                    self._warn_if_new(operation.input, "inference reads")
        if any(operation.effects & Effect.WRITES for operation in running):
            trained = {step.operation.gradient_of for each in plan.walk() for step in each.steps}
            for update, source in self._updates.items():
                if source in running and source in trained and update not in running:
                    cell = update.input.op.attributes["declaration"].cell_in(plan.resources)
                    self._skipped.setdefault(update.input, (cell, cell.peek(), source))
                    self._graph.store.part(_Suspicious).add(self, self._graph)
        return len(self._skipped) > suspects

    def _warn_if_new(self, handle: Tensor, subject: str) -> None:
        cell, _, source = self._skipped[handle]
        layer = [(cell, array) for cell, array, other in self._skipped.values() if other is source]
        # Values other than zeros and ones were restored or chosen, so they may well be right.
        if (
            not self._warned
            and all(array is not None and _still_holds(cell, array) for cell, array in layer)
            and all((array == 0).all() or (array == 1).all() for _, array in layer)
        ):
            self._warned = True
            message = (
                f"{subject} {cell.name!r}, which was never updated "
                "although its layer was trained. Run get_collection(GraphKeys.UPDATE_OPS) with "
                f"the training op\n  the layer was called at {source.location}"
            )
            warnings.warn_explicit(message, UserWarning, *user_location())


class _Suspicious(Listener):
    """The checks of a graph's sessions that have skipped statistics."""

    def __init__(self) -> None:
        self._checks: weakref.WeakSet[StatisticsCheck] = weakref.WeakSet()

    def add(self, check: StatisticsCheck, graph: Graph) -> None:
        self._checks.add(check)
        if self not in graph.store.listeners:
            graph.store.listeners.append(self)

    def note_save(self, cells: set[Cell]) -> None:
        """Another session, which restores these values, could no longer tell what went wrong."""
        for check in list(self._checks):
            for handle, (cell, _, _) in list(check._skipped.items()):
                if cell in cells:
                    check._warn_if_new(handle, "the saved file holds")


def _still_holds(cell: Cell, array: Any) -> bool:
    """The GPU writes in place, so there only the values can tell."""
    return cell.array is array if cell.array is not None else (cell.read() == array).all()


def normalization_behind(update: Operation) -> Operation | None:
    """Return the `BatchNorm` op whose statistics `update` averages, if it is such an update."""
    tensors: list[Any] = list(update.inputs[1:2]) if update.op is moving_average_op else []
    seen = set()
    for tensor in tensors:
        if tensor is None or tensor.graph is None or tensor in seen:
            continue
        seen.add(tensor)
        if tensor.op.op is cond_op and tensor.value_index:
            tensors += [b.results[tensor.value_index - 1] for b in tensor.op.attributes.values()]
        elif tensor.op.op is not normalize_by_batch:
            tensors += tensor.op.inputs
        elif tensor.value_index:
            return tensor.op
    return None


def _certain_to_run(plan: Plan, feeds: dict[Tensor, Any]) -> Iterator[Operation]:
    """Yield the plan's operations, and those of the branches that the feeds decide on."""
    for step in plan.steps:
        yield step.operation
        if step.op is cond_op:
            flag: Any = step.input
            while flag not in feeds and flag.op.op in (as_condition, with_default_op):
                flag = flag.op.input
            value = feeds.get(flag, flag.op.attributes["value"] if flag.op.op is const else None)
            if value is not None:
                yield from _certain_to_run(
                    step.attributes["true" if value.all() else "false"], feeds
                )


# What a session checks, besides running its graph.


class SessionChecks:
    """Looks for missing feeds, a growing graph and forgotten updates, and may shuffle the steps."""

    def __init__(self, graph: Graph, schedule_seed: int | None) -> None:
        self._operations, self._schedule_seed = graph.operations, schedule_seed
        self._growth, self._statistics = GrowthCheck(graph), StatisticsCheck(graph)
        self._has_run: set[Compiler] = set()
        graph.store.has_session = True

    def note_plan(self, plan: Plan) -> None:
        """Refuse a plan that lacks a feed, before any of it runs."""
        for operation in (step.operation for step in plan.steps if step.op is placeholder_op):
            error = InvalidArgumentError(describe_need(plan, operation))
            error.op = operation
            raise blame(str(operation), error, operation.location)
        if self._schedule_seed is not None:
            shuffle_steps(plan, self._schedule_seed)

    def note_run(self, compiler: Compiler, fed: list[Tensor], arrays: list[Any]) -> None:
        if len(self._operations) != self._growth.seen:
            self._growth.note_new_ops()
        if compiler not in self._has_run or self._statistics.has_suspects:
            self._has_run.add(compiler)
            pairs = zip(fed, arrays, strict=True)
            flags = {x: array for x, array in pairs if x.dtype is dtypes.bool and array.size == 1}
            self._statistics.note_run(compiler.make_plan, flags)
