"""Running a plan in another valid order, to show what depends on the order of creation."""

import itertools
import random

from minigraph.core.op import Effect
from minigraph.diagnostics.paths import as_digraph
from minigraph.graph.plan import Plan


def shuffle_steps(plan: Plan, seed: int) -> None:
    """Order the steps at random, within their data and control edges. Draws keep their order."""
    import networkx

    generator = random.Random(seed)
    for each in plan.walk():
        steps = {step.operation: step for step in each.steps}
        digraph = as_digraph(steps, set(each.parameters))
        digraph.add_edges_from(itertools.pairwise(o for o in steps if o.effects & Effect.RANDOM))
        priorities = {operation: generator.random() for operation in steps}
        order = networkx.lexicographical_topological_sort(digraph, priorities.__getitem__)
        each.steps = [steps[operation] for operation in order]
