"""Blocks that affect the ops made inside them: their names, and what they wait for."""

import functools
from collections.abc import Generator, Iterable
from contextlib import AbstractContextManager

from minigraph import nest
from minigraph.core.context import Block, Scoped, block
from minigraph.core.mode import current_mode, use_mode_of
from minigraph.core.transform import untransformed

name_prefix: Scoped[str] = Scoped("name scope", "")


class name_scope(Block[str]):
    """Prefix the names made in a `with` block, which yields the prefix.

    Passing that prefix, with its final slash, enters the same scope again. With `values`, the
    block adds to the graph that those tensors come from.
    """

    def __init__(
        self, name: str | None, default_name: str | None = None, values: object = None
    ) -> None:
        name = (default_name if name is None else name) or ""
        super().__init__(functools.partial(_named, name, values))


def _named(prefix: str, values: object) -> Generator[str, None, None]:
    with use_mode_of(() if values is None else nest.flatten(values)) as mode:
        if prefix and not prefix.endswith("/"):
            prefix = mode.scope_name(name_prefix.get(mode.store) + prefix) + "/"
        with name_prefix.set(mode.store, prefix):
            yield prefix


def control_dependencies(control_inputs: Iterable[object] | None) -> AbstractContextManager[object]:
    """Make the ops created in the block run after `control_inputs`, and only with them.

    None lifts the dependencies of the surrounding blocks. Eagerly the inputs have already run.
    """
    inputs = None if control_inputs is None else nest.flatten(list(control_inputs))
    return current_mode().responsible_for(inputs or ()).control_dependencies(inputs)


@block
def init_scope() -> Generator[None, None, None]:
    """Leave control flow, control dependencies, transforms and traces, to make something once."""
    with current_mode().outermost(), untransformed():
        yield
