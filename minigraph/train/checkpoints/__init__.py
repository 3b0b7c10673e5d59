"""Checkpoints: one `.npz` format for every mode. TensorFlow's can be read too.

`docs/checkpoints.md` describes both.
"""
