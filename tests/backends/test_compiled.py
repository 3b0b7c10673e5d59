"""The compiled kernels against NumPy's, at awkward sizes that are large enough for threads."""

import os
import subprocess
import sys

import numpy as np
import pytest

import minigraph as mg
from minigraph import nn
from minigraph.backends.compiled import driver
from minigraph.core.op import Op
from minigraph.core.spec import FLOAT
from minigraph.testing import evaluate


def with_gradients(function, *shapes):
    def program():
        random = np.random.default_rng(0)
        inputs = [mg.constant(random.standard_normal(shape, np.float32)) for shape in shapes]
        with mg.GradientTape() as tape:
            tape.watch(inputs)
            y = function(*inputs)
        return y, tape.gradient(y, inputs, random.standard_normal(y.shape.as_list(), np.float32))

    return program


def training(make_optimizer):
    def program():
        random = np.random.default_rng(0)
        table, optimizer = (
            mg.Variable(random.standard_normal((2001, 67), np.float32)),
            make_optimizer(),
        )
        rows = mg.IndexedSlices(random.standard_normal((4, 67), np.float32), [2000, 3, 3, 0])
        for gradient in (random.standard_normal((2001, 67), np.float32), rows):
            optimizer.apply_gradients([(gradient, table)])
        return mg.scatter_add(table, [[5], [5]], mg.ones([2, 1, 67])), optimizer.variables()

    return program


def batch_norm(training):
    def normalize(x, gamma, beta):
        statistics = mg.ones_like(gamma), 2 * mg.ones_like(gamma)
        y, mean, variance = nn.batch_norm(x + 3, gamma, beta, *statistics, -1, training=training)
        return y + mg.stop_gradient(mean + variance)

    return normalize


LABELS = np.arange(701) % 53
PROGRAMS = {
    "matmul": with_gradients(mg.matmul, (397, 83), (83, 149)),
    "transposed": with_gradients(lambda a, b: mg.matmul(a, b, True, True), (83, 397), (149, 83)),
    "long_sum": with_gradients(mg.matmul, (19, 9001), (9001, 35)),
    "conv": with_gradients(lambda x, k: nn.conv2d(x, k, 1, "SAME"), (9, 23, 21, 5), (3, 4, 5, 19)),
    "strided": with_gradients(
        lambda x, k: nn.conv2d(x, k, [3, 2], "SAME"), (3, 23, 20, 3), (2, 5, 3, 33)
    ),
    "dilated": with_gradients(
        lambda x, k: nn.conv2d(x, k, 1, "VALID", dilations=[2, 3]), (2, 11, 13, 4), (3, 2, 4, 3)
    ),
    "max_pool": with_gradients(lambda x: nn.max_pool(nn.relu(x), 3, 2, "SAME"), (11, 37, 36, 21)),
    "avg_pool": with_gradients(lambda x: nn.avg_pool(x, [2, 3], 2, "SAME"), (11, 37, 36, 21)),
    "bias": with_gradients(nn.bias_add, (11, 37, 36, 21), (21,)),
    "wide_bias": with_gradients(nn.bias_add, (37, 9001), (9001,)),
    "batch_norm": with_gradients(batch_norm(True), (11, 37, 36, 21), (21,), (21,)),
    "inference": with_gradients(batch_norm(False), (11, 37, 36, 21), (21,), (21,)),
    "sparse_labels": with_gradients(
        lambda x: nn.sparse_softmax_cross_entropy_with_logits(labels=LABELS, logits=x), (701, 53)
    ),
    "dense_labels": with_gradients(
        lambda x, y: nn.softmax_cross_entropy_with_logits_v2(nn.softmax(y), x), (701, 53), (701, 53)
    ),
    "descent": training(lambda: mg.train.GradientDescentOptimizer(0.1)),
    "momentum": training(lambda: mg.train.MomentumOptimizer(0.1, 0.9)),
    "nesterov": training(lambda: mg.train.MomentumOptimizer(0.1, 0.9, use_nesterov=True)),
    "adam": training(lambda: mg.train.AdamOptimizer(0.1)),
    "adagrad": training(lambda: mg.train.AdagradOptimizer(0.1)),
    "rms_prop": training(lambda: mg.train.RMSPropOptimizer(0.1, momentum=0.5)),
    "centered": training(lambda: mg.train.RMSPropOptimizer(0.1, centered=True)),
}


def results(program, backend):
    mg.set_backend(backend)
    with mg.Graph().as_default(), mg.eager_mode():
        return mg.nest.flatten(evaluate(program()))


@pytest.mark.parametrize("name", PROGRAMS)
def test_compiled_kernels_agree_with_numpy_and_ignore_their_thread_count(name, monkeypatch):
    expected, runs = results(PROGRAMS[name], "numpy"), []
    for count in (1, 3):
        monkeypatch.setattr(driver, "thread_count", count)
        runs.append(results(PROGRAMS[name], "numba"))
    for right, one, several in zip(expected, *runs, strict=True):
        np.testing.assert_allclose(one, right, rtol=1e-4, atol=1e-5 * abs(right).max())
        assert one.tobytes() == several.tobytes()


def test_a_nan_survives_the_compiled_relu_and_pooling():
    x = np.float32([np.nan, -1, 2, -3]).reshape(1, 2, 2, 1)
    (pooled,) = results(lambda: nn.max_pool(nn.relu(x), 2, 2, "VALID"), "numba")
    assert np.isnan(pooled).all()


@pytest.mark.parametrize("index", [-1, 3])
def test_compiled_kernels_check_indices_before_they_write(index):
    mg.set_backend("numba")
    with mg.eager_mode():
        table = mg.Variable(mg.zeros([3, 2]))
        with pytest.raises(mg.errors.InvalidArgumentError, match=f"index {index} is not in"):
            mg.scatter_add(table, [0, index], mg.ones([2, 2]))
        assert not table.numpy().any()


def test_a_session_follows_a_change_of_back_end():
    seen = []
    double = Op("Double", lambda x: 2 * x, lambda x: x, (FLOAT,))
    double.kernel_for("spy")(lambda x: lambda array: seen.append("spy") or 2 * array)
    with mg.Graph().as_default(), mg.Session() as session:
        x = mg.placeholder(mg.float32, [None])
        y = double(x)
        for backend in ("numpy", "spy", "numpy"):
            mg.set_backend(backend)
            assert session.run(y, {x: [1.0]}) == [2]
    assert seen == ["spy"]


def test_the_environment_chooses_the_first_back_end_and_a_wrong_name_is_refused():
    program = "import minigraph; print(minigraph.get_backend())"
    environment = os.environ | {"MINIGRAPH_BACKEND": "numba"}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert printed == "numba\n"
    with pytest.raises(ValueError, match="'tpu' is not one of"):
        mg.set_backend("tpu")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)
    with pytest.raises(ImportError, match=r"\[fast\]"):
        mg.set_backend("numba")
