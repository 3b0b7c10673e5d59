"""Collections: named lists in which the parts of a model leave things for each other."""

import weakref
from collections.abc import Iterable, MutableMapping
from typing import Any

from minigraph.core.advice import assume, assumed
from minigraph.core.mode import current_mode
from minigraph.core.store import Names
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
