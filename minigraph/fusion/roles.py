"""Which steps can share a loop: those that work on each element, or on each row, by itself.

A *row* runs along the last axis. A sum of each row can be fused, because it adds up the same
numbers in the same order wherever the row is. A sum across rows depends on how they are divided.
"""

import enum
from collections.abc import Sequence

from minigraph.core import dtypes
from minigraph.core.op import Attributes, Op
from minigraph.core.spec import Spec


class Role(enum.Enum):
    ELEMENTS = enum.auto()  # Its inputs broadcast to its output.
    ROWS = enum.auto()  # It reduces or normalizes each row of its first input.
    TOTAL = enum.auto()  # It adds up all of its input.


# These do not broadcast at will, and so `vmap` must not take them for elementwise.
_ALSO_ELEMENTS = {"Accumulate", "ReluGradient", "BroadcastLike"}


def role_of(op: Op, inputs: Sequence[Spec], attributes: Attributes) -> Role | None:
    """The inputs' shapes must be known."""
    if any(x.dtype is dtypes.string for x in inputs):
        return None
    if op.elementwise or (op.is_built_in and op.name in _ALSO_ELEMENTS):
        return None if op.moves_elements else Role.ELEMENTS
    if not (op.is_built_in and inputs):
        return None
    shape, axes = inputs[0].shape or (), attributes.get("axes", (attributes.get("axis"),))
    along_rows = len(shape) > 1 and axes in ((-1,), (len(shape) - 1,))
    match op.name:
        case "Spread" if attributes["keepdims"] or not shape:
            return Role.ELEMENTS
        case "ReduceSum" | "ReduceMean" | "ReduceMax" | "Softmax" | "LogSoftmax" if along_rows:
            return Role.ROWS
        case "ReduceSum" | "ReduceMean" if shape and (axes is None or len(axes) == len(shape)):
            return Role.TOTAL
        case "SumLike" if len(shape) > 1 and shape != inputs[1].shape == (*shape[:-1], 1):
            return Role.ROWS
    return None
