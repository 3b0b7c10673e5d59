"""Graph mode: an op is recorded now, and a `Session` runs it later.

`graph.py` records; `plan.py` picks what a run needs, `passes/` rewrite that, and `emit.py` turns it
into a Python function.
"""
