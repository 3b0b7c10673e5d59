"""Running recorded ops one by one, through dispatch, so transforms see what they would eagerly.

A `function` does this with its trace under a tape, and `debug.draw_values` with a part of a graph.
"""

from collections import ChainMap
from collections.abc import Sequence
from typing import Any

from minigraph import nest
from minigraph.core.context import Result
from minigraph.core.mode import current_mode
from minigraph.core.op import Attributes, Op
from minigraph.core.slices import map_parts
from minigraph.core.spec import Array
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.core.transform import Transform, dispatch_cond, dispatch_while_loop, transforming
from minigraph.graph.control_flow.cond import cond_op
from minigraph.graph.control_flow.loop import History, value_in_turn, while_op
from minigraph.graph.control_flow.subgraph import Body, Subgraph, repeat
from minigraph.graph.operation import Operation, ancestors
from minigraph.ops.constants import constant
from minigraph.ops.containers import LinkedList, absent, empty_list
from minigraph.ops.gathering import densify
from minigraph.ops.identity import placeholder_op
from minigraph.transforms.custom import Backward, custom_gradient_op
from minigraph.transforms.running_sums import accumulate_rows

# For each recorded tensor: an eager tensor, None if it is absent, or a loop's history of tensors.
Values = ChainMap[Tensor, Any]


def all_operations(graph: Subgraph) -> list[Operation]:
    """Return a graph's operations, with those of its branches and loops."""
    inner = [x for o in graph.operations for x in o.attributes.values() if isinstance(x, Subgraph)]
    return graph.operations + [operation for x in inner for operation in all_operations(x)]


class Replay:
    """Calls operations again, on eager values. The special cases are what only a graph has."""

    def operations_of(self, graph: Subgraph) -> list[Operation]:
        """Unused ops run too, as they would eagerly, but not those that only start a variable."""
        used = [operation for operation in graph.operations if operation not in graph.lifted]
        return [o for o in ancestors(used, within=graph) if o.op is not placeholder_op]

    def run(self, operation: Operation, values: Values) -> None:
        """Put the values of the operation's outputs among the `values`."""
        op, inputs = operation.op, [values.get(x, x) for x in operation.inputs]
        outputs: Sequence[Tensor | History | None]
        if op is cond_op:
            outputs = self._cond(inputs[0], values, **operation.attributes)
        elif op is while_op:
            outputs = self._loop(inputs, values, **operation.attributes)
        elif op is absent or (None in inputs and not op.takes_absent):
            outputs = [None] * len(operation.outputs)
        elif op is value_in_turn:
            outputs = [op.kernel(inputs[0], int(inputs[1]), **operation.attributes)]
        elif None in inputs:
            outputs = _pick(operation, inputs)
        elif op is custom_gradient_op:
            backward = _Translating(values).around(operation.attributes["backward"])
            return repeat(operation, values, backward=backward)
        else:
            return repeat(operation, values)
        values.update(zip(operation.outputs, outputs, strict=True))

    def run_body(self, body: Body, arguments: Sequence[Tensor], outer: Values) -> list[Tensor]:
        """Return the results of a branch, or of one turn of a loop."""
        values = outer.new_child(dict(zip(body.parameters, arguments, strict=True)))
        for operation in self.operations_of(body):
            self.run(operation, values)
        return [values.get(x, x) for x in body.results]

    # Eagerly, a gradient has no branches or loops of its own. So those only run here, while the
    # program's own go to the transforms and the mode, less the values saved for a gradient.

    def _cond(self, pred: Tensor, values: Values, true: Body, false: Body) -> list[Tensor]:
        saved: list[Tensor] = []

        def branch(body: Body) -> list[Tensor]:
            results = self.run_body(body, [], values)
            saved[:] = results[body.count :]
            return results[: body.count]

        if true.is_gradient:
            return [pred, *branch(true if pred else false), *saved]
        return [pred, *dispatch_cond(pred, lambda: branch(true), lambda: branch(false)), *saved]

    def _loop(
        self, inputs: list[Tensor], values: Values, condition: Body, body: Body, count: int
    ) -> list[Tensor | History]:
        state, turns = inputs[:count], list[list[Tensor]]()

        def holds(state: list[Tensor]) -> Tensor:
            return self.run_body(condition, state, values)[0]

        def turn(state: list[Tensor]) -> list[Tensor]:
            results = self.run_body(body, state, values)
            turns.append(results[count:])
            return results[:count]

        if body.is_gradient:
            while holds(state):
                state = turn(state)
        else:
            state = dispatch_while_loop(holds, turn, state, [x.shape for x in body.parameter_specs])
        histories = [History(each[n] for each in turns) for n in range(len(body.results) - count)]
        return [*state, constant(len(turns)), *histories]


def _pick(operation: Operation, inputs: list[Tensor | None]) -> list[Tensor | None]:
    """Run an op that has an absent input. It picks among the others, which stay as they are."""
    if operation.op is accumulate_rows and inputs[0] is None and inputs[1] is not None:
        return [densify(*inputs[1:])]
    arrays = [None if x is None else x.static_value() for x in inputs]

    def as_tensor(picked: Array | LinkedList) -> Tensor | None:
        for array, tensor in zip(arrays, inputs, strict=True):
            if picked is array:
                return tensor
        return empty_list() if isinstance(picked, LinkedList) else current_mode().constant(picked)

    return list(map(as_tensor, nest.flatten(operation.op.kernel(*arrays, **operation.attributes))))


class _Translating(Transform):
    """Has a recorded tensor stand for the value that it had in one replay."""

    def __init__(self, values: Values) -> None:
        self._values = values

    def apply(
        self, op: Op, inputs: Sequence[Tensor], attributes: Attributes, name: str | None
    ) -> Any:
        if op is custom_gradient_op:
            attributes = {**attributes, "backward": self.around(attributes["backward"])}
        return op(*map(self._value_of, inputs), name=name, **attributes)

    def around(self, backward: Backward) -> Backward:
        """A custom gradient is a closure over recorded tensors, but a tape will call it eagerly."""

        def translated(*upstream: Tensor) -> list[TensorLike | None]:
            with transforming(self):
                return map_parts(self._value_of, backward(*upstream))

        return translated

    def _value_of(self, x: Result) -> Result:
        return self._values.get(x, x) if isinstance(x, Tensor) else x
