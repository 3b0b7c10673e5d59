"""A regularization loss that depends on variables alone, and so is the same in every call."""

from collections.abc import Callable
from typing import Any

from minigraph.core.mode import current_mode
from minigraph.core.scopes import init_scope
from minigraph.core.store import GraphKeys
from minigraph.core.transform import is_transformed


class Penalty:
    """Puts `compute(owner)` among the regularization losses for as long as `owner` lives."""

    def __init__(self, owner: Any, compute: Callable[[Any], Any]) -> None:
        self.compute = compute
        with init_scope():
            store = current_mode().store
            self.collected = store.add_for(GraphKeys.REGULARIZATION_LOSSES, owner, compute)

    def value(self, owner: Any) -> Any:
        """Return the graph's tensor, or a new one if there is none or a transform must see it."""
        return self.compute(owner) if self.collected is None or is_transformed() else self.collected
