"""What the backward pass is given for a graph's `cond` or loop: one call, with blocks of calls."""

from collections.abc import Callable, Iterable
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


def spread_through(
    call: BlockCall, marked: set[Tensor], spread: Callable[[list[Call]], object]
) -> None:
    """Mark what depends on a `marked` tensor. `spread(calls)` does that for the calls of a block.

    A loop variable may come to depend on one in any turn, so this repeats until no more do.
    """

    def mark(pairs: Iterable[tuple[Tensor, Tensor]]) -> bool:
        new = {after for before, after in pairs if before in marked and after not in marked}
        marked.update(new)
        return bool(new)

    for block in call.blocks:
        mark(zip(call.inputs, block.parameters, strict=True))
        spread(block.calls)
        while mark(zip(block.results, block.parameters, strict=False)):
            spread(block.calls)
        mark(zip(block.parameters or block.results, call.outputs, strict=True))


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
