import numpy as np
import pytest

import minigraph as mg
from minigraph.core.op import define_op
from minigraph.core.spec import FLOAT
from minigraph.ops.rules import like_input
from minigraph.testing import evaluate, run_in_graph_and_eager_modes


def derivative(function):
    def slope(x):
        with mg.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return tape.gradient(y, x)

    return slope


@run_in_graph_and_eager_modes
def test_a_fifth_derivative_through_a_branch():
    def function(x):
        return mg.cond(x > 0, lambda: mg.sin(2 * x), lambda: x)

    for _ in range(5):
        function = derivative(function)
    result = evaluate(function(mg.constant(0.5, mg.float64)))
    np.testing.assert_allclose(result, 32 * np.cos(1))
    return result


@run_in_graph_and_eager_modes
def test_a_custom_gradient_also_serves_the_variables_that_its_function_uses():
    weight, x = mg.Variable(3.0), mg.constant(2.0)

    @mg.custom_gradient
    def scale(x):
        return x * weight, lambda grad, variables: (grad * 10, [grad * 100 for _ in variables])

    with mg.GradientTape() as tape:
        tape.watch(x)
        y = scale(x)
    evaluate(mg.global_variables_initializer())
    assert evaluate([y, *tape.gradient(y, [x, weight])]) == [6, 10, 100]


@pytest.mark.parametrize("wrong", [lambda grad: grad[0], lambda grad: (grad, grad)])
@run_in_graph_and_eager_modes
def test_a_custom_gradient_that_does_not_fit_is_refused(wrong):
    with pytest.raises(ValueError, match="gradient"):
        derivative(mg.custom_gradient(lambda x: (x, wrong)))(mg.ones([2]))


@run_in_graph_and_eager_modes
def test_an_op_without_a_gradient_is_an_error_rather_than_zero():
    cube_root = define_op(like_input, FLOAT)(np.cbrt)
    with pytest.raises(LookupError, match="Cbrt: has no gradient"):
        derivative(cube_root)(mg.constant(8.0))


def test_only_what_leads_to_a_source_is_differentiated():
    with mg.Graph().as_default() as graph:
        x, weights = mg.placeholder(mg.float32, [2, 2]), mg.Variable(mg.ones([2, 2]))
        mg.gradients(mg.tanh(x) @ weights, weights)
    backward = [op for op in graph.get_operations() if op.gradient_of]
    assert {op.gradient_of.type for op in backward} == {"MatMul"}
    assert [op.type for op in backward].count("MatMul") == 1


def test_gradients_without_a_tape_points_eager_users_to_one():
    with mg.eager_mode(), pytest.raises(RuntimeError, match="GradientTape"):
        x = mg.constant(1.0)
        mg.gradients(x * x, x)


def test_a_number_serves_as_the_gradient_of_every_element():
    with mg.Graph().as_default():
        x = mg.constant([1.0, 2.0])
        assert evaluate(mg.gradients(x * x, x, grad_ys=2.0))[0].tolist() == [4, 8]
