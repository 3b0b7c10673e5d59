"""Right answers where the plain formula masks by multiplying, overflows, drifts, or has no input.

`test_edge_values.py` sweeps single ops. These are whole functions, long sums, and exact values.
"""

from unittest.mock import Mock

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import minigraph as mg
from minigraph import nn, train
from minigraph.ops.reductions import same_dtype_mean
from minigraph.testing import evaluate, run_in_graph_and_eager_modes

FLOATS = [np.float16, np.float32, np.float64]


def slope(function, values, dtype=np.float32):
    return evaluate(mg.grad(lambda x: mg.reduce_sum(function(x)))(mg.constant(values, dtype)))


# Zero times infinity


@pytest.mark.parametrize(
    ("function", "at_four"),
    [
        (mg.sqrt, 1 / 4),
        (mg.rsqrt, -1 / 16),
        (mg.log, 1 / 4),
        (mg.reciprocal, -1 / 16),
        (lambda x: 8 / x, -1 / 2),
        (lambda x: x**-0.5, -1 / 16),
        (lambda x: x * mg.log(x), np.log(4) + 1),
        (lambda x: mg.tanh(mg.log(x)), 16 / 289),
        (lambda x: mg.exp(400 - 100 * x), -100),
    ],
)
@run_in_graph_and_eager_modes
def test_what_where_does_not_choose_has_no_slope_in_either_direction(function, at_four):
    def guarded(x):
        return mg.where(x > 0, function(x), mg.zeros_like(x))

    x = mg.constant([-2.0, 0, 4])
    assert_allclose(slope(guarded, [-2, 0, 4]), [0, 0, at_four], 1e-5)
    assert_allclose(evaluate(mg.jvp(guarded, [x], [mg.ones([3])])[1]), [0, 0, at_four], 1e-5)
    assert_array_equal(slope(mg.grad(lambda x: mg.reduce_sum(guarded(x))), [-2, 0, 4])[:2], 0)


@pytest.mark.parametrize("dtype", FLOATS)
@run_in_graph_and_eager_modes
def test_elements_that_are_dropped_get_nothing_of_an_infinite_gradient(dtype):
    def pool(x):
        return nn.max_pool(mg.reshape(x, [1, 1, 3, 1]), [1, 3], 1, "VALID")

    for function, expected in [
        (nn.relu, [0, inf, 0]),
        (nn.relu6, [0, inf, 0]),
        (pool, [0, inf, 0]),
        (mg.reduce_max, [0, inf, 0]),
        (mg.reduce_min, [inf, 0, 0]),
    ]:
        assert_array_equal(slope(lambda x, f=function: f(x) * inf, [-3, 1, 0], dtype), expected)


@run_in_graph_and_eager_modes
def test_a_nan_gets_no_gradient_from_relu_and_all_of_it_from_a_maximum():
    assert_array_equal(slope(nn.relu, [nan, 1]), [0, 1])
    assert_array_equal(slope(mg.reduce_max, [nan, 1]), [1, 0])


@run_in_graph_and_eager_modes
def test_a_gradient_that_is_nan_is_not_hidden_by_a_slope_of_zero():
    assert np.isnan(slope(lambda x: mg.log(mg.exp(x)), [-200.0])).all()


@run_in_graph_and_eager_modes
def test_dropout_drops_infinities_and_their_gradients():
    assert set(evaluate(nn.dropout(mg.fill([64], inf), 0.5, seed=1))) == {0, inf}
    assert set(slope(lambda x: nn.dropout(x, 0.5, seed=1) * inf, np.ones(64))) == {0, inf}


@pytest.mark.parametrize(
    "name",
    [
        "mean_squared_error",
        "absolute_difference",
        "huber_loss",
        "log_loss",
        "hinge_loss",
        "sigmoid_cross_entropy",
        "softmax_cross_entropy",
    ],
)
@pytest.mark.parametrize("missing", [nan, inf])
@run_in_graph_and_eager_modes
def test_an_example_with_the_weight_zero_does_not_count(name, missing):
    weights = [1, 0] if name.startswith("softmax") else [[1], [0]]

    def results(label, prediction):
        def loss(x):
            return getattr(mg.losses, name)([[1, 0], [label, label]], x, weights)

        return evaluate(mg.value_and_grad(loss)(mg.constant([[0.3, 0.6], [prediction, 0.5]])))

    for found in results(missing, 0.5), results(0.5, missing):
        for part, expected in zip(found, results(0.5, 0.5), strict=True):
            assert_array_equal(part, expected)


