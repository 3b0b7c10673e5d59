"""When two passes have the same order, and when `take` and `skip` make a split."""

import numpy as np
import pytest

import minigraph as mg
from minigraph.data import Dataset
from minigraph.testing import evaluate, run_in_graph_and_eager_modes

ROWS = 30
settings = pytest.mark.parametrize(
    ("graph_seed", "op_seed", "reshuffle"),
    [(g, o, r) for g in (None, 0) for o in (None, 0) for r in (None, False)],
)


@pytest.fixture(autouse=True)
def fresh_graph():
    with mg.Graph().as_default():
        yield


def read(dataset):
    return np.array(evaluate(dataset.batch(1000).make_one_shot_iterator().get_next())).tolist()


@settings
@run_in_graph_and_eager_modes
def test_repeat_reshuffles_unless_told_not_to(graph_seed, op_seed, reshuffle):
    mg.set_random_seed(graph_seed)
    order = read(Dataset.range(ROWS).shuffle(ROWS, op_seed, reshuffle).repeat(2))
    assert (order[:ROWS] == order[ROWS:]) == (reshuffle is False)
    return None if graph_seed is op_seed is None else order


@settings
@run_in_graph_and_eager_modes
def test_take_and_skip_split_a_fixed_order_and_refuse_another(graph_seed, op_seed, reshuffle):
    mg.set_random_seed(graph_seed)
    rows = Dataset.range(ROWS).shuffle(ROWS, op_seed, reshuffle)
    if reshuffle is False:
        assert read(rows.take(10)) + read(rows.skip(10)) == read(rows)
    else:
        with pytest.raises(ValueError, match=r"share rows.*reshuffle_each_iteration=False"):
            rows.take(10), rows.skip(10)


def shuffled(seed=None):
    return Dataset.range(ROWS).shuffle(ROWS, seed)


@pytest.mark.parametrize(
    "split",
    [
        lambda rows: (rows.skip(10), rows.take(10)),
        lambda rows: (rows.take(10), rows.skip(15)),
        lambda rows: (rows.skip(10).take(10), rows.skip(20)),
        lambda rows: (rows.map(mg.identity).batch(5).take(2), rows.skip(10)),
        lambda rows: ((part := rows.take(20)).take(5), part.skip(5)),
        lambda rows: ((both := Dataset.zip((rows, Dataset.range(ROWS)))).take(5), both.skip(5)),
        lambda rows: ((again := rows.shuffle(5, 0, False)).take(5), again.skip(5)),
        lambda rows: (rows.repeat().take(5), rows.repeat().skip(5)),
        lambda rows: ((plain := Dataset.range(9)).shuffle(9).take(5), plain.shuffle(9).skip(5)),
        lambda rows: (shuffled(seed=1).take(5), shuffled(seed=1).skip(5)),
        lambda rows: (rows.take(10), rows.batch(5).skip(2)),
        lambda rows: (rows.batch(10).take(1), rows.batch(10).skip(1)),
        lambda rows: (rows.take(size := mg.constant(10)), rows.skip(size)),
    ],
)
def test_each_way_to_split_a_changing_order_is_refused(split):
    with pytest.raises(ValueError, match="share rows"):
        split(shuffled())


@pytest.mark.parametrize(
    ("parts", "sizes"),
    [
        (lambda rows: (rows.take(1), rows.take(5)), [1, 5]),
        (lambda rows: (rows.skip(10), rows.skip(10).take(5)), [20, 5]),
        (lambda rows: (rows.skip(0), rows.take(5)), [30, 5]),
        (lambda rows: (rows.repeat().take(1), rows.repeat().skip(70).take(9)), [1, 9]),
        (lambda rows: ((r := Dataset.range(9)).take(5).shuffle(5), r.skip(5).shuffle(5)), [5, 4]),
        (lambda rows: (rows.skip(5), rows.skip(6)), [25, 24]),
        (lambda rows: (rows.batch(5).take(1), rows.batch(5).skip(3)), [1, 3]),
        (lambda rows: (rows.take(5), rows.take(5).repeat(2).skip(5)), [5, 5]),
        (lambda rows: (rows.take(5), rows.filter(lambda n: mg.random_uniform([]) < 1)), [5, 30]),
        (
            lambda rows: (
                rows.filter(lambda n: n < 9).take(3),
                rows.filter(lambda n: n > 9).skip(3),
            ),
            [3, 17],
        ),
        (
            lambda rows: (
                (r := Dataset.range(8)).take(4).shuffle(4, 0).take(2),
                r.skip(4).shuffle(4, 0).skip(2),
            ),
            [2, 2],
        ),
    ],
)
def test_what_is_no_such_split_is_not_refused(parts, sizes):
    assert [len(read(part)) for part in parts(shuffled())] == sizes


