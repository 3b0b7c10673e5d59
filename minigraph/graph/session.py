"""A session owns the values of a graph's variables, and runs the parts of it that are asked for."""

from __future__ import annotations

import operator
import reprlib
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from minigraph import nest
from minigraph.core.arrays import as_declared
from minigraph.core.context import Binding
from minigraph.core.devices import ConfigProto
from minigraph.core.dtypes import string
from minigraph.core.errors import blame, refuse_unsupported, shorten
from minigraph.core.mode import current_mode
from minigraph.core.resources import Cell, Resources
from minigraph.core.slices import flatten_parts, pack_parts
from minigraph.core.spec import compatible
from minigraph.core.tensor import Operand, Tensor
from minigraph.graph import operation
from minigraph.graph.checks import SessionChecks
from minigraph.graph.compiler import Compiler
from minigraph.graph.graph import Graph
from minigraph.graph.operation import Element, Feeds, Operation
from minigraph.graph.plan import Plan
from minigraph.ops.buffers import hand_over
from minigraph.ops.handles import read_op

if TYPE_CHECKING:
    from minigraph.distribute.servers import ParameterServers

Fetchable = Operand | Operation | str  # A string is the name of a tensor or an operation.


class Session:
    """Runs a graph, by default the current one. Several threads may call `run` at once.

    Ops run in the order of their creation or, with `schedule_seed`, in a random valid order.
    `target` may be `distribute.ParameterServers`, to keep the variables on `/job:ps` there.

    >>> v = mg.Variable(3.0)
    >>> with mg.Session() as session:
    ...     session.run(v.initializer)
    ...     print(session.run(v * 2))
    6.0
    """

    _is_interactive = False

    def __init__(
        self,
        target: str | ParameterServers = "",
        graph: Graph | None = None,
        config: ConfigProto | None = None,
        *,
        schedule_seed: int | None = None,
    ) -> None:
        servers = target if hasattr(target, "resources_for") else None
        if servers is None:
            refuse_unsupported("Session", target=target or None)
        self.graph: Graph = graph or current_mode().root
        self.config = config or ConfigProto()
        self.schedule_seed = None if schedule_seed is None else operator.index(schedule_seed)
        self._resources: Resources | None = (
            servers.resources_for(self.graph) if servers else Resources(self.graph.store)
        )
        self._checks = SessionChecks(self.graph, self.schedule_seed, self.resources.loads)
        self._runs: dict[Hashable, tuple[list[Tensor], Compiler]] = {}  # By fetches and feeds.
        self._entered: list[ExitStack] = []
        if self._is_interactive:
            operation.interactive_sessions.append(self)

    @property
    def resources(self) -> Resources:
        """The variables' cells and the random streams."""
        if self._resources is None:
            raise blame("Session", RuntimeError("this session is closed"))
        return self._resources

    def run(
        self,
        fetches: object,
        feed_dict: Feeds | None = None,
        options: None = None,
        run_metadata: None = None,
    ) -> Any:
        """Run what `fetches` need, and return their values as arrays, nested as they are.

        An operation gives None. A variable is read after everything else has run. `feed_dict`
        gives values to placeholders, or to any other tensors.
        """
        if options is not None or run_metadata is not None:
            refuse_unsupported("Session.run", options=options, run_metadata=run_metadata)
        single = isinstance(fetches, (Tensor, Operation))
        leaves = (fetches,) if single else tuple(flatten_parts(fetches))
        try:
            feeds = feed_dict if type(feed_dict) is dict else _as_feeds(feed_dict)
            try:
                prepared = self._runs.get((leaves, *feeds))
            except TypeError:  # A fetch has no hash. `prepare` will say what is wrong with it.
                prepared = None
            if prepared is None:
                if any(kept := nest.settings(fetches)):  # A dataclass's numbers stay as they are.
                    pairs = list(zip(nest.flatten(fetches), kept, strict=True))
                    found = iter(Session.run(self, [x for x, field in pairs if not field], feeds))
                    values = [x if field else next(found) for x, field in pairs]
                    return nest.pack_sequence_as(fetches, values)
                if any(isinstance(key, tuple) for key in feeds):
                    return Session.run(self, fetches, _flatten_feeds(feeds))
                prepared = self._runs[leaves, *feeds] = self.prepare(leaves, list(feeds))
            fed, compiler = prepared
            arrays = list(map(feed_value, fed, feeds.values()))
            if self.graph.store.listeners:
                self.graph.store.announce_use(self.resources, self, compiler.make_plan)
            if joining := self._checks.note_run(compiler, fed, arrays):
                return Session.run(self, [fetches, joining], feeds)[0]
            results = [*compiler(arrays)]  # A list that nobody else has.
        except Exception as error:
            shorten(error)
            raise
        if single:
            return hand_over(results, 0)
        return pack_parts(fetches, [hand_over(results, n) for n in range(len(results))])

    def prepare(
        self, fetches: Sequence[Fetchable], feeds: Sequence[Fetchable]
    ) -> tuple[list[Tensor], Compiler]:
        """Return the fed tensors, and the compiler for runs with these fetches and feeds."""
        graph, resources, checks = self.graph, self.resources, self._checks
        items = [resolve(graph, fetch, "fetch") for fetch in fetches]
        fed = [resolve_feed(graph, key) for key in feeds]
        if len(set(fed)) < len(fed):
            raise blame("Session.run", ValueError("one tensor is fed twice, under two keys"))

        def make_plan() -> Plan:
            tensors = [item if isinstance(item, Tensor) else None for item in items]
            plan = Plan(resources).prune(graph, fed, tensors, items)
            checks.note_plan(plan)
            plan.results = [
                _read_last(plan, x) if x is not None and x.dtype.is_ref else x for x in tensors
            ]
            return plan

        return fed, Compiler(make_plan, self.config)

    def make_callable(
        self, fetches: object, feed_list: Sequence[Fetchable] = ()
    ) -> Callable[..., Any]:
        """Return a function that runs `fetches`, given one value for each of `feed_list`."""
        leaves = zip(nest.flatten(fetches), nest.settings(fetches), strict=True)
        self.prepare(flatten_parts([x for x, field in leaves if not field]), feed_list or ())
        return lambda *values: self.run(fetches, dict(zip(feed_list or (), values, strict=True)))

    def as_default(self) -> AbstractContextManager[Self]:
        """Let `eval()` and `run()` use this session within a `with` block."""
        return Binding(operation.entered_session, self)

    def close(self) -> None:
        """Free the variables. The session cannot run again."""
        self._resources, self._checks = None, SessionChecks(self.graph, None, {})
        self._runs.clear()
        if self in operation.interactive_sessions:
            operation.interactive_sessions.remove(self)

    __reduce_ex__ = operation.refuse_copying

    def __enter__(self) -> Self:
        self._entered.append(stack := ExitStack())
        stack.callback(self.close)
        stack.enter_context(self.graph.as_default())
        return stack.enter_context(self.as_default())

    def __exit__(self, *exception: object) -> None:
        self._entered.pop().close()


