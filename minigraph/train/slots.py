"""Slots: variables that hold some state for another variable, and live where it does."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from typing import Any

from minigraph.core import dtypes
from minigraph.core.context import Binding
from minigraph.core.devices import colocate_with
from minigraph.core.dtypes import DType
from minigraph.core.errors import blame
from minigraph.core.mode import current_mode, use_mode_of
from minigraph.core.scopes import name_scope
from minigraph.core.store import Store
from minigraph.variables.copying import DeepCopy
from minigraph.variables.variable import Variable


class Slots(weakref.WeakKeyDictionary[Any, Variable]):
    """A slot for each of some variables, for as long as the variable lives."""

    _unpickled: tuple[Any, ...] = ()

    def make(
        self, primary: Any, initial_value: Any, name: str, is_optimizer_state: bool = True
    ) -> Variable:
        """Add a slot, unless that would throw away the state that came out of a pickle."""
        if any(v.stem in (primary.stem, primary.checkpoint_key) for v in self._unpickled):
            problem = (
                f"it was pickled with its own copy of {primary.name!r}, and has no state for this "
                "one. Pickle it together with the model, as in dumps((model, optimizer))"
            )
            raise blame(name, TypeError(problem))
        slot = self[primary] = make_slot(primary, initial_value, name, is_optimizer_state)
        return slot

    def __deepcopy__(self, memo: dict[int, Any]) -> Slots:
        """A new slot serves its variable's twin if the same copy makes one, now or later."""
        twin = Slots()
        for variable, slot in list(self.items()):
            twin[memo.get(id(variable), variable)] = copy.deepcopy(slot, memo)
        DeepCopy.of(memo).tables.append(twin)
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        return Slots, (), list(self.items())

    def __setstate__(self, pairs: list[tuple[Any, Variable]]) -> None:
        self.update(pairs)
        self._unpickled = tuple(self)


def make_slot(
    primary: Any,
    initial_value: Any,
    name: str,
    is_optimizer_state: bool = True,
    colocate: bool = True,
) -> Variable:
    """Return a new untrainable variable named `primary/name`."""
    key = getattr(primary, "checkpoint_key", primary.op.name)
    with name_scope(None, values=[primary]), colocate_with(primary) if colocate else nullcontext():
        return Variable(
            initial_value,
            trainable=False,
            name=f"{primary.op.name}/{name}",
            checkpoint_key=f"{key}/{name}",
            is_optimizer_state=is_optimizer_state,
        )


def dtype_for_squares(variable: Variable) -> DType:
    """Return the dtype for slots that hold squared gradients, which float16 would lose."""
    return dtypes.float32 if variable.dtype is dtypes.float16 else variable.dtype


# What an optimizer remembers between steps.
#
# A *slot* is a variable that serves one trained variable, as its velocity does. A *non-slot* serves
# all those of a store, as Adam's powers of beta do.

# Within `initial_values`, asking for a variable notes its initial value here, and makes nothing.
_noted: ContextVar[dict[Any, Any] | None] = ContextVar("initial values", default=None)


class NonSlots(dict[tuple[Store, str], Variable]):
    """Non-slot variables, by store and name. A copy leaves the stores alone."""

    def __reduce__(self) -> tuple[Any, ...]:
        return NonSlots, (), [(name, variable) for (_, name), variable in self.items()]

    def __setstate__(self, pairs: list[tuple[str, Variable]]) -> None:
        self.update({(variable.store, name): variable for name, variable in pairs})


class Memory:
    """The variables of one optimizer, each made when it is first asked for."""

    def __init__(self) -> None:
        self.slots: dict[str, Slots] = {}
        self.non_slots = NonSlots()
        self.variables_made = 0

    def slot(self, primary: Variable, name: str, initial_value: Any, op_name: str) -> Any:
        slot = self.slots[name].get(primary) if name in self.slots else None
        if (noted := _noted.get()) is not None:
            noted.setdefault(slot, initial_value)
        elif slot is None:
            slots = self.slots.get(name, Slots())
            slot, self.slots[name] = slots.make(primary, initial_value, op_name), slots
            self.variables_made += 1
        return slot

    def non_slot(self, name: str, initial_value: Any, beside: Variable) -> Variable:
        with use_mode_of([beside]) as mode:
            key = mode.store, name
            if key not in self.non_slots:
                with colocate_with(beside):
                    self.non_slots[key] = Variable(
                        initial_value,
                        trainable=False,
                        name=name,
                        checkpoint_key=name,
                        is_optimizer_state=True,
                    )
                self.variables_made += 1
        if (noted := _noted.get()) is not None:
            noted.setdefault(self.non_slots[key], initial_value)
        return self.non_slots[key]

    def variables(self) -> list[Variable]:
        """Return those of the current store, by name."""
        slots = [slot for slots in self.slots.values() for slot in slots.values()]
        here = [v for v in (*slots, *self.non_slots.values()) if v.store is current_mode().store]
        return sorted(here, key=lambda variable: variable.name)

    def initial_values(self, create_slots: Callable[[Sequence[Variable]], None]) -> dict[Any, Any]:
        """Return what each variable would start with, by having `create_slots` ask for it again."""
        store = current_mode().store
        served = {v: None for slots in self.slots.values() for v in slots if v.store is store}
        noted: dict[Any, Any] = {}
        if variables := self.variables():
            with Binding(_noted, noted):
                create_slots([*served] or variables)  # With no slots, any variable stands in.
        return noted
