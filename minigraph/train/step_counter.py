"""The variable that counts training steps."""

from typing import Any

from minigraph.core import dtypes
from minigraph.core.errors import blame
from minigraph.core.mode import current_mode, use_mode
from minigraph.core.store import GraphKeys
from minigraph.variables.sharing import find_or_make
from minigraph.variables.variable import Variable


def _mode_for(graph: Any) -> Any:
    """Eager mode belongs to a graph too, so naming the default graph changes nothing."""
    return current_mode() if graph in (None, current_mode().root) else graph


def get_global_step(graph: Any = None) -> Variable | None:
    """Return the step counter, or None if there is none yet."""
    store = _mode_for(graph).store
    named = [v for v in store.get(GraphKeys.GLOBAL_VARIABLES) if v.name == "global_step:0"]
    return next(iter(store.get(GraphKeys.GLOBAL_STEP) or named), None)


def create_global_step(graph: Any = None) -> Variable:
    """Make the step counter, an untrainable int64 scalar that starts at zero."""
    if get_global_step(graph) is not None:
        raise blame("create_global_step", ValueError("it exists; use get_or_create_global_step"))
    collections = [GraphKeys.GLOBAL_VARIABLES, GraphKeys.GLOBAL_STEP]
    with use_mode(_mode_for(graph)):
        return find_or_make(
            "global_step", (), dtypes.int64, trainable=False, collections=collections
        )


def get_or_create_global_step(graph: Any = None) -> Variable:
    """Return the step counter, and make it first if need be."""
    step = get_global_step(graph)
    return create_global_step(graph) if step is None else step
