"""`cond` in a graph: one op that owns two subgraphs. Its gradient is another such op.

The gradient needs values from inside the branch that ran. Running the branch again would repeat
its effects and random draws, so each such value becomes a further output of the forward op.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from minigraph.autodiff.backward import BackwardPass
from minigraph.core import nest
from minigraph.core.errors import blame
from minigraph.core.kinds import BOOL, WHATEVER
from minigraph.core.mode import current_mode, use_mode
from minigraph.core.op import Call, define_op
from minigraph.core.slices import flatten_parts, map_parts, pack_parts
from minigraph.core.spec import Array, Spec, either
from minigraph.core.tensor import Tensor
from minigraph.graph.carried import form_of, from_parts, to_parts

if TYPE_CHECKING:
    from minigraph.graph.recording import GraphMode, Subgraph


def _either_spec(a: Spec | None, b: Spec | None) -> Spec:
    if a is None or b is None:
        only: Any = a or b
        return Spec(only.dtype, only.shape, optional=True)
    if a.dtype is not b.dtype:
        raise TypeError(f"the branches must return the same dtypes, not {a.dtype} and {b.dtype}")
    return Spec(a.dtype, either(a.shape, b.shape), optional=a.optional or b.optional)


def _rule(pred: Spec, *captured: Spec, true: Subgraph, false: Subgraph) -> list[Spec]:
    return [pred.with_shape(()), *map(_either_spec, true.result_specs, false.result_specs)]


@define_op(_rule, BOOL, WHATEVER, name="Cond", plain_attributes=False, takes_absent=True)
def cond_op(pred: Array, *captured: Any, true: Any, false: Any) -> list[Any]:
    """The first output says which branch ran. The gradient branches on it."""
    return [pred, *(true if pred else false)(*captured)]


def _join(mode: GraphMode, pred: Tensor, true: Subgraph, false: Subgraph) -> list[Any]:
    true.captured = false.captured = true.captured | false.captured
    with mode.control_dependencies(true.awaited | false.awaited):
        return cond_op(pred, *true.captured, true=true, false=false)


def build_cond(
    mode: GraphMode, pred: Tensor, true_fn: Callable[[], Any], false_fn: Callable[[], Any]
) -> Any:
    """Record both branches, and return the new op's outputs, nested as the branches' results."""
    branches, returned = [mode.subgraph("a branch of cond") for _ in range(2)], []
    for branch, function in zip(branches, (true_fn, false_fn), strict=True):
        with use_mode(branch):
            returned.append(function())
        for leaf in flatten_parts(returned[-1]):
            if isinstance(leaf, Tensor):
                branch.results.append(branch.adopt(leaf))
            elif leaf is not None and (operation := branch.wait_for(leaf)):
                branch.targets.append(operation)
    true_outline, false_outline = map(_outline, returned)
    if true_outline != false_outline:
        problem = (
            f"the branches must return the same structure, not {true_outline} and {false_outline}"
        )
        raise blame("cond", ValueError(problem))
    taken, *outputs = _join(mode, pred, *branches)
    remaining = iter(outputs)
    leaves = [
        next(remaining) if isinstance(x, Tensor) else taken.op for x in flatten_parts(returned[0])
    ]
    return pack_parts(returned[0], leaves)


def _outline(results: Any) -> Any:
    kinds = flatten_parts(map_parts(lambda x: "tensor" if isinstance(x, Tensor) else "op", results))
    return nest.outline(results), kinds


def _expose(call: Call, branch: Subgraph, inner: Tensor) -> Tensor:
    """Return the output of a cond that holds a tensor from inside a branch, adding it if new."""
    if inner not in branch.results:
        for each in call.attributes.values():
            each.results.append(inner if each is branch else None)
        call.output.op.add_output(_either_spec(inner.spec, None))  # type: ignore[attr-defined]
    return call.outputs[1 + branch.results.index(inner)]


def _backward(call: Call, grads: Sequence[Any], outer: BackwardPass) -> None:
    mode: Any = current_mode()
    wanted = [tensor for tensor in call.inputs[1:] if tensor in outer.wanted]
    branches, sums = [], []
    for forward in call.attributes.values():
        branch = mode.subgraph("the gradient of a branch")
        branch.forward, branch.recall = forward, functools.partial(_expose, call, forward)
        with use_mode(branch):
            inner = BackwardPass(forward.operations, wanted)
            inner.sums = {tensor: outer.sums[tensor] for tensor in wanted if tensor in outer.sums}
            for result, grad in zip(forward.results, grads[1:], strict=False):
                inner.add(result, grad)
            inner.run()
        branches.append(branch)
        sums.append([inner.sums.get(tensor) for tensor in wanted])
    forms = [max(form_of(a), form_of(b)) for a, b in zip(*sums, strict=True)]
    for branch, gradients in zip(branches, sums, strict=True):
        with use_mode(branch):
            branch.results = [
                x if x is None else branch.adopt(x) for x in to_parts(gradients, forms)
            ]
    _, *outputs = _join(mode, call.output, *branches)
    for tensor, gradient in zip(wanted, from_parts(iter(outputs), wanted, forms), strict=True):
        if gradient is not None:
            outer.sums[tensor] = gradient


cond_op.backward = _backward
