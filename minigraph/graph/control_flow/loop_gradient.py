"""The gradient of a graph's loop: another loop, which undoes one turn at a time, the last first.

For `while i < n: i, y = i + 1, sin(y * w)`, with `g` the gradient of the final `y`, it records:

    for turn in reversed(range(turns)):
        product, y = products[turn], ys[turn]    # From the forward loop's histories.
        g = g * cos(product)
        sum_for_w += g * y                       # The running sum, and no subtotal of its own.
        g = g * w

So what goes around is the gradient of each loop variable, and the running sum of each captured
tensor. That is an ordinary loop, so a second derivative needs nothing new. It records two more:

    loop 1, forwards    the program's own       makes `product` in each turn
    loop 2, backwards   the gradient of 1       uses `products[turn]`
    loop 3, forwards    the gradient of 2       so it finds a gradient for `products[turn]`
    loop 4, backwards   the gradient of 1       starts each turn's sum for `product` from that

All four run the same number of turns, and each may use the histories of those before it. Between
loops 3 and 4, the outer pass's sum for `product` is a tensor inside loop 3.
"""

import enum
from collections.abc import Iterator, Sequence
from typing import Any

from minigraph.core import dtypes
from minigraph.core.context import Binding
from minigraph.core.mode import current_mode, use_mode
from minigraph.core.slices import IndexedSlices
from minigraph.core.spec import Spec
from minigraph.core.tensor import Tensor
from minigraph.core.transform import dispatch_while_loop, transforms
from minigraph.graph.control_flow.loop import count_of_turns, history_of, value_in_turn, while_op
from minigraph.graph.control_flow.subgraph import Body
from minigraph.ops.constants import constant
from minigraph.ops.containers import absent, as_optional
from minigraph.ops.identity import cast
from minigraph.ops.shapes import shape
from minigraph.transforms.backward import BackwardPass, BlockCall
from minigraph.transforms.running_sums import Gradient

# Gradients as a loop's state. That is plain tensors, while a gradient may be sparse, or none.


class Form(enum.IntEnum):
    """How a gradient is held. Each form can also hold the gradients of those before it."""

    NONE, SPARSE_INT32, SPARSE_INT64, DENSE = range(4)


_INDEX_DTYPES = {Form.SPARSE_INT32: dtypes.int32, Form.SPARSE_INT64: dtypes.int64}


def form_of(gradient: Gradient | None) -> Form:
    if isinstance(gradient, IndexedSlices):
        return Form.SPARSE_INT32 if gradient.indices.dtype is dtypes.int32 else Form.SPARSE_INT64
    return Form.NONE if gradient is None else Form.DENSE


def part_specs(tensor: Tensor, form: Form) -> list[Spec]:
    """Return the specs of the tensors that hold the gradient of `tensor`."""
    dense = Spec(tensor.dtype.base_dtype, tensor.spec.shape, optional=True)
    if form in _INDEX_DTYPES:
        rows = dense._replace(shape=dense.shape and (None, *dense.shape[1:]))
        return [rows, Spec(_INDEX_DTYPES[form], (None,), optional=True)]
    return [dense] if form else []


def to_parts(
    gradients: Sequence[Any], tensors: Sequence[Tensor], forms: Sequence[Form]
) -> list[Tensor]:
    """Return the tensors that hold each gradient in its form: absent ones if there is none."""
    parts: list[Tensor] = []
    for gradient, tensor, form in zip(gradients, tensors, forms, strict=True):
        if gradient is None:
            parts += [absent(spec=spec) for spec in part_specs(tensor, form)]
        elif form is Form.DENSE:
            parts.append(gradient.as_tensor())
        else:
            parts += [gradient.values, cast(gradient.indices, _INDEX_DTYPES[form])]
    return parts


def from_parts(
    parts: Iterator[Tensor], tensors: Sequence[Tensor], forms: Sequence[Form]
) -> list[Any]:
    """Undo `to_parts`."""

    def gradient(tensor: Tensor, form: Form) -> Gradient | None:
        if form in _INDEX_DTYPES:
            return IndexedSlices(next(parts), next(parts), shape(tensor))
        return next(parts) if form else None

    return list(map(gradient, tensors, forms))


# The gradient of a graph's loop: another loop, which undoes one turn at a time, the last first.


class _FormsChanged(Exception):
    """A turn gave a gradient to what had none, or a dense one, so the loop needs more state."""


def _backward(call: BlockCall, grads: Sequence[Any], outer: BackwardPass) -> None:
    (block,) = call.blocks
    variables = [n for n, parameter in enumerate(block.parameters) if parameter in outer.wanted]
    captured = [x for x in outer.reached_in(block) if not block.graph.is_within_family(x)]
    carried = [block.parameters[n] for n in variables] + captured
    start = [grads[n] for n in variables] + [outer.sums.pop(x, None) for x in captured]
    forms, from_earlier_loops = list(map(form_of, start)), outer.inside(block).sums
    for_later_loops: dict[Tensor, Any] = {}

    def turn(state: list[Tensor]) -> list[Tensor]:
        done, *parts = state
        _follow(block.graph, done)
        results = [block.results[n] for n in variables]
        incoming = from_parts(iter(parts), results + captured, forms)
        inner = outer.inside(block)
        inner.sums = dict(from_earlier_loops)
        for x, gradient in zip(captured + results, _rotated(incoming, len(results)), strict=True):
            inner.add(x, gradient)
        inner.run()
        outgoing = [inner.sums.pop(x, None) for x in carried]
        if (needed := list(map(max, forms, map(form_of, outgoing)))) != forms:
            forms[:] = needed
            raise _FormsChanged
        for_later_loops.update(inner.sums)
        return [done + 1, *to_parts(outgoing, carried, forms)]

    while (final := _loop(count_of_turns(block.graph), turn, start, carried, forms)) is None:
        pass
    starts = [call.inputs[n] for n in variables]
    ends = from_parts(iter(final), starts + captured, forms)
    for x, gradient in zip(captured + starts, _rotated(ends, len(starts)), strict=True):
        outer.add(x, gradient)
    for x, gradient in for_later_loops.items():
        outer.keep_for_later(x, gradient)


def _rotated(gradients: list[Any], count: int) -> list[Any]:
    """Put the running sums first, since the loop variables' gradients may be added to them."""
    return gradients[count:] + gradients[:count]


def _loop(
    turns: Tensor, turn: Any, start: list[Any], carried: list[Tensor], forms: list[Form]
) -> list[Tensor] | None:
    """Record the backward loop, and return its final state, or None if that must be done again."""
    specs = [spec for pair in zip(carried, forms, strict=True) for spec in part_specs(*pair)]
    state = [constant(0), *map(as_optional, to_parts(start, carried, forms))]
    shapes = [(), *(spec.shape for spec in specs)]
    try:
        return dispatch_while_loop(lambda state: state[0] < turns, turn, state, shapes)[1:]
    except _FormsChanged:
        return None


def _follow(forward: Body, done: Tensor) -> None:
    """Let the body that is being recorded use the values of the turn that it undoes."""
    body: Any = current_mode()

    def fetch(member: Body, inner: Tensor) -> Tensor:
        backwards = member.runs_backwards != body.runs_backwards
        with use_mode(body), Binding(transforms, ()), body.control_dependencies(None):
            history = history_of(member, inner)
            return value_in_turn(history, done, backwards=backwards, spec=inner.spec)

    body.follow(forward, fetch)


while_op.backward = _backward
