"""Ranking classes, drawing them, losses over drawn ones, and metrics."""

import numpy as np
from harness import GRAPH, case


@case(k=[0, 1, 3, 5], dtype=["float32", "int32", "uint8"])
def top_k(tf, m, k, dtype):
    result = tf.nn.top_k(m.integers(4, 2, 2, 5, dtype=dtype), k)
    return result.values.shape.as_list(), m.value([result.values, result.indices])


@case()
def top_k_gradient(tf, m):
    x = tf.constant(m.normal(2, 5))
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.nn.top_k(x, k=tf.constant(2))[0] * [1.0, 2.0]
    return m.value(tape.gradient(y, x)), m.rejects(lambda: tf.nn.top_k(x, 6).values)


@case(k=[1, 2])
def in_top_k(tf, m, k):
    scores = [
        [1.0, 3.0, 2.0],
        [2.0, 2.0, 2.0],
        [1.0, 3.0, 2.0],
        [np.nan, 1.0, 0.0],
        [1.0, 0.0, 0.0],
    ]
    return m.value(tf.nn.in_top_k(scores, [2, 2, 0, 1, 3], k))


@case(dtype=[None, "int32"])
def multinomial_with_one_possible_class(tf, m, dtype):
    logits = [[-np.inf, 0.0, -np.inf], [-500.0, -500.0, 500.0]]
    drawn = tf.multinomial(logits, 4, output_dtype=dtype)
    return drawn.shape.as_list(), m.value(drawn)


@case()
def expected_counts_of_the_log_uniform_sampler(tf, m):
    labels = tf.constant([[0, 1], [7, 49]], tf.int64)
    repeated = tf.nn.log_uniform_candidate_sampler(labels, 2, 5, False, 50)
    every_class = tf.nn.log_uniform_candidate_sampler(labels % 6, 2, 6, True, 6)
    return m.value(repeated.true_expected_count), np.sort(m.value(every_class.sampled_candidates))


@case(loss=["nce_loss", "sampled_softmax_loss"], num_true=[1, 2], remove=[None, False, True])
def sampled_losses(tf, m, loss, num_true, remove):
    inputs = [tf.constant(m.normal(*shape)) for shape in [(6, 3), (6,), (4, 3)]]
    labels = tf.constant([[0, 5], [3, 1], [2, 4], [3, 0]])[:, :num_true]
    drawn = np.array([3, 1, 4], "int64"), m.uniform(0.1, 1, 4, num_true), m.uniform(0.1, 1, 3)
    options = {} if remove is None else {"remove_accidental_hits": remove}
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        weights, biases, x = inputs
        y = getattr(tf.nn, loss)(weights, biases, labels, x, 3, 6, num_true, drawn, **options)
    return m.value([y, [tf.convert_to_tensor(grad) for grad in tape.gradient(y, inputs)]])


@case(strategy=["mod", "div"])
def sampled_loss_over_a_table_in_parts(tf, m, strategy):
    weights = [tf.constant(m.normal(3, 2)) for _ in range(2)]
    biases = [tf.constant(m.normal(3)) for _ in range(2)]
    drawn = np.array([1, 4], "int64"), m.uniform(0.1, 1, 2, 1), m.uniform(0.1, 1, 2)
    arguments = [weights, biases, tf.constant([[2], [3]]), tf.constant(m.normal(2, 2)), 2, 6]
    return m.value(tf.nn.nce_loss(*arguments, sampled_values=drawn, partition_strategy=strategy))


def stream(tf, m, metric, feeds):
    """Return the metric before, during and after the updates, and after a reset."""
    value, update = metric
    m.do(tf.local_variables_initializer())
    seen = [m.value(value)] + [m.value(update, feed) for feed in feeds] + [m.value(value)]
    m.do(tf.local_variables_initializer())
    return seen + [m.value(value)]


@case(
    modes=GRAPH, weights=[None, 2.0, [1.0, 0.0, 3.0], [[1.0], [0.0], [3.0]]], column=[False, True]
)
def accuracy(tf, m, weights, column):
    labels = tf.placeholder(tf.int32, [None, 1] if column else [None])
    predictions = tf.placeholder(tf.int64, [None])
    shape = (3, 1) if column else (3,)
    feeds = [{labels: m.integers(2, *shape), predictions: m.integers(2, 3)} for _ in range(3)]
    return stream(tf, m, tf.metrics.accuracy(labels, predictions, weights), feeds)


@case(modes=GRAPH, weights=[None, 0.0, [1.0, 3.0], [[1.0, 0.0, 2.0]]])
def mean(tf, m, weights):
    values = tf.placeholder(tf.float64, [2, 3])
    feeds = [{values: m.normal(2, 3)} for _ in range(2)]
    return stream(tf, m, tf.metrics.mean(values, weights), feeds)


@case(modes=GRAPH)
def metrics_keep_local_variables(tf, m):
    tf.metrics.accuracy([1], [1])
    value, update = tf.metrics.accuracy([1], [1], None, ["values"], ["updates"])
    with tf.variable_scope("test"):
        tf.metrics.mean([1.0], name="loss")
    return [
        [variable.name for variable in tf.local_variables()],
        len(tf.global_variables() + tf.trainable_variables()),
        len(tf.get_collection("metric_variables")),
        tf.get_collection("values") == [value] and tf.get_collection("updates") == [update],
        [value.name, update.name],
        m.error(lambda: m.value(value)),
        m.fails(lambda: tf.metrics.accuracy([1, 0], [[1, 0], [0, 1]])),
    ]
