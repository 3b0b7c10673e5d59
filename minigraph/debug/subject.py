"""What a tool is asked about. Fetches and functions both come down to a part of some graph."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from minigraph import nest
from minigraph.control_flow.subgraph import Subgraph
from minigraph.core.arrays import to_array
from minigraph.core.errors import blame
from minigraph.core.mode import NOTHING, current_mode
from minigraph.core.resources import Resources
from minigraph.core.slices import flatten_parts
from minigraph.core.tensor import Tensor
from minigraph.graph.compiler import Compiler
from minigraph.graph.default_session import get_default_session
from minigraph.graph.feeds import feed_value, resolve, resolve_feed
from minigraph.graph.graph import Graph
from minigraph.graph.operation import Operation, ancestors
from minigraph.graph.plan import Plan
from minigraph.graph.session import Session
from minigraph.modes import eager_mode, executing_eagerly
from minigraph.ops.inputs import placeholder_op
from minigraph.tracing import Function
from minigraph.tracing.parameters import Parameters
from minigraph.tracing.signature import signature_of


@dataclass
class Subject:
    """One kind of run."""

    graph: Any  # A `Graph`, or a function's trace.
    ends: list[Any]  # The tensors and operations that are asked for.
    parameters: list[Tensor]  # The fed tensors, then any other placeholders that are needed.
    arguments: list[Any]  # The arrays for the first parameters.
    compiler: Compiler
    session: Session | None = None  # A function has none.

    @property
    def operations(self) -> list[Operation]:
        """The top-level operations that the run needs, with those of its parameters."""
        needed = ancestors(self.ends, set(self.parameters), within=self.graph)
        inputs = [x.op for x in self.parameters]
        return sorted({*needed, *inputs}, key=lambda operation: operation.number)

    def plan(self) -> Plan:
        """Return the plan in the order of creation, before any pass."""
        return Plan(Resources(self.graph.store)).prune(self.graph, self.parameters, [], self.ends)


def examine(
    target: Any, args: Sequence[Any], kwargs: Mapping[str, Any], session: Session | None = None
) -> Subject:
    """Return the subject for `fetches[, feed_dict]`, or for `function, *arguments`."""
    if callable(target):
        function = target if isinstance(target, Function) else Function(target, None)
        return _from_function(function, args, kwargs)
    feeds = [*args, *kwargs.values()]
    if len(feeds) > 1 or set(kwargs) - {"feed_dict"} or not all(map(_is_feed_dict, feeds)):
        problem = "only a feed_dict may follow fetches; put several fetches in a list"
        raise blame("debug", TypeError(problem))
    return _from_fetches(flatten_parts(target), (feeds[0] if feeds else None) or {}, session)


def operations_in(plan: Plan) -> Iterator[Operation]:
    """Yield the operations of a plan, and of its branches and loops."""
    return (step.operation for each in plan.walk() for step in each.steps)


def with_nested(operations: Iterable[Operation]) -> Iterator[Operation]:
    """Yield the operations, each followed by all that its branches or its body recorded."""
    for operation in operations:
        yield operation
        for value in operation.attributes.values():
            if isinstance(value, Subgraph):
                yield from with_nested(value.operations)


def _is_feed_dict(value: Any) -> bool:
    return value is None or isinstance(value, Mapping)


def _from_fetches(fetches: list[Any], feed_dict: Any, session: Session | None) -> Subject:
    if session is None:
        graphs = [x.graph for x in fetches if isinstance(getattr(x, "graph", None), Graph)]
        graph, session = graphs[0] if graphs else current_mode().root, get_default_session()
        if session is None or session.graph is not graph:
            session = Session(graph=graph)
    graph, feeds = session.graph, {}
    for key, value in _flat_items(feed_dict):
        tensor = resolve_feed(graph, key)
        feeds[tensor] = feed_value(tensor, value)
    ends = [resolve(graph, fetch, "fetch") for fetch in fetches]
    unfed = [o.output for o in ancestors(ends, feeds) if o.op is placeholder_op]
    parameters, compiler = session.prepare(ends, list(dict.fromkeys([*feeds, *unfed])))
    return Subject(graph, ends, parameters, list(feeds.values()), compiler, session)


def _flat_items(feed_dict: Mapping[Any, Any]) -> Iterator[tuple[Any, Any]]:
    for key, value in feed_dict.items():
        if isinstance(key, tuple):
            yield from _flat_items(dict(zip(key, value, strict=True)))
        else:
            yield key, value


def _from_function(
    function: Function[Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Subject:
    inputs: list[Any] = []
    if function.last_trace and not (args or kwargs):
        trace = function.last_trace
    else:
        with NOTHING if executing_eagerly() else eager_mode():
            trace = function.trace_for(*args, **kwargs)
            parameters = Parameters(function.python_function, function.input_signature)
            for value in parameters.bind(args, kwargs):
                signature_of(value, inputs)
    ends = nest.flatten([trace.results, trace.required])
    arrays = [to_array(np.asarray(x)) for x in inputs]
    return Subject(trace, ends, trace.parameters, arrays, trace.compiler)
