"""Functions that take a function and return another: derivatives, and `recompute_grad`.

They have JAX's signatures. Arguments and results may be nested lists, tuples and dicts. All are a
few lines over a `GradientTape` and `vmap`, and so work in every mode, in any order.
"""