@run_in_graph_and_eager_modes
def test_a_class_that_is_impossible_and_false_costs_nothing():
    def softmax(x):
        return nn.softmax_cross_entropy_with_logits_v2([[0, 1.0, 0]], x)

    assert_allclose(evaluate(softmax([[-inf, 0, 0]])), [np.log(2)], 1e-6)
    assert_array_equal(slope(softmax, [[-inf, 0, 0]]), [[0, -0.5, 0.5]])
    given = {"labels": [0.0, 1, 1], "logits": [-inf, inf, -inf]}
    assert_array_equal(evaluate(nn.sigmoid_cross_entropy_with_logits(**given)), [0, 0, inf])
    for weight, last in [(2, inf), (0, 0)]:
        found = nn.weighted_cross_entropy_with_logits(**given, pos_weight=weight)
        assert_array_equal(evaluate(found), [0, 0, last])
    assert evaluate(mg.losses.log_loss([0, 1], [0, 1], epsilon=0)) == 0


@pytest.mark.parametrize("dtype", FLOATS)
@run_in_graph_and_eager_modes
def test_sequence_losses_leave_out_padding(dtype):
    logits = mg.constant([[[0, 0], [nan, 0]], [[-inf, 0], [-inf, 0]]], dtype)
    targets, weights = np.zeros((2, 2), np.int32), np.array([[1, 0], [0, 0]], dtype)
    assert_allclose(evaluate(mg.rnn.sequence_loss(logits, targets, weights)), np.log(2), 1e-3)
    steps = mg.unstack(logits, axis=1), list(targets.T), list(weights.T)
    assert_allclose(evaluate(mg.rnn.sequence_loss_by_example(*steps)), [np.log(2), 0], 1e-3)


@pytest.mark.parametrize("run", ["dynamic", "static", "bidirectional"])
@run_in_graph_and_eager_modes
def test_padding_reaches_no_gradient_of_a_recurrent_net(run):
    cell = mg.rnn.LSTMCell(2)

    def gradients(padding):
        x = mg.constant([[[1], [padding], [padding]], [[2], [3], [padding]]], mg.float32)
        options = {"sequence_length": [1, 2], "dtype": mg.float32}
        with mg.GradientTape() as tape:
            if run == "static":
                results = nn.static_rnn(cell, mg.unstack(x, axis=1), **options)
            elif run == "dynamic":
                results = nn.dynamic_rnn(cell, x, **options)
            else:
                results = nn.bidirectional_dynamic_rnn(cell, cell, x, **options)
        return tape.gradient(mg.nest.flatten(results), cell.trainable_variables)

    found = [gradients(padding) for padding in (0, nan, inf)]
    evaluate(mg.global_variables_initializer())
    assert len({kernel.tobytes() + bias.tobytes() for kernel, bias in evaluate(found)}) == 1


# Overflow, underflow and cancellation


@pytest.mark.parametrize(
    ("bounds", "dtype"),
    [
        ((2**31 - 1, -(2**31), -(2**30)), np.int32),
        ((-128, 127, 1), np.int8),
        ((-(2**63), 2**63 - 1, 2**62), np.int64),
        ((0, 2**60 + 1, 2**59), np.int64),
        ((-49152, 49152, 16384), np.float16),
        ((-3 * 2.0**126, 3 * 2.0**126, 2.0**126), np.float32),
        ((-3 * 2.0**1022, 3 * 2.0**1022, 2.0**1022), np.float64),
    ],
)
@run_in_graph_and_eager_modes
def test_a_range_may_be_wider_than_its_dtype(bounds, dtype):
    found = evaluate(mg.range(*map(dtype, bounds)))
    assert found.dtype == dtype
    assert found.tolist() == list(range(*map(int, bounds)))


