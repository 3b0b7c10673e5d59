import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigraph as mg
from minigraph.layers import BatchNormalization
from minigraph.testing import check_gradients, evaluate, run_in_graph_and_eager_modes


def batch(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).normal(3, 2, shape).astype(dtype)


def step(layer, x, training=True):
    """Return the output of one call, after running that call's updates."""
    built, earlier = layer.built, len(layer.updates)
    y = layer(x, training=training)
    if not built:
        evaluate(mg.variables_initializer(layer.variables))
    return evaluate([y, layer.updates[earlier:]])[0]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(
    ("shape", "axis", "fused", "unbiased"),
    [
        ((5, 3), [1], True, False),
        ((2, 3, 4, 5), [3], None, True),
        ((2, 3, 4, 5), [1], True, True),
        ((2, 3, 4, 5), [1], False, False),
        ((2, 3, 4, 5), [2], True, False),
        ((6, 3, 4), [1, 2], None, False),
    ],
)
@run_in_graph_and_eager_modes
def test_training_then_inference_follow_the_formulas(shape, axis, fused, unbiased, dtype):
    x, layer = batch(*shape, dtype=dtype), BatchNormalization(axis, momentum=0.75, fused=fused)
    others = tuple(set(range(x.ndim)) - set(axis))
    mean, variance = (f(x.astype(float), others, keepdims=True) for f in (np.mean, np.var))
    tolerance = 1e-2 if dtype is np.float16 else 1e-5
    trained = step(layer, x)
    assert trained.dtype == dtype
    assert_allclose(trained, (x - mean) / np.sqrt(variance + 1e-3), atol=tolerance)

    count = x.size / mean.size
    mean, variance = mean / 4, 0.75 + variance * (count / (count - 1) if unbiased else 1) / 4
    inferred = step(layer, x, training=False)
    assert_allclose(inferred, (x - mean) / np.sqrt(variance + 1e-3), atol=tolerance)
    assert_allclose(evaluate(layer.moving_variance).ravel(), variance.ravel(), 1e-5)
    return trained, inferred, layer.get_weights()


@pytest.mark.parametrize("options", [{}, {"fused": False}, {"axis": 1}, {"renorm": True}])
@run_in_graph_and_eager_modes
def test_a_training_tensor_acts_as_the_bool_does(options):
    by_bool, by_tensor = BatchNormalization(**options), BatchNormalization(**options)
    flag = mg.Variable(True)
    for seed, training in enumerate([True, False, True, False]):
        x = batch(2, 3, 3, 2, seed=seed)
        evaluate(flag.assign(training))
        assert_array_equal(step(by_bool, x, training), step(by_tensor, x, flag))
    np.testing.assert_equal(by_bool.get_weights(), by_tensor.get_weights())
    return by_tensor.get_weights()


@pytest.mark.parametrize("renorm", [False, True])
@run_in_graph_and_eager_modes
def test_an_infinite_batch_in_inference_leaves_the_statistics(renorm):
    layer, flag = BatchNormalization(renorm=renorm), mg.Variable(False)
    evaluate(flag.initializer)
    step(layer, np.full((2, 2), np.inf, np.float32), flag)
    assert evaluate(layer.moving_mean).tolist() == [0, 0]
    assert np.isfinite(np.hstack(layer.get_weights())).all()


@pytest.mark.parametrize("limits", [None, {"rmin": 0.9, "rmax": 1.1, "dmax": 0.1}])
@run_in_graph_and_eager_modes
def test_renorm_corrects_towards_the_debiased_averages(limits):
    layer = BatchNormalization(
        momentum=0.5, renorm=True, renorm_clipping=limits, renorm_momentum=0.8
    )
    limits = limits or {"rmin": 0, "rmax": np.inf, "dmax": np.inf}
    means = deviations = weight = moving_mean = 0
    for seed in range(4):
        x = batch(6, 3, seed=seed)
        mean, deviation = x.mean(0), np.sqrt(x.var(0) + 1e-3)
        mixed = deviations + (1 - weight) * deviation
        r = np.clip(deviation / mixed, limits["rmin"], limits["rmax"])
        d = np.clip((weight * mean - means) / mixed, -limits["dmax"], limits["dmax"])
        assert_allclose(step(layer, x), (x - mean) / deviation * r + d, atol=1e-5)
        means, deviations = 0.8 * means + 0.2 * mean, 0.8 * deviations + 0.2 * deviation
        weight = 0.8 * weight + 0.2
        moving_mean = (moving_mean + means / weight) / 2
    assert_allclose(evaluate(layer.moving_mean), moving_mean, 1e-5)
    return layer.get_weights()


@pytest.mark.parametrize("options", [{}, {"fused": False}, {"renorm": True}])
def test_every_path_writes_through_the_one_moving_average_op(options):
    with mg.Graph().as_default():
        layer = BatchNormalization(**options)
        layer(batch(2, 2, 2, 2), training=True)
        assert [update.op.type for update in layer.updates] == ["MovingAverage"] * 2


