"""Recurrent nets: cells, the functions that run one over a sequence, and losses for sequences."""

from minigraph.rnn.cell import RNNCell
from minigraph.rnn.decoder import rnn_decoder, sequence_loss_by_example
from minigraph.rnn.dynamic import bidirectional_dynamic_rnn, dynamic_rnn
from minigraph.rnn.loss import sequence_loss
from minigraph.rnn.lstm import BasicLSTMCell, LSTMCell, LSTMStateTuple
from minigraph.rnn.plain_cells import BasicRNNCell, GRUCell
from minigraph.rnn.static import static_bidirectional_rnn, static_rnn
from minigraph.rnn.wrappers import DropoutWrapper, MultiRNNCell

__all__ = [
    "BasicLSTMCell", "BasicRNNCell", "DropoutWrapper", "GRUCell", "LSTMCell", "LSTMStateTuple",
    "MultiRNNCell", "RNNCell", "bidirectional_dynamic_rnn", "dynamic_rnn", "rnn_decoder",
    "sequence_loss", "sequence_loss_by_example", "static_bidirectional_rnn", "static_rnn",
]  # fmt: skip
