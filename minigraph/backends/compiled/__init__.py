"""The "numba" back end: compiled, threaded kernels for the heavy ops on float32.

Importing a module here registers its ops' builders, which add loops to a list (`launches.py`) for
the driver (`driver.py`). Formulas become loops in `loops.py`, and Numba compiles the others from
Python. Other ops and dtypes keep their NumPy kernels.
"""

from minigraph.backends.compiled import fusing, lstm, normalizing, products, updates, windows
