import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigraph as mg
from minigraph import train
from minigraph.testing import evaluate, run_in_graph_and_eager_modes

START = np.array([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])
GRAD = np.array([[0.5, -1.0], [0.0, 0.0], [2.0, 0.25]])


def descent():
    while True:
        yield 0.1 * GRAD


def momentum(nesterov=False):
    velocity = 0
    while True:
        velocity = 0.9 * velocity + GRAD
        yield 0.1 * (GRAD + 0.9 * velocity if nesterov else velocity)


def adam():
    while True:  # For a constant gradient, the debiased averages are it and its square.
        yield 0.1 * np.sign(GRAD)


def adagrad():
    squares = 0.1
    while True:
        squares = squares + GRAD**2
        yield 0.1 * GRAD / np.sqrt(squares)


def rmsprop(centered=False):
    squares, mean, velocity = 1, 0, 0
    while True:
        squares, mean = 0.9 * squares + 0.1 * GRAD**2, 0.9 * mean + 0.1 * GRAD
        velocity = 0.5 * velocity + 0.1 * GRAD / np.sqrt(squares - centered * mean**2)
        yield velocity


# Each optimizer, and its steps for the gradient GRAD.
RULES = {
    "descent": (lambda: train.GradientDescentOptimizer(0.1), descent),
    "momentum": (lambda: train.MomentumOptimizer(0.1, 0.9), momentum),
    "nesterov": (
        lambda: train.MomentumOptimizer(0.1, 0.9, use_nesterov=True),
        functools.partial(momentum, nesterov=True),
    ),
    "adam": (lambda: train.AdamOptimizer(0.1), adam),
    "adagrad": (lambda: train.AdagradOptimizer(0.1), adagrad),
    "rmsprop": (lambda: train.RMSPropOptimizer(0.1, momentum=0.5), rmsprop),
    "centered": (
        lambda: train.RMSPropOptimizer(0.1, momentum=0.5, centered=True),
        functools.partial(rmsprop, centered=True),
    ),
}


def repeat(step, times=1):
    """Make the step anew each time, as an eager program does, and run it."""
    for number in range(times):
        op = step()
        if number == 0:
            evaluate(mg.global_variables_initializer())
        evaluate(op)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("name", RULES)
@run_in_graph_and_eager_modes
def test_three_steps_follow_the_rule(name, dtype, sparse):
    optimizer, steps = (make() for make in RULES[name])
    v, grad = mg.Variable(START.astype(dtype)), GRAD.astype(dtype)
    if sparse:  # The last row comes in two halves.
        grad = mg.IndexedSlices(np.stack([grad[2] / 2, grad[0], grad[2] / 2]), [2, 0, 2])
    repeat(lambda: optimizer.apply_gradients([(grad, v)]), 3)
    expected = START - sum(next(steps) for _ in range(3))
    assert evaluate(v).dtype == dtype
    assert_allclose(evaluate(v), expected, atol=1e-2 if dtype is np.float16 else 1e-5)
    return v, optimizer.variables()


@pytest.mark.parametrize(("name", "keeps_moving"), [("momentum", False), ("adam", True)])
@run_in_graph_and_eager_modes
def test_only_adam_moves_rows_that_a_sparse_gradient_leaves_out(name, keeps_moving):
    optimizer, v = RULES[name][0](), mg.Variable([0.0, 0.0])
    repeat(lambda: optimizer.apply_gradients([(mg.IndexedSlices([1.0], [0]), v)]))
    before = evaluate(v)[0]
    evaluate(optimizer.apply_gradients([(mg.IndexedSlices([1.0], [1]), v)]))
    assert (evaluate(v)[0] != before) == keeps_moving


@pytest.mark.parametrize(("name", "dtype"), [("momentum", mg.half), ("adam", mg.float32)])
@run_in_graph_and_eager_modes
def test_slots_of_float16_variables_are_wide_where_gradients_are_squared(name, dtype):
    optimizer, v = RULES[name][0](), mg.Variable([1.0], dtype=mg.half)
    repeat(lambda: optimizer.apply_gradients([(mg.zeros_like(v), v)]))
    assert {optimizer.get_slot(v, slot).dtype for slot in optimizer.get_slot_names()} == {dtype}
    assert evaluate(v) == [1]


@run_in_graph_and_eager_modes
def test_minimize_trains_what_the_loss_uses_and_counts_the_step():
    used, unused, fixed = mg.Variable(1.0), mg.Variable(1.0), mg.Variable(2.0, trainable=False)
    optimizer, step = train.AdamOptimizer(0.1), train.get_or_create_global_step()
    repeat(lambda: optimizer.minimize(lambda: used * fixed, step), 2)
    assert_allclose(evaluate([used, unused, fixed, step]), [0.8, 1, 2, 2], 1e-5)
    assert_allclose(evaluate(optimizer._get_beta_accumulators()), [0.9**3, 0.999**3], 1e-6)
    assert optimizer.get_slot(unused, "m") is None and step is train.get_global_step()


@run_in_graph_and_eager_modes
def test_slot_names_ignore_the_scope_in_which_the_step_is_made():
    v, optimizer = mg.Variable(1.0, name="v"), train.MomentumOptimizer(0.1, 0.9)
    with mg.variable_scope("outer"):
        optimizer.minimize(lambda: v * v)
    assert [each.name for each in mg.global_variables()] == ["v:0", "v/Momentum:0"]


