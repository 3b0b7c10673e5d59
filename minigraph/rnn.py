"""Recurrent nets: cells, the functions that run one over a sequence, and losses for sequences."""

# ruff: noqa: I001
# fmt: off
from minigraph.layers.cells import (
    BasicLSTMCell, BasicRNNCell, DropoutWrapper, GRUCell, LSTMCell, LSTMStateTuple, MultiRNNCell,
    RNNCell,
)
from minigraph.layers.recurrent import (
    bidirectional_dynamic_rnn, dynamic_rnn, rnn_decoder, sequence_loss, sequence_loss_by_example,
    static_bidirectional_rnn, static_rnn,
)

__all__ = [
    "BasicLSTMCell", "BasicRNNCell", "DropoutWrapper", "GRUCell", "LSTMCell", "LSTMStateTuple",
    "MultiRNNCell", "RNNCell", "bidirectional_dynamic_rnn", "dynamic_rnn", "rnn_decoder",
    "sequence_loss", "sequence_loss_by_example", "static_bidirectional_rnn", "static_rnn",
]
