"""Recurrent cells, the functions that run them, and the loss of sequences."""

import numpy as np
from harness import GRAPH, case

CELLS = {
    "basic": lambda tf, c: c.BasicRNNCell(3),
    "relu": lambda tf, c: c.BasicRNNCell(3, tf.nn.relu, None, "own_name"),
    "gru": lambda tf, c: c.GRUCell(3),
    "gru_biased": lambda tf, c: c.GRUCell(2, bias_initializer=tf.constant_initializer(0.3)),
    "basic_lstm": lambda tf, c: c.BasicLSTMCell(3),
    "flat_lstm": lambda tf, c: c.BasicLSTMCell(2, 0.5, False, tf.nn.softsign),
    "lstm": lambda tf, c: c.LSTMCell(2),
    "full_lstm": lambda tf, c: c.LSTMCell(3, True, 0.3, None, 2, 0.05),
    "stack": lambda tf, c: c.MultiRNNCell([c.DropoutWrapper(c.BasicLSTMCell(3)), c.GRUCell(2)]),
    "flat_stack": lambda tf, c: c.MultiRNNCell(
        [c.LSTMCell(3, num_proj=2, state_is_tuple=False), c.GRUCell(2)], False
    ),
    "one_cell_twice": lambda tf, c: c.MultiRNNCell([c.GRUCell(2)] * 2),
}
LENGTHS = [4, 0, 2]


def make_cell(tf, kind):
    return CELLS[kind](tf, tf.nn.rnn_cell)


def model_scope(tf, **options):
    """Return a scope in which a kernel's values depend only on its shape."""

    def initializer(shape, dtype=None, partition_info=None):
        values = np.random.RandomState(sum(shape)).uniform(-0.8, 0.8, shape)
        return tf.constant(values.astype("float32"))

    return tf.variable_scope("model", initializer=initializer, **options)


def leaves(tree):
    if isinstance(tree, (list, tuple)):
        return [leaf for item in tree for leaf in leaves(item)]
    return [tree]


def nesting(tree):
    if isinstance(tree, (list, tuple)):
        return [type(tree).__name__] + [nesting(item) for item in tree]
    return tree if isinstance(tree, int) else tree.shape.as_list()


def variables_of(cell):
    return sorted(cell.variables, key=lambda variable: variable.name)


def with_gradients(tf, m, run, cells, x):
    """Return what `run(x)` gives, how that nests, and its gradients."""
    x = tf.constant(x)
    with tf.GradientTape() as tape, model_scope(tf):
        tape.watch(x)
        results = run(x)
        loss = tf.add_n([tf.reduce_sum(tf.sin(leaf + 1.0)) for leaf in leaves(results)])
    sources = [x] + [variable for cell in cells for variable in variables_of(cell)]
    return nesting(results), m.value([leaves(results), tape.gradient(loss, sources)])


@case(kind=list(CELLS))
def sizes_and_zero_state(tf, m, kind):
    cell = make_cell(tf, kind)
    state = cell.zero_state(2, tf.float64)
    return nesting(cell.state_size), cell.output_size, nesting(state), m.value(leaves(state))


# In a graph, TensorFlow's tape gives a cell's variables no gradient, so it is asked eagerly.
@case(recorded_in=("eager",), kind=[k for k in CELLS if "stack" not in k and "twice" not in k])
def dynamic(tf, m, kind):
    cell = make_cell(tf, kind)
    return with_gradients(
        tf,
        m,
        lambda x: tf.nn.dynamic_rnn(cell, x, LENGTHS, dtype=x.dtype),
        [cell],
        m.normal(3, 4, 2),
    )


@case(modes=GRAPH, kind=list(CELLS))
def dynamic_with_fed_sizes(tf, m, kind):
    x, lengths = tf.placeholder(tf.float32, [None, None, 2]), tf.placeholder(tf.int64, [None])
    with model_scope(tf):
        results = tf.nn.dynamic_rnn(make_cell(tf, kind), x, lengths, dtype=tf.float32)
    variables = tf.trainable_variables()
    grads = tf.gradients(leaves(results), [x] + variables)
    values = m.value([leaves(results), grads], {x: m.normal(3, 4, 2), lengths: [9, 1, 2]})
    return [variable.name for variable in variables], nesting(results), values


@case(kind=["basic_lstm", "stack"], time_major=[False, True])
def dynamic_from_a_state(tf, m, kind, time_major):
    cell, x = make_cell(tf, kind), tf.constant(m.normal(3, 3, 2))
    with model_scope(tf):
        _, state = tf.nn.dynamic_rnn(cell, x, dtype=tf.float32, time_major=time_major)
        results = tf.nn.dynamic_rnn(cell, x, None, state, time_major=time_major)
    return nesting(results), m.value(leaves(results))


@case(modes=GRAPH, batch=["number", "shape", "placeholder"], unroll=[False, True])
def a_fetched_state_is_fed_for_the_zero_state(tf, m, batch, unroll):
    cell, x = make_cell(tf, "stack"), tf.placeholder(tf.float32, [None, 3, 2])
    size = tf.placeholder(tf.int32, [])
    first = cell.zero_state(
        {"number": 2, "shape": tf.shape(x)[0], "placeholder": size}[batch], x.dtype
    )
    with model_scope(tf):
        if unroll:
            _, last = tf.nn.static_rnn(cell, tf.unstack(x, axis=1), first)
        else:
            _, last = tf.nn.dynamic_rnn(cell, x, initial_state=first)
    state = m.value(first, {x: m.normal(2, 3, 2), size: 2})
    for _ in range(2):
        state = m.session.run(last, {x: m.normal(2, 3, 2), first: state})
    return type(state[0]).__name__, state[0].c, state[0].h, state[1]


