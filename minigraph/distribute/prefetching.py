"""A plan pass that reads a branch's small variables before its `cond`.

A branch that reads a variable waits for a server, so with a `training` tensor each batch norm
would add a round trip. Outside the branches, those reads join the plan's first batch.
"""

import math
from typing import Any

from minigraph.control_flow.cond import cond_op
from minigraph.core.kinds import HANDLE
from minigraph.core.op import Effect, define_op
from minigraph.core.resources import Cell
from minigraph.core.spec import Array
from minigraph.distribute.exchange import remote_cells
from minigraph.graph.operation import GraphTensor
from minigraph.graph.plan import Plan, Step
from minigraph.ops.handles import read_op
from minigraph.ops.rules import like_input

_SMALL = 1 << 14  # Elements. Sending that many in vain costs far less than a round trip.


@define_op(like_input, HANDLE, effects=Effect.READS, on_host=True)
def read_if_initialized(cell: Cell) -> Array | None:
    """It must not fail, since the branch that wants the value may not run."""
    return cell.peek()


def prefetch_branch_reads(plan: Plan) -> None:
    for each in plan.walk():
        each.steps = [s for step in each.steps for s in (*_early_reads(step), step)]


def _early_reads(cond: Step) -> list[Step]:
    """Return the steps that read for a `cond`, whose branches now take their values as inputs."""
    if cond.op is not cond_op or cond.operation.effects & (Effect.WRITES | Effect.EXTERNAL):
        return []
    reads = [
        _read_early(step, cells[0])
        for branch in cond.subplans
        for step in branch.steps
        if step.op is read_op
        and (cells := remote_cells(branch, step))
        and math.prod(cells[0].shape) <= _SMALL
    ]
    values = [read.output for read in reads]
    cond.inputs = [*cond.inputs, *values]
    for branch in cond.subplans:
        branch.parameters += values
    return reads


def _read_early(read: Step, cell: Any) -> Step:
    value = GraphTensor(read.operation, 0, read.output.spec)
    early = Step(read_if_initialized, read.inputs, {}, [value], read.operation)
    empty = Cell(*cell.named)  # Reading it raises the usual error.
    read.inputs, read.kernel = [value], lambda array: empty.read() if array is None else array
    return early
