"""What a tool is asked about. Fetches and functions both come down to a part of some graph."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from minigraph import nest
from minigraph.core.arrays import to_array
from minigraph.core.errors import blame
from minigraph.core.mode import NOTHING, current_mode
from minigraph.core.op import Effect
from minigraph.core.resources import Resources
from minigraph.core.slices import flatten_parts
from minigraph.core.tensor import Tensor
from minigraph.eager.switching import eager_mode, executing_eagerly
from minigraph.graph.compiler import Compiler
from minigraph.graph.control_flow.subgraph import Subgraph
from minigraph.graph.graph import Graph
from minigraph.graph.operation import Operation, ancestors, get_default_session
from minigraph.graph.plan import Plan
from minigraph.graph.session import Session, feed_value, resolve, resolve_feed
from minigraph.ops.control_flow import as_condition
from minigraph.ops.identity import identity_op, placeholder_op
from minigraph.tracing import Function
from minigraph.tracing.signature import Parameters, signature_of

# Reports as text, which a prompt or a notebook shows as it is.


class Text(str):
    """A string that is displayed without quotes or escapes."""

    def __repr__(self) -> str:
        return str(self)


def printable(name: str) -> str:
    """Spell out line breaks and other control characters, so that a name stays on its line."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in name)


def some(names: Iterable[str], most: int = 4) -> str:
    """List the first few of `names`, and count the others."""
    shown = [printable(name) for name in dict.fromkeys(names)]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    """Align the first `text_columns` to the left, and the numbers after them to the right."""
    lines = [list(header), *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    formats = [f"{'<' if n < text_columns else '>'}{width}" for n, width in enumerate(widths)]
    return "\n".join("  ".join(map(format, line, formats)).rstrip() for line in lines)


# Which variables an operation reads and writes.


def handles_of(operation: Operation) -> list[Any]:
    """Return the handles of the variables that the op itself reads or writes."""
    if not operation.op.effects & (Effect.READS | Effect.WRITES):
        return []
    return [origin_of(x) for x in operation.inputs if x.dtype.is_ref]


def writes(operation: Operation) -> bool:
    return bool(operation.op.effects & Effect.WRITES)


def origin_of(tensor: Any) -> Any:
    """Look through the ops that only hand a handle or a flag on."""
    while tensor.graph is not None and tensor.op.op in (identity_op, as_condition):
        tensor = tensor.op.input
    return tensor


def variable_name(handle: Any) -> str:
    """An eager handle, which a function captures, has no op; it holds the variable's cell."""
    return handle.array.name if handle.graph is None else handle.op.name


# What a tool is asked about. Fetches and functions both come down to a part of some graph.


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