@case(recorded_in=("eager",), kind=["basic", "gru", "full_lstm"], lengths=[None, LENGTHS])
def static(tf, m, kind, lengths):
    cell = make_cell(tf, kind)

    def run(x):
        return tf.nn.static_rnn(cell, tf.unstack(x), None, tf.float32, lengths)

    return with_gradients(tf, m, run, [cell], m.normal(4, 3, 2))


@case(how=["static", "dynamic", "time_major"], lengths=[None, LENGTHS])
def bidirectional(tf, m, how, lengths):
    cells, x = [make_cell(tf, "basic_lstm"), make_cell(tf, "gru")], tf.constant(m.normal(4, 3, 2))
    options = {"dtype": tf.float32, "sequence_length": lengths}
    with model_scope(tf):
        if how == "static":
            results = tf.nn.static_bidirectional_rnn(*cells, tf.unstack(x), **options)
        else:
            x = x if how == "time_major" else tf.transpose(x, [1, 0, 2])
            results = tf.nn.bidirectional_dynamic_rnn(
                *cells, x, time_major=how == "time_major", **options
            )
    names = [variable.name for cell in cells for variable in variables_of(cell)]
    return names, nesting(results), m.value(leaves(results))


@case(modes=GRAPH)
def variables_are_named_and_shared_by_scope(tf, m):
    cells, x = tf.nn.rnn_cell, tf.zeros([2, 3, 2])

    def run(cell, **options):
        return tf.nn.dynamic_rnn(cell, x, dtype=tf.float32, **options)

    for _ in range(2):
        cells.BasicRNNCell(2)(x[:, 0], tf.zeros([2, 2]))
    cells.GRUCell(2)(x[:, 0], tf.zeros([2, 2]), "chosen")
    run(cells.LSTMCell(2))
    clash = m.fails(lambda: run(cells.LSTMCell(2)))
    run(cells.LSTMCell(2, reuse=True))
    run(cells.LSTMCell(2), scope="decoder")
    for reuse in (False, True):
        with tf.variable_scope("shared", reuse=reuse):
            run(make_cell(tf, "stack"))
    with tf.variable_scope("by_hand") as scope:
        cell = cells.BasicLSTMCell(2)
        state = cell.zero_state(2, tf.float32)
        for step in tf.unstack(x, axis=1):
            _, state = cell(step, state)
            scope.reuse_variables()
    return clash, [variable.name for variable in tf.global_variables()]


@case(recorded_in=GRAPH, unroll=[False, True])
def a_cell_of_ones_own_may_use_get_variable(tf, m, unroll):
    class Leaky(tf.nn.rnn_cell.RNNCell):
        state_size = output_size = 2

        def __call__(self, inputs, state, scope=None):
            state = state * tf.get_variable("leak", [2]) + inputs
            return tf.tanh(state), state

    x = tf.constant(m.normal(3, 3, 2))
    with model_scope(tf):
        if unroll:
            results = tf.nn.static_rnn(Leaky(), tf.unstack(x), dtype=tf.float32)
        else:
            results = tf.nn.dynamic_rnn(Leaky(), x, dtype=tf.float32)
    return [variable.name for variable in tf.global_variables()], m.value(leaves(results))


@case()
def bad_arguments_are_rejected(tf, m):
    cells, x = tf.nn.rnn_cell, tf.zeros([2, 3, 2])
    return [
        m.rejects(lambda: tf.nn.dynamic_rnn(cells.GRUCell(2), x, scope="a")),
        m.rejects(lambda: tf.nn.dynamic_rnn(None, x, dtype=x.dtype, scope="b")),
        m.rejects(lambda: tf.nn.dynamic_rnn(cells.GRUCell(2), x, [[1, 1]], None, x.dtype)),
        m.rejects(lambda: tf.nn.static_rnn(cells.GRUCell(2), x, dtype=x.dtype, scope="c")),
        m.rejects(lambda: tf.nn.static_rnn(cells.GRUCell(2), [], dtype=x.dtype, scope="d")),
        m.fails(lambda: cells.MultiRNNCell([])),
        m.fails(lambda: cells.MultiRNNCell([cells.LSTMCell(2)], False)),
        m.fails(lambda: cells.DropoutWrapper(cells.GRUCell(2), 1.5)),
    ]


# The flags, in order: average across time and batch, sum over time and batch.
@case(flags=["1100", "1000", "0100", "0000", "0011", "0010", "0001"])
def sequence_loss(tf, m, flags):
    logits, targets = tf.constant(m.normal(3, 4, 5)), tf.constant(m.integers(5, 3, 4))
    weights = m.uniform(0.5, 2, 3, 4) * tf.sequence_mask([3, 0, 2], 4, tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(logits)
        loss = tf.contrib.seq2seq.sequence_loss(
            logits, targets, weights, *[f == "1" for f in flags]
        )
    return m.value([loss, tape.gradient(loss, logits)])


@case(flags=["1010", "0101"])
def sequence_loss_cannot_both_average_and_sum(tf, m, flags):
    arguments = [tf.zeros([2, 3, 4]), tf.zeros([2, 3], tf.int32), tf.ones([2, 3])]
    return m.error(lambda: tf.contrib.seq2seq.sequence_loss(*arguments, *[f == "1" for f in flags]))


@case()
def masks_and_reversal(tf, m):
    x = m.normal(2, 4, 3)
    return m.value(
        [
            tf.sequence_mask([1, 3, 0]),
            tf.sequence_mask([[1, 3], [5, -1]], 4, tf.float32),
            tf.sequence_mask(2, 3),
            tf.reverse_sequence(x, [3, 0], 1),
            tf.reverse_sequence(x, [1, 4, 2], seq_axis=1, batch_axis=2),
        ]
    )