def epochs(package, op_seed, reshuffle):
    rows = package.data.Dataset.range(ROWS).shuffle(ROWS, op_seed, reshuffle).batch(ROWS)
    iterator, session = rows.make_initializable_iterator(), mg.Session()
    both = [iterator.initializer, iterator.get_next()]
    return [tuple(session.run(both)[1].tolist()) for _ in range(3)]


@settings
def test_each_pass_has_a_new_order_and_a_seed_repeats_them_all(graph_seed, op_seed, reshuffle):
    mg.set_random_seed(graph_seed)
    orders = epochs(mg, op_seed, reshuffle)
    assert len(set(orders)) == (1 if reshuffle is False else 3)
    with mg.Graph().as_default(), mg.eager_mode():
        mg.set_random_seed(graph_seed)
        rows = Dataset.range(ROWS).shuffle(ROWS, op_seed, reshuffle)
        loops = [tuple(map(int, rows)) for _ in range(3)]
    assert (loops == orders) == ((graph_seed, op_seed) != (None, None))


@settings
def test_tensorflow_repeats_a_seeded_order_and_splits_it(tf, graph_seed, op_seed, reshuffle):
    with tf.Graph().as_default():
        tf.set_random_seed(graph_seed)
        fixed = (graph_seed, op_seed, reshuffle) != (None, None, None)
        assert len(set(epochs(tf, op_seed, reshuffle))) == (1 if fixed else 3)
        rows = tf.data.Dataset.range(ROWS).shuffle(ROWS, op_seed, reshuffle)
        assert (read(rows.take(10)) + read(rows.skip(10)) == read(rows)) == fixed


@run_in_graph_and_eager_modes
def test_zipped_shuffles_with_one_seed_stay_in_step_after_a_look_at_one():
    images, labels = shuffled(seed=3), shuffled(seed=3)
    read(images.take(1))
    first, second = read(Dataset.zip((images, labels)))
    assert first == second


@run_in_graph_and_eager_modes
def test_a_map_draws_new_numbers_in_each_pass():
    mg.set_random_seed(0)
    noise = Dataset.range(2).map(lambda n: mg.random_uniform([]))
    numbers = read(noise.repeat(2)) + read(noise)
    assert len(set(numbers)) == 6
    return numbers


@settings
@run_in_graph_and_eager_modes
def test_zipped_views_of_one_shuffle_stay_in_step(graph_seed, op_seed, reshuffle):
    mg.set_random_seed(graph_seed)
    rows = Dataset.range(ROWS).shuffle(ROWS, op_seed, reshuffle)
    first, second, third = read(
        Dataset.zip((rows, Dataset.zip((rows, rows.map(mg.identity)))))
        .repeat(2)
        .map(lambda a, b: (a, *b))
    )
    assert first == second == third
    assert (first[:ROWS] == first[ROWS:]) == (reshuffle is False)


@settings
@run_in_graph_and_eager_modes
def test_two_shuffles_agree_only_if_they_share_an_op_seed(graph_seed, op_seed, reshuffle):
    mg.set_random_seed(graph_seed)
    first, second = [read(Dataset.range(ROWS).shuffle(ROWS, op_seed, reshuffle)) for _ in range(2)]
    assert (first == second) == (op_seed is not None)
    return None if graph_seed is op_seed is None else second


def test_a_fed_seed_chooses_the_order():
    seed, session = mg.placeholder(mg.int64, []), mg.Session()
    iterator = Dataset.range(ROWS).shuffle(ROWS, seed).batch(ROWS).make_initializable_iterator()
    both = [iterator.initializer, iterator.get_next()]
    first, second = [session.run(both, {seed: value})[1].tolist() for value in (1, 2)]
    assert second != first == read(Dataset.range(ROWS).shuffle(ROWS, 1))
