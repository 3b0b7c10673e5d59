"""Running a trace op by op, through dispatch, so that transforms see what they would eagerly."""

from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import Any

from minigraph import nest
from minigraph.core.mode import current_mode
from minigraph.core.op import Attributes, Op
from minigraph.core.slices import map_parts
from minigraph.core.tensor import Tensor
from minigraph.core.transform import (
    Transform,
    announce_read,
    dispatch_cond,
    dispatch_while_loop,
    transforming,
)
from minigraph.graph.control_flow.cond import cond_op
from minigraph.graph.control_flow.loop import History, value_in_turn, while_op
from minigraph.graph.control_flow.subgraph import Subgraph, repeat
from minigraph.graph.operation import Operation, ancestors
from minigraph.ops.constants import constant
from minigraph.ops.containers import LinkedList, absent, empty_list
from minigraph.ops.gathering import densify
from minigraph.ops.identity import placeholder_op
from minigraph.transforms.custom import custom_gradient_op
from minigraph.transforms.running_sums import accumulate_rows

# For each traced tensor: an eager tensor, None if it is absent, or a loop's history of tensors.
Values = ChainMap[Any, Any]


def replay(trace: Any, arguments: Sequence[Tensor]) -> list[Any]:
    for variable in trace.variables:
        announce_read(variable)
    values: Values = ChainMap(dict(zip(trace.parameters, arguments, strict=True)))
    for operation, unneeded in trace.replayed:
        _replay_operation(operation, values)
        for tensor in unneeded:
            del values[tensor]
    return [values.get(x, x) for x in trace.results]


def schedule(trace: Subgraph) -> list[tuple[Operation, list[Tensor]]]:
    """Return the operations to replay, each with the values that can be let go of after it."""
    operations = _operations(trace)
    last = {x: o for o in operations for x in (*o.inputs, *o.outputs) if x.graph is trace}
    unneeded: dict[Operation, list[Tensor]] = {operation: [] for operation in operations}
    if not _has_custom_gradient(trace):  # That may refer to any value at all.
        for tensor in last.keys() - set(trace.results):
            unneeded[last[tensor]].append(tensor)
    return list(unneeded.items())


def _operations(graph: Subgraph) -> list[Operation]:
    """Unused ops run too, as they would eagerly, but not those that only initialize a variable."""
    used = [operation for operation in graph.operations if operation not in graph.lifted]
    return [o for o in ancestors(used, within=graph) if o.op is not placeholder_op]


def _has_custom_gradient(graph: Subgraph) -> bool:
    inner = [x for o in graph.operations for x in o.attributes.values() if isinstance(x, Subgraph)]
    has_own = any(operation.op is custom_gradient_op for operation in graph.operations)
    return has_own or any(map(_has_custom_gradient, inner))


def _replay_body(graph: Subgraph, arguments: Sequence[Any], outer: Values) -> list[Any]:
    values = outer.new_child(dict(zip(graph.parameters, arguments, strict=True)))
    for operation in _operations(graph):
        _replay_operation(operation, values)
    return [values.get(x, x) for x in graph.results]


def _replay_operation(operation: Operation, values: Values) -> None:
    op, inputs = operation.op, [values.get(x, x) for x in operation.inputs]
    if op is cond_op:
        outputs = _cond(inputs[0], values, **operation.attributes)
    elif op is while_op:
        outputs = _loop(inputs, values, **operation.attributes)
    elif op is absent or (None in inputs and not op.takes_absent):
        outputs = [None] * len(operation.outputs)
    elif op is value_in_turn:
        outputs = [op.kernel(inputs[0], int(inputs[1]), **operation.attributes)]
    elif None in inputs:
        outputs = _pick(operation, inputs)
    elif op is custom_gradient_op:
        backward = _translated(operation.attributes["backward"], values)
        return repeat(operation, values, backward=backward)
    else:
        return repeat(operation, values)
    values.update(zip(operation.outputs, outputs, strict=True))


# Eagerly, a gradient has no branches or loops of its own. So those only run here, while the
# program's own go to the transforms and the mode, less the values that they save for a gradient.


def _cond(pred: Tensor, values: Values, true: Any, false: Any) -> list[Any]:
    saved: list[Any] = []

    def branch(body: Any) -> list[Any]:
        results = _replay_body(body, [], values)
        saved[:] = results[body.count :]
        return results[: body.count]

    if true.is_gradient:
        return [pred, *branch(true if pred else false), *saved]
    return [pred, *dispatch_cond(pred, lambda: branch(true), lambda: branch(false)), *saved]


def _loop(inputs: list[Any], values: Values, condition: Any, body: Any, count: int) -> list[Any]:
    state, turns = inputs[:count], list[list[Any]]()

    def holds(state: list[Any]) -> Tensor:
        return _replay_body(condition, state, values)[0]

    def turn(state: list[Any]) -> list[Any]:
        results = _replay_body(body, state, values)
        turns.append(results[count:])
        return results[:count]

    while body.is_gradient and holds(state):
        state = turn(state)
    if not body.is_gradient:
        state = dispatch_while_loop(holds, turn, state, [x.shape for x in body.parameter_specs])
    histories = [History(each[n] for each in turns) for n in range(len(body.results) - count)]
    return [*state, constant(len(turns)), *histories]


def _pick(operation: Operation, inputs: list[Any]) -> list[Any]:
    """Run an op that has an absent input. It picks among the others, which stay as they are."""
    if operation.op is accumulate_rows and inputs[0] is None and inputs[1] is not None:
        return [densify(*inputs[1:])]
    arrays = [None if x is None else x.static_value() for x in inputs]

    def as_tensor(picked: Any) -> Any:
        for array, tensor in zip(arrays, inputs, strict=True):
            if picked is array:
                return tensor
        return empty_list() if isinstance(picked, LinkedList) else current_mode().constant(picked)

    return list(map(as_tensor, nest.flatten(operation.op.kernel(*arrays, **operation.attributes))))


class _Translating(Transform):
    """Has a traced tensor stand for the value that it had in one replay."""

    def __init__(self, values: Values) -> None:
        self._values = values

    def apply(
        self, op: Op, inputs: Sequence[Tensor], attributes: Attributes, name: str | None
    ) -> Any:
        return op(*[self._values.get(x, x) for x in inputs], name=name, **attributes)


def _translated(backward: Callable[..., Any], values: Values) -> Callable[..., Any]:
    """A custom gradient is a closure over traced tensors, but a tape will call it eagerly."""

    def translated(*upstream: Tensor) -> Any:
        with transforming(_Translating(values)):
            grads = backward(*upstream)
        return map_parts(lambda x: values.get(x, x) if isinstance(x, Tensor) else x, grads)

    return translated
