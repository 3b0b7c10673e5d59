"""`cond` in a graph: one op that owns two branches. Its first output says which of them ran."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from minigraph import nest
from minigraph.core.context import Result
from minigraph.core.errors import blame, blaming
from minigraph.core.mode import Branch, current_mode, use_mode
from minigraph.core.op import Kernel
from minigraph.core.slices import IndexedSlices, flatten_parts, map_parts, pack_parts
from minigraph.core.spec import BOOL, UNCHECKED, Array, Spec, either
from minigraph.core.store import OnNewVariable
from minigraph.core.tensor import Tensor
from minigraph.core.transform import Transform, dispatch_cond
from minigraph.graph.control_flow.subgraph import Body, ControlFlow
from minigraph.graph.operation import Element, GraphTensor, Operation
from minigraph.graph.plan import Plan, Step
from minigraph.graph.recording import GraphMode
from minigraph.ops.containers import as_optional
from minigraph.ops.identity import identity
from minigraph.ops.shapes import shape
from minigraph.transforms.backward import BackwardPass, Block, BlockCall, calls_of, original
from minigraph.transforms.running_sums import Gradient, add_gradients, map_rows
from minigraph.variables.variable import Variable


def record_cond(mode: GraphMode, pred: Tensor, true_fn: Branch, false_fn: Branch) -> Any:
    """Record both branches, and return the new op's outputs, nested as their results are."""
    true, false = (Body(mode, "a branch of cond") for _ in range(2))
    made: list[Variable] = []
    with OnNewVariable(mode.store, made.append):
        returned = [_record_branch(true, true_fn), _record_branch(false, false_fn)]
    for variable in made:
        if (variable.anchor in true.captured) != (variable.anchor in false.captured):
            variable.confine_to_branches(true.lifts_state or false.lifts_state)
    outlines = list(map(_outline, returned))
    if outlines[0] != outlines[1]:
        problem = "the branches must return the same structure, not {} and {}".format(*outlines)
        raise blame("cond", ValueError(problem))
    true.captured = false.captured = true.captured | false.captured
    with mode.control_dependencies(true.awaited | false.awaited), blaming(cond_op.name):
        inputs = [mode.adopt(pred), *true.captured]
        taken, *outputs = mode.apply(cond_op, inputs, {"true": true, "false": false}, None)
    for branch in (true, false):
        branch.close(taken.op)
    remaining = iter(outputs)
    return map_parts(lambda x: next(remaining) if isinstance(x, Tensor) else taken.op, returned[0])


def _record_branch(branch: Body, function: Callable[[], Result]) -> Result:
    with use_mode(branch):
        returned = function()
    for leaf in flatten_parts(returned):
        if isinstance(leaf, Tensor):
            branch.results.append(branch.adopt(leaf))
        elif leaf is not None and (operation := branch.wait_for(leaf)):
            branch.targets.append(operation)
    return returned


def _outline(results: object) -> tuple[object, list[str]]:
    kinds = flatten_parts(map_parts(lambda x: "tensor" if isinstance(x, Tensor) else "op", results))
    return nest.outline(results), kinds


# The op


def _either_spec(a: Spec | None, b: Spec | None) -> Spec:
    """One of the two is None for an output that only the other branch gives."""
    if a is None or b is None:
        (only,) = filter(None, (a, b))
        return Spec(only.dtype, only.shape, optional=True)
    if a.dtype is not b.dtype:
        raise TypeError(f"the branches must return the same dtypes, not {a.dtype} and {b.dtype}")
    return Spec(a.dtype, either(a.shape, b.shape), optional=a.optional or b.optional)


def _rule(pred: Spec, *captured: Spec, true: Body, false: Body) -> list[Spec]:
    return [pred.with_shape(()), *map(_either_spec, true.result_specs, false.result_specs)]


def _kernel(pred: Array, *captured: Array, true: Kernel, false: Kernel) -> list[Array]:
    return [pred, *(true if pred else false)(*captured)]


