import numpy as np
import pytest

import minigraph as mg
from minigraph.contrib import eager, layers


@pytest.fixture(autouse=True)
def eagerly():
    with mg.Graph().as_default(), mg.eager_mode():
        yield


def test_implicit_gradients_pair_up_with_the_trainable_variables_used():
    used, _, frozen = eager.Variable(3.0), eager.Variable(1.0), eager.Variable(2.0, False)
    value, pairs = eager.implicit_value_and_gradients(lambda x: x * used * frozen)(5.0)
    assert float(value) == 30
    assert [(float(gradient), variable) for gradient, variable in pairs] == [(10, used)]


def test_implicit_gradients_need_a_variable():
    with pytest.raises(ValueError, match="no trainable variable"):
        eager.implicit_gradients(mg.square)(1.0)


def test_gradients_function_tells_its_arguments_apart_and_nests():
    x = mg.constant(3.0)
    assert list(map(float, eager.gradients_function(lambda a, b: a * b**2)(x, x))) == [9, 18]
    slope = eager.gradients_function(lambda a, b: a * b**3, params=[1])
    assert float(eager.gradients_function(lambda b: slope(1.0, b)[0])(2.0)[0]) == 12


def test_a_network_learns_from_an_iterator():
    class Line(eager.Network):
        def __init__(self):
            super().__init__()
            self.track_layer(mg.layers.Dense(1))

        def call(self, x):
            return self.layers[0](x)

    line, optimizer = Line(), mg.train.GradientDescentOptimizer(0.3)
    gradients = eager.implicit_gradients(lambda x: mg.reduce_mean((line(x) - (2 * x + 1)) ** 2))
    for x in eager.Iterator(mg.contrib.data.Dataset.from_tensors([[-1.0], [1.0]]).repeat(20)):
        optimizer.apply_gradients(gradients(x))
    np.testing.assert_allclose([v.numpy().item() for v in line.variables], [2, 1], atol=1e-4)


@pytest.mark.parametrize("uniform", [False, True])
def test_contribs_variance_scaling_defaults_to_hes_variance(uniform):
    weights = layers.variance_scaling_initializer(uniform=uniform, seed=0)([50, 400])
    np.testing.assert_allclose(weights.numpy().var(), 2 / 50, rtol=0.05)
