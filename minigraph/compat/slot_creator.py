"""`slot_creator`: variables that accompany another, for code that keeps track of them itself.

Each is untrainable, is named `primary/name`, and lives on the device of `primary`.
"""

from typing import Any

from minigraph.ops.constants import zeros
from minigraph.train.slots import make_slot
from minigraph.variables.variable import Variable


def create_slot(primary: Any, val: Any, name: str, colocate_with_primary: bool = True) -> Variable:
    """Return a slot that starts at `val`."""
    return make_slot(primary, val, name, colocate=colocate_with_primary)


def create_slot_with_initializer(
    primary: Any,
    initializer: Any,
    shape: Any,
    dtype: Any,
    name: str,
    colocate_with_primary: bool = True,
) -> Variable:
    """Return a slot that starts at `initializer(shape, dtype)`."""
    return create_slot(primary, lambda: initializer(shape, dtype), name, colocate_with_primary)


def create_zeros_slot(
    primary: Any, name: str, dtype: Any = None, colocate_with_primary: bool = True
) -> Variable:
    """Return a slot of zeros, shaped like `primary`."""
    dtype = dtype or primary.dtype.base_dtype
    return create_slot(primary, lambda: zeros(primary.shape, dtype), name, colocate_with_primary)