@pytest.mark.parametrize("axis", [1, 3])
@run_in_graph_and_eager_modes
def test_gradients_are_right_to_the_second_order(axis):
    x, layer = batch(2, 2, 2, 2, dtype=np.float64), BatchNormalization(axis)
    step(layer, x)
    assert check_gradients(lambda x: layer(x, training=True), [x]) is None


@run_in_graph_and_eager_modes
def test_moving_statistics_are_never_partitioned():
    with mg.variable_scope("parts", partitioner=mg.fixed_size_partitioner(2)):
        layer = BatchNormalization(renorm=True)
        y = step(layer, batch(4, 4))
    assert [v.shape for v in layer.trainable_variables] == [[2]] * 4
    assert not any("part_" in v.name for v in layer.non_trainable_variables)
    return y


def test_updates_stay_on_the_device_of_their_variable():
    with mg.Graph().as_default(), mg.device(mg.train.replica_device_setter(2)):
        layer = BatchNormalization()
        layer(batch(4, 4), training=True)
        devices = [variable.device for variable in layer.non_trainable_variables]
        assert [u.device for u in layer.updates] == devices == ["/job:ps/task:0", "/job:ps/task:1"]


@run_in_graph_and_eager_modes
def test_another_number_of_channels_is_refused_and_changes_nothing():
    layer = BatchNormalization()
    step(layer, batch(4, 3))
    before = layer.get_weights()
    with pytest.raises(ValueError, match=r"BatchNormalization.*\n.*test_batch_norm.py"):
        layer(batch(4, 1), training=True)
    np.testing.assert_equal(layer.get_weights(), before)


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({"axis": 2}, ValueError),
        ({"axis": [1, -1]}, ValueError),
        ({"renorm": True, "renorm_clipping": {"max": 1}}, ValueError),
        ({"virtual_batch_size": 2}, NotImplementedError),
        ({"adjustment": abs}, NotImplementedError),
    ],
)
@run_in_graph_and_eager_modes
def test_bad_options_are_refused(options, kind):
    with pytest.raises(kind, match=r"BatchNormalization.*\n.*test_batch_norm.py"):
        BatchNormalization(**options)(batch(4, 3))


# The stateless function

GAMMA, BETA, MEAN, VARIANCE = np.array([[2, 3], [1, -1], [4, 5], [6, 7]], np.float32)


@pytest.mark.parametrize("axis", [0, 1, -1])
@run_in_graph_and_eager_modes
def test_stateless_training_weighs_the_new_biased_statistics_by_momentum(axis):
    x = batch(2, 2, 2)
    results = evaluate(mg.nn.batch_norm(x, GAMMA, BETA, MEAN, VARIANCE, axis, training=True))
    rows, y = (np.moveaxis(array, axis, -1).reshape(-1, 2) for array in (x, results[0]))
    assert_allclose(y, (rows - rows.mean(0)) / np.sqrt(rows.var(0) + 1e-5) * GAMMA + BETA, 1e-4)
    assert_allclose(results[1], 0.9 * MEAN + 0.1 * rows.mean(0), 1e-6)
    assert_allclose(results[2], 0.9 * VARIANCE + 0.1 * rows.var(0), 1e-6)
    return results


@run_in_graph_and_eager_modes
def test_stateless_inference_returns_the_statistics_and_can_ignore_gamma_and_beta():
    x = batch(3, 2)
    y, *statistics = evaluate(
        mg.nn.batch_norm(x, GAMMA, BETA, MEAN, VARIANCE, center=False, scale=False)
    )
    assert_allclose(y, (x - MEAN) / np.sqrt(VARIANCE + 1e-5), 1e-5)
    assert_array_equal(statistics, [MEAN, VARIANCE])
    return y


@pytest.mark.parametrize("training", [None, True])
@run_in_graph_and_eager_modes
def test_none_selects_a_default_of_the_stateless_function(training):
    arguments = batch(3, 2, 4), GAMMA, BETA, MEAN, VARIANCE
    np.testing.assert_equal(
        evaluate(mg.nn.batch_norm(*arguments, None, None, None, None, training, None)),
        evaluate(mg.nn.batch_norm(*arguments, training=bool(training))),
    )


@run_in_graph_and_eager_modes
def test_the_stateless_function_gives_the_layers_bits():
    x = batch(3, 2, 4)
    y, _, _ = mg.nn.batch_norm(x, [1.0, 1.0], [0.0, 0.0], MEAN, VARIANCE, training=True)
    assert_array_equal(evaluate(y), step(BatchNormalization(1, epsilon=1e-5), x))


@pytest.mark.parametrize(
    "options", [{"momentum": -0.1}, {"momentum": 1.1}, {"axis": 0}, {"axis": 2}]
)
@run_in_graph_and_eager_modes
def test_the_stateless_function_refuses_bad_options(options):
    with pytest.raises(ValueError, match=r"batch_norm.*\n.*test_batch_norm.py"):
        mg.nn.batch_norm(batch(3, 2), GAMMA, BETA, MEAN, VARIANCE, **options)
