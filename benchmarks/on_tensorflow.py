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


def _cross_entropy(logits, labels):
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
    return tf.reduce_mean(losses)


def _training(layers, optimizer, inputs):
    def step(x, labels):
        with tf.GradientTape() as tape:
            for layer in layers:
                normalizes = isinstance(layer, tf.layers.BatchNormalization)
                x = layer(x, training=True) if normalizes else layer(x)
            loss = _cross_entropy(x, labels)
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


def bn(shape, fetched=False):
    layer = tf.layers.BatchNormalization()

    def step(x, upstream):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x, training=True)
        gradients = tape.gradient(y, [x, layer.gamma, layer.beta], upstream)
        if fetched:
            return y, gradients, _updates()
        # Fetching one element of each keeps the graph optimizer from dropping the gradients.
        return [gradient[(0,) * len(gradient.shape)] for gradient in gradients], _updates()

    return step, normal(*shape), normal(*shape)[::-1].copy()


def bn_fetched(shape):
    return bn(shape, fetched=True)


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


def _descend(optimizer, loss_of):
    """Return a step that gives the loss, and updates the variables."""

    def step(*inputs):
        if not tf.executing_eagerly():
            loss = loss_of(*inputs)
            return loss, optimizer.minimize(loss), _updates()
        with tf.GradientTape() as tape:
            loss = loss_of(*inputs)
        variables = tape.watched_variables()
        pairs = zip(tape.gradient(loss, variables), variables, strict=True)
        return loss, optimizer.apply_gradients(pairs)

    return step


def chain(size):
    x = tf.Variable(normal(size))

    def loss():
        return tf.reduce_sum(0.5 * x * (1 + tf.tanh(0.7978846 * (x + 0.044715 * x**3))))

    return (_descend(tf.train.GradientDescentOptimizer(1e-6), loss),)


def pinn(sizes):
    points, widths = sizes
    hidden = [tf_keras.layers.Dense(width, "tanh") for width in widths[1:-1]]
    model = tf_keras.Sequential([*hidden, tf_keras.layers.Dense(widths[-1])])

    def loss(x):
        with tf.GradientTape() as outer:
            outer.watch(x)
            with tf.GradientTape() as inner:
                inner.watch(x)
                u = model(x)
            slope = inner.gradient(u, x)
        return tf.reduce_mean(tf.square(outer.gradient(slope, x) + u - tf.sin(x)))

    return _descend(tf.train.AdamOptimizer(), loss), normal(points, 1)


def lstm(sizes):
    *shape, units = sizes
    cell = tf.nn.rnn_cell.LSTMCell(units)

    def loss(x):
        return tf.reduce_mean(tf.square(tf.nn.dynamic_rnn(cell, x, dtype=tf.float32)[0]))

    return _descend(tf.train.AdamOptimizer(), loss), normal(*shape)


def _block(width, heads):
    norms = [tf_keras.layers.LayerNormalization(epsilon=1e-5) for _ in range(2)]
    attention = tf_keras.layers.MultiHeadAttention(heads, width // heads)
    wide, narrow = tf_keras.layers.Dense(4 * width, "gelu"), tf_keras.layers.Dense(width)

    def block(x):
        normalized = norms[0](x)
        x += attention(normalized, normalized, use_causal_mask=True)
        return x + narrow(wide(norms[1](x)))

    return block


def gpt(sizes):
    batch, time, vocabulary, width, heads, depth = sizes
    tokens, positions = (tf_keras.layers.Embedding(count, width) for count in (vocabulary, time))
    layers = [_block(width, heads) for _ in range(depth)]
    layers += [tf_keras.layers.LayerNormalization(epsilon=1e-5), tf_keras.layers.Dense(vocabulary)]

    def loss(ids, labels):
        x = tokens(ids) + positions(tf.range(time))
        for layer in layers:
            x = layer(x)
        return _cross_entropy(x, labels)

    ids = integers(vocabulary, (batch, time + 1))
    return _descend(tf.train.AdamOptimizer(), loss), ids[:, :-1], ids[:, 1:]


def _normalized_convolution(filters, size, stride):
    convolution = tf.layers.Conv2D(filters, size, stride, padding="same", use_bias=False)
    norm = tf.layers.BatchNormalization()
    return lambda x: norm(convolution(x), training=True)


def _residual(filters, stride):
    first, second = (_normalized_convolution(filters, 3, each) for each in (stride, 1))
    shortcut = _normalized_convolution(filters, 1, stride) if stride > 1 else lambda x: x
    return lambda x: tf.nn.relu(second(tf.nn.relu(first(x))) + shortcut(x))


def resnet(sizes):
    batch, side, channels = sizes
    layers = [_normalized_convolution(channels[0], 3, 1), tf.nn.relu]
    layers += [_residual(filters, 2 if n else 1) for n, filters in enumerate(channels)]
    layers += [tf_keras.layers.GlobalAveragePooling2D(), tf_keras.layers.Dense(10)]

    def loss(x, labels):
        for layer in layers:
            x = layer(x)
        return _cross_entropy(x, labels)

    step = _descend(tf.train.MomentumOptimizer(0.01, 0.9), loss)
    return step, normal(batch, side, side, 3), integers(10, batch)
