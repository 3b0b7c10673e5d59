"""What a program has named and collected. A graph has one store, and its eager mode another."""

import functools
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from minigraph.names import Names

Part = TypeVar("Part")


class GraphKeys:
    """The names of the standard collections."""

    GLOBAL_VARIABLES = "variables"
    LOCAL_VARIABLES = "local_variables"
    TRAINABLE_VARIABLES = "trainable_variables"
    MODEL_VARIABLES = "model_variables"
    MOVING_AVERAGE_VARIABLES = "moving_average_variables"
    GLOBAL_STEP = "global_step"
    UPDATE_OPS = "update_ops"
    LOSSES = "losses"
    REGULARIZATION_LOSSES = "regularization_losses"


class Seed:
    """One call of `set_random_seed`. A new `Seed` restarts every stream, even at the same value."""

    def __init__(self, value: int | None = None) -> None:
        self.value = value
        self.initializer_numbers = itertools.count()


class Listener:
    """Something that wants to hear what happens in a store."""

    def note_variable(self, variable: Any) -> None:
        """Hear of a new variable. To refuse it, raise."""

    def note_training(self, variables: Sequence[Any]) -> None:
        """Hear that an optimizer has been applied to some variables."""


class Store:
    """Names and collections, for a graph: it is built once, and describes every step."""

    builds_as_it_runs = False  # May variables still be made after a restore, or a training step?

    def __init__(self) -> None:
        self.seed = Seed()
        self.finalized = False
        self.names = Names()  # Of variables and, in a graph, of ops and name scopes.
        self.collections: dict[Any, list[Any]] = {}
        self.listeners: list[Listener] = []
        self._parts: dict[type, Any] = {}
        self._derivations: dict[int, Callable[[], Any]] = {}

    def part(self, kind: type[Part]) -> Part:
        """Return this store's one object of a class. Other packages keep their own state so."""
        return self._parts.get(kind) or self._parts.setdefault(kind, kind())

    def set_seed(self, value: int | None) -> None:
        self.seed = Seed(value)

    def require_open(self) -> None:
        if self.finalized:
            raise RuntimeError("the graph is finalized, so nothing can be added to it")

    def add(self, key: Any, item: Any) -> None:
        self.require_open()
        self.collections.setdefault(key, []).append(item)

    def add_for(self, key: Any, owner: Any, derive: Callable[[Any], Any] | None = None) -> Any:
        """Collect `owner`, or `derive(owner)`, such as a variable's loss. Return what is kept."""
        item = derive(owner) if derive else owner
        if item is not None:
            self.add(key, item)
            if derive:
                self._derivations[id(item)] = functools.partial(derive, owner)
        return item

    def get(self, key: Any, scope: str | None = None, fresh: bool = False) -> list[Any]:
        """Return a collection's items, or those whose names start with a match of `scope`.

        With `fresh`, derived items are computed again, so that transforms see their ops.
        """
        items = [item for item in self.collections.get(key, []) if in_scope(item, scope)]
        return [
            self._derivations[id(x)]() if fresh and id(x) in self._derivations else x for x in items
        ]

    def editable(self, key: Any) -> list[Any]:
        return self.collections.setdefault(key, [])

    # Steps. `Mode` says what each of these is for.

    def defer(self, compute: Callable[[], Any]) -> Any:
        return compute()

    def add_update(self, updates: list[Any], collection: Any) -> list[Any]:
        for update in updates:
            self.add(collection, update)
        return updates

    def forget_step(self, results: list[Any]) -> None:
        pass

    def add_step_result(self, key: Any, tensor: Any) -> None:
        """Collect a tensor that has a new value in each step, such as a loss."""
        self.add(key, tensor)


def in_scope(item: Any, scope: str | None) -> bool:
    return scope is None or (hasattr(item, "name") and bool(re.match(scope, item.name)))
