"""What the conformance cases cannot ask TensorFlow: the modes agree, and errors are clear."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import minigraph as mg
from minigraph.data import Dataset, Iterator


@pytest.fixture(autouse=True)
def fresh_graph():
    with mg.Graph().as_default():
        yield


def drain(session, following):
    elements = []
    with pytest.raises(mg.errors.OutOfRangeError):
        while True:
            elements.append(session.run(following))
    return elements


def noisy_batches():
    mg.set_random_seed(3)
    rows = Dataset.from_tensor_slices(np.arange(10, dtype=np.float32)).shuffle(10)
    return rows.map(lambda x: x + mg.random_uniform([])).batch(5).repeat(2)


def test_a_seeded_pipeline_gives_the_same_bits_in_both_modes():
    in_graph = drain(mg.Session(), noisy_batches().make_one_shot_iterator().get_next())
    with mg.eager_mode():
        eagerly = [batch.numpy() for batch in noisy_batches()]
    assert len(in_graph) == 4
    np.testing.assert_array_equal(in_graph, eagerly)


def test_shuffle_puts_every_element_first_equally_often():
    mg.set_random_seed(0)
    with mg.eager_mode():
        [firsts] = Dataset.range(4).shuffle(4).take(1).repeat(2000).batch(2000)
    np.testing.assert_allclose(np.bincount(firsts.numpy()), 500, atol=70)


def test_a_function_takes_a_new_element_in_each_call():
    with mg.eager_mode():
        iterator = iter(Dataset.range(2))
        step = mg.function(lambda: iterator.get_next() * 10)
        assert [int(step()), int(step())] == [0, 10]
        with pytest.raises(mg.errors.OutOfRangeError):
            step()


def test_a_python_loop_inside_a_function_is_refused():
    with mg.eager_mode(), pytest.raises(RuntimeError, match="outside functions"):
        mg.function(lambda: list(Dataset.range(2)))()


def test_a_graph_loop_takes_an_element_in_each_turn():
    iterator = Dataset.from_tensor_slices([1, 20, 300, 4000]).make_one_shot_iterator()
    loop = mg.while_loop(lambda i, _: i < 3, lambda i, s: (i + 1, s + iterator.get_next()), [0, 0])
    assert mg.Session().run(loop)[1] == 321


def test_an_eager_map_sees_a_variable_change():
    with mg.eager_mode():
        offset = mg.Variable(10)
        iterator = iter(Dataset.from_tensor_slices([1, 2]).map(lambda x: x + offset))
        first = int(next(iterator))
        offset.assign(20)
        assert (first, int(next(iterator))) == (11, 22)


def test_threads_share_out_the_elements():
    following, session = Dataset.range(300).make_one_shot_iterator().get_next(), mg.Session()
    with ThreadPoolExecutor(3) as pool:
        shares = list(pool.map(lambda _: drain(session, following), range(3)))
    assert sorted(x for share in shares for x in share) == list(range(300))


def test_changing_a_fed_array_later_does_not_change_the_dataset():
    rows, array, session = mg.placeholder(mg.float64), np.ones(2), mg.Session()
    iterator = Dataset.from_tensor_slices(rows).make_initializable_iterator()
    session.run(iterator.initializer, {rows: array})
    array[:] = 0
    assert drain(session, iterator.get_next()) == [1, 1]


def test_a_generator_may_reuse_its_buffer():
    def generator():
        buffer = np.zeros(1)
        for buffer[0] in range(3):
            yield buffer

    with mg.eager_mode():
        [batch] = Dataset.from_generator(generator, mg.float64).batch(3)
    assert batch.numpy().tolist() == [[0], [1], [2]]


@pytest.mark.parametrize("where", ["argument", "unused argument", "result", "generator"])
def test_no_later_stage_sees_an_element_that_breaks_a_declared_shape(where):
    def claim(x):
        claimed = x * 2 if where == "result" else x
        claimed.set_shape([3])
        return mg.ones(x.shape) if where == "unused argument" else claimed

    seen = []
    with mg.eager_mode():
        shape = [3] if where == "generator" else None
        rows = Dataset.from_generator(lambda: [np.ones(3), np.ones(2)], mg.float32, shape)
        later = rows.map(claim).map(
            lambda x: mg.py_func(lambda v: seen.append(v) or v, [x], x.dtype)
        )
        with pytest.raises(mg.errors.InvalidArgumentError, match=r"\(2,\).*\(3,\)"):
            list(later)
    assert len(seen) == 1


def test_an_iterator_checks_the_shapes_that_it_was_declared_with():
    iterator, session = Iterator.from_structure(mg.float32, [3]), mg.Session()
    session.run(iterator.make_initializer(Dataset.from_generator(lambda: [[1, 2]], mg.float32)))
    with pytest.raises(mg.errors.InvalidArgumentError, match=r"\(3,\), but an element has \(2,\)"):
        session.run(iterator.get_next())


def test_a_failure_is_never_mistaken_for_the_end():
    dataset = Dataset.from_generator(lambda: ({}[key] for key in "ab"), mg.int32)
    following, session = dataset.make_one_shot_iterator().get_next(), mg.Session()
    with pytest.raises(mg.errors.UnknownError, match="KeyError"):
        session.run(following)
    with pytest.raises(mg.errors.FailedPreconditionError, match="failed before"):
        session.run(following)


def test_an_abandoned_eager_loop_keeps_nothing_alive():
    with mg.eager_mode():
        dataset = Dataset.range(3).map(mg.square).repeat()
        next(iter(dataset))
        reference = weakref.ref(dataset)
        del dataset
        gc.collect()
        assert reference() is None


def test_an_iterator_adds_its_ops_to_the_graph_of_its_dataset():
    with mg.Graph().as_default() as graph:
        dataset = Dataset.from_tensor_slices([7])
    assert mg.Session(graph=graph).run(dataset.make_one_shot_iterator().get_next()) == 7


def test_a_fed_batch_size_is_checked():
    size = mg.placeholder(mg.int64, [])
    iterator = Dataset.range(3).batch(size).make_initializable_iterator()
    with pytest.raises(mg.errors.InvalidArgumentError, match="batch_size must be at least 1"):
        mg.Session().run(iterator.initializer, {size: 0})


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: Dataset.from_tensor_slices(([1], [1, 2])), r"rows, but have \[1, 2\]"),
        (lambda: Dataset.from_generator(iter([1]), mg.int32), "generator function itself"),
        (lambda: Dataset.from_generator(list, (mg.int32,) * 2, [[]]), "tuple of 2 parts"),
        (lambda: Dataset.range(3).batch(0), "batch_size must be at least 1"),
        (lambda: Dataset.range(3).take(1.5), "count must be an integer"),
        (lambda: Dataset.zip([Dataset.range(3)]), "tuple or a dict"),
        (lambda: list(Dataset.range(3)), "only in eager mode"),
        (lambda: Dataset.range(3).make_one_shot_iterator().initializer, "no initializer"),
        (lambda: Dataset.from_tensors(mg.Variable(1)).make_one_shot_iterator(), "initializable"),
        (lambda: Iterator.from_structure(mg.bool).make_initializer(Dataset.range(1)), "int64"),
        (lambda: Iterator.from_structure(mg.bool, shared_name="a"), "`shared_name` is not"),
    ],
)
def test_a_mistake_is_named_with_its_line(mistake, cause):
    with pytest.raises(Exception, match=cause) as caught:
        mistake()
    assert __file__ in str(caught.value)
