"""What every mode shares: tensors, the `Op` record, the `Mode` interface and dispatch.

Read `op.py`, `dispatch.py`, `mode.py` and `transform.py` first.
"""

from minigraph.core import borders
