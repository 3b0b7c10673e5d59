import numpy as np
import pytest

import minigraph as mg
from minigraph import debug

Stopped = mg.errors.InvalidArgumentError


@pytest.fixture(params=["session", "eager", "function"])
def run(request, session):
    """Run `body(x)` under `find_nans`, unless told not to."""

    def in_session(body, value):
        x = mg.placeholder(mg.float32, value.shape)
        y = body(x)
        session.run(mg.global_variables_initializer())
        with debug.find_nans():
            return session.run(y, {x: value})

    def eagerly(body, value):
        with mg.eager_mode(), debug.find_nans():
            body = mg.function(body) if request.param == "function" else body
            return body(mg.constant(value)).numpy()

    way = in_session if request.param == "session" else eagerly
    return lambda body, value: way(body, np.array(value, np.float32))


def test_it_stops_at_the_first_op_even_if_the_result_is_finite(run):
    def body(x):
        logarithm = mg.log(x)
        return mg.exp(logarithm)

    with pytest.raises(Stopped, match=r"(?s)Log.*made an infinity.*logarithm = mg.log"):
        run(body, [1, 0])
    assert run(body, [1, 1]).tolist() == [1, 1]


def test_a_gradient_op_names_the_forward_line(run):
    def body(x):
        with mg.GradientTape() as tape:
            tape.watch(x)
            root = mg.sqrt(x)
        return tape.gradient(root, x)

    with pytest.raises(Stopped, match=r"in the gradient of .*root = mg.sqrt"):
        run(body, 0)


def test_it_sees_into_loops(run):
    def body(x):
        return mg.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, mg.sqrt(y - 1)), (0, x))[1]

    with pytest.raises(Stopped, match=r"Sqrt.*made a NaN"):
        run(body, 2)


def test_a_folded_constant_counts_only_in_the_branch_that_runs(run):
    def body(x):
        return mg.cond(x > 0, lambda: x + mg.log(-1.0), lambda: x)

    assert run(body, -1) == -1
    with pytest.raises(Stopped, match=r"Log.*made a NaN"):
        run(body, 1)
    with pytest.raises(Stopped, match=r"Log.*made an infinity"):
        run(lambda x: x + mg.log(0.0), 1)


def test_a_given_infinity_passes_but_a_given_nan_does_not(run):
    assert run(lambda x: mg.exp(x + np.float32([0, -np.inf])), [0, 0]).tolist() == [1, 0]
    with pytest.raises(Stopped, match="got a NaN"):
        run(mg.tanh, np.nan)


def test_an_update_that_overflows_names_its_variable(run):
    made = []

    def body(x):
        made[:] = made or [mg.Variable(3e38, name="big")]
        with mg.control_dependencies([made[0].assign_add(x, read_value=False)]):
            return mg.identity(x)

    with pytest.raises(Stopped, match="infinity in the variable 'big'"):
        run(body, 3e38)


def test_an_eager_block_inside_it_is_checked_too():
    with pytest.raises(Stopped, match="Log: made a NaN"), debug.find_nans(), mg.eager_mode():
        mg.log(-1.0)


def test_a_gradient_in_an_eager_block_inside_it_names_the_forward_line():
    with debug.find_nans(), mg.eager_mode():
        x = mg.Variable(0.0)
        with mg.GradientTape() as tape:
            root = mg.sqrt(x)
        with pytest.raises(Stopped, match=r"in the gradient of Sqrt.*root = mg.sqrt"):
            tape.gradient(root, x)


def test_runs_before_and_after_the_block_are_not_checked(session):
    x = mg.placeholder(mg.float32, [])
    y = mg.log(x)
    assert np.isnan(session.run(y, {x: -1}))
    with pytest.raises(Stopped), debug.find_nans():
        session.run(y, {x: -1})
    assert np.isnan(session.run(y, {x: -1}))


def test_the_demos_step_passes_with_the_same_bits(demo, traced):
    initializer = mg.global_variables_initializer()
    with mg.Session() as plain, mg.Session() as checked:
        plain.run(initializer)
        checked.run(initializer)
        expected = plain.run(demo.loss, demo.feeds)
        with debug.find_nans():
            assert checked.run(demo.loss, demo.feeds) == expected
    with mg.eager_mode(), debug.find_nans():
        assert np.isfinite(traced[0].python_function(*traced[1]).numpy())
