"""Collections: named lists in which the parts of a model leave things for each other."""

import weakref
from collections.abc import Hashable, Iterable, MutableMapping
from dataclasses import dataclass
from typing import Any

from minigraph.core.callbacks import assume, assumed
from minigraph.core.mode import current_mode
from minigraph.core.store import GraphKeys, Names, Store
from minigraph.core.transform import is_transformed
from minigraph.variables.calls import layer_call


class VariableTable:
    """The variables that `get_variable` can share, and the keys that checkpoints use."""

    def __init__(self) -> None:
        self.shared: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        self.kept: list[Any] = []  # The shared ones that no layer object keeps alive.
        self.checkpoint_keys = Names()  # Of variables alone, and so the same in every mode.
        self.by_key: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


def variable_table() -> VariableTable:
    return current_mode().store.part(VariableTable)


def shared_variables() -> MutableMapping[str, Any]:
    """Return the variables that `get_variable` can find from here, by their full names."""
    call = layer_call.get()
    private = call.layer._own.private_table if call else None
    return variable_table().shared if private is None else private


def add_to_collection(name: Hashable, value: object) -> None:
    """Append `value` to a collection."""
    current_mode().store.add(name, value)


def add_to_collections(names: str | Iterable[Hashable], value: object) -> None:
    """Append `value` to each of several collections."""
    for name in [names] if isinstance(names, str) else dict.fromkeys(names):
        add_to_collection(name, value)


def get_collection(key: Hashable, scope: str | None = None) -> list[Any]:
    """Return a copy of a collection. `scope` is a regular expression for the start of names."""
    if assumed.get() is not None:  # To count the regularizers' losses would compute them.
        counted = GraphKeys.GLOBAL_VARIABLES if key == GraphKeys.REGULARIZATION_LOSSES else key
        assume(_Collection(current_mode().store, counted), "size")
    return current_mode().store.get(key, scope, fresh=is_transformed())


def get_collection_ref(key: Hashable) -> list[Any]:
    """Return the collection's own list, to change in place."""
    return current_mode().store.editable(key)


def unfrozen(variables: Iterable[Any]) -> list[Any]:
    """Leave out the variables of frozen layers, which stay in their collections."""
    ask = getattr if assumed.get() is None else assume
    return [v for v in variables if not (hasattr(v, "is_frozen") and ask(v, "is_frozen"))]


@dataclass
class _Collection:
    """A trace that has read a collection is stale once that has grown."""

    store: Store
    key: Hashable

    @property
    def size(self) -> int:
        return len(self.store.get(self.key))

    @size.setter
    def size(self, size: int) -> None:
        """A trace repeats the changes that its body made, but this one has lasted."""
