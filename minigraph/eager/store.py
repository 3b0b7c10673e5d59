"""Eager mode's store. A training loop calls the model for ever, so it must not grow."""

import re
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from minigraph.core.errors import Location, blame
from minigraph.core.resources import Resources
from minigraph.core.store import Listener, Store, in_scope
from minigraph.core.tensor import Tensor
from minigraph.core.transform import is_transformed
from minigraph.variables.calls import Update, layer_call
from minigraph.variables.variable import Variable
from minigraph.variables.variable_scopes import get_variable_scope


class EagerStore(Store):
    """It holds variables weakly, computes their losses when asked, and keeps no step's results."""

    defers_restores = True

    def __init__(self) -> None:
        super().__init__()
        self.resources = Resources(self)
        self._owned: dict[Hashable, weakref.WeakKeyDictionary[Any, Any]] = {}
        self._incomplete: set[Hashable] = set()

    def add_for(self, key: Hashable, owner: Any, derive: Callable[[Any], Any] | None = None) -> Any:
        if derive is None and key in self.collections:  # The user's own list keeps its order.
            self.add(key, owner)
        else:
            self._owned.setdefault(key, weakref.WeakKeyDictionary())[owner] = derive

    def get(self, key: Hashable, scope: str | None = None, fresh: bool = False) -> list[Any]:
        if key in self._incomplete:
            problem = (
                f"eager mode does not collect each step's tensors, so {key!r} is incomplete; "
                "add up what the loss functions return, and `layer.losses`"
            )
            raise blame("get_collection", RuntimeError(problem))
        owned = [pair for pair in self._owned.get(key, {}).items() if in_scope(pair[0], scope)]
        items = [derive(owner) if derive else owner for owner, derive in owned]
        return [item for item in items if item is not None] + super().get(key, scope)

    def editable(self, key: Hashable) -> list[Any]:
        """Move the weakly held items into a real list, which then keeps them alive."""
        owned, items = dict(self._owned.get(key, {})), super().editable(key)
        items[:0] = [owner for owner, derive in owned.items() if derive is None]
        self._owned[key] = weakref.WeakKeyDictionary({o: d for o, d in owned.items() if d})
        return items

    def discard(self, item: object) -> None:
        super().discard(item)
        for owned in self._owned.values():
            owned.pop(item, None)

    # Steps. The program makes each one anew, and its updates have already run.

    def defer(self, compute: Callable[[], Any]) -> Any:
        return compute

    def refuse_early(self, subject: str, needed: str) -> None:
        pass

    def add_update(self, updates: list[Update], collection: Hashable) -> list[Update]:
        return []

    def forget_step(self, results: list[Tensor]) -> None:
        results.clear()

    def may_differentiate(self) -> bool:
        return is_transformed()

    def add_step_result(self, key: Hashable, tensor: Tensor) -> None:
        self._incomplete.add(key)


# Catching a classic mistake: model code that makes new weights in every eager step.

# A line, and the scope in which it ran, without the numbers that make `dense_1` out of `dense`.
# So a helper function that serves first one network and then another does not repeat itself.
Origin = tuple[Location, str]
_REMEMBERED = 10_000


class RepeatedCreation(Listener):
    """Refuses a line that makes trainable variables inside a step, and did so in the last one."""

    def __init__(self) -> None:
        self._origins: dict[int, Origin] = {}  # Of the latest variables made inside steps.
        self._trained: dict[Origin, int] = {}  # How often a line's variables were trained since.

    def note_training(self, variables: Sequence[Variable]) -> None:
        for origin in {self._origins[v.number] for v in variables if v.number in self._origins}:
            self._trained[origin] += 1

    def note_variable(self, variable: Variable) -> None:
        call = layer_call.get()
        is_kept = call and not [*call.and_outer_ones()][-1].layer._made_in_step
        is_in_step = variable.trainable and is_transformed()
        if is_kept or not is_in_step or not variable.store.checks_layers:
            return
        origin = variable.location, re.sub(r"_\d+\b", "", get_variable_scope().name)
        if self._trained.get(origin) == 1:  # What was trained for longer may have a successor.
            problem = (
                "this line makes new variables in every step, so training would start over each "
                "time. Wrap the model in make_template, or call it in variable_scope(name, "
                "reuse=AUTO_REUSE); make layer objects outside the step"
            )
            raise blame(f"Variable {variable.name!r}", ValueError(problem))
        if len(self._origins) > _REMEMBERED:
            self._origins.clear()
        self._origins[variable.number], self._trained[origin] = origin, 0
