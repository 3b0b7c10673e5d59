"""A session owns the values of a graph's variables, and runs the parts of it that are asked for."""

import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any, Protocol, Self

from minigraph.context import Binding
from minigraph.core.config import ConfigProto
from minigraph.core.errors import blame, refuse_unsupported
from minigraph.core.mode import current_mode
from minigraph.core.resources import Resources
from minigraph.core.slices import flatten_parts, pack_parts
from minigraph.core.tensor import Tensor
from minigraph.graph.compiler import Compiler
from minigraph.graph.default_session import entered_session, interactive_sessions
from minigraph.graph.feeds import as_feeds, feed_value, resolve, resolve_feed
from minigraph.graph.graph import Graph
from minigraph.graph.operation import Operation, refuse_copying
from minigraph.graph.plan import Plan
from minigraph.ops.buffers import hand_over
from minigraph.ops.handles import read_op
from minigraph.tracebacks import shorten


class Checks(Protocol):
    """What looks for the mistakes of a session's user. `diagnostics/` has the one class."""

    def note_plan(self, plan: Plan) -> None: ...

    def note_run(self, compiler: Compiler, fed: list[Tensor], arrays: list[Any]) -> None: ...


checks_class: list[Callable[[Graph, int | None], Checks]] = []  # One element.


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

    def __init__(
        self,
        target: Any = "",
        graph: Graph | None = None,
        config: ConfigProto | None = None,
        *,
        schedule_seed: int | None = None,
    ) -> None:
        if not hasattr(target, "resources_for"):
            refuse_unsupported("Session", target=target or None)
        self.graph: Graph = graph or current_mode().root
        self.config = config or ConfigProto()
        self.schedule_seed = None if schedule_seed is None else operator.index(schedule_seed)
        self._checks = checks_class[0](self.graph, self.schedule_seed)
        self._resources: Resources | None = (
            target.resources_for(self.graph) if target else Resources(self.graph.store)
        )
        self._runs: dict[Any, tuple[list[Tensor], Compiler]] = {}
        self._entered: list[ExitStack] = []

    @property
    def resources(self) -> Resources:
        """The variables' cells and the random streams."""
        if self._resources is None:
            raise blame("Session", RuntimeError("this session is closed"))
        return self._resources

    def run(
        self,
        fetches: Any,
        feed_dict: Mapping[Any, Any] | None = None,
        options: Any = None,
        run_metadata: Any = None,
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
            feeds = feed_dict if type(feed_dict) is dict else as_feeds(feed_dict)
            try:
                prepared = self._runs.get((leaves, *feeds))
            except TypeError:  # A fetch has no hash. `prepare` will say what is wrong with it.
                prepared = None
            if prepared is None:
                if any(isinstance(key, tuple) for key in feeds):
                    return Session.run(self, fetches, _flatten_feeds(feeds))
                prepared = self._runs[leaves, *feeds] = self.prepare(leaves, list(feeds))
            fed, compiler = prepared
            arrays = list(map(feed_value, fed, feeds.values()))
            self._checks.note_run(compiler, fed, arrays)
            results = [*compiler(arrays)]  # A list that nobody else has.
        except Exception as error:
            shorten(error)
            raise
        if single:
            return hand_over(results, 0)
        return pack_parts(fetches, [hand_over(results, n) for n in range(len(results))])

    def prepare(
        self, fetches: Sequence[Any], feeds: Sequence[Any]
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

    def make_callable(self, fetches: Any, feed_list: Sequence[Any] = ()) -> Callable[..., Any]:
        """Return a function that runs `fetches`, given one value for each of `feed_list`."""
        self.prepare(flatten_parts(fetches), feed_list or ())
        return lambda *values: self.run(fetches, dict(zip(feed_list or (), values, strict=True)))

    def as_default(self) -> AbstractContextManager[Self]:
        """Let `eval()` and `run()` use this session within a `with` block."""
        return Binding(entered_session, self)

    def close(self) -> None:
        """Free the variables. The session cannot run again."""
        self._resources, self._checks = None, checks_class[0](self.graph, None)
        self._runs.clear()

    __reduce_ex__ = refuse_copying

    def __enter__(self) -> Self:
        self._entered.append(stack := ExitStack())
        stack.callback(self.close)
        stack.enter_context(self.graph.as_default())
        return stack.enter_context(self.as_default())

    def __exit__(self, *exception: object) -> None:
        self._entered.pop().close()


class InteractiveSession(Session):
    """A session that is the default one from its creation until it is closed."""

    def __init__(
        self,
        target: Any = "",
        graph: Graph | None = None,
        config: ConfigProto | None = None,
        *,
        schedule_seed: int | None = None,
    ) -> None:
        super().__init__(target, graph, config, schedule_seed=schedule_seed)
        interactive_sessions.append(self)

    def close(self) -> None:
        super().close()
        if self in interactive_sessions:
            interactive_sessions.remove(self)


def _flatten_feeds(feed_dict: Mapping[Any, Any]) -> dict[Any, Any]:
    """A key may be a tuple of tensors, such as a recurrent state, with a tuple as its value."""
    flat: dict[Any, Any] = {}
    for key, value in feed_dict.items():
        flat.update(zip(key, value, strict=True) if isinstance(key, tuple) else [(key, value)])
    return flat


def _read_last(plan: Plan, handle: Tensor) -> Tensor:
    """Add a step that reads a fetched variable. It joins the plan only, not the graph."""
    plan.steps += plan.record(lambda: read_op(handle, name="fetch"), handle.op)
    return plan.steps[-1].output
