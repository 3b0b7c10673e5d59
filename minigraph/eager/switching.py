"""Choosing the mode. Graph mode is the default, and the blocks here nest freely."""

from collections.abc import Generator
from contextlib import AbstractContextManager

from minigraph.core.context import Binding, block, guarding_lock
from minigraph.core.devices import ConfigProto
from minigraph.core.errors import blame
from minigraph.core.mode import Mode, active_mode, current_mode, default_mode, use_mode
from minigraph.eager.mode import EagerMode
from minigraph.eager.store import EagerStore, RepeatedCreation
from minigraph.graph.graph import Graph

default_mode[:] = [Graph()]
_LOCK = guarding_lock()  # Threads that enter eager mode at once must get one store.


def executing_eagerly() -> bool:
    """Tell whether ops run at once. Models, layers and optimizers should never need to ask."""
    return isinstance(current_mode(), EagerMode)


def get_default_graph() -> Graph:
    """Return the graph that graph mode records into."""
    return current_mode().root


def graph_mode() -> AbstractContextManager[Mode]:
    """Record the ops of a `with` block in the default graph."""
    return use_mode(get_default_graph())


def eager_mode(config: ConfigProto | None = None) -> AbstractContextManager[Mode]:
    """Run the ops of a `with` block at once.

    >>> with mg.eager_mode():
    ...     print((mg.constant(2) + 3).numpy())
    5
    """
    if config is None and executing_eagerly():  # It may be a subclass, which must stay in charge.
        return use_mode(current_mode())
    return use_mode(eager_mode_of(get_default_graph(), config))


def enable_eager_execution(config: ConfigProto | None = None) -> None:
    """Make eager mode the default, in every thread."""
    default_mode[0] = eager_mode_of(default_mode[0].root, config)


def disable_eager_execution() -> None:
    """Make graph mode the default again."""
    default_mode[0] = default_mode[0].root


def reset_default_graph() -> None:
    """Start again with an empty default graph, and no names or collections in eager mode."""
    if active_mode.get() is not None:
        problem = "cannot replace an open `with` block's graph; use `with Graph().as_default()`"
        raise blame("reset_default_graph", RuntimeError(problem))
    default_mode[0] = eager_mode_of(Graph()) if executing_eagerly() else Graph()


@block
def temporary_default(mode: Mode) -> Generator[None, None, None]:
    """Make `mode` every thread's default for a `with` block, in which it can also be reset."""
    before = default_mode[0]
    try:
        default_mode[0] = mode
        with Binding(active_mode, None):
            yield
    finally:
        default_mode[0] = before


def eager_mode_of(graph: Graph, config: ConfigProto | None = None) -> EagerMode:
    """Return an eager mode on the graph's eager store. It inherits the current one's config."""
    with _LOCK:
        if not isinstance(graph.eager_store, EagerStore):
            graph.eager_store = EagerStore()
            graph.eager_store.set_seed(graph.seed)
            graph.eager_store.listeners.append(RepeatedCreation())
    return EagerMode(graph, graph.eager_store, config or getattr(current_mode(), "config", None))
