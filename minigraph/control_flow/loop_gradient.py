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

from collections.abc import Sequence
from typing import Any

from minigraph.autodiff.backward import BackwardPass
from minigraph.autodiff.blocks import BlockCall
from minigraph.context import Binding
from minigraph.control_flow.carried import Form, form_of, from_parts, part_specs, to_parts
from minigraph.control_flow.loop import count_of_turns, history_of, value_in_turn, while_op
from minigraph.control_flow.owner import Body
from minigraph.core.mode import current_mode, use_mode
from minigraph.core.tensor import Tensor
from minigraph.core.transform import dispatch_while_loop, transforms
from minigraph.ops.absent import as_optional
from minigraph.ops.constants import constant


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
