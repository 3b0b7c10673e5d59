"""What an optimizer keeps between steps: hyperparameters, slots and other variables."""

import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from minigraph.core import dtypes
from minigraph.core.devices import colocate_with as colocated
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.mode import current_mode, use_mode_of
from minigraph.core.scopes import name_scope
from minigraph.core.store import Store
from minigraph.core.tensor import Tensor
from minigraph.ops.constants import zeros
from minigraph.ops.identity import cast
from minigraph.train.slots import make_slot
from minigraph.variables.variable import Variable

# What the updates of the step being applied share, so that each is computed once.
step_values: ContextVar[dict[Any, Any] | None] = ContextVar("step values", default=None)


class OptimizerState:
    """The bookkeeping half of `Optimizer`.

    One optimizer can serve several graphs and eager mode: its slots belong to variables, and its
    other variables to a store.
    """

    def __init__(self) -> None:
        self._hyper: dict[str, Any] = {}
        self._slots: dict[str, weakref.WeakKeyDictionary[Variable, Variable]] = {}
        self._non_slots: dict[tuple[Store, str], Variable] = {}

    def get_slot(self, var: Variable, name: str) -> Any:
        """Return the variable in which this optimizer keeps `name` for `var`, or None."""
        return self._slots[name].get(var) if name in self._slots else None

    def get_slot_names(self) -> list[str]:
        return sorted(self._slots)

    def variables(self) -> list[Variable]:
        """Return the slots and other state in the current graph, or in eager mode, by name."""
        state = [slot for slots in self._slots.values() for slot in slots.values()]
        state = [v for v in (*state, *self._non_slots.values()) if v.store is current_mode().store]
        return sorted(state, key=lambda variable: variable.name)

    # Hyperparameters

    def _set_hyper(self, name: str, value: Any) -> None:
        """Keep a hyperparameter: a number, a tensor, a variable, or a function that gives one."""
        self._hyper[name] = value

    def _get_hyper(self, name: str, dtype: Any = None) -> Tensor:
        """Return a hyperparameter as a tensor. A Python number becomes float32 before any cast."""
        return self._once_per_step((name, dtype), lambda: self._read_hyper(name, dtype))

    def _read_hyper(self, name: str, dtype: Any) -> Tensor:
        if name not in self._hyper:
            problem = f"has no hyperparameter {name!r}; _set_hyper has kept {sorted(self._hyper)}"
            raise blame(type(self).__name__, ValueError(problem))
        if dtype is not None:
            return cast(self._get_hyper(name), dtype)
        value = self._call_if_callable(self._hyper[name])
        return convert_to_tensor(value, None if hasattr(value, "dtype") else dtypes.float32)

    def _once_per_step(self, key: Any, compute: Callable[[], Any]) -> Any:
        """Return `compute()`, or what it gave earlier in this call of `apply_gradients`."""
        if (values := step_values.get()) is None:
            return compute()
        if (self, key) not in values:
            values[self, key] = compute()
        return values[self, key]

    def _call_if_callable(self, param: Any) -> Any:
        return current_mode().call_setting(param) if callable(param) else param

    # Slots

    def _zeros_slot(self, var: Variable, slot_name: str, op_name: str) -> Variable:
        """Return a slot like `var`, made of zeros if it is new. It is named `var/op_name`."""
        return self._get_or_make_slot(var, lambda: zeros(var.shape, var.dtype), slot_name, op_name)

    def _get_or_make_slot_with_initializer(
        self, var: Variable, initializer: Any, shape: Any, dtype: Any, slot_name: str, op_name: str
    ) -> Variable:
        """Return a slot, made by `initializer(shape, dtype)` if it is new."""
        return self._get_or_make_slot(var, lambda: initializer(shape, dtype), slot_name, op_name)

    def _get_or_make_slot(self, var: Variable, val: Any, slot_name: str, op_name: str) -> Variable:
        """Return a slot, made with the initial value `val` if it is new."""
        if (slot := self.get_slot(var, slot_name)) is None:
            slot = make_slot(var, val, op_name)
            self._slots.setdefault(slot_name, weakref.WeakKeyDictionary())[var] = slot
        return slot

    # Variables that belong to no slot

    def _create_non_slot_variable(
        self, initial_value: Any, name: str, colocate_with: Variable
    ) -> Variable:
        """Return a variable that all the updates share, made on first use in each store."""
        with use_mode_of([colocate_with]) as mode:
            if (mode.store, name) not in self._non_slots:
                with name_scope(None), colocated(colocate_with):
                    variable = Variable(
                        initial_value,
                        False,
                        name=name,
                        checkpoint_key=name,
                        is_optimizer_state=True,
                    )
                self._non_slots[mode.store, name] = variable
            return self._non_slots[mode.store, name]

    def _get_non_slot_variable(self, name: str, graph: Any = None) -> Any:
        """Return a non-slot variable of `graph` or of the current mode, or None."""
        mode = current_mode()
        return self._non_slots.get(((mode if graph in (None, mode.root) else graph).store, name))
