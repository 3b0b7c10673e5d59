"""A group: steps that run as one, since each works on every element, or every row, by itself.

A *row* runs along the last axis. A sum of each row can be fused, because it adds up the same
numbers in the same order wherever the row is. A sum across rows depends on how they are divided.
"""

import contextlib
import enum
import math
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from minigraph.core import dtypes
from minigraph.core.mode import current_mode
from minigraph.core.op import Attributes, Kernel, Op, define_op
from minigraph.core.resources import Cell
from minigraph.core.spec import UNCHECKED, Array, Spec, is_known
from minigraph.core.tensor import Tensor
from minigraph.graph.emit import Program
from minigraph.graph.plan import Plan, Step
from minigraph.ops.activations import log_softmax_op, relu_gradient, softmax_op
from minigraph.ops.arithmetic import pow_op
from minigraph.ops.buffers import empty
from minigraph.ops.logic import zero_or_product
from minigraph.ops.normalization import center, rms_norm, rms_norm_gradient
from minigraph.ops.reductions import reduce_max_op, reduce_mean_op, reduce_sum_op, spread
from minigraph.ops.shapes import broadcast_like, sum_like
from minigraph.transforms.running_sums import accumulate

Sizes = tuple[int, ...]

BLOCK = 1 << 16  # Elements.
_WORTH_A_THREAD = 12  # Blocks.

# These do not broadcast at will, and so `vmap` must not take them for elementwise.
_ALSO_ELEMENTS = accumulate, relu_gradient, broadcast_like
_STANDARDIZING = center, rms_norm, rms_norm_gradient  # With these, a second thread loses time.
_NORMALIZING = softmax_op, log_softmax_op, *_STANDARDIZING
_ALONG_AXES = reduce_sum_op, reduce_mean_op, reduce_max_op, *_NORMALIZING


class Role(enum.Enum):
    ELEMENTS = enum.auto()  # Its inputs broadcast to its output.
    ROWS = enum.auto()  # It reduces or normalizes each row of its first input.
    TOTAL = enum.auto()  # It adds up all of its input.


def role_of(op: Op, inputs: Sequence[Spec], attributes: Attributes) -> Role | None:
    """Return the part that an op can play in a group, on inputs of known shapes."""
    if any(x.dtype is dtypes.string for x in inputs):
        return None
    if op.elementwise or op in _ALSO_ELEMENTS:
        return None if op.moves_elements else Role.ELEMENTS
    shape = sizes(inputs[0]) if inputs else ()
    rank, axes = len(shape), attributes.get("axes", (attributes.get("axis"),))
    if op is spread and (attributes["keepdims"] or not rank):
        return Role.ELEMENTS
    if op in _ALONG_AXES and rank > 1 and axes in ((-1,), (rank - 1,)):
        return Role.ROWS
    if op in (reduce_sum_op, reduce_mean_op) and rank and (axes is None or len(axes) == rank):
        return Role.TOTAL
    if op is sum_like and rank > 1 and shape != inputs[1].shape == (*shape[:-1], 1):
        return Role.ROWS
    return None


def sizes(spec: Spec) -> Sizes:
    assert is_known(spec.shape), "a step of unknown shapes has no role"
    return spec.shape


@dataclass(eq=False, repr=False)
class Group:
    """The steps of `body` work on `shape`, or on one number for each of its rows."""

    body: Plan  # Its parameters are all that the steps take from outside, but constant scalars.
    shape: Sizes
    roles: dict[Tensor, Role]  # By each step's output.
    runner: "Runner"
    loop: Any = None  # What the runner has compiled.

    def __post_init__(self) -> None:
        self.run: Kernel = self.runner.kernel_for(self)

    @property
    def label(self) -> str:
        return " ".join(step.op.name for step in self.body.steps)


@define_op(lambda *_, group: group.body.result_specs, UNCHECKED, plain_attributes=False)
def fused(*arrays: Array, group: Group) -> list[Array]:
    """The op that stands for a group in a plan."""
    return group.run(*arrays)


def cells_of(plan: Plan, step: Step) -> set[Cell | None]:
    """Return those of the variables that a step uses, with None if only a run will tell one."""
    cells = [plan.constants.get(x) for x in step.inputs if x.dtype.is_ref]
    return {cell for cell in cells if not isinstance(cell, np.ndarray)}  # That only has its shape.


