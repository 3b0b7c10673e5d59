"""Datasets and their iterators."""

from collections import namedtuple

import numpy as np
from harness import EAGER, GRAPH, case

Pair = namedtuple("Pair", "left right")


def drain(tf, m, iterator, limit=40):
    """Return the elements up to the end, or the first `limit`."""
    following = None if m.eager else iterator.get_next()
    elements = []
    try:
        while len(elements) < limit:
            elements.append(m.value(iterator.get_next() if m.eager else following))
    except tf.errors.OutOfRangeError:
        pass
    return elements


def elements_of(tf, m, dataset, limit=40):
    return drain(tf, m, dataset.make_one_shot_iterator(), limit)


def numbers(tf, m, dataset):
    return [int(x) for x in elements_of(tf, m, dataset)]


def description(dataset):
    types, shapes = dataset.output_types, dataset.output_shapes
    if not isinstance(types, tuple):
        types, shapes = [types], [shapes]
    return [[t.name, None if s.ndims is None else s.as_list()] for t, s in zip(types, shapes)]


# Sources


@case()
def slices_of_arrays_keep_their_dtypes(tf, m):
    arrays = m.normal(3, 2, dtype="float64"), m.integers(9, 3, dtype="uint8")
    dataset = tf.data.Dataset.from_tensor_slices(arrays)
    return description(dataset), elements_of(tf, m, dataset)


@case()
def a_list_is_one_tensor(tf, m):
    dataset = tf.data.Dataset.from_tensor_slices([[1, 2, 3], [4, 5, 6]])
    return description(dataset), elements_of(tf, m, dataset)


@case()
def slices_of_nested_dicts_and_tuples(tf, m):
    nested = {"b": ([1.0, 2.0], [True, False]), "a": tf.range(2) * 3}
    return elements_of(tf, m, tf.data.Dataset.from_tensor_slices(nested).batch(2))


@case()
def slices_need_equally_many_rows(tf, m):
    slices = tf.data.Dataset.from_tensor_slices
    return [m.error(lambda: slices(([1, 2], [1, 2, 3]))), m.fails(lambda: slices(1.0))]


@case()
def from_tensors_range_and_zip(tf, m):
    Dataset = tf.data.Dataset
    zipped = Dataset.zip((Dataset.range(2, 20, 3), Dataset.from_tensors([1.0, 2.0]).repeat(3)))
    return description(zipped), elements_of(tf, m, zipped)


@case(shapes=[None, ([], [None])])
def generator_values_are_converted(tf, m, shapes):
    def generator():
        for size in range(1, 4):
            yield size, np.ones(size)

    dataset = tf.data.Dataset.from_generator(generator, (tf.float32, tf.int32), shapes)
    return description(dataset), elements_of(tf, m, dataset.repeat(2))


@case()
def generator_takes_arguments(tf, m):
    return numbers(tf, m, tf.data.Dataset.from_generator(range, tf.int64, args=(2, 5)))


@case()
def generator_must_keep_its_shape(tf, m):
    dataset = tf.data.Dataset.from_generator(lambda: [[1, 2]], tf.int32, [3])
    return m.error(lambda: elements_of(tf, m, dataset))


# Transformations


@case(size=[1, 3, 7, 9], drop=[False, True])
def batch(tf, m, size, drop):
    dataset = tf.data.Dataset.from_tensor_slices((m.normal(7, 2), np.arange(7))).batch(size, drop)
    return description(dataset), elements_of(tf, m, dataset)


@case()
def batch_refuses_ragged_elements(tf, m):
    dataset = tf.data.Dataset.from_generator(lambda: [[1], [1, 2]], tf.int32).batch(2)
    return m.error(lambda: elements_of(tf, m, dataset))


@case()
def order_of_batch_and_repeat_matters(tf, m):
    five = tf.data.Dataset.range(5)
    return [elements_of(tf, m, d) for d in (five.batch(2).repeat(2), five.repeat(2).batch(2))]


@case(count=[-1, 0, 2, 9])
def take_skip_and_repeat(tf, m, count):
    four = tf.data.Dataset.range(4).prefetch(2)
    return [numbers(tf, m, d) for d in (four.take(count), four.skip(count), four.repeat(count))]


@case()
def repeating_nothing_ends(tf, m):
    return numbers(tf, m, tf.data.Dataset.range(0).repeat())


@case()
def map_unpacks_tuples_and_uses_outer_tensors(tf, m):
    scale = tf.constant(m.normal(2))
    dataset = tf.data.Dataset.from_tensor_slices((m.normal(3, 2), [0, 2, 1]))
    dataset = dataset.map(lambda x, y: (x * scale, tf.one_hot(y, 3), 7), num_parallel_calls=2)
    return description(dataset), elements_of(tf, m, dataset)


@case()
def map_passes_dicts_and_named_tuples_whole(tf, m):
    dataset = tf.data.Dataset.from_tensor_slices(Pair([1, 2], [3, 4]))
    dataset = dataset.map(lambda pair: {"sum": pair.left + pair.right})
    return elements_of(tf, m, dataset.map(lambda named: [named["sum"], named["sum"] * 2]))


