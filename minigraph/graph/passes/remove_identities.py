"""Removing identities: where a step would hand its input on unchanged, use that input directly."""

from minigraph.core.spec import is_known
from minigraph.core.tensor import Tensor
from minigraph.graph.plan import Plan, Step


def remove_identities(plan: Plan) -> None:
    for each in plan.walk():
        sources: dict[Tensor, Tensor] = {}
        for step in each.steps:
            if _hands_on(each, step) and not step.claimed:
                sources[step.output] = sources.get(step.input, step.input)
        each.replace(sources)


def _hands_on(plan: Plan, step: Step) -> bool:
    if not step.op.changes_only_shape:
        return step.op.is_identity
    shape = plan.spec(step.input).shape
    is_same = is_known(shape) and shape == plan.spec(step.output).shape
    may_be_skipped = any(tensor.spec.optional for tensor in step.inputs[1:])
    return step.verified and is_same and not may_be_skipped
