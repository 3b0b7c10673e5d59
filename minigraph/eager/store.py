"""Eager mode's store. A training loop calls the model for ever, so it must not grow."""

import weakref
from collections.abc import Callable
from typing import Any

from minigraph.core.errors import blame
from minigraph.core.resources import Resources
from minigraph.core.store import Store, in_scope


class EagerStore(Store):
    """It holds variables weakly, computes their losses when asked, and keeps no step's results."""

    builds_as_it_runs = True

    def __init__(self) -> None:
        super().__init__()
        self.resources = Resources(self)
        self._owned: dict[Any, weakref.WeakKeyDictionary[Any, Any]] = {}
        self._incomplete: set[Any] = set()

    def add_for(self, key: Any, owner: Any, derive: Callable[[Any], Any] | None = None) -> Any:
        if derive is None and key in self.collections:  # The user's own list keeps its order.
            self.add(key, owner)
        else:
            self._owned.setdefault(key, weakref.WeakKeyDictionary())[owner] = derive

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

    def editable(self, key: Any) -> list[Any]:
        """Move the weakly held items into a real list, which then keeps them alive."""
        owned, items = dict(self._owned.get(key, {})), super().editable(key)
        items[:0] = [owner for owner, derive in owned.items() if derive is None]
        self._owned[key] = weakref.WeakKeyDictionary({o: d for o, d in owned.items() if d})
        return items

    # Steps. The program makes each one anew, and its updates have already run.

    def defer(self, compute: Callable[[], Any]) -> Any:
        return compute

    def add_update(self, updates: list[Any], collection: Any) -> list[Any]:
        return []

    def forget_step(self, results: list[Any]) -> None:
        results.clear()

    def add_step_result(self, key: Any, tensor: Any) -> None:
        self._incomplete.add(key)
