"""Models that TensorFlow saves in `record.py`, and that the tests build again with minigraph.

Each takes the framework, makes its variables, and returns a function that gives a training step.
TensorFlow 1.15 must run this file, so it keeps to Python 3.7.
"""

import numpy as np

DTYPES = "float16 float32 float64 int8 int16 int32 int64 uint8 uint16 bool".split()  # noqa: SIM905
FOREIGN = ["complex64", "complex128", "uint32", "uint64"]
STRINGS = np.array([[b"", b"\xff\x00"], [b"long" * 50, b"word"]], object)
MANY = 1100  # With their long names, these fill more than one block of an index.


def numbers(shape, seed=0, dtype="float32"):
    random = np.random.RandomState(seed)
    if np.dtype(dtype).kind in "iu":
        return random.randint(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    return np.asarray(random.randn(*shape) > 0 if dtype == "bool" else random.randn(*shape), dtype)


def cut_variable(tf, name, value, parts, axis=0):
    def start(shape, dtype, partition_info):
        return tf.slice(value, partition_info.var_offset, shape)

    cut = tf.fixed_size_partitioner(parts, axis)
    return tf.get_variable(name, value.shape, initializer=start, partitioner=cut)


def long_name(number):
    return f"{number:04}/" + "x" * 240


def squares(tf):
    return tf.add_n(
        [tf.cast(tf.reduce_sum(tf.square(v - 1)), tf.float32) for v in tf.trainable_variables()]
    )


def minimize(tf, optimizer, variables=None, step=None):
    def loss():
        return squares(tf)

    return optimizer.minimize(loss if tf.executing_eagerly() else loss(), step, variables)


def dtypes(tf):
    for name in DTYPES:
        tf.Variable(np.zeros((2, 3), name), name=name)
    tf.Variable(0.0, name="scalar")
    tf.Variable(np.zeros((0, 3), np.float32), name="empty")
    return tf.no_op


def optimizers(tf):
    train = tf.train
    every = [
        train.AdamOptimizer(0.1),
        train.AdamOptimizer(0.1, 0.5, 0.7),
        train.MomentumOptimizer(0.1, 0.9),
        train.AdagradOptimizer(0.1),
        train.RMSPropOptimizer(0.1, momentum=0.5),
        train.RMSPropOptimizer(0.1, momentum=0.5, centered=True),
    ]
    weights = [tf.get_variable(f"w{n}", initializer=numbers((2,), n)) for n in range(len(every))]
    train.get_or_create_global_step()
    return lambda: tf.group([minimize(tf, every[n], [w]) for n, w in enumerate(weights)])


def half_precision(tf):
    tf.get_variable("w", initializer=numbers((3,), dtype="float16"))
    adam = tf.train.AdamOptimizer(0.1, epsilon=1e-3)
    return lambda: minimize(tf, adam)


def partitioned(tf, rows=3, columns=2, second_device="/cpu:0"):
    """TensorFlow writes a shard for each device."""
    with tf.device("/cpu:0"):
        cut_variable(tf, "rows", numbers((200, 1)), rows)
    with tf.device(second_device):
        cut_variable(tf, "net/columns", numbers((2, 5, 2), 1), columns, axis=1)
        tf.get_variable("net/whole", initializer=numbers((5,), 2))
    adam = tf.train.AdamOptimizer(0.1)
    return lambda: minimize(tf, adam)


def name_scopes(tf):
    """The key of the first variable is TensorFlow's name for the last."""
    for scope in ("hidden", "output"):
        with tf.name_scope(scope):
            tf.Variable(numbers((2,), len(scope) + ord(scope[0])))
    tf.Variable(numbers((2,)))
    adam, averages = tf.train.AdamOptimizer(0.1), tf.train.ExponentialMovingAverage(1.0)

    def step():
        with tf.name_scope("train"), tf.control_dependencies([minimize(tf, adam)]):
            return tf.no_op()

    averages.apply()
    step.averages = averages
    return step


def variable_scope(tf):
    adam = tf.train.AdamOptimizer(0.1)
    with tf.variable_scope("model"):
        counter = tf.train.get_or_create_global_step()
        weight = tf.get_variable("w", initializer=numbers((2,)))
        tf.train.ExponentialMovingAverage(1.0).apply([weight])
        tf.get_variable("inner/model/w", initializer=numbers((2,), 1))

    def step():
        with tf.variable_scope("model", auxiliary_name_scope=False), tf.name_scope("model/"):
            return minimize(tf, adam, step=counter)

    return step


def partitioned_in_scopes(tf):
    """TensorFlow's names for the slots of these parts depend on the length of the scope's."""
    scopes = {"a": 11, "net": 2, "rather/long/scope": 2}
    every = {scope: tf.train.RMSPropOptimizer(0.1, momentum=0.5) for scope in scopes}
    parts = {
        scope: list(cut_variable(tf, f"w{n}", numbers((11,), n), scopes[scope]))
        for n, scope in enumerate(scopes)
    }

    def step():
        steps = []
        for scope in scopes:
            with tf.variable_scope(scope):
                steps.append(minimize(tf, every[scope], parts[scope]))
        return tf.group(steps)

    return step


def rivals(tf):
    """Optimizers in several scopes, as a GAN has. Only those scopes tell their state apart."""
    weights = [tf.Variable(numbers((2,), n), name=f"w{n}") for n in range(4)]
    every = [tf.train.AdamOptimizer(0.1, 0.5 + n / 10) for n in range(4)]

    def step():
        steps = []
        for n, scope in enumerate(["g/", None, "d/", "d/"]):
            with tf.name_scope(scope):
                steps.append(minimize(tf, every[n], [weights[n]]))
        return tf.group(steps)

    return step


def slim(tf):
    slim, x = tf.contrib.slim, tf.constant(numbers((1, 3, 3, 1)))
    with slim.arg_scope([slim.batch_norm], is_training=False):
        x = slim.repeat(x, 2, slim.conv2d, 1, 2, normalizer_fn=slim.batch_norm)
    x = slim.repeat(x, 1, slim.conv2d, 1, 2, scope="conv2d")
    x = slim.stack(x, slim.conv2d_transpose, [(1, 2)])
    slim.stack(slim.flatten(x), slim.fully_connected, [2, 1])
    return tf.no_op


def layers(tf):
    cells, x = tf.nn.rnn_cell, tf.constant(numbers((1, 3, 2)))
    with tf.name_scope("ignored"):
        x = tf.layers.batch_normalization(tf.layers.dense(tf.layers.Dense(2, name="in")(x), 2))
    cell = cells.MultiRNNCell([cells.LSTMCell(1), cells.GRUCell(1)])
    tf.nn.bidirectional_dynamic_rnn(cell, cells.BasicRNNCell(1), x, dtype=tf.float32)
    return tf.no_op


def averaged_tensors(tf):
    """Batch normalization, as courses write it by hand."""
    x, averages = tf.constant(numbers((4, 2))), tf.train.ExponentialMovingAverage(0.5)
    with tf.name_scope("bn"):
        tensors = [*tf.nn.moments(x, [0]), *tf.nn.moments(x * 3, [0]), tf.reduce_mean(x)]
    return lambda: averages.apply(tensors)


EVERY_MODE = [dtypes, optimizers, half_precision, partitioned, name_scopes, variable_scope]
EVERY_MODE += [slim, layers]
PROGRAMS = [*EVERY_MODE, rivals, averaged_tensors, partitioned_in_scopes]
