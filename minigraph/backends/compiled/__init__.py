"""The "numba" back end: compiled, threaded kernels for the heavy ops on float32.

Importing a module here registers its kernels. Other ops and dtypes keep their NumPy kernels.
Formulas, the updates' included, become machine code in `loops.py` and `machine_code.py`. The other
kernels are loops in Python, which Numba compiles.
"""

from minigraph.backends.compiled import (
    batch_norm,
    columns,
    convolution,
    cross_entropy,
    fusing,
    lstm,
    pooling,
    products,
    updates,
)
