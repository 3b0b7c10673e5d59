"""A variable that is listed twice takes one step."""

import pytest

import minigraph as mg
from minigraph import train
from minigraph.testing import evaluate, run_in_graph_and_eager_modes


def after(update, variable):
    evaluate(mg.global_variables_initializer())
    evaluate(update)
    return evaluate(variable).tolist()


@run_in_graph_and_eager_modes
def test_minimize_counts_a_variable_once():
    v = mg.Variable(0.0)
    update = train.MomentumOptimizer(0.5, 0.5).minimize(lambda: v * 1, var_list=[v, {"again": v}])
    assert after(update, v) == -0.5


@pytest.mark.parametrize("read", [lambda v: v[0], lambda v: mg.gather(v, [0])])
@run_in_graph_and_eager_modes
def test_a_repeated_pair_is_applied_once(read):
    v = mg.Variable([0.0, 0.0])
    with mg.GradientTape() as tape:
        loss = read(v)
    pairs = zip(tape.gradient(loss, [v, v]), [v, v], strict=True)
    assert after(train.GradientDescentOptimizer(0.5).apply_gradients(pairs), v) == [-0.5, 0]


@run_in_graph_and_eager_modes
def test_different_gradients_make_one_step_with_their_sum():
    v = mg.Variable(0.0)
    update = train.MomentumOptimizer(0.5, 0.9).apply_gradients([(1.0, v), (2.0, v)])
    assert after(update, v) == -1.5


@pytest.mark.parametrize("second", [[0.0, 2.0, 0.0], mg.IndexedSlices([2.0], [1])])
@run_in_graph_and_eager_modes
def test_a_sparse_gradient_joins_the_sum(second):
    v = mg.Variable([0.0, 0.0, 0.0])
    pairs = [(mg.IndexedSlices([1.0, 1.0], [0, 1]), v), (second, v)]
    assert after(train.MomentumOptimizer(1, 0.9).apply_gradients(pairs), v) == [-1, -3, 0]


def test_an_average_moves_once():
    with mg.Graph().as_default(), mg.eager_mode():
        v, averages = mg.Variable(0.0), train.ExponentialMovingAverage(0.5)
        averages.apply([v])
        v.assign(4.0)
        averages.apply([v, v])
        assert float(averages.average(v)) == 2


def test_a_restore_refuses_two_values_for_one_variable(tmp_path):
    with mg.Graph().as_default(), mg.eager_mode():
        a, b = mg.Variable(1.0), mg.Variable(2.0)
        path = train.Saver({"a": a, "same": a, "b": b}).save(None, tmp_path / "model")
        with pytest.raises(ValueError, match="list it once"):
            train.Saver({"a": b, "b": b}).restore(None, path)
        train.Saver({"a": b, "same": b}).restore(None, path)
        assert float(b) == 1
