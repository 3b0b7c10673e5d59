"""Checkpoints: one `.npz` format for every mode, and TensorFlow's. See `docs/checkpoints.md`."""
