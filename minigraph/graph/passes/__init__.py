"""Rewrites of a plan, one a file. None may change a bit of any result."""

from minigraph.graph.passes.fold_constants import fold_constants
from minigraph.graph.passes.merge_duplicates import merge_duplicates
from minigraph.graph.passes.remove_dead_steps import remove_dead_steps
from minigraph.graph.passes.remove_identities import remove_identities
from minigraph.graph.passes.specialize_shapes import specialize_shapes

# Each runs on a whole plan, subplans included, before the next begins.
BUILT_IN_PASSES = [
    specialize_shapes,
    fold_constants,
    remove_identities,
    merge_duplicates,
    remove_dead_steps,
]
