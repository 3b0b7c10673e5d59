"""When two passes have the same order. With a seed, these are TensorFlow 1.15's answers."""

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
def test_take_and_skip_split_the_rows_if_the_order_is_fixed(graph_seed, op_seed, reshuffle):
    mg.set_random_seed(graph_seed)
    rows = Dataset.range(ROWS).shuffle(ROWS, op_seed, reshuffle)
    fixed = (graph_seed, op_seed, reshuffle) != (None, None, None)
    assert (read(rows.take(10)) + read(rows.skip(10)) == read(rows)) == fixed


@settings
def test_initializing_again_repeats_an_order_that_is_fixed(graph_seed, op_seed, reshuffle):
    mg.set_random_seed(graph_seed)
    rows = Dataset.range(ROWS).shuffle(ROWS, op_seed, reshuffle).batch(ROWS)
    iterator, session = rows.make_initializable_iterator(), mg.Session()
    both = [iterator.initializer, iterator.get_next()]
    first, second = [session.run(both)[1].tolist() for _ in range(2)]
    assert (first == second) == ((graph_seed, op_seed, reshuffle) != (None, None, None))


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
