import pytest

import minigraph as mg
from minigraph.testing import evaluate, run_in_graph_and_eager_modes
from minigraph.train import ExponentialMovingAverage


@pytest.mark.parametrize(("num_updates", "expected"), [(None, 12.5), (0, 19), (1000, 12.5)])
@run_in_graph_and_eager_modes
def test_an_average_starts_at_its_variable_and_follows_it(num_updates, expected):
    v, averages = mg.Variable(10.0), ExponentialMovingAverage(0.75, num_updates)
    averages.apply()
    evaluate(mg.global_variables_initializer())
    evaluate(v.assign(20.0))
    evaluate(averages.apply([v]))
    assert evaluate(averages.average(v)) == pytest.approx(expected)
    assert mg.moving_average_variables() == mg.trainable_variables() == [v]
    return averages.average(v)


@run_in_graph_and_eager_modes
def test_variables_to_restore_maps_averages_to_their_variables():
    v, other = mg.Variable(1.0, name="v"), mg.Variable(1.0, False, name="other")
    averages = ExponentialMovingAverage(0.9)
    assert averages.average(v) is None
    assert averages.variables_to_restore() == {"v/ExponentialMovingAverage": v, "other": other}


def test_the_average_of_a_graphs_tensor_starts_at_zero():
    with mg.Graph().as_default(), mg.Session():
        x, averages = mg.constant(8.0), ExponentialMovingAverage(0.75)
        update = averages.apply([x])
        evaluate(mg.global_variables_initializer())
        evaluate(update)
        assert evaluate(averages.average(x)) == 2


@run_in_graph_and_eager_modes
def test_integers_are_refused():
    with pytest.raises(TypeError, match="floating-point"):
        ExponentialMovingAverage(0.9).apply([mg.Variable(1)])
