import numpy as np
import pytest

import minigraph as mg
from minigraph.testing import check_gradients, run_in_graph_and_eager_modes

X = np.array([0.5, -1.2, 2.0], np.float32)


def cube_with(slope):
    return mg.custom_gradient(lambda x: (x * x * x, lambda grad: grad * slope(x)))


@run_in_graph_and_eager_modes
def test_right_derivatives_pass_to_the_third_order():
    assert check_gradients(cube_with(lambda x: 3 * x * x), [X], order=3) is None
    assert check_gradients(lambda x, i: [mg.gather(mg.tanh(x), i), i], [X, [2, 2]]) is None


@run_in_graph_and_eager_modes
def test_a_slightly_wrong_first_derivative_is_caught():
    with pytest.raises(AssertionError, match="order 1 for input 0"):
        check_gradients(cube_with(lambda x: 3.003 * x * x), [X])


@run_in_graph_and_eager_modes
def test_a_wrong_second_derivative_is_caught_only_at_order_two():
    cube = cube_with(lambda x: 3 * x * mg.stop_gradient(x))
    check_gradients(cube, [X], order=1)
    with pytest.raises(AssertionError, match="order 2 for input 0"):
        check_gradients(cube, [X])


@run_in_graph_and_eager_modes
def test_a_missing_gradient_is_caught_and_its_input_named():
    with pytest.raises(AssertionError, match="order 1 for input 1"):
        check_gradients(lambda x, y: x * mg.stop_gradient(y), [X, X])


@run_in_graph_and_eager_modes
def test_a_function_of_float32_alone_is_checked_in_float32():
    check_gradients(lambda x: mg.sin(x) * mg.ones([3]), [X])
    with pytest.raises(AssertionError, match="order 1"):
        check_gradients(lambda x: cube_with(lambda x: 2 * x * x)(x) * mg.ones([3]), [X])


@pytest.mark.parametrize(("f", "inputs"), [(mg.square, [[1, 2]]), (mg.argmax, [X])])
@run_in_graph_and_eager_modes
def test_nothing_to_differentiate_is_refused(f, inputs):
    with pytest.raises(ValueError, match="floating-point"):
        check_gradients(f, inputs)
