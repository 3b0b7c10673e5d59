"""What a tool is asked about. Fetches and functions both come down to a part of some graph."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from minigraph import Graph, Operation, Session, Tensor, eager_mode, get_default_session
from minigraph.core.arrays import to_array
from minigraph.core.resources import Resources
from minigraph.core.slices import flatten_parts
from minigraph.extend import Array, Plan, Step, blame, current_mode
from minigraph.graph.compiler import Compiler, Remote
from minigraph.graph.operation import ancestors
from minigraph.graph.recording import GraphMode
from minigraph.graph.session import feed_value, resolve, resolve_feed
from minigraph.ops.identity import placeholder_op
from minigraph.tracing import Function
from minigraph.tracing.signature import Parameters, signature_of


@dataclass
class Subject:
    """One kind of run."""

    graph: GraphMode  # A `Graph`, or a function's trace.
    ends: list[Tensor | Operation]  # What is asked for.
    parameters: list[Tensor]  # The fed tensors, then any other placeholders that are needed.
    arguments: list[Array]  # For the first parameters.
    compiler: Compiler
    resources: Resources

    @property
    def is_function(self) -> bool:
        return not isinstance(self.graph, Graph)

    @property
    def unfed(self) -> list[Tensor]:
        return self.parameters[len(self.arguments) :]

    @functools.cached_property
    def operations(self) -> list[Operation]:
        """The top-level operations that the run needs, with those of its parameters."""
        needed = ancestors(self.ends, set(self.parameters), within=self.graph)
        return sorted({*needed, *(x.op for x in self.parameters)}, key=lambda o: o.number)

    @functools.cached_property
    def plan(self) -> Plan:
        """The plan in the order of creation, before any pass."""
        return Plan(self.resources).prune(self.graph, self.parameters, [], self.ends)

    def require_runnable(self, tool: str) -> None:
        """For a tool that runs ops, but must leave the variables as they are."""
        if self.unfed:
            call = "function, *arguments" if self.is_function else "fetches, feed_dict"
            problem = f"needs a value for {self.unfed[0].name!r}, as in {tool}({call})"
            raise blame(tool, ValueError(problem))
        if isinstance(self.resources, Remote):
            problem = "cannot copy variables that live on servers; use a local session"
            raise blame(tool, ValueError(problem))


def examine(
    target: Any, args: Sequence[Any], kwargs: Mapping[str, Any], session: Session | None = None
) -> Subject:
    """Return the subject for `fetches[, feed_dict]`, or for `function, *arguments`."""
    if callable(target):
        function = target if isinstance(target, Function) else Function(target, None)
        return _from_function(function, args, kwargs)
    feed_dict, *others = [*args, *kwargs.values()] or [None]
    if others or set(kwargs) - {"feed_dict"} or not isinstance(feed_dict, Mapping | None):
        problem = "only a feed_dict may follow fetches; put several fetches in a list"
        raise blame("debug", TypeError(problem))
    fetches = flatten_parts(target)
    if session is None:
        graphs = [x.graph for x in fetches if isinstance(getattr(x, "graph", None), Graph)]
        graph, session = graphs[0] if graphs else current_mode().root, get_default_session()
        if session is None or session.graph is not graph:
            session = Session(graph=graph)
    feeds = dict(_feeds(session.graph, (feed_dict or {}).items()))
    ends = [resolve(session.graph, fetch, "fetch") for fetch in fetches]
    unfed = [o.output for o in ancestors(ends, feeds) if o.op is placeholder_op]
    parameters, compiler = session.prepare(ends, list(dict.fromkeys([*feeds, *unfed])))
    return Subject(session.graph, ends, parameters, [*feeds.values()], compiler, session.resources)


def _feeds(graph: Graph, items: Iterable[tuple[Any, Any]]) -> Iterator[tuple[Tensor, Array]]:
    for key, value in items:
        if isinstance(key, tuple):
            yield from _feeds(graph, zip(key, value, strict=True))
        else:
            tensor = resolve_feed(graph, key)
            yield tensor, feed_value(tensor, value)


def _from_function(
    function: Function[Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Subject:
    trace, inputs = function.last_trace, list[Tensor | Array]()
    if args or kwargs or trace is None:
        with eager_mode():
            trace = function.trace_for(*args, **kwargs)
            parameters = Parameters(function.python_function, function.input_signature)
            for value in parameters.bind(args, kwargs):
                signature_of(value, inputs)
    ends, arrays = [*trace.results, *trace.required], [to_array(np.asarray(x)) for x in inputs]
    return Subject(trace, ends, trace.parameters, arrays, trace.compiler, trace.parent.resources())


# Looking inside it


def steps_in(plan: Plan) -> list[Step]:
    """Return the steps of a plan, and of its branches and loops."""
    return [step for each in plan.walk() for step in each.steps]


def with_nested(operations: Iterable[Operation]) -> Iterator[Operation]:
    """Yield the operations, each followed by all that its branches or its body recorded."""
    for operation in operations:
        yield operation
        for body in operation.bodies:
            yield from with_nested(body.operations)


def variable_name(handle: Any) -> str:
    """An eager handle, which a function captures, has no op; it holds the variable's cell."""
    return handle.array.name if handle.graph is None else handle.op.name
