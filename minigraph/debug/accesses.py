"""Which variables an operation reads and writes."""

from typing import Any

from minigraph.core.op import Effect
from minigraph.graph.operation import Operation
from minigraph.ops.control_flow import as_condition
from minigraph.ops.identity import identity_op


def handles_of(operation: Operation) -> list[Any]:
    """Return the handles of the variables that the op itself reads or writes."""
    if not operation.op.effects & (Effect.READS | Effect.WRITES):
        return []
    return [origin_of(x) for x in operation.inputs if x.dtype.is_ref]


def writes(operation: Operation) -> bool:
    return bool(operation.op.effects & Effect.WRITES)


def origin_of(tensor: Any) -> Any:
    """Look through the ops that only hand a handle or a flag on."""
    while tensor.graph is not None and tensor.op.op in (identity_op, as_condition):
        tensor = tensor.op.input
    return tensor


def variable_name(handle: Any) -> str:
    """An eager handle, which a function captures, has no op; it holds the variable's cell."""
    return handle.array.name if handle.graph is None else handle.op.name
