"""Graph mode: an op is recorded now, and a `Session` runs it later.

`recording.py` records the nodes of `operation.py`. For each kind of run, `session.py` has `plan.py`
pick the nodes that it needs. `compiler.py` has the `passes/` rewrite that plan, and `emit.py` turns
it into a Python function. `control_flow/` adds branches and loops.
"""
