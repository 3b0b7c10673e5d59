"""Rewrites of a plan. None may change a bit of any result."""

from collections.abc import Callable

from minigraph.graph.passes.fold import fold_constants
from minigraph.graph.passes.forward import forward_identities
from minigraph.graph.passes.specialize import specialize_shapes
from minigraph.graph.plan import Plan

Pass = Callable[[Plan], None]

# Each runs on a whole plan, subplans included, before the next begins.
PASSES: list[Pass] = [specialize_shapes, fold_constants, forward_identities]
