"""What a program has named and collected. A graph has one store, and its eager mode another."""

from __future__ import annotations

import functools
import itertools
import re
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from minigraph.core.context import guarding_lock
from minigraph.core.errors import blame

if TYPE_CHECKING:
    from minigraph.core.resources import Resources
    from minigraph.core.tensor import Tensor
    from minigraph.graph.plan import Plan
    from minigraph.graph.session import Session
    from minigraph.layers.base import Layer
    from minigraph.variables.calls import Update
    from minigraph.variables.variable import Variable

# Unique names: `dense`, `dense_1`, `dense_2`.

_LOCK = guarding_lock()


class Names:
    """Hands out each name once. It keeps a count for each stem, so a loop does not grow it."""

    def __init__(self, counts: dict[str, int] | None = None) -> None:
        self.counts = dict(counts or {})

    def __contains__(self, name: str) -> bool:
        stem, _, number = name.rpartition("_")
        numbered = number.isdecimal() and not number.startswith("0")
        return name in self.counts or (numbered and int(number) < self.counts.get(stem, 0))

    def unique(self, stem: str, take: bool = True) -> str:
        """Return `stem`, or else the first of `stem_1`, `stem_2`, ... that is free."""
        with _LOCK:
            number = self.counts.get(stem, 0)
            while (name := f"{stem}_{number}" if number else stem) in self:
                number += 1
            if take:
                self.counts[stem] = number + 1
            return name

    def reserve(self, name: str) -> None:
        """Keep `unique` from returning `name`."""
        if name not in self:
            self.counts[name] = 1

    def release(self, name: str) -> None:
        """Let `unique` return `name` again, if it is the only one of its stem."""
        if self.counts.get(name) == 1:
            del self.counts[name]


Part = TypeVar("Part")
Planner = Callable[[], "Plan"]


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


# For a variable that a branch makes. Eager mode may make it later, or never, so its initializer
# cannot be numbered in turn with the others.
own_numbers: ContextVar[Iterator[str] | None] = ContextVar("a variable's numbers", default=None)


class Seed:
    """One call of `set_random_seed`. A new `Seed` restarts every stream, even at the same value."""

    layers_made: ClassVar[int] = 0  # See `Maker`.

    def __init__(self, value: int | None = None) -> None:
        self.value, self.layers_before = value, Seed.layers_made
        self._numbers = itertools.count()

    @property
    def initializer_numbers(self) -> Iterator[int | str]:
        """Each call of an initializer takes the next one, which names its stream."""
        return own_numbers.get() or self._numbers


class Listener:
    """Something that wants to hear what happens in a store."""

    def note_variable(self, variable: Variable) -> None:
        """Hear of a new variable. To refuse it, raise."""

    def note_training(self, variables: Sequence[Variable]) -> None:
        """Hear that an optimizer has been applied to some variables."""

    def note_use(self, resources: Resources, session: Session | None, plan: Planner | None) -> None:
        """Hear that a session will run a plan, or that Python will reach for a cell."""


