"""What an optimizer remembers between steps.

A *slot* is a variable that serves one trained variable, as its velocity does, and lives where that
does. A *non-slot* serves all those of a store, as Adam's powers of beta do.
"""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from minigraph.core.context import Binding
from minigraph.core.devices import colocate_with
from minigraph.core.errors import blame
from minigraph.core.mode import NOTHING, Mode, current_mode, use_mode_of
from minigraph.core.scopes import name_scope
from minigraph.core.store import Store
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.variables.copying import DeepCopy
from minigraph.variables.variable import Variable

if TYPE_CHECKING:
    from minigraph.train.checkpoints.checkpoint import SavedSlots

Primary = Variable | Tensor  # A graph's tensor can have a moving average.
Start = TensorLike | Callable[[], TensorLike]

# Within `initial_values`, asking for a variable notes its initial value here, and makes nothing.
_noted: ContextVar[dict[Variable | None, Start] | None] = ContextVar("initial values", default=None)


class Slots:
    """The variables of one optimizer. A slot is made on demand, and goes with its variable."""

    def __init__(self, is_optimizer_state: bool = True) -> None:
        self.is_optimizer_state = is_optimizer_state
        self.names: set[str] = set()
        self.non_slots: dict[tuple[Store, str], Variable] = {}
        self.variables_made = 0
        self.last_served: list[int] | None = None  # Variables, by number, that lack no slot.
        self._served: dict[int, tuple[weakref.ref[Primary], dict[str, Variable]]] = {}  # By `id`.
        self._unpickled: list[Variable] = []
        self.restored: SavedSlots | None = None  # A checkpoint's values for slots yet to be made.

    def of(self, primary: Primary) -> dict[str, Variable]:
        """Return the slots that serve `primary`, by name."""
        entry = self._served.get(id(primary))
        return entry[1] if entry else {}

    def pairs(self) -> list[tuple[Any, dict[str, Variable]]]:
        return [(reference(), slots) for reference, slots in list(self._served.values())]

    def _serve(self, primary: Primary, slots: dict[str, Variable]) -> None:
        key, this = id(primary), weakref.ref(self)

        def forget(_: object) -> None:
            if owner := this():
                owner._served.pop(key, None)

        self._served[key] = weakref.ref(primary, forget), slots
        self.names.update(slots)

    def slot(self, primary: Primary, name: str, initial_value: Start, op_name: str) -> Any:
        slots = self.of(primary)
        if (noted := _noted.get()) is not None:
            noted.setdefault(slots.get(name), initial_value)
        elif name not in slots:
            self._require_no_twin(primary, op_name)
            start = self.saved_or(primary, name, initial_value)
            slots[name] = make_slot(primary, start, op_name, self.is_optimizer_state)
            self._serve(primary, slots)
            self.variables_made += 1
        return slots.get(name)

    def saved_or(self, primary: Primary | None, name: str, usual: Any) -> Any:
        """Take the value that a checkpoint has for a new variable, if it has one."""
        return self.restored.take(primary, name, usual) if self.restored else usual

    def _require_no_twin(self, primary: Any, op_name: str) -> None:
        """A new slot would throw away the state that came out of a pickle."""
        others = [] if self.of(primary) else self._unpickled
        if any(v.stem in (primary.stem, primary.checkpoint_key) for v in others):
            problem = (
                f"it was pickled with its own copy of {primary.name!r}, and has no state for this "
                "one. Pickle it together with the model, as in dumps((model, optimizer))"
            )
            raise blame(op_name, TypeError(problem))

    def non_slot(self, name: str, initial_value: Start, beside: Variable) -> Variable:
        with use_mode_of([beside]) as mode:
            key = mode.store, name
            if key not in self.non_slots:
                with colocate_with(beside):
                    self.non_slots[key] = Variable(
                        self.saved_or(None, name, initial_value),
                        trainable=False,
                        name=name,
                        checkpoint_key=name,
                        is_optimizer_state=True,
                    )
                self.non_slots[key].makers = (*beside.makers, (beside.number, name))  # For a Saver.
                self.variables_made += 1
        if (noted := _noted.get()) is not None:
            noted.setdefault(self.non_slots[key], initial_value)
        return self.non_slots[key]

    def variables(self) -> list[Variable]:
        """Return those of the current store, by name."""
        slots = [slot for _, slots in self.pairs() for slot in slots.values()]
        here = [v for v in (*slots, *self.non_slots.values()) if v.store is current_mode().store]
        return sorted(here, key=lambda variable: variable.name)

    def initial_values(
        self, create: Callable[[list[Variable]], None]
    ) -> dict[Variable | None, Start]:
        """Return what each variable would start with, by having `create` ask for it again."""
        served = [v for v, _ in self.pairs() if v.store is current_mode().store]
        noted: dict[Variable | None, Start] = {}
        self.restored = None
        if variables := self.variables():
            with Binding(_noted, noted):
                create(served or variables)  # With no slots, any variable stands in.
        return noted

    # A copy leaves the stores alone.

    def __getstate__(self) -> tuple[Any, ...]:
        if self.restored and self.restored.values and not self.variables_made:
            raise TypeError("its restored state waits for its first step; copy it after that")
        non_slots = [(name, variable) for (_, name), variable in self.non_slots.items()]
        return self.is_optimizer_state, self.pairs(), non_slots

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        Slots.__init__(self, state[0])
        for primary, slots in state[1]:
            self._serve(primary, slots)
            self._unpickled.append(primary)
        self.non_slots = {(variable.store, name): variable for name, variable in state[2]}

    def __deepcopy__(self, memo: dict[int, Any]) -> Slots:
        """A new slot serves its variable's twin if the same copy makes one, now or later."""
        twin, (flag, pairs, non_slots) = Slots(), self.__getstate__()
        pairs = [(memo.get(id(v), v), copy.deepcopy(slots, memo)) for v, slots in pairs]
        twin.__setstate__((flag, pairs, copy.deepcopy(non_slots, memo)))
        twin._unpickled.clear()
        DeepCopy.of(memo).followers.append(twin._follow)
        return twin

    def _follow(self, variable: Variable, twin: Variable) -> None:
        if entry := self._served.pop(id(variable), None):
            self._serve(twin, entry[1])


def make_slot(
    primary: Primary,
    initial_value: Start,
    name: str,
    is_optimizer_state: bool = True,
    colocate: bool = True,
) -> Variable:
    """Return a new untrainable variable named `primary/name`."""
    key = getattr(primary, "checkpoint_key", primary.op.name)
    with name_scope(None, values=[primary]), colocate_with(primary) if colocate else NOTHING:
        return Variable(
            initial_value,
            trainable=False,
            name=f"{primary.op.name}/{name}",
            checkpoint_key=f"{key}/{name}",
            is_optimizer_state=is_optimizer_state,
        )


def mode_for(graph: Mode | None) -> Mode:
    """Eager mode belongs to a graph too, so naming the default graph changes nothing."""
    return current_mode() if graph is None or graph is current_mode().root else graph
