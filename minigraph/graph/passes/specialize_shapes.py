"""Specializing on shapes: apply each op's rule now, so that the run need not.

Given the shapes of the feeds, nearly every shape in a plan follows, so an unknown batch size costs
nothing. A step whose inputs' shapes depend on data stays unverified, and is checked in each run.

Take `reshape(x, [shape(x)[0] * 2, -1])`, where the graph knows `x` as (None, 6) and it is fed as
(4, 6). The steps are visited in order:

    Shape         needs only x's shape, which is now known   ->  the constant [4, 6]
    StridedSlice  has constant inputs, and gives integers    ->  the constant 4
    Multiply      likewise                                   ->  the constant 8
    Stack         likewise                                   ->  the constant [8, -1]
    Reshape       its rule sees those sizes                  ->  stays, with the shape (8, 3)
"""

import numpy as np

from minigraph.core.dtypes import variant
from minigraph.core.spec import LIKE, Spec, either, is_known
from minigraph.core.tensor import Tensor
from minigraph.graph.operation import GraphTensor
from minigraph.graph.passes.fold_constants import fold_step
from minigraph.graph.plan import Plan, Step
from minigraph.ops.identity import identity_op


def specialize_shapes(plan: Plan) -> None:
    for x in plan.parameters:  # A feed is checked against `set_shape`, but an argument is not.
        if x in getattr(x.graph, "parameters", ()):
            plan.specs.setdefault(x, x.op.attributes["spec"])
            is_claimed = either(plan.specs[x].shape, x.spec.shape) != x.spec.shape
            if is_claimed and all(step.operation is not x.op for step in plan.steps):
                checked = GraphTensor(x.op, 0, x.spec)
                plan.steps.insert(0, Step(identity_op, [x], {}, [checked], x.op))
    plan.steps = [step for step in plan.steps if not _specialize(plan, step)]


def _specialize(plan: Plan, step: Step) -> bool:
    """Refine the specs of the step's outputs. Return whether it has turned into constants."""
    for subplan in step.subplans:
        specialize_shapes(subplan)
    specs, certain = [], True
    for kind, tensor in zip(step.op.kinds(len(step.inputs)), step.inputs, strict=True):
        spec = plan.spec(tensor)
        certain &= is_known(spec.shape) and (tensor in plan.constants or not kind.static)
        specs.append(spec.holding(plan.constants.get(tensor)) if kind.static else spec)
    try:
        answer, kernel = step.op.prepare(specs, step.attributes, step.backend)
    except (TypeError, ValueError):  # Leave it to the run to report, at the right moment.
        step.claimed = [y.spec.shape for y in step.outputs]  # So no pass drops it.
        return False
    if step.kernel is None and (certain or step.op.is_control_flow):  # A pass may have chosen one.
        step.kernel = step.usual_kernel = kernel
    proven = [answer] if isinstance(answer, Spec) else answer or []
    for output, spec in zip(step.outputs, proven, strict=True):
        if spec.shape == output.spec.shape:
            continue
        if either(spec.shape, output.spec.shape) != output.spec.shape:
            step.claimed = [y.spec.shape for y in step.outputs]
        elif is_known(spec.shape):
            plan.specs[output] = output.spec._replace(shape=spec.shape)
    if certain and LIKE in step.op.takes:
        pairs = zip(step.op.kinds(len(step.inputs)), step.inputs, strict=True)
        step.inputs = [_stand_in(plan, x) if kind is LIKE else x for kind, x in pairs]
    # Later shapes may follow from sizes that this step computes.
    return all(y.dtype.is_integer for y in step.outputs) and fold_step(plan, step)


def _stand_in(plan: Plan, tensor: Tensor) -> Tensor:
    """Return a constant of the same shape that takes no memory, so `tensor` can be freed sooner."""
    spec = plan.spec(tensor)
    is_array = not spec.optional and spec.dtype is not variant
    if not (is_array and is_known(spec.shape) and isinstance(tensor, GraphTensor)):
        return tensor
    stand_in = GraphTensor(tensor.op, tensor.value_index, spec)
    plan.constants[stand_in] = np.broadcast_to(np.zeros((), spec.dtype.numpy), spec.shape)
    return stand_in
