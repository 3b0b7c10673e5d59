"""`while_loop` in a graph: one op that owns a condition and a body.

Its outputs are the final state, the number of turns, and a *history* for each tensor of the body
that a gradient needs: that tensor's value in every turn.
"""

import contextlib
import enum
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from minigraph.core import dtypes
from minigraph.core.context import Binding
from minigraph.core.mode import LoopBody, LoopCondition, current_mode, use_mode
from minigraph.core.op import Kernel, define_op
from minigraph.core.slices import IndexedSlices
from minigraph.core.spec import INDEX, UNCHECKED, Array, Shape, Spec, merge
from minigraph.core.tensor import Tensor
from minigraph.core.transform import Transform, dispatch_while_loop, transforms
from minigraph.graph.control_flow.subgraph import Body, ControlFlow, Subgraph
from minigraph.graph.operation import Element, GraphTensor, Operation
from minigraph.graph.plan import Plan, Step
from minigraph.graph.recording import GraphMode
from minigraph.ops.constants import constant
from minigraph.ops.containers import absent, as_optional
from minigraph.ops.control_flow import Diverging
from minigraph.ops.identity import cast
from minigraph.ops.shapes import shape
from minigraph.transforms.backward import BackwardPass, Block, BlockCall, calls_of, original
from minigraph.transforms.running_sums import Gradient
from minigraph.variables.calls import loss_log, withdraw_losses
from minigraph.variables.variable_scopes import Maker, get_variable_scope, template_call


def record_loop(
    mode: GraphMode,
    condition: LoopCondition,
    body: LoopBody,
    state: list[Tensor],
    shapes: Sequence[Shape],
) -> list[Tensor]:
    """Record the condition and the body once each, and return the final state."""
    state = list(map(mode.adopt, state))
    pairs = zip(state, shapes, strict=True)
    specs = [Spec(x.dtype, sizes, optional=x.spec.optional) for x, sizes in pairs]

    def record(label: str, function: LoopBody) -> Body:
        with use_mode(graph := Body(mode, label)):
            results = function([graph.add_parameter(spec) for spec in specs])
        graph.results = list(map(graph.adopt, results))
        return graph

    test = record("a loop's condition", lambda state: [condition(state)])
    turn = record("a loop's body", body)
    test.captured = turn.captured = test.captured | turn.captured
    attributes = {"condition": test, "body": turn, "count": len(state)}
    with mode.control_dependencies(test.awaited | turn.awaited):
        *final, turns = mode.apply(while_op, [*state, *turn.captured], attributes, None)
    turn.close(turns.op)
    return final


def rehearse(body: LoopBody, state: list[Tensor], always: bool) -> None:
    """Eagerly, a loop has taken no turn. Record one, if it could draw initial values."""
    mode = current_mode()
    mode.store.skipped_a_path = True
    may_build = Maker.waiting or get_variable_scope().reuse or template_call.get()
    is_seeded = mode.store.matches_eager_mode and mode.store.seed.value is not None
    if always or (may_build and is_seeded):
        batching = tuple(each for each in transforms.get() if isinstance(each, Diverging))
        with (
            use_mode(Subgraph(mode, "a loop's body")) as aside,
            Binding(transforms, batching),
            Binding(loss_log, []) as losses,
            contextlib.suppress(Exception),  # A body that needs values is for eager mode alone.
        ):
            body([aside.add_parameter(x.spec) for x in state])
        withdraw_losses(losses or [])


# The op

_HISTORY = Spec(dtypes.variant, ())


class History(list[object]):
    """The values of one tensor, in the order of the turns."""

    shape = ()


def _rule(*inputs: Spec, condition: Body, body: Body, count: int, saves: int = 0) -> list[Spec]:
    for start, variable in zip(inputs[:count], body.parameter_specs, strict=False):
        merge(start.shape, variable.shape, "the shapes of a loop variable and its first value")
    return [*body.parameter_specs[:count], Spec(dtypes.int32, ()), *[_HISTORY] * saves]


def _kernel(
    *inputs: Array, condition: Kernel, body: Kernel, count: int, saves: int = 0
) -> list[object]:
    """The body returns the `count` loop variables, and then the values that the loop `saves`."""
    state, captured, turns = inputs[:count], inputs[count:], 0
    histories = [History() for _ in range(saves)]
    while condition(*state, *captured)[0]:
        results = body(*state, *captured)
        state, turns = results[:count], turns + 1
        for history, value in zip(histories, results[count:], strict=True):
            history.append(value)
    return [*state, np.int32(turns), *histories]


class _While(ControlFlow):
    def add_subplans(self, plan: Plan, step: Step, needed: set[Element]) -> None:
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
        start = list(map(original, operation.inputs[:count]))
        results = list(map(original, body.results[:count]))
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


# The gradient: another loop, which undoes one turn at a time, the last first.
#
# For `while i < n: i, y = i + 1, sin(y * w)`, with `g` the gradient of the final `y`, it records:
#
#     for turn in reversed(range(turns)):
#         product, y = products[turn], ys[turn]    # From the forward loop's histories.
#         g = g * cos(product)
#         sum_for_w += g * y                       # The running sum, and no subtotal of its own.
#         g = g * w
#
# So what goes around is the gradient of each loop variable, and the running sum of each captured
# tensor. That is an ordinary loop, so a second derivative needs nothing new. It records two more:
#
#     loop 1, forwards    the program's own       makes `product` in each turn
#     loop 2, backwards   the gradient of 1       uses `products[turn]`
#     loop 3, forwards    the gradient of 2       so it finds a gradient for `products[turn]`
#     loop 4, backwards   the gradient of 1       starts each turn's sum for `product` from that
#
# All four run the same number of turns, and each may use the histories of those before it. Between
# loops 3 and 4, the outer pass's sum for `product` is a tensor inside loop 3.


