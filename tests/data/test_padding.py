"""Padded batches, and strings in a pipeline. The expected batches are TensorFlow 1.15's."""

import numpy as np
import pytest

import minigraph as mg
from minigraph.data import Dataset
from minigraph.testing import evaluate, run_in_graph_and_eager_modes


def first(dataset):
    return evaluate(dataset.make_one_shot_iterator().get_next())


def rows(shape=(None,)):
    return Dataset.from_generator(lambda: [[1], [2, 3], [4]], mg.int32, shape)


@pytest.mark.parametrize(
    ("arguments", "shape", "expected"),
    [
        (lambda: ([None],), [None, None], [[1, 0], [2, 3]]),
        (lambda: ([-1], 9), [None, None], [[1, 9], [2, 3]]),
        (lambda: (3,), [None, 3], [[1, 0, 0], [2, 3, 0]]),
        (lambda: (mg.TensorShape([3]), None, True), [2, 3], [[1, 0, 0], [2, 3, 0]]),
        (lambda: (mg.constant([3], mg.int64), mg.constant(4)), [None, 3], [[1, 4, 4], [2, 3, 4]]),
    ],
)
@run_in_graph_and_eager_modes
def test_elements_are_filled_up_to_the_padded_shape(arguments, shape, expected):
    batches = rows().padded_batch(2, *arguments())
    assert batches.output_shapes.as_list() == shape
    batch = first(batches)
    assert batch.tolist() == expected and batch.dtype == np.int32


def test_each_batch_has_its_own_size_and_the_last_may_be_dropped():
    with mg.eager_mode():
        assert [x.shape for x in rows().padded_batch(2, [None])] == [(2, 2), (1, 1)]
        assert [x.shape for x in rows().padded_batch(2, [None], drop_remainder=True)] == [(2, 2)]
        assert len(Dataset.range(5).padded_batch(2, [])) == 3


@run_in_graph_and_eager_modes
def test_every_axis_of_every_part_is_padded():
    elements = [{"x": np.ones((1, 2)), "b": [True]}, {"x": np.ones((2, 1)), "b": []}]
    dataset = Dataset.from_generator(lambda: elements, {"x": mg.float32, "b": mg.bool})
    batch = first(dataset.padded_batch(2, {"x": [None, None], "b": [2]}))
    assert batch["x"].tolist() == [[[1, 1], [0, 0]], [[1, 0], [1, 0]]]
    assert batch["b"].tolist() == [[True, False], [False, False]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([None, None],), r"cannot pad an element of the shape \(None,\)"),
        ((None,), "needs a rank"),
        (([None], [1, 2]), "must be a scalar"),
        (([None], 1.5), "is not int32"),
    ],
)
def test_a_padding_that_cannot_fit_is_refused_at_once(arguments, message):
    with mg.Graph().as_default(), pytest.raises((TypeError, ValueError), match=message):
        rows().padded_batch(2, *arguments)


@pytest.mark.parametrize("shape", [[1], [None, None]])
@run_in_graph_and_eager_modes
def test_an_element_is_never_cut_to_fit(shape):
    with pytest.raises((ValueError, mg.errors.InvalidArgumentError), match="cannot pad"):
        first(rows(None).padded_batch(2, shape))


@run_in_graph_and_eager_modes
def test_a_generator_gets_and_yields_strings():
    def sentences(texts, end):
        for text in texts:
            yield text.decode().split(), text + end

    shapes = ([None], [])
    dataset = Dataset.from_generator(sentences, (mg.string,) * 2, shapes, (["a", "b é"], "\0"))
    words, texts = first(dataset.padded_batch(2, shapes))
    assert words.tolist() == [[b"a", b""], [b"b", "é".encode()]]
    assert [type(text) for text in texts] == [bytes, bytes]
    assert texts.tolist() == [b"a\0", "b é\0".encode()]


@pytest.mark.parametrize("names", [["a", "bc"], [b"a", b"bc"], np.array(["a", "bc"])])
@run_in_graph_and_eager_modes
def test_file_names_reach_a_py_func_in_a_map(names):
    def load(name):
        return mg.py_func(lambda path: np.int32(len(path)), [name + ".png"], mg.int32), name

    dataset = Dataset.from_tensor_slices(names)
    assert first(dataset) == b"a"
    sizes, texts = first(dataset.map(load).batch(2))
    assert sizes.tolist() == [5, 6]
    assert [(type(text), text) for text in texts] == [(bytes, b"a"), (bytes, b"bc")]
