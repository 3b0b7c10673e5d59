"""Removing dead steps: those whose outputs nothing uses any more, and that do nothing else.

Pruning leaves none. They appear when a pass rewrites a step's users, or when a value turns out to
be needed only for its shape, as `x @ w` is in the gradient of `reduce_sum(x @ w)`.
"""

from minigraph.core.op import Effect
from minigraph.graph.plan import Plan, Step

_HARMLESS = Effect.READS | Effect.FED


def remove_dead_steps(plan: Plan) -> None:
    for each in plan.walk():
        needed, alive = {*each.results, *each.awaited}, []
        for step in reversed(each.steps):
            if not needed.isdisjoint(step.outputs) or _must_run(step):
                alive.append(step)
                needed.update(step.inputs)
        each.steps = alive[::-1]


def _must_run(step: Step) -> bool:
    """A step with no outputs is there to check something, as is one that has a claimed shape."""
    return bool(step.effects not in _HARMLESS or not step.outputs or step.claimed)
