"""Tools that show what a graph does, and why. `docs/debugging.md` has an example of each.

Most take fetches, or a `function` followed by example arguments.
"""

from minigraph.debug.comparison import Comparison, compare_modes
from minigraph.debug.drawing import draw, draw_values
from minigraph.debug.explanation import explain
from minigraph.debug.export import to_networkx
from minigraph.debug.findings import Finding
from minigraph.debug.layer_summary import summary
from minigraph.debug.linting import lint
from minigraph.debug.nans import find_nans
from minigraph.debug.picture import Picture
from minigraph.debug.profiling import Profile, profile
from minigraph.debug.updates import update_ops_for
from minigraph.tracebacks import full_tracebacks

__all__ = [
    "Comparison", "Finding", "Picture", "Profile", "compare_modes", "draw", "draw_values",
    "explain", "find_nans", "full_tracebacks", "lint", "profile", "summary", "to_networkx",
    "update_ops_for",
]  # fmt: skip
