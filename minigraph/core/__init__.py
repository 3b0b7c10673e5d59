"""What every mode shares: tensors, the `Op` record, the `Mode` interface and dispatch.

Read `op.py`, `mode.py` and `dispatch.py` first.
"""
