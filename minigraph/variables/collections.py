"""Collections: named lists in which the parts of a model leave things for each other."""

from collections.abc import Iterable
from typing import Any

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
