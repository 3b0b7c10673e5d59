import numpy as np
import pytest

import minigraph as mg
from minigraph import train
from minigraph.testing import evaluate, run_in_graph_and_eager_modes


@pytest.mark.parametrize(
    ("schedule", "expected"),  # At the steps 0, 5, 10 and 15.
    [
        (lambda t: train.exponential_decay(2.0, t, 10, 0.25), [2, 1, 0.5, 0.25]),
        (lambda t: train.exponential_decay(2.0, t, 10, 0.25, staircase=True), [2, 2, 0.5, 0.5]),
        (lambda t: train.natural_exp_decay(1.0, t, 10, 2.0), np.exp([0, -1, -2, -3])),
        (lambda t: train.inverse_time_decay(1.0, t, 10, 2.0), [1, 1 / 2, 1 / 3, 1 / 4]),
        (lambda t: train.polynomial_decay(5.0, t, 10, 1.0, power=2), [5, 2, 1, 1]),
        (lambda t: train.polynomial_decay(5.0, t, 10, 1.0, cycle=True), [5, 3, 1, 2]),
        (lambda t: train.cosine_decay(1.0, t, 10, alpha=0.2), [1, 0.6, 0.2, 0.2]),
        (lambda t: train.piecewise_constant(t, [5, 10], [3.0, 2.0, 1.0]), [3, 3, 2, 1]),
    ],
)
@run_in_graph_and_eager_modes
def test_a_schedule_follows_the_step(schedule, expected):
    step = train.create_global_step()
    rate, rates = schedule(step), []
    for number in (0, 5, 10, 15):
        step.load(number)
        rates.append(evaluate(rate))
    np.testing.assert_allclose(rates, expected, 1e-6)
    return rates


@run_in_graph_and_eager_modes
def test_an_optimizer_reads_the_schedule_before_it_counts_the_step():
    v, step = mg.Variable(0.0), train.create_global_step()
    optimizer = train.GradientDescentOptimizer(train.exponential_decay(1.0, step, 1, 0.5))
    evaluate(mg.global_variables_initializer())
    for _ in range(3):
        evaluate(optimizer.apply_gradients([(1.0, v)], step))
    assert evaluate([v, step]) == [-1.75, 3]


@run_in_graph_and_eager_modes
def test_misuse_is_refused():
    step = train.create_global_step()
    with pytest.raises(ValueError, match="exists"):
        train.create_global_step()
    with pytest.raises(ValueError, match="needs a global_step"):
        train.cosine_decay(1.0, None, 10)
    with pytest.raises(ValueError, match="need 2 values"):
        train.piecewise_constant(step, [1], [1.0])