@pytest.mark.parametrize("dtype", FLOATS)
@run_in_graph_and_eager_modes
def test_the_largest_floats_have_a_mean_a_sum_and_points_between_them(dtype):
    top = np.finfo(dtype).max
    assert evaluate(mg.reduce_mean(np.full(4, top))) == top
    assert evaluate(mg.reduce_sum(np.array([top, top, -top]))) == top
    assert_array_equal(evaluate(mg.linspace(-top, top, 3)), [-top, 0, top])


@pytest.mark.parametrize("row", [[2**63 - 1] * 3, [-(2**63)] * 3, [-(2**63), 1, 0], [-1, 0, 0]])
@run_in_graph_and_eager_modes
def test_tensorflows_mean_of_int64_is_exact_and_cut_towards_zero(row):
    expected = abs(sum(row)) // 3 * (1 if sum(row) > 0 else -1)
    assert evaluate(same_dtype_mean(np.array(row, np.int64))) == expected


@pytest.mark.parametrize("power", [0.6, -0.6])
@pytest.mark.parametrize("dtype", FLOATS)
@run_in_graph_and_eager_modes
def test_a_length_fits_where_its_square_does_not(dtype, power):
    unit = 2.0 ** round(np.finfo(dtype).maxexp * power)
    x, close = np.array([3 * unit, 4 * unit], dtype), 4 * np.finfo(dtype).eps
    for found, expected in [
        (mg.norm(x), 5 * unit),
        (mg.norm(x, 3), 91 ** (1 / 3) * unit),
        (mg.global_norm([x[0], x[1]]), 5 * unit),
        (nn.l2_normalize(x, epsilon=0), [0.6, 0.8]),
        (mg.clip_by_norm(x, 2.5 * unit), x / 2),
        (mg.clip_by_global_norm([x], 2.5 * unit)[0][0], x / 2),
    ]:
        assert found.dtype == mg.as_dtype(dtype)
        assert_allclose(evaluate(found), expected, close)
    assert_allclose(slope(mg.norm, x, dtype), [0.6, 0.8], close)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@run_in_graph_and_eager_modes
def test_a_vector_can_be_shortened_though_its_length_does_not_fit(dtype):
    x = np.full(4, np.finfo(dtype).max)
    for found in nn.l2_normalize(x), mg.clip_by_norm(x, 1), mg.clip_by_global_norm([x], 1)[0][0]:
        assert_allclose(evaluate(found), 0.5, 1e-3)


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        ([1e-200, 1e-200, 1e150], [1e-50, 1e-50, 0]),
        ([1e200, 1e200, 1e-300], [1e-100, 1e-100, inf]),
        ([0, 1e200, 1e200, 1e-300], [1e100, 0, 0, 0]),
        ([-inf, 2, 3], [6, -inf, -inf]),
        ([1.4, 1.4, 1 / 1.96] * 2000, [1 / 1.4, 1 / 1.4, 1.96] * 2000),
    ],
)
@run_in_graph_and_eager_modes
def test_the_slope_of_a_product_is_that_of_the_other_factors(x, expected):
    assert_allclose(slope(mg.reduce_prod, x, np.float64), expected, 1e-10)


@run_in_graph_and_eager_modes
def test_large_numbers_do_not_cancel_in_a_slope_or_a_loss():
    assert_array_equal(slope(mg.reduce_logsumexp, [1e10, 1e10]), [0.5, 0.5])
    assert_allclose(slope(nn.softsign, [1e9]), [1e-18], 1e-6)
    assert_allclose(evaluate(nn.weighted_cross_entropy_with_logits([1.0], [-1e9], 1e-9)), 1, 1e-6)


@run_in_graph_and_eager_modes
def test_float16_holds_results_whose_parts_it_cannot():
    half, many = np.float16, np.ones(2**17, np.float16)
    rate = mg.train.exponential_decay(half(1), 200_000, 100_000, 0.5)
    for found, expected in [
        (nn.l2_loss(half([300])), 45_000),
        (mg.contrib.layers.l1_regularizer(0.25)(many), 2**15),
        (mg.add_n([half(2048), half(1), half(1)]), 2050),
        (nn.batch_normalization(half([4e4]), half([-4e4]), half([1e4]), None, None, 0), 800),
        (nn.batch_normalization(half([0]), half([0]), half([0]), None, None, 1e-12), 0),
        (rate() if callable(rate) else rate, 0.25),
    ]:
        assert found.dtype is mg.float16
        assert_allclose(evaluate(found), expected, 1e-3)
    assert_array_equal(slope(lambda x: mg.reduce_max(x) * 1024, many, half), 2**-7)


