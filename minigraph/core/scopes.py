"""Blocks that affect the ops made inside them: their names, and what they wait for."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from minigraph import nest
from minigraph.core.context import Scoped
from minigraph.core.mode import current_mode, use_mode
from minigraph.core.transform import untransformed

name_prefix: Scoped[str] = Scoped("name scope", "")


class name_scope:
    """Prefix the names made in a `with` block, which yields the prefix.

    Passing that prefix, with its final slash, enters the same scope again. With `values`, the
    block adds to the graph that those tensors come from.
    """

    def __init__(
        self, name: str | None, default_name: str | None = None, values: Any = None
    ) -> None:
        self._name, self._values = (default_name if name is None else name) or "", values

    def __enter__(self) -> str:
        mode, prefix = current_mode(), self._name
        if self._values is not None:
            mode = mode.responsible_for(nest.flatten(self._values))
        if prefix and not prefix.endswith("/"):
            prefix = mode.scope_name(name_prefix.get(mode.store) + prefix) + "/"
        self._settings = use_mode(mode), name_prefix.set(mode.store, prefix)
        for setting in self._settings:
            setting.__enter__()
        return prefix

    def __exit__(self, *exception: object) -> None:
        for setting in self._settings:
            setting.__exit__()


def control_dependencies(control_inputs: Iterable[Any] | None) -> AbstractContextManager[Any]:
    """Make the ops created in the block run after `control_inputs`, and only with them.

    None lifts the dependencies of the surrounding blocks. Eagerly the inputs have already run.
    """
    inputs = None if control_inputs is None else nest.flatten(list(control_inputs))
    return current_mode().responsible_for(inputs or ()).control_dependencies(inputs)


@contextmanager
def init_scope() -> Iterator[None]:
    """Leave control flow, control dependencies, transforms and traces, to make something once."""
    with current_mode().outermost(), untransformed():
        yield
