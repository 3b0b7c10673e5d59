"""Random tensors, under the names of TensorFlow 1.15's `tf.random`."""

from minigraph.ops.random import multinomial, set_random_seed, truncated_normal
from minigraph.ops.random import random_normal as normal
from minigraph.ops.random import random_shuffle as shuffle
from minigraph.ops.random import random_uniform as uniform

__all__ = ["multinomial", "normal", "set_random_seed", "shuffle", "truncated_normal", "uniform"]
