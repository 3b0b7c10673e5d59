"""Slots: variables that hold some state for another variable, and live where it does."""

from typing import Any

from minigraph.core import dtypes
from minigraph.core.devices import colocate_with
from minigraph.core.dtypes import DType
from minigraph.core.scopes import name_scope
from minigraph.variables.variable import Variable


def make_slot(
    primary: Any, initial_value: Any, name: str, is_optimizer_state: bool = True
) -> Variable:
    """Return a new untrainable variable named `primary/name`."""
    key = getattr(primary, "checkpoint_key", primary.op.name)
    with name_scope(None, values=[primary]), colocate_with(primary):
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
