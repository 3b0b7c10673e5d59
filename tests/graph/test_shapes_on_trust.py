"""Wherever a shape enters without proof, a lie is an error: later kernels count on it."""

import numpy as np
import pytest

import minigraph as mg
from minigraph import extend

ERRORS = ValueError, mg.errors.InvalidArgumentError


pytestmark = pytest.mark.parametrize("backend", ["numpy", "numba"], indirect=True)


def eagerly(program, x):
    with mg.eager_mode():
        return program(mg.constant(x))


def under_function(program, x):
    with mg.eager_mode():
        return mg.function(program, [mg.TensorSpec([None, 4])])(x)


def in_a_session(program, x):
    with mg.Graph().as_default(), mg.Session() as session:
        fed = mg.placeholder(mg.float32, [None, 4])
        return session.run(program(fed), {fed: x})


def unknown(x):
    """Hide even the rank, so that only the run can tell."""
    return mg.py_func(np.array, [x], x.dtype)


def claimed(x):
    x.set_shape([256, 4])
    return x


def slope(f, x, weights=None):
    with mg.GradientTape() as tape:
        tape.watch(x)
        y = f(mg.nn.relu(x))
    return tape.gradient(y, x, weights)


def in_a_loop(f):
    def loop(x):
        return mg.while_loop(lambda i, *_: i < 1, lambda i, y, _: (i + 1, y, f(y)), (0, x, 0))[2]

    return loop


@extend.define_op(extend.like_input, extend.FLOAT)
def first_row(x):
    return x[:1]


@extend.define_op(extend.like_input, extend.FLOAT)
def widened(x):
    return x.astype(np.float64)


@extend.define_op(extend.like_input, extend.FLOAT)
def with_a_short_gradient(x):
    return x


with_a_short_gradient.gradient(lambda call, grad: unknown(grad[:1]))


def with_gradient(gradient):
    return mg.custom_gradient(lambda x: (x + 0, gradient))


LIES = {
    "a default": (lambda x: mg.placeholder_with_default(x, [256, 4]) * 2, "PlaceholderWithDefault"),
    "a hidden default": (
        lambda x: mg.shape(mg.placeholder_with_default(unknown(x), [256, 4])),
        "PlaceholderWithDefault",
    ),
    "set_shape": (lambda x: mg.nn.relu(claimed(unknown(x))), "set_shape"),
    "set_shape on an argument": (lambda x: mg.size(claimed(x)), "set_shape|cannot feed"),
    "set_shape on a loop variable": (in_a_loop(lambda y: mg.size(claimed(y))), "set_shape"),
    "output gradients": (lambda x: slope(mg.identity, x, unknown(x[:1])), "gradient"),
    "a custom gradient": (
        lambda x: slope(with_gradient(lambda grad: unknown(grad[:1])), x),
        "CustomGradient",
    ),
    "sparse": (
        lambda x: slope(with_gradient(lambda grad: mg.IndexedSlices(grad, [0, 1], [2, 9])), x),
        "CustomGradient",
    ),
    "an op's gradient": (lambda x: slope(with_a_short_gradient, x), "WithAShortGradient"),
    "an op's shape": (lambda x: mg.nn.relu(first_row(x)), "FirstRow.*promises float32 \\(2, 4\\)"),
    "an op's dtype": (lambda x: mg.nn.relu(widened(x)), "Widened.*gave float64"),
}


@pytest.mark.parametrize("run", [eagerly, under_function, in_a_session])
@pytest.mark.parametrize("lie", LIES)
def test_a_lie_is_an_error_that_says_where_it_is(lie, run):
    program, message = LIES[lie]
    with pytest.raises(ERRORS, match=message):
        run(program, np.ones((2, 4), np.float32))


def test_a_users_kernel_may_give_any_layout():
    transposed = extend.define_op(extend.like_input, extend.FLOAT, name="Flip")(np.transpose)
    x = np.arange(16, dtype=np.float32).reshape(4, 4)
    for run in (eagerly, under_function, in_a_session):
        np.testing.assert_array_equal(run(lambda x: mg.nn.relu(transposed(x)), x), x.T)


def test_a_users_op_cannot_give_a_variable_another_shape():
    @extend.define_op(extend.no_output, extend.HANDLE, effects=extend.Effect.WRITES)
    def shrink(cell):
        cell.assign(cell.read()[:1])

    with mg.eager_mode(), pytest.raises(mg.errors.InvalidArgumentError, match="has the shape"):
        shrink(mg.Variable([1.0, 2.0]).handle)


def test_a_size_of_unknown_rank_in_a_list_does_not_hide_the_others():
    with mg.Graph().as_default():
        n, x = mg.placeholder(mg.int32), mg.placeholder(mg.float32, [None, 6])
        assert mg.reshape(x, [n, 4]).shape.as_list() == [None, 4]
        assert mg.zeros([3, n]).shape.as_list() == [3, None]
