"""Rewrites of a plan, one a file. None may change a bit of any result."""

from minigraph.graph.compiler import built_in_passes
from minigraph.passes.fold_constants import fold_constants
from minigraph.passes.merge_duplicates import merge_duplicates
from minigraph.passes.remove_dead_steps import remove_dead_steps
from minigraph.passes.remove_identities import remove_identities
from minigraph.passes.specialize_shapes import specialize_shapes

# Each runs on a whole plan, subplans included, before the next begins.
built_in_passes[:] = [
    specialize_shapes,
    fold_constants,
    remove_identities,
    merge_duplicates,
    remove_dead_steps,
]
