"""The gradient of a graph's `cond`: another `cond`, whose branches run the backward pass of each.

A branch's pass starts from the running sums so far, rather than adding a subtotal to them
afterwards. So it adds the same terms in the same order as eager mode, and gets the same bits.
"""

import functools
from collections.abc import Sequence
from typing import Any

from minigraph.autodiff.backward import BackwardPass
from minigraph.autodiff.blocks import Block, BlockCall
from minigraph.autodiff.running_sums import add_gradients, map_rows
from minigraph.control_flow.cond import as_output, cond_op
from minigraph.core.mode import current_mode
from minigraph.core.slices import IndexedSlices
from minigraph.core.transform import dispatch_cond
from minigraph.ops.absent import as_optional
from minigraph.ops.identity import identity
from minigraph.ops.shapes import shape


def _backward(call: BlockCall, grads: Sequence[Any], outer: BackwardPass) -> None:
    true, false = call.blocks
    from_outside = [
        tensor
        for block in call.blocks
        for tensor in outer.reached_in(block)
        if not block.graph.is_within_family(tensor)
    ]
    so_far = {x: outer.sums.pop(x) for x in from_outside if x in outer.sums}
    passes: dict[Any, BackwardPass] = {}

    def branch(block: Block) -> None:
        graph: Any = current_mode()
        graph.follow(block.graph, as_output)
        passes[graph] = inner = outer.inside(block)
        inner.sums |= so_far
        for result, grad in zip(block.results, grads, strict=True):
            inner.add(result, grad)
        inner.run()
        for x in dict.fromkeys(from_outside):  # Even a sum that it only hands on is this branch's.
            if x in inner.sums:
                inner.sums[x] = map_rows(identity, inner.sums[x])

    dispatch_cond(true.graph.owner.output, lambda: branch(true), lambda: branch(false))
    for graph, inner in passes.items():
        graph.parent.importers[graph] = functools.partial(as_output, graph)
        for x, gradient in inner.sums.items():
            if graph.is_within_family(x):
                outer.keep_for_later(x, gradient)
                continue
            # One branch's sum is absent whenever the other's is there, so adding them just picks.
            gradient = map_rows(as_optional, gradient)
            if isinstance(gradient, IndexedSlices):
                gradient.dense_shape = shape(x)
            outer.sums[x] = add_gradients(outer.sums[x], gradient) if x in outer.sums else gradient


cond_op.backward = _backward
