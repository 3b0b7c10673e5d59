"""The workloads on TensorFlow, through `compat.v1` and `tf_keras`."""

import os

os.environ |= {"TF_USE_LEGACY_KERAS": "1", "TF_CPP_MIN_LOG_LEVEL": "3"}

import tensorflow.compat.v1 as tf
import tf_keras
from workloads import integers, normal


def make(workload, sizes, mode):
    tf.logging.set_verbosity(tf.logging.ERROR)
    if mode == "graph":
        tf.disable_eager_execution()
    step, *arrays = globals()[workload](sizes)
    if mode == "eager":
        tensors = [tf.constant(array) for array in arrays]
        return lambda: step(*tensors)
    holes = [tf.placeholder(array.dtype, (None, *array.shape[1:])) for array in arrays]
    fetches, feeds = step(*holes), dict(zip(holes, arrays, strict=True))
    session = tf.Session()
    session.run(tf.global_variables_initializer())
    return lambda: session.run(fetches, feeds)


def run(size):
    return lambda x: x + x, normal(size)


def op(size):
    def step(x):
        for _ in range(50):
            x = tf.tanh(x * x)
        return x

    return step, normal(size)


def _updates():
    return [] if tf.executing_eagerly() else tf.get_collection(tf.GraphKeys.UPDATE_OPS)


def _training(layers, optimizer, inputs):
    def step(x, labels):
        with tf.GradientTape() as tape:
            for layer in layers:
                normalizes = isinstance(layer, tf.layers.BatchNormalization)
                x = layer(x, training=True) if normalizes else layer(x)
            loss = tf.reduce_mean(
                tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=x)
            )
        kept = [layer for layer in layers if isinstance(layer, tf_keras.layers.Layer)]
        variables = [variable for layer in kept for variable in layer.trainable_variables]
        pairs = zip(tape.gradient(loss, variables), variables, strict=True)
        return loss, optimizer.apply_gradients(pairs), _updates()

    return step, inputs, integers(10, len(inputs))


def mlp(sizes):
    batch, widths = sizes
    layers = []
    for width in widths[1:-1]:
        layers += [tf.layers.Dense(width), tf.layers.BatchNormalization(), tf.nn.relu]
    layers.append(tf.layers.Dense(widths[-1]))
    return _training(layers, tf.train.AdamOptimizer(), normal(batch, widths[0]))


tiny = mlp


def cnn(sizes):
    batch, side, channels = sizes
    layers = []
    for filters in channels[1:]:
        layers += [tf.layers.Conv2D(filters, 3, padding="same"), tf.layers.BatchNormalization()]
        layers += [tf.nn.relu, tf.layers.MaxPooling2D(2, 2)]
    layers += [tf.layers.Flatten(), tf.layers.Dense(10)]
    optimizer = tf.train.MomentumOptimizer(0.01, 0.9)
    return _training(layers, optimizer, normal(batch, side, side, channels[0]))


def bn(shape):
    layer = tf.layers.BatchNormalization()

    def step(x, upstream):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x, training=True)
        gradients = tape.gradient(y, [x, layer.gamma, layer.beta], upstream)
        # Fetching one element of each keeps the graph optimizer from dropping the gradients.
        return [gradient[(0,) * len(gradient.shape)] for gradient in gradients], _updates()

    return step, normal(*shape), normal(*shape)[::-1].copy()


def adam(shape):
    weights, optimizer = tf.Variable(normal(*shape)), tf.train.AdamOptimizer()
    return lambda grad: optimizer.apply_gradients([(grad, weights)]), normal(*shape)


def sparse(sizes):
    rows, columns, count = sizes
    table = tf.Variable(lambda: tf.ones([rows, columns]), dtype=tf.float32)
    optimizer = tf.train.AdagradOptimizer(0.1)

    def step(ids):
        return optimizer.minimize(lambda: tf.reduce_sum(tf.square(tf.gather(table, ids))))

    return step, integers(rows, count)
