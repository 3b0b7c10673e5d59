"""`contrib.legacy_seq2seq`: a decoder that feeds itself, and the loss of each example."""

from harness import GRAPH, case


@case(recorded_in=GRAPH, looped=[False, True])
def a_decoder_may_make_its_own_inputs(tf, m, looped):
    cell, x = tf.nn.rnn_cell.BasicLSTMCell(2), tf.constant(m.normal(3, 2, 2))
    feed_back = (lambda output, time: output * time) if looped else None
    with tf.variable_scope("model", initializer=tf.constant_initializer(m.normal(4, 8))):
        first = cell.zero_state(2, tf.float32)
        outputs, state = tf.contrib.legacy_seq2seq.rnn_decoder(
            tf.unstack(x), first, cell, feed_back
        )
    return [variable.name for variable in cell.variables], m.value([outputs, state.c, state.h])


@case(average=[False, True], padded=[False, True])
def loss_by_example_weighs_each_step(tf, m, average, padded):
    logits = tf.constant(m.normal(2, 3, 4))
    targets = tf.split(tf.constant([[0, 3], [1, 1], [2, 0]]), 2, 1)
    weights = tf.unstack([[1.0, 0.0, 2.0], [0.5, 0.0, 0.0]]) if padded else [1.0, 0.5]
    with tf.GradientTape() as tape:
        tape.watch(logits)
        losses = tf.contrib.legacy_seq2seq.sequence_loss_by_example(
            tf.unstack(logits), targets, weights, average
        )
    return m.value([losses, tape.gradient(losses, logits)])


@case()
def loss_by_example_takes_a_loss_of_ones_own_and_lists_of_one_length(tf, m):
    by_example, x = tf.contrib.legacy_seq2seq.sequence_loss_by_example, tf.constant(m.normal(3))
    own = by_example([x], [x * x], [x], False, lambda labels, logits: labels - logits)
    return m.value(own), m.rejects(lambda: by_example([x, x], [x], [x]))