def test_one_optimizer_serves_several_graphs_and_eager_mode():
    optimizer, results = train.AdamOptimizer(0.1), []

    @run_in_graph_and_eager_modes
    def run():
        assert optimizer.variables() == [] and optimizer._get_beta_accumulators() == (None, None)
        v = mg.Variable([1.0, 2.0], name="same_name")
        repeat(lambda: optimizer.minimize(lambda: v * v), 3)
        assert len(optimizer.variables()) == 4
        results.append(evaluate(v).tolist())

    run()
    run()
    assert results == results[:1] * 4


@run_in_graph_and_eager_modes
def test_a_constraint_is_applied_after_the_update():
    v = mg.Variable([0.05, 1.0], constraint=mg.constraints.non_neg())
    repeat(lambda: train.GradientDescentOptimizer(0.5).minimize(lambda: v + 0))
    assert evaluate(v).tolist() == [0, 0.5]
    with pytest.raises(ValueError, match="dense gradient"):
        train.GradientDescentOptimizer(0.5).minimize(lambda: mg.gather(v, [0]))


@run_in_graph_and_eager_modes
def test_clipped_gradients_can_be_applied_and_stay_sparse():
    v, table = mg.Variable([0.0]), mg.Variable([0.0, 0.0])
    optimizer = train.GradientDescentOptimizer(1.0)
    pairs = optimizer.compute_gradients(lambda: 3 * v + 4 * mg.gather(table, [1]))
    grads, norm = mg.clip_by_global_norm([grad for grad, _ in pairs], 1.0)
    assert isinstance(grads[1], mg.IndexedSlices)
    repeat(lambda: optimizer.apply_gradients(zip(grads, [v, table], strict=True)))
    assert_allclose(np.hstack(evaluate([v, table, norm])), [-0.6, 0, -0.8, 5], 1e-6)
    assert_allclose(evaluate(mg.clip_by_norm([3.0, 4.0], 1.0)), [0.6, 0.8], 1e-6)
    assert evaluate(mg.clip_by_value([-3.0, 0.5], 0, 1)).tolist() == [0, 0.5]


@run_in_graph_and_eager_modes(config=mg.ConfigProto(allow_soft_placement=True))
def test_variables_go_to_the_servers_in_turn_and_slots_stay_with_them():
    optimizer, averages = train.AdamOptimizer(), train.ExponentialMovingAverage(0.9)
    with mg.device(train.replica_device_setter(ps_tasks=2)):
        variables = [mg.Variable(1.0) for _ in range(3)]
        repeat(lambda: [optimizer.minimize(lambda: mg.add_n(variables)), averages.apply()])
        assert (variables[0] + 1).device == "/job:worker"
    expected = ["/job:ps/task:0", "/job:ps/task:1", "/job:ps/task:0"]
    assert [v.device for v in variables] == expected
    assert [optimizer.get_slot(v, "m").device for v in variables] == expected
    assert [averages.average(v).device for v in variables] == expected
    return variables


@pytest.mark.parametrize(
    ("bad", "kind"),
    [
        (lambda: np.ones(3, np.float32), ValueError),
        (lambda: mg.ones([2], mg.float64), TypeError),
        (lambda: mg.IndexedSlices(mg.ones([2]), [0]), ValueError),
    ],
)
@run_in_graph_and_eager_modes
def test_one_bad_gradient_changes_no_variable(bad, kind):
    good, v = mg.Variable([1.0, 2.0]), mg.Variable([1.0, 2.0], name="culprit")
    evaluate(mg.global_variables_initializer())
    with pytest.raises(kind, match=r"test_optimizers.py:\d+: train.Adam"):
        train.AdamOptimizer().apply_gradients([(mg.ones([2]), good), (bad(), v)])
    assert_array_equal(evaluate([good, v]), [[1, 2], [1, 2]])


@pytest.mark.parametrize("name", RULES)
@run_in_graph_and_eager_modes
def test_an_index_out_of_range_changes_nothing(name):
    optimizer, v = RULES[name][0](), mg.Variable([1.0, 2.0])
    with pytest.raises(mg.errors.InvalidArgumentError, match=r"test_optimizers.py:\d+: repeat"):
        repeat(lambda: optimizer.apply_gradients([(mg.IndexedSlices([1.0, 1.0], [0, 2]), v)]))
    assert evaluate(v).tolist() == [1, 2]


@run_in_graph_and_eager_modes
def test_a_step_counter_that_cannot_count_changes_nothing():
    v, optimizer = mg.Variable(1.0), train.GradientDescentOptimizer(1.0)
    evaluate(v.initializer)
    with mg.Graph().as_default():
        stranger = train.create_global_step()
    with pytest.raises(TypeError, match="global_step is a Variable"):
        optimizer.minimize(lambda: v * v, global_step=0)
    with pytest.raises(ValueError, match="global_step"):
        optimizer.minimize(lambda: v * v, global_step=stranger)
    assert evaluate(v) == 1


@run_in_graph_and_eager_modes
def test_a_loss_without_gradients_is_refused():
    v = mg.Variable(1.0, name="idle")
    with pytest.raises(ValueError, match=r"no variable has a gradient.*idle"):
        train.AdamOptimizer().minimize(lambda: mg.constant(1.0), var_list=[v])


def test_an_eager_loss_tensor_is_refused_with_the_fix():
    with mg.Graph().as_default(), mg.eager_mode():
        v = mg.Variable(1.0)
        with pytest.raises(RuntimeError, match="give the optimizer a function"):
            train.AdamOptimizer().minimize(v * v)
