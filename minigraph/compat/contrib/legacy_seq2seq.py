"""`contrib.legacy_seq2seq`, of which minigraph has what a language model needs."""

from minigraph.rnn import rnn_decoder, sequence_loss_by_example

__all__ = ["rnn_decoder", "sequence_loss_by_example"]
