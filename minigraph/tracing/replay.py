"""Running a trace op by op, through dispatch, so that a tape sees what it would see eagerly."""

from collections import ChainMap
from collections.abc import Callable, MutableMapping, Sequence
from typing import Any

from minigraph.core import nest
from minigraph.core.dispatch import recorders
from minigraph.core.mode import current_mode, use_mode
from minigraph.core.slices import map_parts
from minigraph.core.tensor import Tensor
from minigraph.eager.mode import EagerMode
from minigraph.graph.cond import cond_op
from minigraph.graph.inputs import const, placeholder_op
from minigraph.graph.loop import while_op
from minigraph.graph.operation import Operation, ancestors
from minigraph.graph.recording import Subgraph
from minigraph.ops.chains import Chain, empty_chain
from minigraph.ops.gathering import densify

# For each traced tensor: an eager tensor, None if it is absent, or a loop's history of tensors.
Values = MutableMapping[Any, Any]


def replay(trace: Any, arguments: Sequence[Tensor]) -> list[Any]:
    for recorder in recorders.get():
        for variable in trace.variables:
            recorder.notice_variable(variable)
    return _replay(trace, arguments, ChainMap())


def _replay(graph: Subgraph, arguments: Sequence[Any], outer: ChainMap[Any, Any]) -> list[Any]:
    values = outer.new_child(dict(zip(graph.parameters, arguments, strict=True)))
    # Unused ops run too, as they would eagerly: a custom gradient may refer to their outputs.
    kept = [operation for operation in graph.operations if operation not in graph.lifted]
    for operation in ancestors(kept, within=graph):
        if operation.op is not placeholder_op:
            result = _apply(operation, [values.get(x, x) for x in operation.inputs], values)
            values.update(
                zip(operation.outputs, result if operation.returns_list else [result], strict=False)
            )
    return [values.get(x, x) for x in graph.results]


def _apply(operation: Operation, inputs: list[Any], values: ChainMap[Any, Any]) -> Any:
    op, attributes = operation.op, operation.attributes
    if op is const:
        return current_mode().constant(attributes["value"])
    if op is cond_op:
        return [inputs[0], *_replay(attributes["true" if inputs[0] else "false"], [], values)]
    if op is while_op:
        return _loop(
            inputs[: attributes["count"]], attributes["condition"], attributes["body"], values
        )
    if op.name == "Absent" or (None in inputs and not op.takes_absent):
        return [None] * len(operation.outputs) if operation.returns_list else None
    if None in inputs or any(isinstance(x, Chain) for x in inputs):
        return _choose(operation, inputs)
    if "backward" in attributes:
        attributes = attributes | {"backward": _translated(attributes["backward"], values)}
    return op(*inputs, **attributes)


def _loop(
    state: list[Any], condition: Subgraph, body: Subgraph, values: ChainMap[Any, Any]
) -> list[Any]:
    count, history = len(state), Chain()
    while _replay(condition, state, values)[0]:
        results = _replay(body, state, values)
        state, history = results[:count], Chain(results[count:], history)
    return [*state, history]


def _choose(operation: Operation, inputs: list[Any]) -> Any:
    """Run an op that merely picks among its inputs, or from a history, and keep their identity."""
    if operation.type == "AccumulateRows" and inputs[0] is None and inputs[1] is not None:
        return densify(*inputs[1:])
    arrays = [getattr(x, "array", x) for x in inputs]
    result = operation.op.kernel(*arrays, **operation.attributes)

    def as_value(picked: Any) -> Any:
        for array, value in zip(arrays, inputs, strict=True):
            if picked is array:
                return value
        if operation.type == "OrZeros" and isinstance(picked, Chain):
            return empty_chain()
        is_new = hasattr(picked, "dtype") and not isinstance(picked, Tensor)
        return current_mode().constant(picked) if is_new else picked

    return nest.map_structure(as_value, result)


class _Translating(EagerMode):
    """Eager mode, in which a traced tensor stands for the value that it had in one replay."""

    def __init__(self, eager: Any, values: Values) -> None:
        super().__init__(eager.root, eager.store, eager.config)
        self._values = values

    def adopt(self, tensor: Tensor) -> Tensor:
        return super().adopt(self._values.get(tensor, tensor))


def _translated(backward: Callable[..., Any], values: Values) -> Callable[..., Any]:
    """A custom gradient is a closure over traced tensors, but a tape will call it eagerly."""

    def translated(*upstream: Tensor) -> Any:
        with use_mode(_Translating(current_mode(), values)):
            return map_parts(
                lambda x: values.get(x, x) if isinstance(x, Tensor) else x, backward(*upstream)
            )

    return translated
