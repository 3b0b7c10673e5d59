"""Eager mode's store. A training loop calls the model for ever, so it must not grow."""

import re
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from minigraph.core.errors import Location, blame
from minigraph.core.resources import Resources
from minigraph.core.store import Listener, Store, in_scope
from minigraph.variables.variable_scopes import get_variable_scope, template_call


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


# Catching a classic mistake: model code that makes new weights in every eager step.

# A line, and the scope in which it ran, without the numbers that make `dense_1` out of `dense`.
# So a helper function that serves first one network and then another does not repeat itself.
Origin = tuple[Location, str]


class RepeatedCreation(Listener):
    """Warns, once for a line, when it makes trainable variables again after an optimizer step."""

    def __init__(self) -> None:
        self._steps = 0
        self._origins: weakref.WeakKeyDictionary[Any, Origin] = weakref.WeakKeyDictionary()
        self._made_at: dict[Origin, int] = {}  # The step count when it last made a variable.
        self._trained: dict[Origin, int] = {}  # How often its variables were trained since.
        self._warned: set[Location] = set()

    def note_training(self, variables: Sequence[Any]) -> None:
        self._steps += 1
        for origin in filter(None, set(map(self._origins.get, variables))):
            self._trained[origin] = self._trained.get(origin, 0) + 1

    def note_variable(self, variable: Any) -> None:
        location = variable.location
        if not variable.trainable or location in self._warned:
            return
        origin = location, re.sub(r"_\d+\b", "", get_variable_scope().name)
        again = self._made_at.get(origin, self._steps) < self._steps
        # An object or template that was trained for several steps may simply have a successor.
        has_owner = not variable.kept_by_store or template_call.get() is not None
        new_model = self._trained.pop(origin, 0) > 1 and has_owner
        self._origins[variable], self._made_at[origin] = origin, self._steps
        if again and not new_model:
            self._warned.add(location)
            message = (
                f"this line made new variables again ({variable.name}) after an optimizer step, so "
                "training starts over in every step. Wrap the model in make_template, or call it "
                "in variable_scope(name, reuse=AUTO_REUSE); make layer objects outside the step"
            )
            warnings.warn_explicit(message, UserWarning, *location)
