"""The modules under `tf.contrib`."""

import minigraph as mg
from minigraph import contrib, data
from minigraph.compat.tables import Table, all_of, some_of
from minigraph.contrib import layer_tools
from minigraph.data import mnist

_MNIST = some_of(mnist, "read_data_sets")

CONTRIB: Table = {
    "tf.contrib.data": all_of(data),
    "tf.contrib.eager": all_of(contrib.eager),
    "tf.contrib.framework": all_of(contrib.framework),
    "tf.contrib.framework.nest": all_of(mg.nest),
    "tf.contrib.layers": all_of(contrib.layers),
    "tf.contrib.legacy_seq2seq": all_of(contrib.legacy_seq2seq),
    "tf.contrib.rnn": all_of(mg.rnn),
    "tf.contrib.seq2seq": all_of(contrib.seq2seq),
    "tf.contrib.slim": all_of(contrib.layers, mg.slim),
    "tf.contrib.slim.losses": all_of(mg.slim.losses),
    "tf.contrib.slim.utils": all_of(layer_tools),
    "tf.contrib.training": some_of(contrib.training, "HParams"),
    # MNIST, in both of its homes
    "tf.contrib.learn.python.learn.datasets.mnist": _MNIST,
    "tf.examples.tutorials.mnist.input_data": _MNIST,
}
