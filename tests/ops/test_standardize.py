"""The ops behind layer, group and RMS normalization, against their formula in float64."""

import numpy as np
import pytest

import minigraph as mg
from minigraph.ops.normalization import standardize

pytestmark = pytest.mark.parametrize("backend", ["numpy", "numba"], indirect=True)
LAYOUTS = [((5, 40), (-1,)), ((2, 3000), (-1,)), ((3, 6, 5, 2, 4), (1, 2, 4)), ((200, 3), (0, 1))]


def value_and_gradient(x, grad, axes, epsilon, centered=True):
    with mg.eager_mode():
        y, backward = mg.vjp(lambda x: standardize(x, axes, epsilon, centered), mg.constant(x))
        return y.numpy(), backward(mg.constant(grad))[0].numpy()


@pytest.mark.parametrize("centered", [True, False])
@pytest.mark.parametrize(("shape", "axes"), LAYOUTS)
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1, 1e5), (1e-30, 0), (1e36, 1e38)])
def test_values_and_gradients_keep_their_digits(shape, axes, scale, offset, centered):
    x, grad = np.random.default_rng(0).standard_normal((2, *shape), np.float32)
    x, grad = x * np.float32(scale) + np.float32(offset), grad * np.float32(scale**0.5)

    def mean(values):
        return values.mean(axes, np.float64, keepdims=True)

    root = np.sqrt(mean(np.float64(x - centered * mean(x)) ** 2))
    y = (x - centered * mean(x)) / root
    dx = (grad - centered * mean(grad) - y * mean(grad * y)) / root
    for got, right in zip(value_and_gradient(x, grad, axes, 0.0, centered), (y, dx), strict=True):
        np.testing.assert_allclose(got, right, rtol=0, atol=1e-6 * abs(right).max())


@pytest.mark.parametrize("padding", [0, np.nan, np.inf])
def test_a_row_that_is_left_out_gets_a_zero_gradient(padding):
    x, grad = np.float32([[1, 2, 4], [padding] * 3]), np.float32([[1, 0, 0], [0, 0, 0]])
    _, dx = value_and_gradient(x, grad, (-1,), 0.0)
    assert dx[0].all() and not dx[1].any()


@pytest.mark.parametrize("shape", [(0, 3, 2), (2, 0, 2), (2, 3, 0)])
@pytest.mark.parametrize("axes", [(-1,), (1, 2)])
def test_no_elements_give_none(shape, axes):
    x = np.zeros(shape, np.float32)
    assert [each.shape for each in value_and_gradient(x, x, axes, 1e-5)] == [shape] * 2


def test_along_no_axes_each_element_is_its_own_mean():
    x = np.float32([[1, 2], [3, 4]])
    assert not np.any(value_and_gradient(x, x, (), 1e-5))
