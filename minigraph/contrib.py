"""Where TensorFlow 1.x kept slim."""

from minigraph import slim
