"""Ten times the size takes about ten times the work, counted in calls so that no clock matters."""

import cProfile
import functools
import pstats

import numpy as np
import pytest

import minigraph as mg
from minigraph import layers

X = np.ones((1, 1), np.float32)


class Block(layers.Layer):
    def build(self, input_shape):
        self.dense = layers.Dense(1)

    def call(self, x):
        return layers.dense(self.dense(x), 1)


def flat(size):
    return layers.Sequential([Block() for _ in range(size)])


def nested(size):
    model = Block()
    for _ in range(size // 3):
        model = layers.Sequential([Block(), model])
    return model


def first_call(make, size):
    return functools.partial(make(size), X)


def frozen(make, size):
    (model := make(size)).trainable = False
    return lambda: [model(X), model(X)]


def loading(make, size):
    (source := make(size))(X)
    model, state = make(size), source.state_dict()

    def load():
        model.load_state_dict(state)
        np.testing.assert_array_equal(model(X), source(X))

    return load


def recomputing(make, size):
    chain = layers.Sequential([mg.recompute_grad(mg.sin)] * 3 * size)
    return lambda: mg.grad(chain)(mg.constant(1.0))


def calls_in(prepare, make, size):
    with mg.Graph().as_default(), mg.eager_mode():
        work = prepare(make, size)
        (profile := cProfile.Profile()).runcall(work)
    return pstats.Stats(profile).total_calls


CASES = [(work, make) for work in (first_call, frozen, loading) for make in (flat, nested)]


@pytest.mark.parametrize(("prepare", "make"), [*CASES, (recomputing, None)])
def test_the_work_grows_in_proportion(prepare, make):
    assert calls_in(prepare, make, 150) < 12 * calls_in(prepare, make, 15)


def test_a_waiting_weight_that_a_call_ties_loads_under_both_its_paths():
    class Tied(layers.Layer):
        def __init__(self):
            super().__init__()
            self.alias, self.dense = None, layers.Dense(1, use_bias=False)

        def call(self, x):
            y = self.dense(x)
            self.alias = self.dense.kernel
            return y

    with mg.Graph().as_default(), mg.eager_mode():
        (model := Tied()).load_state_dict({"alias": 3 * X, "dense.kernel": 3 * X})
        assert model(X).item() == 3
        (model := Tied()).load_state_dict({"alias": 2 * X, "dense.kernel": 3 * X})
        with pytest.raises(ValueError, match="values differ"):
            model(X)
