import copy

import numpy as np
import pytest

import minigraph as mg
from minigraph import train
from minigraph.testing import evaluate, run_in_graph_and_eager_modes

FORMULAS = [  # Of two schedules, in minigraph or in NumPy.
    lambda a, b, lib: 0.1 * a + b * 2,
    lambda a, b, lib: (1 - a) / b - 2 / (b + 1),
    lambda a, b, lib: abs(-a) ** 2 + 2**b,
    lambda a, b, lib: np.float32(3) * a,
    lambda a, b, lib: lib.minimum(a, b) + lib.maximum(2.0, b),
    lambda a, b, lib: lib.add(lib.multiply(a, 3), lib.divide(lib.subtract(a, b), b)),
    lambda a, b, lib: lib.sqrt(a) + lib.exp(a) * lib.log(b) + lib.cos(lib.pow(b, 2)),
]


def two_schedules(step):
    return train.exponential_decay(4.0, step, 1, 0.5), train.linear_warmup(4.0, step, 3, 0.25)


@pytest.mark.parametrize("formula", FORMULAS)
def test_arithmetic_follows_the_step_with_the_same_bits_in_every_mode(formula):
    def rates(wrap):
        step = mg.Variable(0)
        rate = wrap(formula(*two_schedules(step), mg))
        return np.array([(step.load(number), evaluate(rate))[1] for number in range(4)])

    with mg.Graph().as_default(), mg.Session():
        in_a_graph = rates(mg.identity)
    with mg.Graph().as_default(), mg.eager_mode():
        assert rates(lambda rate: rate).tobytes() == in_a_graph.tobytes()
        assert rates(mg.function).tobytes() == in_a_graph.tobytes()
    expected = formula(np.array([4, 2, 1, 0.5]), np.array([1.0, 2, 3, 4]), np)
    np.testing.assert_allclose(in_a_graph, expected, 1e-6)


@pytest.mark.parametrize("wrap", [lambda function: function, mg.function])
def test_an_optimizer_follows_a_formula_and_a_variable_in_it(wrap):
    with mg.Graph().as_default(), mg.eager_mode():
        v, step, scale = mg.Variable(0.0), mg.Variable(0), mg.Variable(1.0, trainable=False)
        falling, rising = two_schedules(step)
        optimizer = train.GradientDescentOptimizer(mg.minimum(x=falling, y=rising) * scale)
        update = wrap(lambda: optimizer.apply_gradients([(-1.0, v)], step))
        for factor in (1, 10, 100):
            scale.assign(factor)
            update()
        assert float(v) == 1 + 20 + 100


def test_a_copied_optimizer_follows_the_same_step():
    with mg.Graph().as_default(), mg.eager_mode():
        v, step = mg.Variable(0.0), mg.Variable(0, trainable=False)
        twin = copy.deepcopy(train.GradientDescentOptimizer(2 * two_schedules(step)[0]))
        step.assign(2)
        twin.apply_gradients([(-1.0, v)])
        assert float(v) == 2


@pytest.mark.parametrize("use", [mg.tanh, lambda rate: mg.constant(2.0) * rate, np.asarray])
def test_an_eager_schedule_is_never_frozen_silently(use):
    with mg.Graph().as_default(), mg.eager_mode():
        rate, _ = two_schedules(mg.Variable(0))
        with pytest.raises(TypeError, match="would freeze an eager schedule"):
            use(rate)


@run_in_graph_and_eager_modes
def test_a_warm_up_starts_at_zero_unless_it_has_no_steps():
    assert evaluate([train.linear_warmup(2.0, 0, steps) for steps in (5, 0)]) == [0, 2]


@run_in_graph_and_eager_modes
def test_a_bad_warm_up_is_refused():
    with pytest.raises(ValueError, match="needs a global_step"):
        train.linear_warmup(1.0, None, 5)
    with pytest.raises(ValueError, match="warmup_steps must be"):
        train.linear_warmup(1.0, 0, -5)
    with pytest.raises(ValueError, match="start_factor must be"):
        train.linear_warmup(1.0, 0, 5, start_factor=2)
    with pytest.raises(TypeError, match="must make a schedule"):
        train.linear_warmup(1.0, 0, 5, then=train.cosine_decay(1.0, 0, 5))
