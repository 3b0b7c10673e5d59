"""Departures from TensorFlow that `docs/departures.md` lists, and that no other test pins."""

import numpy as np
import pytest

import minigraph as mg
from minigraph.testing import evaluate, run_in_graph_and_eager_modes


@run_in_graph_and_eager_modes
def test_a_rule_raises_the_same_errors_in_both_modes():
    with pytest.raises(ValueError, match="do not broadcast"):
        mg.ones([2]) + mg.ones([3])
    with pytest.raises(TypeError, match="cannot mix"):
        mg.ones([2]) + mg.ones([2], mg.float64)


@run_in_graph_and_eager_modes
def test_cond_takes_a_python_bool_and_gives_no_value_for_an_op():
    assert evaluate(mg.cond(True, lambda: (1, mg.no_op()), lambda: (2, mg.no_op()))) == (1, None)


def test_setting_the_seed_restarts_the_streams_of_an_open_session():
    with mg.Graph().as_default(), mg.Session() as session:
        noise, draws = mg.random_normal([]), []
        for _ in range(2):
            mg.set_random_seed(1)
            draws.append(session.run(noise))
        assert draws[0] == draws[1] != session.run(noise)


def test_names_that_differ_in_case_are_different():
    with mg.Graph().as_default():
        assert [mg.constant(0, name=name).name for name in "wW"] == ["w:0", "W:0"]


def test_an_axis_must_be_known_when_the_op_is_made():
    with mg.Graph().as_default():
        assert mg.reduce_sum(mg.ones([2, 3]), mg.constant(1)).shape == [2]
        with pytest.raises(TypeError, match="known now"):
            mg.reduce_sum(mg.ones([2, 3]), mg.placeholder(mg.int32, []))


@pytest.mark.parametrize(
    "call",
    [
        lambda: mg.gather_nd([[1]], [[0]], batch_dims=1),
        lambda: mg.boolean_mask([[1]], [True], axis=1),
        lambda: mg.transpose([[1]], conjugate=True),
        lambda: mg.Session("grpc://127.0.0.1:2222"),
        lambda: mg.Session().run([], options=1),
        lambda: mg.resource_variable_ops.var_handle_op(mg.int32, [], shared_name="v"),
    ],
)
def test_an_unsupported_argument_is_refused(call):
    with mg.Graph().as_default(), pytest.raises(NotImplementedError, match="is not supported"):
        call()


@pytest.mark.parametrize(("dtype", "result"), [("uint8", "float32"), ("int64", "float64")])
@run_in_graph_and_eager_modes
def test_integer_division_gives_the_float_that_tensorflow_gives(dtype, result):
    half = evaluate(mg.constant(1, dtype) / 2)
    assert (half, half.dtype) == (0.5, result)


def test_a_loop_computes_all_its_variables():
    with mg.Graph().as_default(), mg.Session() as session:
        calls = mg.Variable(0)
        turns, _ = mg.while_loop(
            lambda i, _: i < 3, lambda i, _: (i + 1, calls.assign_add(1)), (0, 0)
        )
        session.run(calls.initializer)
        assert session.run([turns, calls]) == [3, 3]


@run_in_graph_and_eager_modes
def test_a_nan_wins_a_maximum_and_a_constant_keeps_its_fractions():
    assert evaluate(mg.argmax([1.0, np.nan, 3.0])) == 1
    with pytest.raises(TypeError, match="int32 cannot hold"):
        mg.constant(np.array([1.5]), mg.int32)


def slope(function, values):
    return mg.grad(function)(mg.constant(values, mg.float32))


@pytest.mark.parametrize(
    ("compute", "expected"),
    [
        (lambda: slope(lambda x: mg.where(x > 0, mg.log(x), 0.0), 0), 0),
        (lambda: slope(lambda x: mg.exp(mg.log(x)), 0), 0),
        (lambda: mg.reduce_min(mg.nn.dropout(mg.fill([64], np.inf), 0.5, seed=0)), 0),
        (lambda: mg.losses.compute_weighted_loss([1, np.nan], [1, 0]), 1),
        (lambda: mg.nn.softmax_cross_entropy_with_logits_v2([0, 1.0], [-np.inf, 0]), 0),
        (lambda: slope(lambda x: mg.reduce_max(x) * np.inf, [0, 1]), [0, np.inf]),
        (lambda: slope(mg.reduce_max, [np.nan, 1]), [1, 0]),
        (lambda: slope(mg.norm, [0]), [0]),
        (lambda: mg.norm(mg.zeros([0]), np.inf), 0),
        (lambda: mg.clip_by_norm([2.0], np.inf), [2]),
        (lambda: mg.nn.softsign(np.inf), 1),
        (lambda: mg.range(-(2**31), 2**31 - 1, 2**31 - 1), [-(2**31), -1, 2**31 - 2]),
        (lambda: mg.reduce_mean([2**31 - 1] * 2), 2**31 - 1),
        (lambda: mg.norm([3 * 2.0**100, 4 * 2.0**100]), 5 * 2.0**100),
        (lambda: mg.nn.l2_normalize([2.0**100]), [1]),
        (lambda: mg.cumsum([2.0**24, 1, 1])[-1], 2**24 + 2),
    ],
)
@run_in_graph_and_eager_modes
def test_a_number_at_the_edge_has_its_right_value(compute, expected):
    np.testing.assert_array_equal(evaluate(compute()), expected)


@run_in_graph_and_eager_modes
def test_padding_and_empty_batches_leave_no_trace():
    seen, norm = [], mg.layers.BatchNormalization()
    cell = mg.rnn.BasicRNNCell(1, lambda x: seen.append(x) or x)
    mg.nn.static_rnn(cell, [mg.constant([[np.nan]])], dtype=mg.float32, sequence_length=[0])
    norm(mg.zeros([0, 1]), training=True)
    evaluate(mg.global_variables_initializer())
    evaluate(norm.updates)
    assert evaluate([seen[0][0, 0], norm.moving_variance[0]]) == [0, 1]


@run_in_graph_and_eager_modes
def test_a_metric_adds_up_in_float64_and_answers_in_float32():
    metric = mg.metrics.Mean()
    assert (metric.total.dtype.base_dtype, metric.result().dtype) == (mg.float64, mg.float32)