def _backward(call: BlockCall, grads: Sequence[Gradient | None], outer: BackwardPass) -> None:
    (block,) = call.blocks
    variables = [n for n, parameter in enumerate(block.parameters) if parameter in outer.wanted]
    captured = [x for x in outer.reached_in(block) if not block.graph.is_within_family(x)]
    starts, parameters, results = (
        [tensors[n] for n in variables]
        for tensors in (call.inputs, block.parameters, block.results)
    )
    carried = parameters + captured
    first = [grads[n] for n in variables] + [outer.sums.pop(x, None) for x in captured]
    forms, from_earlier_loops = list(map(_form_of, first)), outer.inside(block).sums
    for_later_loops: dict[Tensor, Gradient] = {}

    def add_parts(backward: BackwardPass, tensors: list[Tensor], parts: list[Tensor]) -> None:
        """The running sums go first, since the loop variables' gradients may be added to them."""
        pairs = list(_from_parts(iter(parts), tensors + captured, forms))
        for x, gradient in pairs[len(tensors) :] + pairs[: len(tensors)]:
            backward.add(x, gradient)

    def turn(state: list[Tensor]) -> list[Tensor]:
        done, *parts = state
        _follow(block.graph, done)
        inner = outer.inside(block)
        inner.sums = dict(from_earlier_loops)
        add_parts(inner, results, parts)
        inner.run()
        outgoing = [inner.sums.pop(x, None) for x in carried]
        if (needed := list(map(max, forms, map(_form_of, outgoing)))) != forms:
            forms[:] = needed
            raise _FormsChanged
        for_later_loops.update(inner.sums)
        return [done + 1, *_to_parts(outgoing, carried, forms)]

    turns = block.graph.owner.outputs[block.graph.count]
    while True:
        state = [constant(0), *map(as_optional, _to_parts(first, carried, forms))]
        specs = itertools.chain(*map(_part_specs, carried, forms))
        shapes = [(), *(spec.shape for spec in specs)]
        with contextlib.suppress(_FormsChanged):
            _, *final = dispatch_while_loop(lambda state: state[0] < turns, turn, state, shapes)
            break
    add_parts(outer, starts, final)
    for x, gradient in for_later_loops.items():
        outer.keep_for_later(x, gradient)


while_op.backward = _backward


def _follow(forward: Body, done: Tensor) -> None:
    """Let the body that is being recorded use the values of the turn that it undoes."""
    body = current_mode()
    assert isinstance(body, Body)

    def fetch(member: Body, inner: Tensor) -> GraphTensor:
        if inner not in member.saved:
            member.results.append(inner)
            member.saved[inner] = member.owner.add_output(_HISTORY)
        backwards = member.runs_backwards != body.runs_backwards
        with use_mode(body), Binding(transforms, ()), body.control_dependencies(None):
            return value_in_turn(member.saved[inner], done, backwards=backwards, spec=inner.spec)

    body.follow(forward, fetch)


@define_op(lambda history, turn, backwards, spec: spec, UNCHECKED, INDEX, differentiable=False)
def value_in_turn(history: History, turn: Array, backwards: bool, spec: Spec) -> object:
    return history[-1 - int(turn) if backwards else int(turn)]


# A loop's state is plain tensors, while a gradient may be sparse, or none. So it goes in *parts*.


class _Form(enum.IntEnum):
    """How a gradient is held. Each form can also hold the gradients of those before it."""

    NONE, SPARSE_INT32, SPARSE_INT64, DENSE = range(4)


class _FormsChanged(Exception):
    """A turn gave a gradient to what had none, or a dense one. Record the loop with more state."""


_INDEX_DTYPES = {_Form.SPARSE_INT32: dtypes.int32, _Form.SPARSE_INT64: dtypes.int64}


def _form_of(gradient: Gradient | None) -> _Form:
    if isinstance(gradient, IndexedSlices):
        return _Form.SPARSE_INT32 if gradient.indices.dtype is dtypes.int32 else _Form.SPARSE_INT64
    return _Form.NONE if gradient is None else _Form.DENSE


def _part_specs(tensor: Tensor, form: _Form) -> list[Spec]:
    """Return the specs of the tensors that hold the gradient of `tensor`."""
    dense = Spec(tensor.dtype.base_dtype, tensor.spec.shape, optional=True)
    if form in _INDEX_DTYPES:
        rows = dense._replace(shape=dense.shape and (None, *dense.shape[1:]))
        return [rows, Spec(_INDEX_DTYPES[form], (None,), optional=True)]
    return [dense] if form else []


def _to_parts(
    gradients: Sequence[Gradient | None], tensors: list[Tensor], forms: list[_Form]
) -> list[Tensor]:
    """Return the tensors that hold each gradient in its form: absent ones if there is none."""
    parts: list[Tensor] = []
    for gradient, tensor, form in zip(gradients, tensors, forms, strict=True):
        if gradient is None:
            parts += [absent(spec=spec) for spec in _part_specs(tensor, form)]
        elif isinstance(gradient, IndexedSlices) and form in _INDEX_DTYPES:
            parts += [gradient.values, cast(gradient.indices, _INDEX_DTYPES[form])]
        else:
            parts.append(gradient.as_tensor())
    return parts


def _from_parts(
    parts: Iterator[Tensor], tensors: list[Tensor], forms: list[_Form]
) -> Iterator[tuple[Tensor, Gradient | None]]:
    """Undo `_to_parts`, and yield each tensor with its gradient."""
    for tensor, form in zip(tensors, forms, strict=True):
        if form in _INDEX_DTYPES:
            yield tensor, IndexedSlices(next(parts), next(parts), shape(tensor))
        else:
            yield tensor, next(parts) if form else None
