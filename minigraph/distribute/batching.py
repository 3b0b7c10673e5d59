"""A plan pass that gathers the steps on remote variables into a few round trips.

In creation order, a training step would wait for a server at every layer. But a plan may reorder
steps if it keeps their order on each variable, on the random streams, and around ops that reach
outside. So the worker does all that it can, then asks at once for all that it is waiting for. What
it never waits for, such as the updates, goes last, after anything here that could fail.
"""

import math
from collections.abc import Iterator
from typing import Any

from minigraph.core.kinds import LIKE
from minigraph.core.op import Effect
from minigraph.distribute.exchange import exchange_step, remote_cells
from minigraph.graph.plan import Plan, Step
from minigraph.ops.handles import assign_op

_LARGE_VALUE = (
    1 << 22
)  # Elements. Such an initial value is sent at once, so that few are in memory.
Needs = dict[Step, set[Step]]


def batch_remote_steps(plan: Plan, servers: Any) -> None:
    for each in list(plan.walk()):
        tasks = {step: cells[0].task for step in each.steps if (cells := remote_cells(each, step))}
        if tasks:
            groups = list(_schedule(each.steps, _needs(each), tasks))
            used = _used_elsewhere(each, groups)
            each.steps = [
                exchange_step(each, g, used, servers) if g[0] in tasks else g[0] for g in groups
            ]


def _needs(plan: Plan) -> Needs:
    """Return, for each step, the steps that must come before it."""
    needs: Needs = {}
    makers: dict[Any, Step] = {}
    writers: dict[Any, Step] = {}  # The last one, for each variable.
    readers: dict[Any, list[Step]] = {}  # Since then.
    for step in plan.steps:
        before = needs[step] = {makers[x] for x in step.inputs if x in makers}
        effects = step.operation.effects
        pairs = zip(step.op.kinds(len(step.inputs)), step.inputs, strict=True)
        uses: dict[Any, bool] = {
            x: bool(effects & Effect.WRITES)
            for kind, x in pairs
            if x.dtype.is_ref and kind is not LIKE
        }
        # The streams, and the world outside, are ordered as two more variables would be.
        if effects & Effect.RANDOM:
            uses[Effect.RANDOM] = True
        if uses or effects & Effect.EXTERNAL:
            uses[Effect.EXTERNAL] = bool(effects & Effect.EXTERNAL)
        for state, writes in uses.items():
            before.update([writers[state]] if state in writers else [])
            if writes:
                before.update(readers.pop(state, ()))
                writers[state] = step
            else:
                readers.setdefault(state, []).append(step)
        makers.update(dict.fromkeys(step.outputs, step))
    return needs


def _schedule(steps: list[Step], needs: Needs, tasks: dict[Step, int]) -> Iterator[list[Step]]:
    """Yield each local step alone, and the remote steps of each exchange together."""
    awaited: set[Step] = set()  # Those that a local step, or another server, depends on.
    for step in reversed(steps):
        here = tasks.get(step)
        awaited.update(
            s for s in needs[step] if here is None or step in awaited or tasks.get(s) != here
        )
    done: set[Step] = set()
    while steps:
        for step in steps:
            if (step not in tasks or _sends_large_value(step)) and needs[step] <= done:
                done.add(step)
                yield [step]
        steps = [step for step in steps if step not in done]
        last = not any(step not in tasks or step in awaited for step in steps)
        batch: dict[Step, None] = {}
        for step in steps:
            ready = all(
                s in done or (s in batch and tasks[s] == tasks.get(step)) for s in needs[step]
            )
            if step in tasks and ready and (last or step in awaited):
                batch[step] = None
        if batch:
            yield list(batch)
        done.update(batch)
        steps = [step for step in steps if step not in done]


def _sends_large_value(step: Step) -> bool:
    return step.op is assign_op and math.prod(step.input.spec.shape) >= _LARGE_VALUE  # type: ignore[arg-type]


def _used_elsewhere(plan: Plan, groups: list[list[Step]]) -> set[Any]:
    """Return the tensors that must leave the group that computes them."""
    used = set(plan.results)
    for group in groups:
        own = {y for step in group for y in step.outputs}
        used.update(x for step in group for x in step.inputs if x not in own)
    return used
