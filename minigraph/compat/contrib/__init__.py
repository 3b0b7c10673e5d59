"""The names that TensorFlow 1.x kept under `contrib`."""

from minigraph import data, rnn
from minigraph.compat import slim
from minigraph.compat.contrib import eager, training

framework = layers = slim  # It has their names. `tensorflow` tells them apart.
legacy_seq2seq = seq2seq = rnn
metrics = opt = training

__all__ = [
    "data", "eager", "framework", "layers", "legacy_seq2seq", "metrics", "opt", "rnn", "seq2seq",
    "slim", "training",
]  # fmt: skip
