"""`while_loop` in a graph: one op that owns a condition and a body. Its gradient is another.

Once it is differentiated, the forward loop leaves a history: for each turn, the values that the
gradient needs. The backward loop takes one turn off that history at a time, the last one first.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from minigraph.autodiff.backward import BackwardPass
from minigraph.autodiff.sums import absent
from minigraph.core.errors import blame
from minigraph.core.kinds import WHATEVER
from minigraph.core.mode import current_mode, use_mode
from minigraph.core.op import Call, define_op
from minigraph.core.spec import Shape, Spec
from minigraph.core.tensor import Tensor
from minigraph.graph.carried import Form, form_of, from_parts, part_specs, to_parts
from minigraph.ops.chains import CHAIN, Chain, has_items

if TYPE_CHECKING:
    from minigraph.graph.recording import GraphMode, Subgraph


def _rule(*inputs: Spec, condition: Subgraph, body: Subgraph, count: int) -> list[Spec]:
    return [*body.parameter_specs[:count], CHAIN]


@define_op(_rule, WHATEVER, name="While", plain_attributes=False, takes_absent=True)
def while_op(*inputs: Any, condition: Any, body: Any, count: int) -> list[Any]:
    """The body returns the `count` loop variables, and then what the history must keep."""
    state, captured, history = inputs[:count], inputs[count:], Chain()
    while condition(*state, *captured)[0]:
        results = body(*state, *captured)
        state = results[:count]
        if len(results) > count:
            history = Chain(results[count:], history)
    return [*state, history]


@define_op(lambda history, index, spec: spec, WHATEVER, name="Recall")
def recall_op(history: Chain, index: int, spec: Spec) -> Any:
    return history.item[index]


@define_op(lambda history: CHAIN, WHATEVER, name="EarlierTurns")
def earlier_turns(history: Chain) -> Any:
    return history.rest


def _record(
    subgraph: Subgraph, specs: Sequence[Spec], function: Callable[[list[Tensor]], list[Any]]
) -> Subgraph:
    with use_mode(subgraph):
        results = function([subgraph.add_parameter(spec) for spec in specs])
    subgraph.results = [x if x is None else subgraph.adopt(x) for x in results]
    return subgraph


def _join(mode: GraphMode, condition: Subgraph, body: Subgraph, state: list[Tensor]) -> list[Any]:
    condition.captured = body.captured = condition.captured | body.captured
    with mode.control_dependencies(condition.awaited | body.awaited):
        outputs = while_op(*state, *body.captured, condition=condition, body=body, count=len(state))
    return outputs[:-1]


def build_while(
    mode: GraphMode,
    condition: Callable[[list[Tensor]], Tensor],
    body: Callable[[list[Tensor]], list[Tensor]],
    state: list[Tensor],
    shapes: Sequence[Shape],
) -> list[Tensor]:
    """Record the condition and the body once each, and return the final state."""
    specs = [
        Spec(x.dtype, shape, optional=x.spec.optional)
        for x, shape in zip(state, shapes, strict=True)
    ]
    test = _record(mode.subgraph("a loop's condition"), specs, lambda state: [condition(state)])
    return _join(mode, test, _record(mode.subgraph("a loop's body"), specs, body), state)


def _needing_gradients(call: Call, outer: BackwardPass) -> list[int]:
    """Return the positions of the inputs that depend on a source, at the start or in some turn."""
    body, count = call.attributes["body"], call.attributes["count"]
    inside = [*body.parameters, *call.inputs[count:]]
    positions = {i for i, tensor in enumerate(call.inputs) if tensor in outer.wanted}
    while True:
        wanted = BackwardPass(body.operations, [inside[i] for i in positions]).wanted
        reached = {i for i in range(count) if body.results[i] in wanted}
        if reached <= positions:
            return sorted(positions)
        positions |= reached


def _backward(call: Call, grads: Sequence[Any], outer: BackwardPass) -> None:
    forward, count = call.attributes["body"], call.attributes["count"]
    if forward.forward or grads[-1] is not None:
        raise blame("while_loop", LookupError("a loop in a graph has no second derivative"))
    positions = _needing_gradients(call, outer)
    variables = [i for i in positions if i < count]
    captured = [call.inputs[i] for i in positions if i >= count]
    # What goes around the backward loop: the loop variables' gradients, and the sums so far.
    carried = [forward.parameters[i] for i in variables] + captured
    start = [grads[i] for i in variables] + [outer.sums.get(tensor) for tensor in captured]
    forms = list(map(form_of, start))
    mode: Any = current_mode()

    def turn(parameters: list[Tensor]) -> list[Any]:
        likes = [forward.results[i] for i in variables] + captured
        incoming = from_parts(iter(parameters[1:]), likes, forms)
        inner = BackwardPass(forward.operations, carried)
        for tensor, gradient in zip(likes, incoming, strict=True):
            inner.add(tensor, gradient)
        inner.run()
        outgoing = [inner.sums.get(tensor) for tensor in carried]
        forms[:] = map(max, forms, map(form_of, outgoing))
        return [earlier_turns(parameters[0]), *to_parts(outgoing, forms)]

    # A turn may give a gradient to what had none, or a dense one: record it until nothing changes.
    assumed: list[Form] | None = None
    while assumed != forms:
        assumed = list(forms)
        specs = [
            CHAIN,
            *(s for pair in zip(carried, forms, strict=True) for s in part_specs(*pair)),
        ]
        body = mode.subgraph("the gradient of a loop")
        body.forward, body.recall = (
            forward,
            functools.cache(functools.partial(_recall, body, count)),
        )
        _record(body, specs, turn)
    if len(forward.results) == count:
        forward.results.append(None)  # With nothing to keep, the history must still count turns.
    parts = zip(specs[1:], to_parts(start, forms), strict=True)
    state = [call.outputs[-1], *(absent(spec=spec) if x is None else x for spec, x in parts)]
    test = _record(mode.subgraph("a loop's condition"), specs, lambda state: [has_items(state[0])])
    tensors = [call.inputs[i] for i in positions]
    final = from_parts(iter(_join(mode, test, body, state)[1:]), tensors, forms)
    ends = zip(captured, final[len(variables) :], strict=True)
    outer.sums.update({tensor: gradient for tensor, gradient in ends if gradient is not None})
    for tensor, gradient in zip(tensors[: len(variables)], final, strict=False):
        outer.add(tensor, gradient)


def _recall(body: Any, count: int, inner: Tensor) -> Tensor:
    """Have the forward loop keep `inner`, and return its value in the turn that is being undone."""
    results = body.forward.results
    if inner not in results[count:]:
        results.append(inner)
    with use_mode(body):
        index = results.index(inner, count) - count
        return recall_op(body.parameters[0], index=index, spec=inner.spec)


while_op.backward = _backward