@case()
def map_calls_its_function_once(tf, m):
    calls = []

    def branch(x):
        calls.append(x)
        return tf.cond(x > 1, lambda: x * 10, lambda: -x)

    return numbers(tf, m, tf.data.Dataset.range(4).map(branch)), len(calls)


@case()
def map_with_py_func(tf, m):
    dataset = tf.data.Dataset.range(3).map(lambda n: tf.py_func(np.arange, [n], tf.int64))
    return description(dataset), elements_of(tf, m, dataset)


@case(size=[1, 3, 50])
def shuffle_draws_from_a_window(tf, m, size):
    order = numbers(tf, m, tf.data.Dataset.range(20).shuffle(size, seed=1))
    return sorted(order), order == sorted(order), all(x < i + size for i, x in enumerate(order))


@case(again=[None, False])
def shuffle_in_each_pass(tf, m, again):
    order = numbers(tf, m, tf.data.Dataset.range(20).shuffle(20, 3, again).repeat(2))
    return order[:20] == order[20:], sorted(order[20:])


@case()
def one_seed_shuffles_two_datasets_alike(tf, m):
    first, second = [tf.data.Dataset.range(20).shuffle(20, seed=5) for _ in range(2)]
    return numbers(tf, m, first) == numbers(tf, m, second)


# Iterators


@case(EAGER)
def python_loops_start_afresh(tf, m):
    dataset = tf.data.Dataset.from_tensor_slices((m.normal(3), [1, 2, 3])).batch(2)
    return [[m.value(element) for element in dataset] for _ in range(2)]


@case(GRAPH)
def python_cannot_loop_in_a_graph(tf, m):
    return m.fails(lambda: next(iter(tf.data.Dataset.range(3))))


@case()
def the_end_stays_the_end(tf, m):
    iterator = tf.data.Dataset.range(1).make_one_shot_iterator()
    return [m.error(lambda: m.value(iterator.get_next())) for _ in range(3)]


@case(GRAPH)
def one_run_takes_one_element(tf, m):
    x, y = (
        tf.data.Dataset.from_tensor_slices(([1, 2, 3], [4, 5, 6]))
        .make_one_shot_iterator()
        .get_next()
    )
    return m.value([x, x + y, y]), m.value(y), m.value(x + y, {x: 0, y: 0}), m.value(x, {y: 0})


@case(GRAPH)
def each_session_has_its_own_position(tf, m):
    following = tf.data.Dataset.range(5).make_one_shot_iterator().get_next()
    with tf.Session() as other:
        return [session.run(following) for session in (m.session, m.session, other, m.session)]


@case(GRAPH)
def initializer_takes_feeds_and_starts_again(tf, m):
    rows, size = tf.placeholder(tf.float32, [None, 2]), tf.placeholder(tf.int64, [])
    dataset = tf.data.Dataset.from_tensor_slices(rows).batch(size)
    iterator = dataset.make_initializable_iterator()
    results = [description(iterator), m.error(lambda: m.value(iterator.get_next()))]
    for count in (3, 5):
        m.session.run(iterator.initializer, {rows: m.normal(count, 2), size: count - 1})
        results.append(drain(tf, m, iterator))
    return results


@case(GRAPH)
def one_shot_refuses_placeholders(tf, m):
    dataset = tf.data.Dataset.from_tensor_slices(tf.placeholder(tf.float32, [3]))
    return m.error(dataset.make_one_shot_iterator)


@case(GRAPH)
def map_sees_a_variable_change(tf, m):
    offset = tf.Variable(10, dtype=tf.int64)
    iterator = tf.data.Dataset.range(3).map(lambda x: x + offset).make_initializable_iterator()
    following = iterator.get_next()
    m.do(iterator.initializer)
    first = m.value(following)
    m.do(offset.assign(20))
    return first, m.value(following)


@case(recorded_in=GRAPH)
def one_iterator_serves_two_datasets(tf, m):
    train = tf.data.Dataset.from_tensor_slices((m.normal(5, 2), np.arange(5))).batch(2)
    test = tf.data.Dataset.from_tensor_slices((m.normal(3, 2), np.arange(3))).batch(3)
    iterator = tf.data.Iterator.from_structure(train.output_types, train.output_shapes)
    results = []
    for dataset, limit in [(train, 1), (test, 9), (train, 9)]:
        m.do(iterator.make_initializer(dataset))
        results.append(drain(tf, m, iterator, limit))
    return results


@case(recorded_in=GRAPH)
def initializer_checks_the_dataset(tf, m):
    iterator = tf.data.Iterator.from_structure(tf.float32, tf.TensorShape([2]))
    elements = [[1, 2], [1.0, 2.0, 3.0], ([1.0, 2.0], [1.0, 2.0]), [1.0, 2.0]]
    datasets = [tf.data.Dataset.from_tensors(element) for element in elements]
    return [m.fails(lambda d=d: iterator.make_initializer(d)) for d in datasets]
