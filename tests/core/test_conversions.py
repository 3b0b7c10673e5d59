"""A value that enters minigraph may be rounded, and is never changed by more."""

from decimal import Decimal

import numpy as np
import pytest

import minigraph as mg


def fed(value, dtype):
    x = mg.placeholder(dtype)
    return mg.Session().run(x, {x: value})


def generated(value, dtype):
    dataset = mg.data.Dataset.from_generator(lambda: [value], dtype)
    return mg.Session().run(dataset.make_one_shot_iterator().get_next())


def constant(value, dtype):
    return mg.Session().run(mg.constant(value, dtype))


def loaded(value, dtype):
    with mg.eager_mode():
        (variable := mg.Variable(np.zeros(np.shape(value), dtype))).load(value)
        return variable.numpy()


def traced(value, dtype):
    with mg.eager_mode():
        return mg.function(mg.identity, [mg.TensorSpec(None, dtype)])(value).numpy()


WAYS = [fed, generated, constant, loaded, traced]


@pytest.fixture(autouse=True)
def graph():
    with mg.Graph().as_default():
        yield


class Table:
    """As little of pandas as NumPy needs."""

    def __init__(self, values, dtype=None):
        self.values = np.array(values, dtype, order="F")

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.values, dtype)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (np.array([1, 2.5]), "int64"),
        (np.array([np.inf]), "int32"),
        (np.array([-1]), "uint8"),
        (np.array([2**63], np.uint64), "int64"),
        ([128], "int8"),
        ([0, 2], "bool"),
        ([np.inf, -1e39], "float32"),
        (7e4, "float16"),
        (np.array([70000]), "float16"),
        ([1.0, None], "float64"),
        (["1"], "int32"),
        ([1j], "float32"),
        (Table([[0.5, True]], object), "int32"),
    ],
)
def test_a_value_that_would_change_is_refused(way, value, dtype):
    with pytest.raises((TypeError, mg.errors.InvalidArgumentError), match="hold"):
        way(value, dtype)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (np.array([0.1, 1e-60, -np.inf, np.nan]), "float32"),
        ([2**24 + 1, 10**30], "float32"),
        (65510.0, "float16"),
        (np.array([3.0, -0.0]), "int8"),
        (np.array([255], np.uint64), "uint8"),
        ([0, 1], "bool"),
        ([True, False], "float64"),
        ([Decimal("0.1")], "float32"),
        (np.zeros((0, 2)), "int32"),
        (Table([[0.5, True], [2, 3]], object), "float32"),
        (Table([[1, 2], [3, 4]]), "int32"),
    ],
)
def test_a_value_that_fits_is_at_most_rounded(way, value, dtype):
    np.testing.assert_array_equal(way(value, dtype), np.array(value, dtype), strict=True)


def test_the_error_shows_the_element_that_does_not_fit():
    with pytest.raises(TypeError, match=r"float16 cannot hold 1000000\.0"):
        fed(np.array([np.inf, *range(50), 1e6, *range(50)]), "float16")


def test_a_python_function_must_return_the_declared_dtype():
    with mg.eager_mode(), pytest.raises(mg.errors.InvalidArgumentError, match="returned"):
        mg.py_func(lambda: Table([0.5]), [], mg.int32)


@pytest.mark.parametrize(
    "use",
    [
        lambda wrap, x: mg.constant(x)[wrap([1, 0])],
        lambda wrap, x: mg.constant(x)[wrap([False, True])],
        lambda wrap, x: mg.constant(x)[:, wrap([1])],
        lambda wrap, x: mg.Variable(wrap(x)) * wrap(x),
        lambda wrap, x: mg.grad(lambda y: (y * y).sum())(wrap(x)),
        lambda wrap, x: mg.vmap(mg.reduce_sum)(wrap(x)),
        lambda wrap, x: mg.losses.sparse_softmax_cross_entropy(wrap([1, 0]), wrap(x), wrap([1, 2])),
        lambda wrap, x: mg.metrics.Accuracy().update_state(wrap([1, 0]), wrap([1, 1])),
        lambda wrap, x: next(iter(mg.data.Dataset.from_tensor_slices(wrap(x)))),
        lambda wrap, x: mg.layers.Dense(1, None, False, "ones", dtype="float32")(wrap(x)),
    ],
)
def test_an_array_like_serves_as_its_array(use):
    with mg.eager_mode():
        x = np.array([[1.0, 2], [3, 5]])
        np.testing.assert_array_equal(use(Table, x).numpy(), use(np.array, x).numpy(), strict=True)


def test_pandas_leaves_its_operators_to_a_tensor():
    pandas = pytest.importorskip("pandas")
    with mg.eager_mode():
        frame = pandas.DataFrame({"size": [1.5, 2.0], "is_red": [True, False]})
        slope = mg.grad(lambda x: (frame * x).sum() - (frame["size"] - x).sum())(mg.ones([2]))
        assert slope.tolist() == [4.5, 2]
