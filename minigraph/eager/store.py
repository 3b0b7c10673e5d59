"""Eager mode's store. A training loop calls the model for ever, so it must not grow."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from minigraph.core.errors import blame
from minigraph.core.resources import Resources
from minigraph.core.store import Store, in_scope
from minigraph.eager.repeats import RepeatedCreation


class EagerStore(Store):
    """It holds variables weakly, computes their losses when asked, and keeps no step's results."""

    lets_values_wait = True

    def __init__(self) -> None:
        super().__init__()
        self.resources = Resources(self)
        self._owned: dict[Any, weakref.WeakKeyDictionary[Any, Any]] = {}
        self._incomplete: set[Any] = set()
        self._repeats = RepeatedCreation()
        self.variable_listeners: list[Callable[[Any], None]] = []

    def add_for(self, key: Any, owner: Any, derive: Callable[[Any], Any] | None = None) -> Any:
        if derive is None and key in self.collections:  # The user's own list keeps its order.
            self.add(key, owner)
        else:
            self._owned.setdefault(key, weakref.WeakKeyDictionary())[owner] = derive

    def add_step_result(self, key: Any, tensor: Any) -> None:
        self._incomplete.add(key)

    def get(self, key: Any, scope: str | None = None, fresh: bool = False) -> list[Any]:
        if key in self._incomplete:
            problem = (
                f"eager mode does not collect each step's tensors, so {key!r} is incomplete; "
                "add up what the loss functions return, and `layer.losses`"
            )
            raise blame("get_collection", RuntimeError(problem))
        owned = [pair for pair in self._owned.get(key, {}).items() if in_scope(pair[0], scope)]
        items = [derive(owner) if derive else owner for owner, derive in owned]
        return [item for item in items if item is not None] + super().get(key, scope)

    def note_variable(self, variable: Any) -> None:
        for listener in (*self.variable_listeners, self._repeats.note_variable):
            listener(variable)
        if self.waiting_values:
            self.waiting_values.note_variable(variable)

    def note_training(self, variables: Sequence[Any]) -> None:
        self._repeats.note_training(variables)
        if self.waiting_values:
            self.waiting_values.note_training()

    def editable(self, key: Any) -> list[Any]:
        """Move the weakly held items into a real list, which then keeps them alive."""
        owned, items = dict(self._owned.get(key, {})), super().editable(key)
        items[:0] = [owner for owner, derive in owned.items() if derive is None]
        self._owned[key] = weakref.WeakKeyDictionary({o: d for o, d in owned.items() if d})
        return items
