"""What the backward pass is given for a graph's `cond` or loop: one call, with blocks of calls."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from minigraph.core.op import Call
from minigraph.core.tensor import Tensor


@dataclass(eq=False)
class Block:
    """A branch or a loop's body, as a tape or the graph itself has recorded it."""

    graph: Any  # The subgraph that its ops went to.
    parameters: list[Tensor]  # The loop variables. A branch has none.
    calls: list[Call]
    results: list[Tensor]


@dataclass(eq=False, slots=True)
class BlockCall(Call):
    """`inputs` start the blocks' parameters, and `outputs` are the results of the last to run."""

    blocks: list[Block]


def calls_of(operations: Iterable[Any]) -> list[Call]:
    """Return a graph's operations as the calls that a tape would have seen."""
    calls: list[Call] = []
    for operation in operations:
        if operation.op.is_control_flow:
            operation = operation.op.as_call(operation)
        elif any(x.copy_of is not None for x in operation.inputs):
            inputs = list(map(original, operation.inputs))
            operation = Call(operation.op, inputs, operation.attributes, operation.outputs)
        calls.append(operation)
    return calls


def original(tensor: Tensor) -> Tensor:
    """See through the tensor that brought a value out of a branch or a loop."""
    return tensor if tensor.copy_of is None else tensor.copy_of