class Store:
    """Names and collections, for a graph: it is built once, and describes every step."""

    compares_values = True  # If not, `==` on its tensors asks whether they are one object.
    allows_rebinding = False  # If so, `variable += x` turns the name into a tensor.
    floor_division: Callable[..., Tensor] | None = None  # What `//` calls, if not `floordiv`.
    guards_gradients = True  # If so, a tape refuses NumPy the tensors that it watches.
    checks_layers = True  # If so, a layer refuses to lose track of a layer or a variable.
    checks_conversions = True  # If so, a value is never converted to one that is not its rounding.
    checks_intent = True  # If so, code that runs but cannot have been meant is an error.
    defers_restores = False  # If so, restored values wait for variables yet to be made.
    renews_orders = True  # If so, even a seeded shuffle has a new order for each iterator.
    matches_eager_mode = True  # If not, a graph fills in zeros and makes its variables regardless.

    def __init__(self) -> None:
        self.seed = Seed()
        self.finalized = False
        self.names = Names()  # Of variables and, in a graph, of ops and name scopes.
        self.collections: dict[Hashable, list[Any]] = {}
        self.listeners: list[Listener] = []
        self.tied_updates: dict[Tensor, list[tuple[Layer, list[Update]]]] = {}
        self.skipped_a_path = False  # Has a `cond`, or a loop without a turn, run in this step?
        self._parts: dict[type, Any] = {}
        self._derivations: dict[int, Callable[[], object]] = {}

    def part(self, kind: type[Part]) -> Part:
        """Return this store's one object of a class. Other packages keep their own state so."""
        return self._parts.get(kind) or self._parts.setdefault(kind, kind())

    def set_seed(self, value: int | None) -> None:
        self.seed = Seed(value)

    def announce_use(
        self, resources: Resources, session: Session | None, plan: Planner | None = None
    ) -> None:
        for listener in list(self.listeners):
            listener.note_use(resources, session, plan)

    def require_open(self) -> None:
        if self.finalized:
            raise RuntimeError("the graph is finalized, so nothing can be added to it")

    def add(self, key: Hashable, item: object) -> None:
        self.require_open()
        self.collections.setdefault(key, []).append(item)

    def add_for(self, key: Hashable, owner: Any, derive: Callable[[Any], Any] | None = None) -> Any:
        """Collect `owner`, or `derive(owner)`, such as a variable's loss. Return what is kept."""
        item = derive(owner) if derive else owner
        if item is not None:
            self.add(key, item)
            if derive:
                self._derivations[id(item)] = functools.partial(derive, owner)
        return item

    def get(self, key: Hashable, scope: str | None = None, fresh: bool = False) -> list[Any]:
        """Return a collection's items, or those whose names start with a match of `scope`.

        With `fresh`, derived items are computed again, so that transforms see their ops.
        """
        items = [item for item in self.collections.get(key, []) if in_scope(item, scope)]
        derivations = self._derivations if fresh else {}
        return [derivations[id(x)]() if id(x) in derivations else x for x in items]

    def editable(self, key: Hashable) -> list[Any]:
        return self.collections.setdefault(key, [])

    def discard(self, item: object) -> None:
        for items in self.collections.values():
            items[:] = [x for x in items if x is not item]

    # Steps. A graph describes them all at once, and `EagerStore` has the other policies.

    def defer(self, compute: Callable[[], Any]) -> Any:
        """Return something that has a fresh value in each step: a tensor, or `compute` itself."""
        return compute()

    def refuse_early(self, subject: str, needed: str) -> None:
        """Hear of an op that does nothing, since it precedes `needed`. Here it never would."""
        raise blame(subject, ValueError(f"this op would do nothing; make it after {needed}()"))

    def add_update(self, updates: list[Update], collection: Hashable) -> list[Update]:
        """Take note of a layer's update ops, and return those that have yet to be run."""
        for update in updates:
            self.add(collection, update)
        return updates

    def tie_updates(self, tensors: list[Tensor], layer: Layer, updates: list[Update]) -> None:
        """Have `updates` run with any optimizer's step that learns from one of `tensors`."""
        for tensor in tensors:
            self.tied_updates.setdefault(tensor.bare, []).append((layer, updates))

    def forget_step(self, results: list[Tensor]) -> None:
        """Empty `results` if a new step makes them stale."""

    def may_differentiate(self) -> bool:
        """Tell whether anybody could ask for the gradient of an op that is called now."""
        return True

    def add_step_result(self, key: Hashable, tensor: Tensor) -> None:
        """Collect a tensor that has a new value in each step, such as a loss."""
        self.add(key, tensor)


def in_scope(item: object, scope: str | None) -> bool:
    return scope is None or (hasattr(item, "name") and bool(re.match(scope, item.name)))


# Hearing of the variables that a block of code makes, and of those that are saved.


class OnNewVariable(Listener):
    """Within a `with` block, calls `action` for each variable that this thread makes."""

    def __init__(self, store: Store, action: Callable[[Variable], None]) -> None:
        self._listeners, self._action = store.listeners, action
        self._thread = threading.get_ident()

    def note_variable(self, variable: Variable) -> None:
        if threading.get_ident() == self._thread:
            self._action(variable)

    def __enter__(self) -> None:
        self._listeners.insert(0, self)

    def __exit__(self, *exception: object) -> None:
        self._listeners.remove(self)


def announce_save(variables: Iterable[Variable], session: Session | None) -> None:
    """Let a session refuse values that it has left as they were made."""
    for variable in variables:
        if check := variable.mode.resources(session).before_saving:
            check(variable.anchor)
