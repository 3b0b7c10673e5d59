"""Blocks that affect the ops made inside them: their names, and what they wait for."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from minigraph.core import nest
from minigraph.core.context import Scoped, Setting
from minigraph.core.dispatch import recorders
from minigraph.core.mode import current_mode, use_mode_of

name_prefix: Scoped[str] = Scoped("name scope", "")


@contextmanager
def name_scope(
    name: str | None, default_name: str | None = None, values: Any = None
) -> Iterator[str]:
    """Prefix the names made in the block, and yield the prefix.

    Passing that prefix, with its final slash, enters the same scope again. With `values`, the
    block adds to the graph that those tensors come from.
    """
    name = default_name if name is None else name
    with use_mode_of(nest.flatten(values)) as mode:
        prefix = name or ""
        if prefix and not prefix.endswith("/"):
            prefix = mode.scope_name(name_prefix.get(mode.store) + prefix) + "/"
        with name_prefix.set(mode.store, prefix):
            yield prefix


def control_dependencies(control_inputs: Iterable[Any] | None) -> AbstractContextManager[Any]:
    """Make the ops created in the block run after `control_inputs`, and only with them.

    None lifts the dependencies of the surrounding blocks. Eagerly the inputs have already run.
    """
    inputs = None if control_inputs is None else nest.flatten(list(control_inputs))
    return current_mode().responsible_for(inputs or ()).control_dependencies(inputs)


@contextmanager
def init_scope() -> Iterator[None]:
    """Leave control flow, control dependencies, tapes and traces, to make something just once."""
    with current_mode().outermost(), Setting(recorders, ()):
        yield
