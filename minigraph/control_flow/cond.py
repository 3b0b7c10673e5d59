"""`cond` in a graph: one op that owns two branches. Its first output says which of them ran."""

from typing import Any

from minigraph import nest
from minigraph.autodiff.blocks import Block, BlockCall, calls_of, original
from minigraph.control_flow.owner import Body, Owner
from minigraph.core.errors import blame
from minigraph.core.kinds import BOOL, UNCHECKED
from minigraph.core.mode import Branch, use_mode
from minigraph.core.slices import flatten_parts, map_parts, pack_parts
from minigraph.core.spec import Array, Spec, either
from minigraph.core.tensor import Tensor
from minigraph.core.transform import Transform, dispatch_cond
from minigraph.graph.operation import Operation
from minigraph.graph.plan import Plan, Step
from minigraph.graph.recording import GraphMode


def _either_spec(a: Spec | None, b: Spec | None) -> Spec:
    if a is None or b is None:
        only: Any = a or b
        return Spec(only.dtype, only.shape, optional=True)
    if a.dtype is not b.dtype:
        raise TypeError(f"the branches must return the same dtypes, not {a.dtype} and {b.dtype}")
    return Spec(a.dtype, either(a.shape, b.shape), optional=a.optional or b.optional)


def _rule(pred: Spec, *captured: Spec, true: Body, false: Body) -> list[Spec]:
    return [pred.with_shape(()), *map(_either_spec, true.result_specs, false.result_specs)]


def _kernel(pred: Array, *captured: Any, true: Any, false: Any) -> list[Any]:
    return [pred, *(true if pred else false)(*captured)]


class _Cond(Owner):
    def record(self, mode: GraphMode, pred: Tensor, true_fn: Branch, false_fn: Branch) -> Any:
        """Record both branches, and return the new op's outputs, nested as their results are."""
        true, false = (mode.subgraph("a branch of cond") for _ in range(2))
        returned = [_record_branch(true, true_fn), _record_branch(false, false_fn)]
        outlines = list(map(_outline, returned))
        if outlines[0] != outlines[1]:
            problem = "the branches must return the same structure, not {} and {}".format(*outlines)
            raise blame("cond", ValueError(problem))
        true.captured = false.captured = true.captured | false.captured
        with mode.control_dependencies(true.awaited | false.awaited):
            try:
                inputs = [mode.adopt(pred), *true.captured]
                taken, *outputs = mode.apply(self, inputs, {"true": true, "false": false}, None)
            except (TypeError, ValueError) as error:
                raise blame(self.name, error) from None
        for branch in (true, false):
            branch.close(taken.op)
        remaining = iter(outputs)
        return map_parts(
            lambda x: next(remaining) if isinstance(x, Tensor) else taken.op, returned[0]
        )

    def add_subplans(self, plan: Plan, step: Step, needed: set[Any]) -> None:
        """Leave the step only the results that are needed, and the inputs that those take."""
        taken, *outputs = step.outputs
        is_run = step.operation in needed  # If so, it is asked for all that its branches return.
        count, used = step.attributes["true"].count * is_run, set[Any]()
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
        returned: list[Any] = []

        def noting(function: Branch) -> Any:
            returned.append(function())
            return returned[-1]

        results = dispatch_cond(pred, lambda: noting(functions[0]), lambda: noting(functions[1]))
        inner, outer = flatten_parts(returned), flatten_parts(results)
        if len(returned) == 1 and inner == outer:
            return results
        return pack_parts(results, self.show(transform, [pred, *inner], outer))


cond_op = _Cond(
    "Cond", _kernel, _rule, (BOOL, UNCHECKED), plain_attributes=False, takes_absent=True
)


def _record_branch(branch: Body, function: Branch) -> Any:
    with use_mode(branch):
        returned = function()
    for leaf in flatten_parts(returned):
        if isinstance(leaf, Tensor):
            branch.results.append(branch.adopt(leaf))
        elif leaf is not None and (operation := branch.wait_for(leaf)):
            branch.targets.append(operation)
    return returned


def _outline(results: Any) -> Any:
    kinds = flatten_parts(map_parts(lambda x: "tensor" if isinstance(x, Tensor) else "op", results))
    return nest.outline(results), kinds


def as_output(branch: Body, inner: Tensor) -> Tensor:
    """Return an output of the cond that holds `inner`, and is absent if the other branch runs."""
    if inner not in branch.saved:
        for each in branch.owner.attributes.values():
            each.results.append(inner if each is branch else None)
        branch.saved[inner] = branch.owner.add_output(_either_spec(inner.spec, None))
        branch.saved[inner].copy_of = original(inner)
    return branch.saved[inner]
