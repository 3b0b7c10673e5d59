"""What a store knows of its variables' names."""

import weakref
from typing import Any

from minigraph.core.mode import current_mode
from minigraph.core.names import Names


class VariableTable:
    """The variables that `get_variable` can share, and the keys that checkpoints use."""

    def __init__(self) -> None:
        self.shared: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        self.kept: list[Any] = []  # The shared ones that no layer object keeps alive.
        self.checkpoint_keys = Names()  # Of variables alone, and so the same in every mode.


def variable_table() -> VariableTable:
    return current_mode().store.part(VariableTable)
