"""Graph mode: an op is recorded now, and a `Session` runs it later.

`recording.py` records, and `plan.py` picks what a run needs. `compiler.py` has the passes rewrite
that, and `emit.py` turns it into a Python function.
"""