class InteractiveSession(Session):
    """A session that is the default one from its creation until it is closed."""

    _is_interactive = True


def _read_last(plan: Plan, handle: Tensor) -> Tensor:
    """Add a step that reads a fetched variable. It joins the plan only, not the graph."""
    plan.steps += plan.record(lambda: read_op(handle, name="fetch"), handle.op)
    return plan.steps[-1].output


# Checking fetches and feeds


def resolve(graph: Graph, item: Fetchable, verb: str) -> Element:
    """Return the tensor or operation of `graph` that a fetch or a feed's key stands for."""
    shown = reprlib.repr(item) if isinstance(item, np.ndarray) else repr(item)
    subject = f"Session.run cannot {verb} {shown}"
    if not isinstance(item, (str, Operand, Operation)):
        problem = "it is no tensor, variable, operation or name"
        if callable(item) or hasattr(item, "minimize"):
            problem += "; call it, or an optimizer's minimize(loss), and run the result"
        elif item is not None:
            problem += "; did a result replace its tensor, as in `loss = session.run(loss)`?"
        raise blame(subject, TypeError(problem))
    try:
        if isinstance(item, str):
            return (graph.get_tensor_by_name if ":" in item else graph.get_operation_by_name)(item)
        item = item.anchor if isinstance(item, Operand) else item
        graph.require_member(item)
    except (KeyError, ValueError) as error:
        raise blame(subject, ValueError(error.args[0])) from None
    return item


def _as_feeds(feed_dict: Feeds | None) -> Feeds:
    if isinstance(feed_dict, (Operand, Operation, np.ndarray)):
        problem = "feed_dict is a dict, as in {x: batch}; several fetches go in one list"
        raise blame("Session.run", TypeError(problem))
    return feed_dict or {}


def _flatten_feeds(feed_dict: Feeds) -> Feeds:
    """A key may be a tuple of tensors, such as a recurrent state, with a tuple as its value."""
    flat: dict[Hashable, object] = {}
    for key, value in feed_dict.items():
        flat.update(zip(key, value, strict=True) if isinstance(key, tuple) else [(key, value)])
    return flat


def resolve_feed(graph: Graph, key: Fetchable) -> Tensor:
    tensor = resolve(graph, key, "feed")
    if not isinstance(tensor, Tensor):
        problem = f"it is an op; feed its output: the placeholder itself, or '{tensor.name}:0'"
        raise blame(f"Session.run cannot feed {key!r}", TypeError(problem))
    if tensor in graph.unfeedable:
        problem = "the graph was built around its value, for a shape or a branch; use a placeholder"
        raise blame(f"Session.run cannot feed {key!r}", ValueError(problem))
    return tensor


def feed_value(tensor: Tensor, value: Any) -> Any:
    """Return `value` in the dtype of `tensor`. No kernel writes to it, so it need not be copied."""
    dtype, shape = tensor.spec.dtype, tensor.spec.shape
    try:
        is_ready = type(value) is np.ndarray and value.dtype is dtype.numpy
        if not (is_ready and value.flags.c_contiguous) or dtype is string:
            if value is None or (isinstance(value, Operand) and value.graph is not None):
                raise TypeError(f"the value must be an array or a number, not {value!r}")
            value = as_declared(value, dtype, tensor.op.graph.store)
        if value.shape != shape and not compatible(value.shape, shape):
            problem = f"it has the shape {shape}, but the value has {value.shape}"
            if shape and compatible(value.shape, shape[1:]):
                problem += "; for one example, add the batch's axis with value[None]"
            raise ValueError(problem)
    except (TypeError, ValueError, OverflowError) as error:
        subject = f"Session.run cannot feed {tensor.name!r} (made at {tensor.op.location})"
        raise blame(subject, error) from None
    if not dtype.is_ref:
        return value
    cell = Cell(tensor.op.name, dtype, value.shape)  # A fed variable is another for this one run.
    cell.assign(value)
    return cell
