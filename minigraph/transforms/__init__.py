"""Transforms: differentiation, and `vmap`. Each sees a function's ops on their way to the mode.

`backward.py` is the one backward pass, over calls from a tape (`tape.py`) or from a graph.
`vmap.py` replaces each op by ops on a whole batch. `derivatives.py` builds JAX's `grad`, `jvp` and
their kin from those two, so that they work in every mode, in any order.
"""