# Drift


@pytest.mark.parametrize(("dtype", "count"), [(np.float16, 10_001), (np.float32, 300_001)])
@run_in_graph_and_eager_modes
def test_long_sums_do_not_drift(dtype, count):
    x, first = mg.fill([count, 2], dtype(0.7)), mg.zeros([count], mg.int32)

    def pulled_back(function, shape):
        return mg.vjp(function, mg.zeros(shape, dtype))[1](x)[0]

    sums = [
        mg.reduce_sum(x, 0),
        mg.reduce_mean(x, 0) * count,
        mg.cumsum(x)[-1],
        mg.einsum("ij->j", x),
        mg.unsorted_segment_sum(x, first, 1),
        mg.exp(mg.cast(mg.reduce_logsumexp(x, 0), mg.float64) - 0.7) * 0.7,
        pulled_back(lambda bias: x + bias, [2]),
        pulled_back(lambda bias: x + bias, [1, 2]),
        pulled_back(lambda row: mg.tile(row, [count, 1]), [1, 2]),
        pulled_back(lambda row: mg.gather_nd(row, first[:, None]), [1, 2]),
        pulled_back(lambda column: mg.transpose(mg.gather(column, first, axis=1)), [2, 1]),
    ]
    for found in evaluate(sums):
        assert_allclose(found, count * float(dtype(0.7)), 8 * np.finfo(dtype).eps)


@run_in_graph_and_eager_modes
def test_statistics_far_from_zero_keep_their_spread():
    x = np.random.default_rng(0).normal(-3e3, 0.05, (101, 37, 29, 3)).astype(np.float32)
    ones, axes = np.ones(3, np.float32), (0, 1, 2)
    for mean, variance in [
        nn.moments(x, axes),
        nn.fused_batch_norm(x, ones, ones)[1:],
        nn.fused_batch_norm(x.transpose(0, 3, 1, 2), ones, ones, data_format="NCHW")[1:],
    ]:
        assert_allclose(evaluate(mean), x.mean(axes, np.float64), 3e-7)
        assert_allclose(evaluate(variance), x.var(axes, np.float64), 1e-3)


@run_in_graph_and_eager_modes
def test_a_metric_keeps_counting_and_skips_what_has_no_weight():
    metric = mg.metrics.Mean()
    evaluate(mg.local_variables_initializer())
    evaluate(metric.update_state([0, nan], [2**24, 0]))
    for _ in range(4):
        result = evaluate(metric.update_state(1))
    assert (result, evaluate(metric.count)) == (np.float32(4 / (2**24 + 4)), 2**24 + 4)


# Empty, zero and infinite inputs


@pytest.mark.parametrize("options", [{}, {"fused": False}, {"renorm": True}])
@pytest.mark.parametrize("flag", [bool, mg.constant])
@run_in_graph_and_eager_modes
def test_an_empty_batch_teaches_batch_norm_nothing(flag, options):
    layer = mg.layers.BatchNormalization(moving_mean_initializer="ones", **options)
    x = mg.placeholder_with_default(np.zeros((0, 2, 2, 3), np.float32), [None, 2, 2, 3])
    with mg.GradientTape() as tape:
        y = layer(x, training=flag(True))
    grads = tape.gradient(y, layer.trainable_variables)
    evaluate(mg.global_variables_initializer())
    evaluate(layer.updates)
    assert_array_equal(evaluate(grads), 0)
    assert_array_equal(evaluate([layer.moving_mean, layer.moving_variance]), 1)
    assert not any(evaluate(v).any() for v in layer.variables if "renorm" in v.name)


