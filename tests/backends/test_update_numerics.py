"""The updates neither overflow nor cancel on the way to a result that fits, on either back end."""

import numpy as np
import pytest

import minigraph as mg
from minigraph.ops.handles import moving_average_op

pytestmark = pytest.mark.parametrize("backend", ["numpy", "numba"], indirect=True)


def train(optimizer, grads, dtype=np.float32, sparse=False):
    """Return the values of a variable that starts at zero, after each step."""
    grads = np.array(grads, dtype).reshape(len(grads), -1)
    with mg.Graph().as_default(), mg.eager_mode():
        variable, history = mg.Variable(np.zeros_like(grads[0])), []
        for grad in grads:
            given = mg.IndexedSlices(grad, np.arange(len(grad))) if sparse else grad
            optimizer.apply_gradients([(given, variable)])
            history.append(variable.numpy())
    return np.array(history)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_centered_rms_prop_takes_bounded_steps_down_a_steady_gradient(dtype, sparse):
    optimizer = mg.train.RMSPropOptimizer(1e-4, decay=0.5, centered=True)
    history = train(optimizer, [np.geomspace(1, 3e4, 50)] * 80, dtype, sparse)
    steps = -np.diff(history.astype(np.float64), axis=0)
    rounding = np.finfo(np.promote_types(dtype, np.float32)).eps
    assert ((steps >= 0) & (steps < 1.1e-4 / np.sqrt(rounding))).all()


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda: mg.train.AdamOptimizer(0.1),
        lambda: mg.train.RMSPropOptimizer(0.1, 0.99),
        lambda: mg.train.RMSPropOptimizer(0.1, 0.99, centered=True),
    ],
)
def test_a_square_may_overflow_if_its_share_of_the_average_does_not(make, sparse):
    grads = [1e20, -1e20, 1.0]
    right = train(make(), grads, np.float64)
    np.testing.assert_allclose(train(make(), grads, sparse=sparse), right, 1e-3, 1e-6)


@pytest.mark.parametrize(
    "make",
    [
        lambda: mg.train.AdamOptimizer(100.0),
        lambda: mg.train.AdagradOptimizer(100.0),
        lambda: mg.train.RMSPropOptimizer(100.0),
        lambda: mg.train.RMSPropOptimizer(100.0, centered=True),
    ],
)
def test_a_slot_that_overflows_gives_no_nan(make):
    assert np.isfinite(train(make(), [3e38, -3e38, 3e38, 1.0])).all()


def test_a_decay_of_zero_forgets_even_an_infinite_slot():
    history = train(mg.train.AdamOptimizer(0.5, 0.0, 0.0), [1e30, 1.0])
    np.testing.assert_allclose(history[1] - history[0], -0.5)


def test_a_rate_of_zero_moves_nothing():
    for optimizer in (
        mg.train.GradientDescentOptimizer(0.0),
        mg.train.MomentumOptimizer(0.0, 0.9),
        mg.train.AdamOptimizer(0.0),
        mg.train.AdagradOptimizer(0.0),
        mg.train.RMSPropOptimizer(0.0),
    ):
        assert not train(optimizer, [np.inf, 1.0]).any()


def test_a_rate_too_small_for_float16_still_counts():
    for optimizer in mg.train.GradientDescentOptimizer(1e-8), mg.train.MomentumOptimizer(1e-8, 0.9):
        np.testing.assert_allclose(train(optimizer, [5e4], np.float16), -5e-4, 1e-3)


@pytest.mark.parametrize(
    ("dtype", "average", "value", "decay", "expected"),
    [
        (np.float16, 6e4, -6e4, 0.75, 3e4),
        (np.float16, 0, 6e4, 1 - 1e-8, 6e-4),
        (np.float32, 3e38, -3e38, 0.75, 1.5e38),
        (np.float32, 0, 1, 0.99999, 1e-5),
        (np.float32, 1e10, 1, 0, 1),
        (np.float32, 1e10, 1, 1e-10, 2),
        (np.float32, np.inf, 1, 0, 1),
        (np.float32, np.inf, 1, 0.9, np.inf),
        (np.float32, 1, np.inf, 1, 1),
        (np.float64, -1e308, 1e308, 0.75, -5e307),
    ],
)
@pytest.mark.parametrize("shape", [(), (2,)])
def test_a_moving_average_is_a_weighted_sum(shape, dtype, average, value, decay, expected):
    with mg.Graph().as_default(), mg.eager_mode():
        variable = mg.Variable(np.full(shape, average, dtype))
        moving_average_op(variable.handle, np.full(shape, value, dtype), decay, True)
        np.testing.assert_allclose(variable.numpy(), dtype(expected), 2 * np.finfo(dtype).eps)