class _Cond(ControlFlow):
    def add_subplans(self, plan: Plan, step: Step, needed: set[Element]) -> None:
        """Leave the step only the results that are needed, and the inputs that those take."""
        taken, *outputs = step.outputs
        is_run = step.operation in needed  # If so, it is asked for all that its branches return.
        count, used = step.attributes["true"].count if is_run else 0, set[Tensor]()
        kept = [n for n, y in enumerate(outputs) if n < count or y in needed]
        for key, branch in step.operation.attributes.items():
            targets = branch.required if is_run or branch.keeps_effects else []
            subplan = branch.as_subplan(plan, [branch.results[n] for n in kept], targets)
            used.update(subplan.results, *[inner.inputs for inner in subplan.steps])
            step.attributes[key] = subplan
        captured = [x for x in step.inputs[1:] if x in used]
        step.inputs, step.outputs = [step.input, *captured], [taken, *[outputs[n] for n in kept]]
        for subplan in step.subplans:
            subplan.parameters = list(captured)

    def as_call(self, operation: Operation) -> BlockCall:
        """Return the operation as the backward pass wants it."""
        blocks = [
            Block(b, [], calls_of(b.operations), list(map(original, b.results[: b.count])))
            for b in operation.attributes.values()
        ]
        return BlockCall(self, [], {}, operation.outputs[1 : 1 + len(blocks[0].results)], blocks)

    def show_to(self, transform: Transform, pred: Tensor, *functions: Branch) -> Any:
        """Do `Transform.cond` for a transform that has none of its own."""
        returned: list[object] = []

        def noting(function: Callable[[], Result]) -> Result:
            returned.append(result := function())
            return result

        results = dispatch_cond(pred, lambda: noting(functions[0]), lambda: noting(functions[1]))
        inner, outer = flatten_parts(returned), flatten_parts(results)
        if len(returned) == 1 and inner == outer:
            return results
        return pack_parts(results, self.show(transform, [pred, *inner], outer))


cond_op = _Cond(
    "Cond", _kernel, _rule, (BOOL, UNCHECKED), plain_attributes=False, takes_absent=True
)


# The gradient: another `cond`, whose branches run the backward pass of each.
#
# A branch's pass starts from the running sums so far, rather than adding a subtotal to them
# afterwards. So it adds the same terms in the same order as eager mode, and gets the same bits.


def _backward(call: BlockCall, grads: Sequence[Gradient | None], outer: BackwardPass) -> None:
    true, false = call.blocks
    from_outside = [
        tensor
        for block in call.blocks
        for tensor in outer.reached_in(block)
        if not block.graph.is_within_family(tensor)
    ]
    so_far = {x: outer.sums.pop(x) for x in from_outside if x in outer.sums}
    passes: dict[Body, BackwardPass] = {}

    def branch(block: Block) -> None:
        graph = current_mode()
        assert isinstance(graph, Body)
        graph.follow(block.graph, _as_output)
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
        graph.owner.graph.importers[graph] = functools.partial(_as_output, graph)
        for x, gradient in inner.sums.items():
            if graph.is_within_family(x):
                outer.keep_for_later(x, gradient)
                continue
            # One branch's sum is absent whenever the other's is there, so adding them just picks.
            gradient = map_rows(as_optional, gradient)
            if isinstance(gradient, IndexedSlices):
                gradient.dense_shape = shape(x)
            outer.sums[x] = add_gradients(outer.sums[x], gradient) if x in outer.sums else gradient


def _as_output(branch: Body, inner: Tensor) -> GraphTensor:
    """Return an output of the cond that holds `inner`, and is absent if the other branch runs."""
    if inner not in branch.saved:
        for each in branch.owner.attributes.values():
            each.results.append(inner if each is branch else None)
        branch.saved[inner] = branch.owner.add_output(_either_spec(inner.spec, None))
        branch.saved[inner].copy_of = original(inner)
    return branch.saved[inner]


cond_op.backward = _backward
