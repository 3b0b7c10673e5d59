"""`filter`, `cache`, `concatenate` and `list_files`: alone, reshuffled, split and resumed."""

import os

import numpy as np
import pytest

import minigraph as mg
from minigraph.data import Dataset
from minigraph.testing import evaluate, run_in_graph_and_eager_modes

NAMES = [f"{number:02}.txt" for number in range(20)]


@pytest.fixture(autouse=True)
def fresh_graph():
    with mg.Graph().as_default():
        yield


@pytest.fixture
def pattern(tmp_path):
    for name in NAMES:
        (tmp_path / name).touch()
    return tmp_path / "*.txt"


def read(dataset):
    return np.array(evaluate(dataset.batch(1000).make_one_shot_iterator().get_next())).tolist()


def number_of(name):
    number = mg.py_func(lambda path: np.int64(os.path.basename(path)[:2]), [name], mg.int64)
    return mg.reshape(number, [])


def counted(dataset, calls):
    return dataset.map(lambda x: mg.py_func(lambda v: calls.append(v) or v, [x], x.dtype))


def numbered(rows):
    return Dataset.zip((Dataset.range(100), rows))


def odd(rows):
    return rows.filter(lambda n: mg.py_func(lambda n: n % 2 == 1, [n], mg.bool))


def chance():
    return mg.random_uniform([])


@run_in_graph_and_eager_modes
def test_a_filter_takes_a_tuple_as_arguments_and_may_use_outer_tensors():
    least = mg.constant(2, mg.int64)
    pairs = Dataset.zip((Dataset.range(5), Dataset.range(5, 0, -1)))
    assert read(pairs.filter(lambda a, b: (a >= least) & (b > 1))) == [[2, 3], [3, 2]]


@run_in_graph_and_eager_modes
def test_a_predicate_must_give_one_boolean():
    for predicate in (lambda n: n, lambda n: mg.stack([n > 0] * 2), lambda n: (n > 0, n > 1)):
        with pytest.raises(ValueError, match=r"Dataset.filter.*one boolean"):
            Dataset.range(3).filter(predicate)
    rows = Dataset.range(3).filter(lambda n: mg.py_func(lambda n: np.ones(1, bool), [n], mg.bool))
    with pytest.raises(mg.errors.InvalidArgumentError, match=r"a filter gave the shape \(1,\)"):
        read(rows)


def test_repeating_what_a_filter_has_emptied_ends():
    with mg.eager_mode():
        assert list(Dataset.range(3).filter(lambda n: False).repeat()) == []


@run_in_graph_and_eager_modes
def test_concatenate_adds_lengths_and_forgets_sizes_that_differ():
    both = Dataset.range(2).concatenate(Dataset.range(5, 7))
    assert read(both) == [0, 1, 5, 6]
    assert len(both) == len(both.cache()) == 4
    wider = Dataset.from_tensors([[1, 2]]).concatenate(Dataset.from_tensors([[1, 2, 3]]))
    assert wider.output_shapes.as_list() == [1, None]
    with pytest.raises(TypeError, match="needs the dtypes"):
        both.concatenate(Dataset.from_tensors(1.0))
    with pytest.raises(ValueError, match="nested as"):
        both.concatenate(numbered(both))
    with pytest.raises(TypeError, match="needs a Dataset"):
        both.concatenate([1])


@run_in_graph_and_eager_modes
def test_a_cache_computes_a_whole_pass_once_and_keeps_no_part_of_one():
    rows = counted(Dataset.range(4), calls := []).cache()
    assert read(rows.take(2)) == [0, 1]
    assert read(Dataset.zip((Dataset.range(4), rows))) == [[0, 1, 2, 3]] * 2
    assert read(rows.repeat(2)) == [0, 1, 2, 3] * 2
    assert calls == [0, 1, 0, 1, 2, 3]


