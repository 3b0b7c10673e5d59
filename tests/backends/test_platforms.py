"""Machines that lack something: threads, as in a browser, or the FMA instruction."""

import platform
import subprocess
import sys
import threading

import numpy as np
import pytest

import minigraph as mg
from minigraph import extend
from minigraph.backends.compiled import driver
from tests.backends.test_interrupts import they_meet


@pytest.fixture
def allow_threads(monkeypatch):
    """Return a function that lets only so many more threads start."""

    def allow(count):
        start, permits = threading.Thread.start, [None] * count

        def start_or_refuse(thread):
            if not permits:
                raise RuntimeError("can't start new thread")
            permits.pop()
            start(thread)

        monkeypatch.setattr(threading.Thread, "start", start_or_refuse)
        driver.team_of.cache_clear()

    monkeypatch.setattr(driver, "thread_count", 3)
    yield allow
    driver.team_of.cache_clear()


@pytest.mark.parametrize("backend", ["numpy", "numba"], indirect=True)
def test_a_large_group_runs_where_no_thread_can_start(backend, allow_threads):
    def f(x):
        return x * mg.tanh(x + 1)

    x = np.random.default_rng(0).standard_normal((1000, 1000), np.float32)
    with mg.eager_mode(), extend.rewriting(extend.fuse):
        expected = f(mg.constant(x)).numpy()
        allow_threads(0)
        assert mg.function(f)(x).numpy().tobytes() == expected.tobytes()


@pytest.mark.parametrize("helpers", [0, 1])
def test_tasks_are_shared_only_among_the_threads_that_did_start(helpers, allow_threads):
    allow_threads(helpers)
    assert they_meet(1 + helpers)
    assert len(driver.team_of(3).bells) == helpers


WITHOUT_FMA = """
from llvmlite import binding

features = binding.get_host_cpu_features()
features.update({name: False for name in features if name.startswith(("fma", "avx512", "avx10"))})
binding.get_host_cpu_features, binding.get_host_cpu_name = lambda: features, lambda: "x86-64"

import numpy as np
import minigraph as mg
import minigraph.backends.compiled
from minigraph import extend, nn
from minigraph.ops.lstm import lstm_op
from minigraph.ops.matmul import matmul_op
from tests.backends import test_fusion as fusion

@extend.define_op(extend.like_input, extend.FLOAT, elementwise=True)
def mish(x):
    return x * np.tanh(np.log(1 + np.exp(x)))

def lstm(x):
    return lstm_op(x[None], x[:, :25], x[:, :25], x[:25])[1]

def value_and_slope(f, backend):
    mg.set_backend(backend)
    with mg.eager_mode(), mg.GradientTape() as tape:
        tape.watch(x := mg.constant(abs(fusion.normal(40, 100))))
        y = f(x)
        return y, tape.gradient(y, x) if f is lstm else y

matmul_op.kernel_for("numba")(lambda *_, **__: None)  # The LSTM's gradient has a product too.

extend.formula_for(mish)(mish.kernel)
for f in mg.exp, mg.tanh, mg.log, mg.erf, mg.sigmoid, nn.softmax, nn.log_softmax, mish, lstm:
    fusion.assert_same_bits(value_and_slope(f, "numba"), value_and_slope(f, "numpy"))

mg.set_backend("numba")
groups = fusion.groups_when_fused(lambda x: mg.tanh(x * x + 1), fusion.normal(500))
assert groups == ["Multiply Add"], groups
fusion.groups.BLOCK, fusion.groups.InBlocks.smallest = 64, 100
fusion.test_random_programs_keep_their_bits()
"""


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="others all have FMA")
def test_without_fma_exp_and_its_kin_are_numpys_and_the_modes_agree(request):
    subprocess.run([sys.executable, "-c", WITHOUT_FMA], cwd=request.config.rootpath, check=True)
