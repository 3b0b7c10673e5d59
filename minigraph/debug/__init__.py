"""Tools that show what a graph does, and why. `docs/debugging.md` has an example of each.

Most take fetches, or a `function` followed by example arguments.
"""

from minigraph.core.errors import full_tracebacks
from minigraph.debug.comparison import Comparison, compare_modes
from minigraph.debug.digraph import to_networkx
from minigraph.debug.drawing import draw, draw_values
from minigraph.debug.linting import Finding, lint, update_ops_for
from minigraph.debug.picture import Picture
from minigraph.debug.reports import Profile, explain, profile, summary
from minigraph.debug.watching import find_nans

__all__ = [
    "Comparison", "Finding", "Picture", "Profile", "compare_modes", "draw", "draw_values",
    "explain", "find_nans", "full_tracebacks", "lint", "profile", "summary", "to_networkx",
    "update_ops_for",
]  # fmt: skip
