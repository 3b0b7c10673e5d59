"""Where ops run and variables live, and what moves between the devices."""

import copy
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import minigraph as mg
from minigraph import debug, extend
from minigraph.core import devices
from minigraph.testing import TestCase as Case
from minigraph.testing import evaluate, run_in_graph_and_eager_modes
from tests.gpu.comparing import assert_same_bits

TINY = np.float32([1e-40])  # Only the GPU's arithmetic takes it for zero.


def ran_on_the_gpu(x=None):
    return evaluate(mg.constant(TINY) * 2 if x is None else x)[0] == 0


@pytest.fixture
def on_numpy():
    mg.set_backend("numpy")


@run_in_graph_and_eager_modes
def test_a_block_places_its_ops_and_values_cross_by_themselves(on_numpy):
    assert not ran_on_the_gpu()
    with mg.device("/GPU:0"):
        assert ran_on_the_gpu()
        there = mg.exp(mg.constant([0.0, 1.0]))
        with mg.device("/CPU:0"):
            assert not ran_on_the_gpu()
            back = there + 1
        again = back * there
    assert again.device == "/device:GPU:0"
    np.testing.assert_allclose(evaluate(mg.reduce_sum(again)), 2 + np.e * (np.e + 1), 1e-6)


@run_in_graph_and_eager_modes
def test_the_back_end_makes_the_gpu_the_default_device():
    assert ran_on_the_gpu()
    with mg.device("/cpu:0"):
        assert not ran_on_the_gpu()


@run_in_graph_and_eager_modes
def test_a_variable_is_updated_where_it_lives(on_numpy):
    with mg.device("/gpu:0"):
        there = mg.Variable(TINY)
    here = mg.Variable(TINY)
    evaluate(mg.global_variables_initializer())
    assert ran_on_the_gpu(there.assign_add(TINY))
    with mg.device("/gpu:0"):
        assert not ran_on_the_gpu(here.assign_add(TINY))
    assert there.cell().array is None and here.cell().on_gpu is None


def test_a_function_runs_where_it_is_called_and_keeps_its_own_blocks(on_numpy):
    @mg.function
    def doubled(x):
        with mg.device("/gpu:0"):
            there = x * 2
        return x * 2, there

    with mg.eager_mode():
        assert list(map(ran_on_the_gpu, doubled(TINY))) == [False, True]
        with mg.GradientTape():
            assert list(map(ran_on_the_gpu, doubled(TINY))) == [False, True]
        for _ in range(2):
            with mg.device("/gpu:0"):
                assert list(map(ran_on_the_gpu, doubled(TINY))) == [True, True]
    assert doubled.trace_count == 2


@run_in_graph_and_eager_modes
def test_gradients_outside_the_block_come_back_through_loops_and_arrays(on_numpy):
    x = mg.constant([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])
    with mg.GradientTape() as tape:
        tape.watch(x)
        with mg.device("/gpu:0"):
            array = mg.TensorArray(mg.float32, 3).unstack(mg.scan(mg.multiply, x))
        array = array.write(0, array.read(0) * 2)
        with mg.device("/gpu:0"):
            y = mg.reduce_sum(array.stack())
    np.testing.assert_array_equal(evaluate(tape.gradient(y, x)), [[20, 30], [6, 14], [3, 8]])


def test_shape_arithmetic_and_counters_stay_on_the_host(transfers):
    with mg.eager_mode():
        x = mg.ones([4, 6]) * 2

        def run():
            mg.reshape(x, [mg.shape(x)[0] * 2, -1])
            mg.while_loop(lambda i, y: i < mg.size(x), lambda i, y: (i + 1, y * y[i % 4]), (0, x))

        assert transfers(run) == (0, 0)


@run_in_graph_and_eager_modes
def test_what_belongs_on_the_host_runs_there():
    @extend.define_op(extend.like_input, extend.FLOAT)
    def only_for_numpy(x):
        return np.asarray(x)[::-1]

    x = mg.exp(mg.zeros([2])) * [1, 2]
    dataset = mg.data.Dataset.from_tensors(TINY).map(lambda x: x * 2)
    assert not ran_on_the_gpu(dataset.make_one_shot_iterator().get_next())
    assert evaluate(mg.string_join(["a", "b"]) + "c") == b"abc"
    assert evaluate(mg.py_func(np.flip, [x], mg.float32) + only_for_numpy(x)).tolist() == [4, 2]


@run_in_graph_and_eager_modes
def test_a_users_op_reaches_the_gpu_by_a_formula_or_by_a_kernel():
    formula, kernel = (
        extend.define_op(extend.like_input, extend.FLOAT, name=name, elementwise=True)(
            lambda x: x * 2
        )
        for name in ("ByFormula", "ByKernel")
    )
    extend.formula_for(formula)(formula.kernel)
    kernel.kernel_for("cuda")(lambda x: lambda x: x * (0 if hasattr(x, "get") else 2))
    assert ran_on_the_gpu(formula(TINY)) and ran_on_the_gpu(kernel(TINY))
    assert evaluate(formula(mg.exp(np.float64(0)))) == 2


