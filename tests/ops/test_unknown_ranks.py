"""Knowing less of an input, or getting it as something else than a tensor, changes no bit."""

import numpy as np
import pytest

import minigraph as mg
from minigraph import nn
from minigraph.testing import evaluate

RANDOM = np.random.default_rng(0)


def uniform(*shape):
    return np.asarray(RANDOM.uniform(0.1, 0.9, shape), np.float32)


def integers(values):
    return np.asarray(values, np.int32)


PROGRAMS = {
    "tensordot": (
        lambda a, b: mg.tensordot(a, b, [[0, -1], [2, 0]]),
        [uniform(5, 3, 7), uniform(7, 2, 5)],
    ),
    "outer_product": (lambda a, b: mg.tensordot(a, b, 0), [uniform(), uniform(3)]),
    "bias_add": (lambda x, b: nn.bias_add(x, b, "NCHW"), [uniform(2, 3, 4, 5), uniform(3)]),
    "split": (lambda x, n: mg.split(x, [n, -1], 1)[1], [uniform(2, 6), integers(2)]),
    "shuffle": (mg.random_shuffle, [uniform(5, 2)]),
    "shuffled_scalar": (mg.random_shuffle, [uniform()]),
    "padded_scalar": (lambda x: mg.pad(x, np.zeros([0, 2], np.int32)), [uniform()]),
    "tuple": (lambda x, y: mg.add(*mg.tuple([x, y])), [uniform(), uniform(2)]),
    "embedding": (
        lambda a, b, ids: nn.embedding_lookup([a, b], ids, "div", max_norm=0.5),
        [uniform(3, 4, 5), uniform(2, 4, 5), integers([[4, 0], [2, 3]])],
    ),
    "sparse_loss": (
        mg.losses.sparse_softmax_cross_entropy,
        [integers([[1], [2]]), uniform(2, 4), uniform(2, 1)],
    ),
    "smoothed_softmax": (
        lambda y, x, share: mg.losses.softmax_cross_entropy(y, x, label_smoothing=share),
        [uniform(2, 3), uniform(2, 3), uniform()],
    ),
    "smoothed_sigmoid": (
        lambda y, x, share: mg.losses.sigmoid_cross_entropy(y, x, label_smoothing=share),
        [uniform(), uniform(), uniform()],
    ),
}


def with_gradients(function, inputs):
    floats = [x for x in inputs if x.dtype.is_floating]
    with mg.GradientTape() as tape:
        tape.watch(floats)
        y = mg.sin(function(*inputs))
    return [y, *map(mg.convert_to_tensor, tape.gradient(y, floats, None, "zero"))]


@pytest.mark.parametrize("name", PROGRAMS)
def test_unknown_ranks_give_the_values_and_gradients_of_eager_mode(name):
    function, arrays = PROGRAMS[name]
    with mg.Graph().as_default(), mg.eager_mode():
        mg.set_random_seed(0)
        expected = evaluate(with_gradients(function, list(map(mg.constant, arrays))))
    with mg.Graph().as_default(), mg.Session() as session:
        mg.set_random_seed(0)
        holes = [mg.placeholder(array.dtype) for array in arrays]
        actual = session.run(with_gradients(function, holes), dict(zip(holes, arrays, strict=True)))
    for pair in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(*pair, strict=True)


@pytest.mark.parametrize("mode", [mg.eager_mode, mg.Session])
@pytest.mark.parametrize("form", [lambda x: x[()], np.ndarray.tolist, mg.Variable])
@pytest.mark.parametrize("name", PROGRAMS)
def test_arrays_numbers_lists_and_variables_serve_as_tensors(name, form, mode):
    function, arrays = PROGRAMS[name]

    def result(convert):
        with mg.Graph().as_default(), mode():
            mg.set_random_seed(0)
            y = function(*map(convert, arrays))
            evaluate(mg.global_variables_initializer())
            return evaluate(y)

    np.testing.assert_array_equal(result(form), result(mg.constant), strict=True)


@pytest.mark.parametrize(
    ("function", "value"),
    [
        (lambda n: mg.reshape(mg.ones([2, 6]), [n, 3]), 5),
        (lambda n: mg.zeros([n, n]), [1, 2]),
        (lambda n: mg.zeros(mg.concat([[n], [3]], 0)), [1, 2]),
        (lambda n: mg.split(mg.ones([6]), [n, 4])[1], 3),
        (lambda n: mg.broadcast_to(mg.ones([3]), [2, n]), 4),
        (lambda n: nn.dropout(mg.ones([1, 3]), 0.5, n), [2, 3]),
        (lambda n: mg.losses.sparse_softmax_cross_entropy(n, mg.ones([2, 3])), [[0, 1], [1, 0]]),
        (lambda n: mg.losses.sparse_softmax_cross_entropy(n, mg.ones([2, 3])), [[[0]], [[1]]]),
    ],
)
def test_a_run_refuses_sizes_that_contradict_an_inferred_shape(function, value):
    with mg.Graph().as_default(), mg.Session() as session:
        hole = mg.placeholder(mg.int32)
        y = function(hole)
        with pytest.raises(mg.errors.InvalidArgumentError):
            session.run(y, {hole: value})


def test_a_known_bound_gives_its_size_whatever_the_other_indices_are():
    with mg.Graph().as_default():
        n, y = mg.placeholder(mg.int32, []), mg.placeholder(mg.float32, [None, 3])
        assert mg.ones([3, 4, 6])[n, n:, : mg.shape(y)[1]].shape == [None, 3]