@run_in_graph_and_eager_modes
def test_the_batch_norm_functions_take_an_empty_batch():
    x, twos = np.zeros((0, 1, 1, 2), np.float32), np.full(2, 2, np.float32)
    assert_array_equal(evaluate(nn.batch_norm(x, *[twos] * 4, axis=3, training=True)[1:]), 2)
    assert_array_equal(evaluate(nn.fused_batch_norm(x, twos, twos)[1:]), nan)


@pytest.mark.parametrize("order", [1, 2, 3, 1.5, inf])
@run_in_graph_and_eager_modes
def test_a_norm_is_flat_at_the_origin_and_zero_for_no_elements(order):
    assert_allclose(slope(lambda x: mg.norm(x, order, 1), [[0, 0], [0, -2]]), [[0, 0], [0, -1]])
    assert evaluate(mg.norm(mg.zeros([0]), order)) == 0


@pytest.mark.parametrize(
    "clip", [mg.clip_by_norm, lambda x, limit: mg.clip_by_global_norm([x], limit)[0][0]]
)
@run_in_graph_and_eager_modes
def test_a_limit_and_a_length_may_be_zero_and_a_limit_infinite(clip):
    for x, limit, expected in [([1, 2], inf, [1, 2]), ([1, 2], 0, 0), ([0, 0], 0, 0)]:
        assert_array_equal(evaluate(clip(np.float32(x), limit)), expected)
    assert_array_equal(slope(lambda x: clip(x, inf), [1, 2]), 1)
    assert_array_equal(slope(lambda x: clip(x, 1), [0, 0]), 1)


@run_in_graph_and_eager_modes
def test_infinite_inputs_have_their_limits():
    assert evaluate(mg.losses.huber_loss([0], [4], delta=inf)) == 8
    for gated in nn.gelu, nn.silu, lambda x: nn.gelu(x, True):
        assert_array_equal(
            slope(lambda x, f=gated: 8 * f(x), [-inf, -3e38, 3e38, inf]), [0, 0, 8, 8]
        )
        assert_array_equal(slope(mg.vmap(mg.grad(gated)), [-inf, -3e38, 3e38, inf]), 0)
    assert_array_equal(evaluate(nn.softsign([-inf, inf])), [-1, 1])
    paths = slope(lambda x: mg.reduce_logsumexp(mg.reduce_logsumexp(x, 1)), [[-inf] * 2, [0, 0]])
    assert_array_equal(paths, [[0, 0], [0.5, 0.5]])


@run_in_graph_and_eager_modes
def test_div_no_nan_takes_python_numbers():
    x = mg.constant(1.0, mg.float64)
    found = [mg.div_no_nan(*pair) for pair in [(x, 0.0), (x, 2.0**-200), (3, x), (1.0, 0)]]
    assert evaluate(found) == [0, 2.0**200, 3, 0]


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32, np.int64])
@run_in_graph_and_eager_modes
def test_a_mean_of_integers_or_booleans_keeps_its_fraction(dtype):
    means = evaluate(mg.reduce_mean(np.array([[1, 0, 0, 0], [1, 1, 0, 0]], dtype), 1))
    assert (means.tolist(), means.dtype) == ([0.25, 0.5], np.float64)


@pytest.mark.parametrize(
    "layer", ["LayerNormalization", "GroupNormalization", "BatchNormalization"]
)
@pytest.mark.parametrize("backend", ["numpy", "numba"], indirect=True)
def test_a_normalization_and_its_gradient_scale_with_huge_inputs(layer):
    x = np.random.default_rng(0).normal(size=(3, 2, 32)).astype(np.float32)
    with mg.eager_mode():
        normalize = getattr(mg.layers, layer)(epsilon=0)
        (y, back), (huge_y, huge_back) = (
            mg.vjp(lambda x: normalize(x, training=True), x * size) for size in (1, 2.0**80)
        )
        assert_allclose(huge_y, y, atol=1e-5)
        assert_allclose(huge_back(x[::-1])[0] * 2.0**80, back(x[::-1])[0], atol=1e-4)


