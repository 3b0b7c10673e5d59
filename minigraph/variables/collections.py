"""Collections: named lists in which the parts of a model leave things for each other."""

from collections.abc import Iterable
from typing import Any

from minigraph.assumptions import assume, assumed
from minigraph.core.mode import current_mode
from minigraph.core.transform import is_transformed


def add_to_collection(name: Any, value: Any) -> None:
    """Append `value` to a collection."""
    current_mode().store.add(name, value)


def add_to_collections(names: str | Iterable[Any], value: Any) -> None:
    """Append `value` to each of several collections."""
    for name in [names] if isinstance(names, str) else dict.fromkeys(names):
        add_to_collection(name, value)


def get_collection(key: Any, scope: str | None = None) -> list[Any]:
    """Return a copy of a collection. `scope` is a regular expression for the start of names."""
    return current_mode().store.get(key, scope, fresh=is_transformed())


def get_collection_ref(key: Any) -> list[Any]:
    """Return the collection's own list, to change in place."""
    return current_mode().store.editable(key)


def unfrozen(variables: Iterable[Any]) -> list[Any]:
    """Leave out the variables of frozen layers, which stay in their collections."""
    variables = list(variables)
    if (noted := assumed.get()) is not None:
        # What the trace has frozen or thawed itself is noted already, with its value from before.
        others = [v for v in variables if (id(v), "is_frozen") not in noted]
        assume(_Variables([v for v in others if hasattr(v, "is_frozen")]), "frozen_flags")
    return [v for v in variables if not getattr(v, "is_frozen", False)]


class _Variables(list[Any]):
    """A traced function checks its assumptions in each call, so these make a single one."""

    @property
    def frozen_flags(self) -> bytes:
        return bytes([variable.is_frozen for variable in self])
