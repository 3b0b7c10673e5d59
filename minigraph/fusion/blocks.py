"""Running a group with NumPy's own kernels, on one block of its first axis at a time.

A block of each value fits in the cache, so only the group's inputs and outputs travel to memory.
"""

import dataclasses
import math
import threading
from collections.abc import Iterator
from typing import Any

from minigraph.core.op import Kernel
from minigraph.core.spec import Array
from minigraph.fusion.group import Group
from minigraph.fusion.roles import Role
from minigraph.graph.emit import Program
from minigraph.graph.plan import Plan, Step
from minigraph.ops.buffers import empty

BLOCK = 1 << 16  # Elements.
_WORTH_A_THREAD = 12  # Blocks.


class InBlocks:
    description = "block by block"
    smallest_alone = 1 << 62
    smallest = 1 << 17  # Fewer elements stay in the cache anyway.

    def takes(self, step: Step, plan: Plan, role: Role) -> bool:
        """NumPy has several routines for some ops, and may choose by the inputs' shapes."""
        op, inputs = step.op, list(map(plan.spec, step.inputs))
        shapes: Any = [x.shape or () for x in inputs]
        if step.backend == "cuda":
            return False
        if (choose := op.chooser(step.backend)) and choose(*inputs, **step.attributes):
            return False
        if role is Role.ROWS and (op.name == "SumLike" or inputs[0].dtype.size < 4):
            return False
        if role is Role.TOTAL or (op.name == "Pow" and all(shapes)):
            return False
        if (
            step.attributes.get("mean") and op.name == "Spread"
        ):  # It would count a block's elements.
            return step.attributes["axes"] == (-1,) and len(shapes[1]) > 1
        # One number for each row is little work, but leaving it out would cut a group in two.
        return any(math.prod(shape) >= self.smallest or shape[-1:] == (1,) for shape in shapes)

    def kernel_for(self, group: Group) -> Kernel:
        # A step's kernel is for its whole shape. Without one, a user's op is checked as it runs.
        body, shape = group.body, group.shape
        steps = [
            dataclasses.replace(step, kernel=step.op.kernel if step.op.is_built_in else None)
            for step in body.steps
        ]
        program = Program(dataclasses.replace(body, steps=steps))
        count = max(1, min(math.prod(shape) // BLOCK, shape[0] // 2))
        blocks = [slice(shape[0] * n // count, shape[0] * (n + 1) // count) for n in range(count)]
        specs: Any = body.parameter_specs, body.result_specs
        is_cut = [len(x.shape) == len(shape) and x.shape[0] > 1 for x in specs[0]]

        is_shared = count >= _WORTH_A_THREAD and all(step.op.is_built_in for step in steps)

        def in_blocks(*arrays: Array) -> list[Array]:
            outputs = [empty(spec.shape, spec.dtype.numpy) for spec in specs[1]]

            def compute(block: slice) -> None:
                parts = [x[block] if cut else x for x, cut in zip(arrays, is_cut, strict=True)]
                for output, part in zip(outputs, program(parts), strict=True):
                    output[block] = part

            (_in_two_threads if is_shared else list)(map(compute, blocks))
            return outputs

        return in_blocks


def _in_two_threads(work: Iterator[None]) -> None:
    """NumPy lets another thread run while it computes. A third would mostly wait for Python."""
    errors = []

    def help_out() -> None:
        try:
            list(work)
        except Exception as error:
            errors.append(error)

    (helper := threading.Thread(target=help_out, name="minigraph")).start()
    list(work)
    helper.join()
    if errors:
        raise errors.pop()