def test_a_cache_follows_its_feeds_and_is_safe_from_writes_to_what_was_fetched():
    x, calls, session = mg.placeholder(mg.float32, [2]), [], mg.Session()
    iterator = counted(Dataset.from_tensors(x), calls).cache().make_initializable_iterator()
    element = iterator.get_next()
    for first in (1, 1, 1, 2):
        session.run(iterator.initializer, {x: [first, np.nan]})
        fetched = session.run(element)
        assert fetched[0] == first
        fetched[0] = 7
    assert len(calls) == 2


@run_in_graph_and_eager_modes
def test_a_cache_keeps_random_numbers_and_leaves_other_users_their_own():
    mg.set_random_seed(0)
    cached = (noise := Dataset.range(3).map(lambda n: chance())).cache()
    assert read(cached.take(2)) == read(cached)[:2] and read(cached.repeat(2)) == read(cached) * 2
    assert read(noise) != read(noise)
    return read(cached)


@run_in_graph_and_eager_modes
def test_a_shuffle_goes_after_a_cache_unless_its_order_is_fixed():
    rows = Dataset.range(20)
    assert read(again := rows.cache().shuffle(20)) != read(again)
    fixed = rows.shuffle(20, reshuffle_each_iteration=False)
    assert read(fixed.take(5).cache()) + read(fixed.cache().skip(5)) == read(fixed)
    with pytest.raises(ValueError, match="Cache first and then shuffle"):
        rows.shuffle(20).batch(2).cache()
    with pytest.raises(NotImplementedError, match="filename"):
        rows.cache("file")


def test_tensorflows_cache_keeps_the_first_order(tf):
    with tf.Graph().as_default():
        order = read(tf.data.Dataset.range(20).shuffle(20).cache().repeat(2))
    assert order[:20] == order[20:] != sorted(order[:20])


@run_in_graph_and_eager_modes
def test_files_are_sorted_or_have_a_new_order_in_each_pass(pattern):
    paths = [os.fsencode(pattern.with_name(name)) for name in NAMES]
    for given in (pattern, str(pattern), [pattern, pattern.with_name("0*")], mg.constant(pattern)):
        assert read(Dataset.list_files(given, shuffle=False)) == paths
    assert read(Dataset.from_tensor_slices(sorted(pattern.parent.iterdir()))) == paths
    files = Dataset.list_files(pattern.parent / "**" / "*.txt", seed=1)
    first, second = read(files), read(files)
    assert len(files) == 20 and first != second and sorted(first) == sorted(second) == paths
    with pytest.raises(mg.errors.InvalidArgumentError, match=r"no files match.*\*\.png"):
        Dataset.list_files(pattern.with_suffix(".png"))
    return first


def test_a_pattern_may_be_fed(pattern):
    fed, session = mg.placeholder(mg.string, []), mg.Session()
    iterator = Dataset.list_files(fed).map(number_of).batch(99).make_initializable_iterator()
    session.run(iterator.initializer, {fed: pattern.with_name("0*")})
    assert sorted(session.run(iterator.get_next())) == [*range(10)]


@pytest.mark.parametrize("seed", [None, 1])
@run_in_graph_and_eager_modes
def test_cached_files_have_one_order_for_all_their_users(pattern, seed):
    read(files := Dataset.list_files(pattern, seed=seed).map(number_of))
    cached, plain = read(Dataset.zip((counted(files, calls := []).cache(), files)).repeat(2))
    assert cached == plain and len(calls) == 20
    rebuilt = Dataset.list_files(pattern, seed=seed).map(number_of).cache()
    assert read(files.cache().take(5)) + read(rebuilt.skip(5)) == cached[:20] != [*range(20)]


@run_in_graph_and_eager_modes
def test_listings_with_one_seed_never_fall_out_of_step(pattern):
    images, masks = (Dataset.list_files(pattern, seed=1) for _ in range(2))
    with pytest.raises(mg.errors.InvalidArgumentError, match="cache both"):
        read(Dataset.zip((images.cache(), masks)))


