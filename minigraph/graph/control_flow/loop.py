"""`while_loop` in a graph: one op that owns a condition and a body.

Its outputs are the final state, the number of turns, and a *history* for each tensor of the body
that a gradient needs: that tensor's value in every turn.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from minigraph.core import dtypes
from minigraph.core.mode import LoopBody, LoopCondition, use_mode
from minigraph.core.op import define_op
from minigraph.core.spec import INDEX, UNCHECKED, Array, Shape, Spec, merge
from minigraph.core.tensor import Tensor
from minigraph.core.transform import Transform, dispatch_while_loop
from minigraph.graph.control_flow.subgraph import Body, Owner
from minigraph.graph.operation import Operation
from minigraph.graph.plan import Plan, Step
from minigraph.graph.recording import GraphMode
from minigraph.transforms.backward import Block, BlockCall, calls_of, original

_HISTORY = Spec(dtypes.variant, ())


class History(list[Any]):
    """The values of one tensor, in the order of the turns."""

    shape = ()


@define_op(lambda history, turn, backwards, spec: spec, UNCHECKED, INDEX, differentiable=False)
def value_in_turn(history: History, turn: Array, backwards: bool, spec: Spec) -> Any:
    return history[-1 - int(turn) if backwards else int(turn)]


def _rule(*inputs: Spec, condition: Body, body: Body, count: int, saves: int = 0) -> list[Spec]:
    for start, variable in zip(inputs[:count], body.parameter_specs, strict=False):
        merge(start.shape, variable.shape, "the shapes of a loop variable and its first value")
    histories = [_HISTORY] * saves
    return [*body.parameter_specs[:count], Spec(dtypes.int32, ()), *histories]


def _kernel(*inputs: Any, condition: Any, body: Any, count: int, saves: int = 0) -> list[Any]:
    """The body returns the `count` loop variables, and then the values that the loop `saves`."""
    state, captured, turns = inputs[:count], inputs[count:], 0
    histories = [History() for _ in range(saves)]
    while condition(*state, *captured)[0]:
        results = body(*state, *captured)
        state, turns = results[:count], turns + 1
        for history, value in zip(histories, results[count:], strict=True):
            history.append(value)
    return [*state, np.int32(turns), *histories]


class _While(Owner):
    def record(
        self,
        mode: GraphMode,
        condition: LoopCondition,
        body: LoopBody,
        state: list[Tensor],
        shapes: Sequence[Shape],
    ) -> list[Tensor]:
        """Record the condition and the body once each, and return the final state."""
        state = list(map(mode.adopt, state))
        pairs = zip(state, shapes, strict=True)
        specs = [Spec(x.dtype, shape, optional=x.spec.optional) for x, shape in pairs]
        test = _record(mode.subgraph("a loop's condition"), specs, lambda state: [condition(state)])
        turn = _record(mode.subgraph("a loop's body"), specs, body)
        test.captured = turn.captured = test.captured | turn.captured
        attributes = {"condition": test, "body": turn, "count": len(state)}
        with mode.control_dependencies(test.awaited | turn.awaited):
            *final, turns = mode.apply(self, [*state, *turn.captured], attributes, None)
        turn.close(turns.op)
        return final

    def add_subplans(self, plan: Plan, step: Step, needed: set[Any]) -> None:
        """Leave the step only the histories that are needed: inference needs none."""
        condition, body, count = step.attributes.values()
        pairs = zip(body.results[count:], step.outputs[count + 1 :], strict=True)
        saved = {inner: history for inner, history in pairs if history in needed}
        step.outputs = [*step.outputs[: count + 1], *saved.values()]
        step.attributes |= {
            "condition": condition.as_subplan(plan, condition.results, condition.required),
            "body": body.as_subplan(plan, [*body.results[:count], *saved], body.required),
            "saves": len(saved),
        }

    def as_call(self, operation: Operation) -> BlockCall:
        """Return the operation as the backward pass wants it."""
        _, body, count = operation.attributes.values()
        start, results = (
            [original(x) for x in xs[:count]] for xs in (operation.inputs, body.results)
        )
        block = Block(body, body.parameters, calls_of(body.operations), results)
        return BlockCall(self, start, {}, operation.outputs[:count], [block])

    def show_to(
        self,
        transform: Transform,
        condition: LoopCondition,
        body: LoopBody,
        state: list[Tensor],
        shapes: Sequence[Shape],
    ) -> list[Tensor]:
        """Do `Transform.while_loop` for a transform that has none of its own."""
        last = list(state)

        def noting(state: list[Tensor]) -> list[Tensor]:
            last[:] = results = body(state)
            return results

        final = dispatch_while_loop(condition, noting, state, shapes)
        return final if final == last else self.show(transform, [*state, *last], final)


while_op = _While("While", _kernel, _rule, (UNCHECKED,), plain_attributes=False, takes_absent=True)


def _record(body: Body, specs: Sequence[Spec], function: LoopBody) -> Body:
    with use_mode(body):
        results = function([body.add_parameter(spec) for spec in specs])
    body.results = list(map(body.adopt, results))
    return body


def count_of_turns(body: Body) -> Tensor:
    return body.owner.outputs[body.count]


def history_of(body: Body, inner: Tensor) -> Tensor:
    """Return an output of the loop that holds the value of `inner` in every turn."""
    if inner not in body.saved:
        body.results.append(inner)
        body.saved[inner] = body.owner.add_output(_HISTORY)
    return body.saved[inner]
