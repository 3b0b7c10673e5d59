"""The names that TensorFlow 1.x kept under `contrib`."""

from minigraph import data, rnn
from minigraph.compat import slim
from minigraph.compat.contrib import (
    eager,
    framework,
    layers,
    legacy_seq2seq,
    metrics,
    opt,
    seq2seq,
    training,
)

__all__ = [
    "data", "eager", "framework", "layers", "legacy_seq2seq", "metrics", "opt", "rnn", "seq2seq",
    "slim", "training",
]  # fmt: skip
