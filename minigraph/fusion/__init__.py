"""Fusion: running several ops in one trip through memory, without changing a bit.

`grouping.py` is the pass that finds the groups, and `warming.py` decides when it is worth running.
A group runs block by block on NumPy (`blocks.py`), or as one loop on Numba (`backends/compiled/`).
"""

from minigraph.fusion.warming import WarmingProgram
from minigraph.graph.compiler import usual_last_stage

usual_last_stage[:] = [WarmingProgram]
