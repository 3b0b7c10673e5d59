"""`contrib.seq2seq`, of which minigraph has only the loss."""

from minigraph.rnn import sequence_loss

__all__ = ["sequence_loss"]
