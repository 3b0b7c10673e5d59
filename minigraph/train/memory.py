"""What an optimizer remembers between steps.

A *slot* is a variable that serves one trained variable, as its velocity does. A *non-slot* serves
all those of a store, as Adam's powers of beta do.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from minigraph.context import Binding
from minigraph.core.devices import colocate_with
from minigraph.core.mode import current_mode, use_mode_of
from minigraph.core.store import Store
from minigraph.train.slots import Slots
from minigraph.variables.variable import Variable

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
