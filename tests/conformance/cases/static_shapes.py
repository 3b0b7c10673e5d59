"""What is known of shapes while a graph is built, and what runs although a rank is unknown."""

import numpy as np
from harness import GRAPH, case


class Holes:
    """Makes placeholders that say less than their values do, and keeps the feed for them."""

    def __init__(self, tf, m):
        self.tf, self.m, self.feed = tf, m, {}

    def __call__(self, value, shape=None):
        """A tuple stands for random floats of that shape, and anything else for integers."""
        value = self.m.uniform(0, 1, *value) if isinstance(value, tuple) else np.int32(value)
        hole = self.tf.placeholder(value.dtype, shape)
        self.feed[hole] = value
        return hole


def static_shape(x):
    return None if x.shape.ndims is None else x.shape.as_list()


def gradient(tf, function, x):
    return tf.gradients(function(x), x)[0]


def recurrent_outputs(tf, hole):
    cell = tf.nn.rnn_cell.GRUCell(4)
    return tf.nn.dynamic_rnn(cell, tf.ones([2, 5, 3]), initial_state=hole((2, 4)))[0]


SHAPES = {
    "list_of_unranked": lambda tf, hole: tf.fill([hole(2), hole(3)], 1),
    "concat_of_lists": lambda tf, hole: tf.zeros(tf.concat([[hole(2)], [3]], 0)),
    "stack_along_last": lambda tf, hole: tf.zeros(tf.stack([hole(2), 3], -1)),
    "reshape_one_unknown": lambda tf, hole: tf.reshape(tf.ones([2, 6]), [hole(4), 3]),
    "reshape_two_unknown": lambda tf, hole: tf.reshape(tf.ones([2, 6]), [hole(4), -1]),
    "reshape_empty": lambda tf, hole: tf.reshape(tf.ones([0, 6]), [hole(4), 0]),
    "broadcast_to": lambda tf, hole: tf.broadcast_to(tf.ones([1, 3]), hole([2, 3], [2])),
    "pad_by_row": lambda tf, hole: tf.pad(tf.ones([2, 6]), [[1, 1], hole([0, 2])]),
    "pad_by_rows": lambda tf, hole: tf.pad(tf.ones([2, 6]), [hole([1, 1]), hole([0, 2])]),
    "pad_unranked": lambda tf, hole: tf.pad(hole((2, 3)), [[1, 1], [0, 2]]),
    "slice_from_anywhere": lambda tf, hole: tf.slice(hole((4, 6)), hole([1, 2]), [2, 3]),
    "subscript_by_size": lambda tf, hole: tf.ones([4, 6])[:, : tf.size(hole((3,), [3]))],
    "linspace": lambda tf, hole: tf.linspace(0.0, 1.0, hole(3)),
    "stack_of_a_tensor": lambda tf, hole: tf.stack(hole((2, 3), [None, 3])),
    "dropout_noise": lambda tf, hole: tf.nn.dropout(
        tf.ones([2, 6]), rate=0.5, noise_shape=hole([2, 1])
    ),
    "dropout_rate": lambda tf, hole: tf.nn.dropout(tf.ones([2, 6]), rate=hole(())),
    "clip": lambda tf, hole: tf.clip_by_global_norm([tf.ones([2, 3])], hole(()))[0][0],
    "reverse_sequence": lambda tf, hole: tf.reverse_sequence(hole((2, 3), [None, 3]), [1, 2], 1),
    "batch_norm": lambda tf, hole: tf.nn.fused_batch_norm(
        hole((2, 4, 4, 3)), tf.ones([3]), hole((3,))
    )[0],
    "nce_loss": lambda tf, hole: tf.nn.nce_loss(
        tf.ones([9, 3]), tf.ones([9]), tf.ones([2, 1], tf.int64), hole((2, 3)), 4, 9
    ),
    "recurrent_outputs": recurrent_outputs,
    "einsum_gradient": lambda tf, hole: gradient(
        tf, lambda w: tf.einsum("ij,jk->ik", hole((2, 3), [2, None]), w), tf.ones([3, 4])
    ),
    "sigmoid_gradient": lambda tf, hole: gradient(
        tf,
        lambda x: tf.nn.sigmoid_cross_entropy_with_logits(labels=hole((2, 3)), logits=x),
        tf.ones([2, 3]),
    ),
    "conv2d_transpose_gradient": lambda tf, hole: gradient(
        tf,
        lambda x: tf.nn.conv2d_transpose(x, tf.ones([3, 3, 5, 4]), hole([2, 6, 6, 5]), 2),
        tf.ones([2, 3, 3, 4]),
    ),
}


@case(modes=GRAPH, of=list(SHAPES))
def known(tf, m, of):
    hole = Holes(tf, m)
    y = SHAPES[of](tf, hole)
    return static_shape(y), list(m.value(y, hole.feed).shape)


def metric(tf, m, result):
    m.do(tf.local_variables_initializer())
    return result[1]


VALUES = {
    "sparse_loss_columns": lambda tf, m, hole: tf.losses.sparse_softmax_cross_entropy(
        hole([[1], [2]]), hole((2, 4)), hole((2, 1))
    ),
    "sparse_loss_vectors": lambda tf, m, hole: tf.losses.sparse_softmax_cross_entropy(
        hole([1, 2]), m.normal(2, 4), hole((2,))
    ),
    "sparse_loss_one_step": lambda tf, m, hole: tf.losses.sparse_softmax_cross_entropy(
        hole([[1], [2]]), hole((2, 1, 4)), hole(())
    ),
    "mean_by_rows": lambda tf, m, hole: metric(tf, m, tf.metrics.mean(hole((2, 2)), hole((2,)))),
    "mean_by_column": lambda tf, m, hole: metric(tf, m, tf.metrics.mean(hole((2,)), hole((2, 1)))),
    "mean_by_scalar": lambda tf, m, hole: metric(tf, m, tf.metrics.mean(hole((2,)), hole(()))),
    "accuracy": lambda tf, m, hole: metric(
        tf, m, tf.metrics.accuracy(hole([[1], [2], [0]]), hole([1, 0, 0]), hole((3, 1)))
    ),
    "tensordot": lambda tf, m, hole: tf.tensordot(hole((2, 3, 4)), hole((5, 3)), [[1], [-1]]),
    "split": lambda tf, m, hole: tf.split(hole((2, 6)), hole([2, -1]), 1, num=2),
    "shuffled_scalar": lambda tf, m, hole: tf.random_shuffle(hole(())),
    "padded_scalar": lambda tf, m, hole: tf.pad(hole(()), np.zeros([0, 2], "int32")),
    "embedding": lambda tf, m, hole: tf.nn.embedding_lookup(
        [hole((3, 2)), hole((2, 2))], hole([[4, 0], [2, 3]]), "div", max_norm=0.5
    ),
}


@case(modes=GRAPH, of=list(VALUES))
def unknown_rank(tf, m, of):
    hole = Holes(tf, m)
    return m.value(VALUES[of](tf, m, hole), hole.feed)
