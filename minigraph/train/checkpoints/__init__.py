"""Checkpoints: one `.npz` format for every mode. `docs/checkpoints.md` describes it."""
