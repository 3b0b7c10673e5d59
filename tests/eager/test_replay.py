"""Eager mode replays the work that it keeps repeating, and nothing but its speed shows that."""

import contextlib
import gc
import weakref

import numpy as np
import pytest

import minigraph as mg
from minigraph import extend, train
from minigraph.core.mode import current_mode
from minigraph.eager.replay import Replays
from minigraph.ops.unary import tanh_slope
from tests.hot import at_once

pytestmark = pytest.mark.parametrize("backend", ["numpy", "numba"], indirect=True)


@pytest.fixture(autouse=True)
def _eagerly():
    with mg.Graph().as_default(), mg.eager_mode():
        yield


def plans():
    return len(current_mode().store.part(Replays).plans)


def slope(function, x):
    with mg.GradientTape() as tape:
        tape.watch(x := mg.constant(x))
        y = function(x)
    return tape.gradient(y, x).numpy().tolist()


OPTIMIZERS = {
    "descent": train.GradientDescentOptimizer,
    "momentum": lambda rate: train.MomentumOptimizer(rate, 0.9, use_nesterov=True),
    "adagrad": train.AdagradOptimizer,
    "rms_prop": lambda rate: train.RMSPropOptimizer(rate, centered=True),
    "adam": train.AdamOptimizer,
    "adam_w": lambda rate: train.AdamWOptimizer(rate, 0.1, exclude_from_weight_decay=is_bias),
}


def is_bias(variable):
    return variable.ndim < 2


def trained(name, dtype):
    """The rate changes, one variable joins late, and one has a sparse gradient."""
    random, step = np.random.default_rng(0), mg.Variable(0, trainable=False)
    shapes = (5, 3), (3, 3), (3, 3), (3,), (3,)
    table, *ws, b, late = variables = [
        mg.Variable(random.normal(size=s), dtype=dtype) for s in shapes
    ]
    optimizer = OPTIMIZERS[name](train.exponential_decay(0.1, step, 2, 0.5))
    averages = train.ExponentialMovingAverage(0.9, step)
    for n in range(8):

        def loss(n=n):
            y = mg.tanh(mg.gather(table, [n % 5, 1]) @ ws[0] + b) @ ws[1]
            return mg.reduce_sum(y * late if n > 3 else y * n)

        optimizer.minimize(loss, step)
        averages.apply(variables)
    state = [*variables, *map(averages.average, variables), step]
    return [x.numpy().tobytes() for x in state]


@pytest.mark.parametrize("dtype", [mg.float32, mg.float64])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_replayed_training_has_the_same_bits(name, dtype, backend):
    with extend.transforming(extend.Transform()):  # Under a transform nothing is replayed.
        expected = trained(name, dtype)
    assert not plans()
    with at_once():
        assert trained(name, dtype) == expected
    assert plans()


def test_a_plan_is_not_used_for_other_constants_attributes_sizes_or_wiring(backend, hot):
    for n in (2, 3, 4):
        assert slope(lambda x, n=n: x * x * float(n), [1.0]) == [2 * n]
        assert slope(lambda x, n=n: x[n - 2] * 2, [1.0] * 3) == [2 * (k == n - 2) for k in range(3)]
        margins = [[n - 2, 4 - n]]
        assert slope(lambda x, m=margins: mg.pad(x, m) * [1.0, 2, 3], [1.0]) == [n - 1]
    assert plans() == 1
    for _ in range(3):
        assert slope(lambda x: (y := x + 1) * y, [1.0]) == [4]
        assert slope(lambda x: (x + 1) * x, [1.0]) == [3]


def test_the_users_python_is_never_skipped(backend, hot):
    heard = []

    @mg.custom_gradient
    def noisy(x):
        return x * 2, lambda grad: heard.append("gradient") or grad

    class Loud(train.AdamOptimizer):
        def _resource_apply_dense(self, grad, var):
            heard.append("update")
            return super()._resource_apply_dense(grad, var)

    w, optimizer = mg.Variable(1.0), Loud()
    for _ in range(4):
        optimizer.minimize(lambda: noisy(w) * w)
    assert heard == ["gradient", "update"] * 4


def test_an_exclusion_that_comes_later_counts(backend, hot):
    w, spared = mg.Variable(1.0), []
    optimizer = train.AdamWOptimizer(0.5, 1.0, exclude_from_weight_decay=lambda v: v in spared)
    for expected in (0.5, 0.25, 0.125, 0.125):
        spared += [w] if w.numpy() < 0.2 else []
        optimizer.apply_gradients([(0.0, w)])
        assert w.numpy() == expected


def test_a_plan_does_not_keep_a_dead_variables_memory(backend, hot):
    w, optimizer = mg.Variable(mg.ones([100])), train.AdamOptimizer()
    for _ in range(4):
        optimizer.apply_gradients([(mg.ones([100]), w)])
    assert plans() == 1
    array = weakref.ref(w.cell().read())
    del w
    gc.collect(), gc.collect()
    assert not plans() and array() is None


def test_a_bad_index_in_a_replayed_step_is_still_refused(backend, hot):
    table, optimizer = mg.Variable(mg.zeros([3, 1])), train.AdagradOptimizer(1.0)
    for index in (0, 1, 2, 3):
        refusal = pytest.raises(mg.errors.InvalidArgumentError, match="index 3 is not in")
        with refusal if index == 3 else contextlib.nullcontext():
            optimizer.apply_gradients([(mg.IndexedSlices([[1.0]], [index]), table)])


def test_a_kernel_that_is_registered_later_is_used(backend, hot, monkeypatch):
    monkeypatch.setattr(tanh_slope, "_choosers", dict(tanh_slope._choosers))
    monkeypatch.setattr(tanh_slope, "prepared", {})
    assert [slope(mg.tanh, [0.0]) for _ in range(3)] == [[1]] * 3 and plans()
    tanh_slope.kernel_for(mg.get_backend())(lambda spec: lambda x: x + 7)
    assert [slope(mg.tanh, [0.0]) for _ in range(3)] == [[7]] * 3


def test_an_overridden_gradient_is_called_in_every_pass(backend, hot, tf):
    scales, name = iter(range(4)), f"Rising_{mg.get_backend()}"
    tf.RegisterGradient(name)(lambda op, grad: grad * next(scales))

    def overridden(x):
        with tf.get_default_graph().gradient_override_map({"Identity": name}):
            return tf.identity(x)

    with mg.eager_mode():
        assert [slope(overridden, 1.0) for _ in range(4)] == [0, 1, 2, 3]


def test_a_variable_that_is_listed_twice_still_takes_one_step(backend, hot):
    w, optimizer = mg.Variable(0.0), train.GradientDescentOptimizer(1.0)
    for _ in range(4):
        with mg.GradientTape() as tape:
            loss = w * 2
        optimizer.apply_gradients(zip(tape.gradient(loss, [w, w]), [w, w], strict=True))
    assert plans() and w.numpy() == -8
