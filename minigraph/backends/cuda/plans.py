"""What a plan needs to run on the GPU: copies to the host, and steps that need not wait for it."""

import functools
from collections import defaultdict
from collections.abc import Container
from typing import Any

from minigraph import nest
from minigraph.backends.cuda.draws import DRAWS
from minigraph.backends.cuda.kernels import GpuKernel, belongs_on_host, passes_through
from minigraph.backends.cuda.replay import capture, to_host
from minigraph.backends.cuda.variables import SPARSE_UPDATES
from minigraph.backends.fusion import fuse
from minigraph.core import dtypes
from minigraph.core.dispatch import dispatch
from minigraph.core.mode import current_mode
from minigraph.core.op import Kernel, Op
from minigraph.core.resources import on_host
from minigraph.core.tensor import Tensor
from minigraph.graph.compiler import BUILT_IN_PASSES, LastStage, Runnable
from minigraph.graph.plan import Plan, Step
from minigraph.graph.warming import WarmingProgram
from minigraph.ops.gathering import unique_op, unsorted_segment_sum_op
from minigraph.ops.shapes import size_op


def compile_plan(plan: Plan, last_stage: LastStage | None, leaves_on_gpu: bool) -> Runnable:
    """Return what runs a plan with steps on the GPU, once the other passes have had their turn."""
    if last_stage:  # A user's own is promised NumPy's arrays, so every result comes back at once.
        for step in [s for each in plan.walk() for s in each.steps if _is_on_gpu(s)]:
            step.kernel = step.kernel if passes_through(step.op) else _fetching(step.runnable())
        run = last_stage(plan)
        return (lambda arrays: run(list(map(on_host, arrays)))) if callable(run) else run
    for each in plan.walk():
        _leave_rows_unsummed(each)
        for step in list(each.steps):
            if step.op in DRAWS and isinstance(step.kernel, GpuKernel):
                each.rewrite(step, functools.partial(DRAWS[step.op], dispatch, **step.attributes))
    for rewrite in BUILT_IN_PASSES:
        rewrite(plan)
    for each in plan.walk():
        _copy_to_host(each, each is plan and not leaves_on_gpu)
    return WarmingProgram(plan, _fuse_and_capture)


def _fetching(kernel: Kernel) -> Kernel:
    return lambda *arrays, **attributes: nest.map_structure(on_host, kernel(*arrays, **attributes))


def _fuse_and_capture(plan: Plan) -> None:
    fuse(plan)
    for each in list(plan.walk()):
        capture(each)


def _is_on_gpu(step: Step) -> bool:
    specs = [x.spec for x in (*step.inputs, *step.outputs)]
    is_sent = step.backend == "cuda" and not belongs_on_host(step.op, specs)
    return is_sent or passes_through(step.op)


def _takes_any_arrays(step: Step) -> bool:
    """A kernel that a pass has chosen was written for NumPy's."""
    is_ours = step.kernel is None or isinstance(step.kernel, GpuKernel)
    return passes_through(step.op) or (is_ours and _is_on_gpu(step))


def _copy_to_host(plan: Plan, results_too: bool) -> None:
    """Add a step for each value that the host needs, unless that is certain to be there."""
    steps: list[Step] = []
    copies: dict[Tensor | None, Any] = {None: None}

    def fetched(x: Tensor, user: Step) -> Tensor:
        if x in copies or x in plan.constants or x.dtype.is_ref or x.dtype is dtypes.string:
            return copies.get(x, x)
        [step] = plan.record(lambda: to_host(current_mode().adopt(x)), user.operation)
        step.kernel, copies[x] = to_host.kernel, step.output
        steps.append(step)
        return step.output

    for step in plan.steps:
        if not _takes_any_arrays(step):
            step.inputs = [fetched(x, step) for x in step.inputs]
        if not _is_on_gpu(step):
            copies.update({y: y for y in step.outputs})
        steps.append(step)
    if results_too and steps:
        plan.results = [fetched(y, steps[-1]) for y in plan.results]
    plan.steps = steps


def _leave_rows_unsummed(plan: Plan) -> None:
    """Let a sparse update add up the rows of a repeated index itself, in the same order.

    An optimizer does that with `unique`, whose result has a size that only the host can learn.
    """
    users: dict[Tensor, list[Step]] = defaultdict(list)
    for step in plan.steps:
        for x in step.inputs:
            users[x].append(step)

    def only_users(x: Tensor, *wanted: Container[Op]) -> list[Step]:
        found = [] if x in plan.results or x.spec.optional else users[x]
        fits = (s.op in ops and _takes_any_arrays(s) for s, ops in zip(found, wanted, strict=True))
        return found if len(found) == len(wanted) and all(fits) else []

    sizes, sums = [size_op], [unsorted_segment_sum_op]
    for unique in [step for step in plan.steps if step.op is unique_op]:
        distinct, positions = unique.outputs
        match only_users(distinct, sizes, SPARSE_UPDATES), only_users(positions, sums):
            case [size, update], [adding] if (
                adding.attributes.get("in_turn")
                and only_users(size.output, sums) == [adding]
                and only_users(adding.output, SPARSE_UPDATES) == [update]
                and adding.input.dtype is not dtypes.float16  # Its sums are rounded in between.
            ):
                originals = {distinct: unique.input, adding.output: adding.input}
                update.inputs = [originals.get(x, x) for x in update.inputs]
                update.attributes["summed"] = True
                plan.steps = [s for s in plan.steps if s not in (unique, size, adding)]
