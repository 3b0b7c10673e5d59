"""The "numba" back end: compiled, threaded kernels for the heavy ops on float32.

Importing a module here registers its kernels. Other ops and dtypes keep their NumPy kernels.
"""

from minigraph.backends.compiled import (
    activations,
    batch_norm,
    columns,
    convolution,
    fusing,
    lstm,
    pooling,
    products,
    updates,
)