@pytest.mark.parametrize("x", [[0, 0, 0], [0, 0, 2], [1e-5, 3e4, 7]])
def test_the_higher_derivatives_of_a_product_are_products(x):
    with mg.eager_mode():
        hessian, (a, b, c) = mg.hessian(mg.reduce_prod), x
        assert_allclose(hessian(np.float32(x)), [[0, c, b], [c, 0, a], [b, a, 0]], 1e-6)
        assert mg.jacobian(hessian)(np.float32(x)).numpy()[0, 1, 2] == 1


# Floor division

PAIRS = [(1, 0.1), (-1, 0.1), (1, -0.1), (6, 0.2), (0.3, 0.1), (7, 2), (-6, 2), (-1, inf), (1, 0)]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "backend", ["numpy", pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True
)
@run_in_graph_and_eager_modes
def test_floor_division_goes_with_the_remainder(dtype):
    x, y = np.array(PAIRS, dtype).T
    with np.errstate(all="ignore"):
        expected = x // y
    for found in mg.constant(x) // y, x // mg.constant(y), mg.floordiv(x, y):
        assert_array_equal(evaluate(found), expected)
    assert evaluate(1 // mg.constant(y[0])) == expected[0]
    assert_array_equal(slope(lambda y: x % y, y, dtype), -expected)


# Sparse gradients that name a row several times


def repeating():
    """It stands for `[[3, 0], [0, 0], [0, 4]]`."""
    rows = mg.constant([[0.0, 5], [3, 0], [0, -2], [0, 1]])
    return mg.IndexedSlices(rows, mg.constant([2, 0, 2, 2]), mg.constant([3, 2]))


@pytest.mark.parametrize(
    "clip",
    [
        lambda t: mg.clip_by_norm(t, 1),
        lambda t: mg.clip_by_norm(t, 3.5, [1]),
        lambda t: mg.clip_by_value(t, -1, 2),
        lambda t: mg.clip_by_global_norm([t, None, mg.constant([12.0])], 6.5)[0][0],
    ],
)
@run_in_graph_and_eager_modes
def test_a_sparse_gradient_is_clipped_as_its_dense_form_is(clip):
    sparse, dense = clip(repeating()), clip(mg.convert_to_tensor(repeating()))
    assert isinstance(sparse, mg.IndexedSlices)
    assert_allclose(evaluate(mg.convert_to_tensor(sparse)), evaluate(dense), 1e-6)
    assert evaluate(mg.global_norm([repeating()])) == 5


# Python's floats, which have the digits of float64


@run_in_graph_and_eager_modes
def test_a_python_float_reaches_float64_whole():
    zero, pair = mg.constant(0, mg.float64), mg.ones([2, 1], mg.float64)
    attended = nn.scaled_dot_product_attention(pair, pair, [[1], [0]], [[0.1, 0.0]])
    for found, expected in [
        (mg.cast(0.1, mg.float64), 0.1),
        (mg.cast([[1, 0.1, 1e300]], mg.float64), [[1, 0.1, 1e300]]),
        (mg.cast([0.99999999, 2.0**24 + 1], mg.int32), [0, 2**24 + 1]),
        (mg.range(zero, 0.25, 0.1), [0, 0.1, 0.2]),
        (mg.clip_by_global_norm([zero + 1], 0.1, use_norm=0.3)[0][0], 1 / 3),
        (mg.grad(lambda x: mg.losses.mean_squared_error([0.1] * 3, x))(np.zeros(3)), -0.2 / 3),
        (attended[0, 0], 1 / (1 + np.exp(-0.1))),
    ]:
        assert_allclose(evaluate(found), expected, 1e-15)


@pytest.mark.parametrize(
    "schedule", [train.exponential_decay, train.natural_exp_decay, train.inverse_time_decay]
)
def test_a_float64_schedule_takes_python_floats_whole(schedule):
    with mg.eager_mode():
        found, exact = (schedule(np.float64(1), 3, 2, rate)() for rate in (0.1, np.float64(0.1)))
        assert float(found) == float(exact)


OPTIMIZERS = {
    train.GradientDescentOptimizer: [0.1],
    train.MomentumOptimizer: [0.1, 0.9],
    train.AdagradOptimizer: [0.1],
    train.RMSPropOptimizer: [0.1, 0.9, 0.3, 0.01],
    train.AdamOptimizer: [0.1, 0.9, 0.999, 0.01],
    train.AdamWOptimizer: [0.1, 0.3, 0.9, 0.999, 0.01],
}


@pytest.mark.parametrize("way", [lambda step: step, mg.function], ids=["eager", "function"])
@pytest.mark.parametrize("given", [float, lambda x: lambda: x], ids=["number", "callable"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_a_hyperparameter_has_the_digits_of_its_variable(kind, dtype, given, way):
    def trained(given):
        dense, table = mg.Variable(dtype([1, 2])), mg.Variable(dtype([3, 4]))
        optimizer = kind(*map(given, OPTIMIZERS[kind]))
        step = way(lambda: optimizer.minimize(lambda: (dense * mg.gather(table, [1, 1])) ** 2))
        step(), step()
        return dense.numpy(), table.numpy()

    with mg.eager_mode():
        assert_array_equal(trained(given), trained(dtype))


@pytest.mark.parametrize("way", [lambda step: step, mg.function], ids=["eager", "function"])
def test_one_call_of_a_rate_serves_variables_of_both_precisions(way):
    with mg.eager_mode():
        single, double, rate = mg.Variable(0.0), mg.Variable(np.float64(0)), Mock(return_value=0.1)
        optimizer = train.GradientDescentOptimizer(lambda: rate())
        step = way(lambda: optimizer.apply_gradients([(single - 1, single), (double - 1, double)]))
        step()
        assert (single.numpy(), double.numpy()) == (np.float32(0.1), 0.1)
        rate.reset_mock()
        step()
        assert rate.call_count == 1


def test_a_float64_average_that_counts_its_updates_keeps_its_digits():
    with mg.eager_mode():
        weight, averages = mg.Variable(np.float64(1)), train.ExponentialMovingAverage(0.1, 5)
        averages.apply([weight])
        weight.assign(0)
        averages.apply([weight])
        assert_allclose(averages.average(weight).numpy(), 0.1, 1e-15)


def test_adam_restores_powers_that_were_saved_in_float32(tmp_path):
    with mg.Graph().as_default(), mg.eager_mode():
        path = train.Saver({"power": mg.Variable(0.125)}).save(None, str(tmp_path / "model"))
        weight, optimizer = mg.Variable(np.float64(1)), train.AdamOptimizer()
        optimizer.minimize(lambda: weight * weight)
        power, _ = optimizer._get_beta_accumulators()
        train.Saver({"power": power}).restore(None, path)
        assert (power.dtype, power.numpy()) == (mg.float64, 0.125)


# What stays as it is in TensorFlow 1.15, whose answers these are


@pytest.mark.parametrize("mode", [mg.graph_mode, mg.eager_mode])
def test_tensorflow_keeps_its_three_wrong_results(tf, mode):
    rounded = float(np.float32(0.1))
    with tf.Graph().as_default(), tf.Session(), mode():
        one, weight = tf.constant(1.0), tf.Variable(np.float64(0))
        rate = tf.train.exponential_decay(np.float64(1), 1, 1, 0.1)
        evaluate(tf.global_variables_initializer())
        evaluate(tf.train.GradientDescentOptimizer(0.1).minimize(lambda: -weight))
        for found, expected in [
            ([one // 0.1, 1 // (one / 10), np.float32(1) // (one / 10), tf.floordiv(one, 0.1)], 10),
            ([tf.cast(0.1, tf.float64), tf.to_double(0.1), weight], rounded),
            (rate() if callable(rate) else rate, rounded),
            (tf.global_norm([repeating()]), 39**0.5),
            (tf.clip_by_global_norm([repeating()], 1)[1], 39**0.5),
            (tf.clip_by_norm(repeating(), 1).values[0, 1], 5 / 39**0.5),
            (tf.clip_by_value(repeating(), -1, 2).values[:, 1], [2, 0, -1, 1]),
            ([mg.floordiv(one, 0.1), mg.global_norm([repeating()])], [9, 5]),
            (mg.cast(0.1, mg.float64), 0.1),
        ]:
            found = np.array(evaluate(found))
            assert_allclose(found, expected, 4 * np.finfo(found.dtype).eps)
