"""`slot_creator`: variables that accompany another, for code that keeps track of them itself.

Each is untrainable, is named `primary/name`, and lives on the device of `primary`.
"""

import minigraph as mg
from minigraph import DTypeLike, Tensor, Variable
from minigraph.train.slots import make_slot
from minigraph.variables.initializers import Initializer, InitializerLike


def create_slot(
    primary: Variable | Tensor, val: InitializerLike, name: str, colocate_with_primary: bool = True
) -> Variable:
    """Return a slot that starts at `val`."""
    return make_slot(primary, val, name, colocate=colocate_with_primary)


def create_slot_with_initializer(
    primary: Variable | Tensor,
    initializer: Initializer,
    shape: mg.TensorShape,
    dtype: DTypeLike,
    name: str,
    colocate_with_primary: bool = True,
) -> Variable:
    """Return a slot that starts at `initializer(shape, dtype)`."""
    return create_slot(primary, lambda: initializer(shape, dtype), name, colocate_with_primary)


def create_zeros_slot(
    primary: Variable | Tensor,
    name: str,
    dtype: DTypeLike | None = None,
    colocate_with_primary: bool = True,
) -> Variable:
    """Return a slot of zeros, shaped like `primary`."""
    dtype = dtype or primary.dtype.base_dtype
    return create_slot(primary, lambda: mg.zeros(primary.shape, dtype), name, colocate_with_primary)