def joint_step(plan: Plan, op: Op, body: Plan, kernel: Kernel, **attributes: Any) -> Step:
    """Return a step of `op` that stands for all those of `body`."""
    origin = body.steps[0].operation
    [step] = plan.record(lambda: current_mode().apply(op, [], attributes, None), origin)
    step.inputs, step.outputs = body.parameters, body.results
    step.kernel = step.usual_kernel = kernel
    return step


class Runner(Protocol):
    """A way to run groups, with the bits that their steps would give one by one."""

    description: str
    smallest: int  # The elements in a group's shape, below which its steps are better off alone.
    smallest_alone: int  # The same for a group of one step, which gains only threads.

    def takes(self, step: Step, plan: Plan, role: Role) -> bool: ...

    def kernel_for(self, group: Group) -> Kernel:
        """Return a function from the arrays of the body's parameters to those of its results."""


class InBlocks:
    """Runs a group with NumPy's own kernels, on one block of its first axis at a time.

    A block of each value fits in the cache, so only the group's inputs and outputs go to memory.
    """

    description = "block by block"
    smallest, smallest_alone = 1 << 17, 1 << 62  # Fewer elements stay in the cache anyway.

    def takes(self, step: Step, plan: Plan, role: Role) -> bool:
        """NumPy has several routines for some ops, and may choose by the inputs' shapes."""
        op, inputs = step.op, list(map(plan.spec, step.inputs))
        shapes, choose = list(map(sizes, inputs)), op.chooser(step.backend)
        if step.backend == "cuda" or (choose and choose(*inputs, **step.attributes)):
            return False
        if role is Role.ROWS and (op is sum_like or inputs[0].dtype.size < 4):
            return False
        if role is Role.TOTAL or (op is pow_op and all(shapes)):
            return False
        if op is spread and step.attributes.get("mean"):  # It would count a block's elements.
            return step.attributes["axes"] == (-1,) and len(shapes[1]) > 1
        # One number for each row is little work, but leaving it out would cut a group in two.
        return any(math.prod(shape) >= self.smallest or shape[-1:] == (1,) for shape in shapes)

    def kernel_for(self, group: Group) -> Kernel:
        body, shape = group.body, group.shape
        # A step's kernel is for its whole shape. Without one, a user's op is checked as it runs.
        steps = [replace(s, kernel=s.op.kernel if s.op.is_built_in else None) for s in body.steps]
        program = Program(replace(body, steps=_with_scalars_unspread(steps, body)))
        count = max(1, min(math.prod(shape) // BLOCK, shape[0] // 2))
        is_cut = [len(x) == len(shape) and x[0] > 1 for x in map(sizes, body.parameter_specs)]
        can_share = all(step.op.is_built_in and step.op not in _STANDARDIZING for step in steps)
        if is_shared := can_share and count >= _WORTH_A_THREAD:
            count = 2 * count // 3  # With larger blocks, two threads wait less for Python's lock.
        blocks = [slice(shape[0] * n // count, shape[0] * (n + 1) // count) for n in range(count)]
        results = [(sizes(body.spec(y)), y.dtype.numpy) for y in body.results]

        def in_blocks(*arrays: Array) -> list[Array]:
            outputs = [empty(*result) for result in results]

            def compute(block: slice) -> None:
                parts = [x[block] if cut else x for x, cut in zip(arrays, is_cut, strict=True)]
                for output, part in zip(outputs, program(parts), strict=True):
                    output[block] = part

            (_in_two_threads if is_shared else list)(map(compute, blocks))
            return outputs

        return in_blocks


def _with_scalars_unspread(steps: list[Step], body: Plan) -> list[Step]:
    """A total's gradient is one number for all elements, and NumPy is quicker with a scalar."""
    scalars = {
        step.output: step.input
        for step in steps
        if step.op is spread and not step.attributes.get("mean") and not body.spec(step.input).shape
    }
    for step in steps:
        if step.op is zero_or_product and step.input in scalars:
            grad, slope = step.inputs
            step.inputs = [scalars[grad] if body.spec(slope) == body.spec(grad) else grad, slope]
    return steps


def _in_two_threads(work: Iterator[None]) -> None:
    """NumPy lets another thread run while it computes. A third would mostly wait for Python."""
    errors = []

    def help_out() -> None:
        try:
            list(work)
        except Exception as error:
            errors.append(error)

    helper = threading.Thread(target=help_out, name="minigraph")
    with contextlib.suppress(RuntimeError):  # Where none can start, this thread does it all.
        helper.start()
    list(work)
    if helper.is_alive():
        helper.join()
    if errors:
        raise errors.pop()
