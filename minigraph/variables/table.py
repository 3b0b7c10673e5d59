"""What a store knows of its variables' names."""

import weakref
from collections.abc import MutableMapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from minigraph.core.mode import current_mode
from minigraph.names import Names


class VariableTable:
    """The variables that `get_variable` can share, and the keys that checkpoints use."""

    def __init__(self) -> None:
        self.shared: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        self.kept: list[Any] = []  # The shared ones that no layer object keeps alive.
        self.checkpoint_keys = Names()  # Of variables alone, and so the same in every mode.
        self.by_key: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        self.newest = -1  # The number of the latest variable: a clock, to tell what came first.
        self.last_sweep = -1  # That clock, when a Saver last had the garbage collected.


def variable_table() -> VariableTable:
    return current_mode().store.part(VariableTable)


class Owner:
    """Keeps what `get_variable` returns while a layer runs."""

    def __init__(self) -> None:
        self.named: dict[str, Any] = {}  # By full name.
        self.gathered: dict[Any, None] = {}  # Those to list, which `add_weight` has not.
        self.inner_scopes: dict[str, bool] = {}  # Of the layers it has called. Did a call make it?
        self.private_table: dict[str, Any] | None = None  # A copy has one, instead of `shared`.


@dataclass(slots=True)
class LayerCall:
    """A call of a layer that is under way."""

    owner: Owner
    layer: Any
    taking_part: set[Any]  # The layers of the outermost call.
    new_layers: list[Any]  # Those that this call has made.


layer_call: ContextVar[LayerCall | None] = ContextVar("innermost layer's call", default=None)


def shared_variables() -> MutableMapping[str, Any]:
    """Return the variables that `get_variable` can find from here, by their full names."""
    call = layer_call.get()
    if call is None or call.owner.private_table is None:
        return variable_table().shared
    return call.owner.private_table