@pytest.mark.parametrize(("first", "second"), [("numpy", "cuda"), ("cuda", "numpy")])
def test_checkpoints_and_variables_move_between_the_devices(first, second, tmp_path):
    def trained():
        mg.set_random_seed(0)
        model, adam = mg.layers.Dense(2), mg.train.AdamOptimizer()
        adam.minimize(lambda: mg.reduce_sum(model(mg.ones([3, 4])) ** 2))
        return model, adam

    mg.set_backend(first)
    with mg.Graph().as_default(), mg.eager_mode():
        model, adam = trained()
        adam.minimize(lambda: mg.reduce_sum(model(mg.ones([3, 4]))))
        saved, path = evaluate(mg.global_variables()), mg.train.Saver().save(None, tmp_path / "m")
        twins = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
        output = pickle.loads(pickle.dumps(model(mg.eye(4))))
        mg.set_backend(second)
        for each in (model, *twins):
            assert_same_bits(evaluate([each(mg.eye(4))]), [output.numpy()])
    with mg.Graph().as_default(), mg.eager_mode():
        model, adam = trained()
        mg.train.Saver().restore(None, path)
        assert_same_bits(evaluate([v.read_value() for v in mg.global_variables()]), saved)


def test_the_debugging_tools_see_the_gpus_values():
    x, w = mg.placeholder(mg.float32, [2]), mg.Variable([1.0, 2.0])
    y = mg.reduce_sum(mg.log(x * w))
    step = mg.train.GradientDescentOptimizer(0.1).minimize(y)
    with mg.Session() as session:
        session.run(w.initializer)
        assert "in one CUDA kernel" in debug.explain(y)
        assert "Log" in str(debug.profile([y, step], {x: [1, 1]}, runs=1))
        assert w.eval().tolist() == [1, 2]
        with (
            debug.find_nans(),
            pytest.raises(mg.errors.InvalidArgumentError, match=r"Log.*made a NaN"),
        ):
            session.run(y, {x: [1, -1]})
    with (
        mg.eager_mode(),
        debug.find_nans(),
        pytest.raises(mg.errors.InvalidArgumentError, match="NaN"),
    ):
        mg.sqrt(-mg.ones([2]))


@pytest.mark.parametrize("flag", ["use_gpu", "force_gpu"])
def test_the_decorators_flags_run_a_test_on_the_gpu(flag, on_numpy):
    seen = []
    run_in_graph_and_eager_modes(**{flag: True})(lambda: seen.append(ran_on_the_gpu()))()
    run_in_graph_and_eager_modes(lambda: seen.append(ran_on_the_gpu()))()
    for opened in (Case().session, Case().cached_session):
        with opened(**{flag: True}):
            seen.append(ran_on_the_gpu())
    assert seen == [True, True, False, False, True, True]


def test_there_is_one_gpu_unless_placement_is_soft(on_numpy):
    with (
        mg.eager_mode(),
        mg.device("/gpu:1"),
        pytest.raises(mg.errors.InvalidArgumentError, match="only '/device:GPU:0'"),
    ):
        mg.tanh(0.0)
    with mg.eager_mode(mg.ConfigProto(allow_soft_placement=True)), mg.device("/gpu:1"):
        assert ran_on_the_gpu()


@pytest.mark.parametrize("lack", ["needs cupy", "finds no GPU"])
def test_the_error_says_what_is_missing(lack, on_numpy, monkeypatch, request):
    import cupy

    request.getfixturevalue("no_cupy")
    if lack == "finds no GPU":
        monkeypatch.setitem(sys.modules, "cupy", cupy)
        monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", lambda: 0)
    with pytest.raises((ImportError, RuntimeError), match=lack):
        mg.set_backend("cuda")
    with mg.device(devices.GPU), pytest.raises(mg.errors.InvalidArgumentError, match=lack):
        evaluate(mg.tanh(0.0))
    assert mg.get_backend() == "numpy"


def test_a_tensorflow_program_runs_there_unchanged_and_without_numba(tmp_path, monkeypatch):
    (script := tmp_path / "script.py").write_text(
        "import sys, tensorflow as tf\n"
        "y = tf.Session().run(tf.constant([1e-40]) * 2)\n"
        "print(y, tf.test.is_gpu_available(), tf.test.gpu_device_name(), 'numba' in sys.modules)"
    )
    monkeypatch.setenv("MINIGRAPH_BACKEND", "cuda")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    output = subprocess.check_output([sys.executable, "-m", "minigraph", "run", script], text=True)
    assert output.split() == ["[0.]", "True", "/device:GPU:0", "False"]