@pytest.mark.parametrize(
    "split",
    [
        lambda rows, files: ((kept := rows.filter(lambda n: n > 1)).take(5), kept.skip(9)),
        lambda rows, files: (rows.filter(lambda n: n > 1).take(5), rows.skip(9)),
        lambda rows, files: ((both := Dataset.range(3).concatenate(rows)).take(9), both.skip(9)),
        lambda rows, files: rows.take(5).concatenate(rows.skip(10)),
        lambda rows, files: (rows.take(5), rows.take(10).skip(5)),
        lambda rows, files: (odd(rows).take(5), odd(rows).skip(5)),
        lambda rows, files: ((listed := files()).take(5), listed.map(number_of).skip(5)),
        lambda rows, files: (files().take(5), files().skip(5)),
        lambda rows, files: (
            (first := numbered(rows).filter(lambda place, row: place < 9)).filter(
                lambda p, _: p < 3
            ),
            first.filter(lambda p, _: p >= 3),
        ),
        lambda rows, files: (
            (plain := Dataset.range(9)).cache().shuffle(9).take(5),
            plain.cache().shuffle(9).skip(5),
        ),
        lambda rows, files: (
            numbered(rows).filter(lambda place, row: place % 5 == 0),
            numbered(rows).filter(lambda place, row: place % 5 != 0),
        ),
        lambda rows, files: (
            (plain := Dataset.range(9)).filter(lambda n: chance() < 0.8),
            plain.filter(lambda n: chance() >= 0.8),
        ),
        lambda rows, files: (
            (some := Dataset.range(9).filter(lambda n: chance() < 0.8)).take(3),
            some.skip(3),
        ),
    ],
)
def test_no_stage_is_a_way_to_split_a_changing_order(split, pattern):
    with pytest.raises(ValueError, match="share rows"):
        split(Dataset.range(20).shuffle(20), lambda: Dataset.list_files(pattern))


@run_in_graph_and_eager_modes
def test_filters_that_make_no_such_split_are_not_refused():
    rows = (plain := Dataset.range(20)).shuffle(20)
    for source in (rows, rows.concatenate(plain.take(0))):
        low, high = source.filter(lambda n: n < 5), source.filter(lambda n: n >= 5)
        assert sorted(read(low) + read(high)) == [*range(20)]
    low, high = plain.filter(lambda n: n < 5), plain.filter(lambda n: n >= 5)
    assert [len(read(x)) for x in (low.shuffle(9).take(2), high.shuffle(9).skip(2))] == [2, 13]
    for _ in range(2):
        assert read(numbered(rows).filter(lambda place, row: place < 2))[0] == [0, 1]
    twice = Dataset.range(5).filter(lambda n: chance() < 1).filter(lambda n: chance() >= 0)
    assert len(read(twice)) == 5
    sampled = Dataset.range(5)
    for rate in (1.0, 2.0):
        assert len(read(sampled.filter(lambda n, rate=rate: chance() < rate))) == 5


@pytest.mark.parametrize("taken", [3, 40])
@pytest.mark.parametrize("mode", ["session", "eager", "function"])
def test_a_restored_position_goes_on_alike_with_an_empty_cache(pattern, tmp_path, mode, taken):
    def program():
        mg.set_random_seed(0)
        rows = Dataset.list_files(pattern).map(lambda name: mg.cast(number_of(name), mg.float32))
        rows = rows.map(lambda n: n + chance()).cache().filter(lambda x: chance() < 0.9)
        rows = rows.concatenate(Dataset.from_tensors(-1.0)).shuffle(5).repeat()
        return rows, rows.make_one_shot_iterator()

    with mg.Graph().as_default(), mg.eager_mode():
        rows, iterator = program()
        list(rows.take(1))  # The cache's seed is then not that of the iterator's run.
        for _ in range(taken):
            next(iterator)
        path = mg.train.Checkpoint(data=iterator).write(tmp_path / "saved")
        expected = [float(next(iterator)) for _ in range(30)]
    with mg.Session() if mode == "session" else mg.eager_mode():
        iterator = program()[1]
        mg.train.Checkpoint(data=iterator).restore(path)
        get = mg.function(iterator.get_next) if mode == "function" else iterator.get_next
        get = get().eval if mode == "session" else get
        assert [float(get()) for _ in range(30)] == expected
