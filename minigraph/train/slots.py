"""Slots: variables that hold some state for another variable, and live where it does."""

from __future__ import annotations

import copy
import weakref
from contextlib import nullcontext
from typing import Any

from minigraph.core import dtypes
from minigraph.core.devices import colocate_with
from minigraph.core.dtypes import DType
from minigraph.core.errors import blame
from minigraph.core.scopes import name_scope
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
