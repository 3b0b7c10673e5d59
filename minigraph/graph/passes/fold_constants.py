"""Constant folding: run now, once, the steps that would give the same values in every run."""

import math

from minigraph.core.spec import is_known
from minigraph.graph.plan import Plan, Step

_LARGEST = 1 << 16  # Elements. A plan keeps its constants alive, so big ones are made in each run.


def fold_constants(plan: Plan) -> None:
    for each in plan.walk():
        each.steps = [step for step in each.steps if not fold_step(each, step)]


def fold_step(plan: Plan, step: Step) -> bool:
    """Put the step's outputs among the plan's constants if that is possible, and say if it was."""
    if not (step.verified and step.is_pure and all(x in plan.constants for x in step.inputs)):
        return False
    shapes = [plan.spec(output).shape for output in step.outputs]
    if step.inputs and not all(is_known(s) and math.prod(s) <= _LARGEST for s in shapes):
        return False
    inputs = [plan.constants[x] for x in step.inputs]
    if any(value is None for value in inputs):
        return False
    try:
        values = step.compute(inputs, plan.keywords(step))
    except Exception:  # Leave it to the run to report, at the right moment.
        return False
    plan.constants.update(zip(step.outputs, values, strict=True))
    return True
