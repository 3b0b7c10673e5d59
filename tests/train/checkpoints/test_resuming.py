"""Carrying a run to another process, another mode, and a later version."""

import itertools
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import minigraph as mg

HERE = Path(__file__).parent
MODES = ["session", "eager", "function"]
PAIRS = list(itertools.product(MODES, MODES))
FIXTURE = HERE / "format_1"  # Never write it again: every later version must open these bytes.


def contents(path):
    with np.load(f"{path}.npz") as archive:
        arrays = {name: (a.dtype, a.shape, a.tobytes()) for name, a in archive.items()}
        return arrays | {"__minigraph__": json.loads(archive["__minigraph__"].item())}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder, script = tmp_path_factory.mktemp("runs"), str(HERE / "training_run.py")
    train = runpy.run_path(script)["train"]
    train("eager", None, folder / "whole", steps=20, seed=7)
    for mode in MODES:
        train(mode, None, folder / mode, seed=7)
    jobs = [x for a, b in PAIRS for x in (b, folder / a, folder / f"{a}-{b}")]
    environment = os.environ | {"PYTHONPATH": str(Path(mg.__file__).parents[1])}
    subprocess.run([sys.executable, "-W", "error", script, *jobs], check=True, env=environment)
    return folder


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_ten_steps_and_ten_in_a_new_process_are_twenty_steps(runs, first, second):
    assert contents(runs / f"{first}-{second}") == contents(runs / "whole")


def test_every_mode_saves_the_same_names_slots_step_and_streams(runs):
    saved = [contents(runs / mode) for mode in MODES]
    assert saved[0] == saved[1] == saved[2]
    assert {"dense/kernel/Adam_1", "beta2_power", "batch_normalization/moving_mean"} < {*saved[0]}
    assert len(saved[0]["__minigraph__"]["random_streams"]) == 1
    assert mg.train.load_variable(runs / "eager", "global_step") == 10


def test_the_format_1_fixture_holds_its_exact_values():
    expected = {
        "flags": np.array([True, False]),
        "global_step": np.int64(2),
        "half": np.float16(0.5),
        "w": np.array([[-0.25, 0.75], [1.75, 2.75]], np.float32),
        "w/Momentum": np.full((2, 2), 1.5, np.float32),
    }
    assert mg.train.list_variables(FIXTURE) == [(n, list(a.shape)) for n, a in expected.items()]
    for name, value in expected.items():
        np.testing.assert_array_equal(mg.train.load_variable(FIXTURE, name), value, strict=True)


@pytest.mark.parametrize("mode", MODES)
def test_training_resumes_from_the_format_1_fixture(mode):
    with mg.graph_mode() if mode == "session" else mg.eager_mode():
        mg.set_random_seed(0)
        w, counter = mg.Variable(mg.zeros([2, 2]), name="w"), mg.train.get_or_create_global_step()
        optimizer = mg.train.MomentumOptimizer(0.5, 0.5)

        def step():
            done = optimizer.minimize(lambda: mg.reduce_sum(w), counter)
            return mg.random_uniform([3], maxval=1000, dtype=mg.int32), done

        session, run = None, mg.function(step) if mode == "function" else step
        if mode == "session":
            session = mg.Session()
            run = session.make_callable(step())
        mg.train.Saver().restore(session, mg.train.latest_checkpoint(FIXTURE))
        assert np.array(run()[0]).tolist() == [876, 328, 185]
        assert w.eval(session).tolist() == [[-1.125, -0.125], [0.875, 1.875]]
        assert counter.eval(session) == 3


@pytest.fixture
def saved(tmp_path):
    """A checkpoint of `a` and `b`, from another program."""
    with mg.Graph().as_default(), mg.eager_mode():
        variables = [mg.Variable(1.0, name="a"), mg.Variable([2.0, 3.0], name="b")]
        return mg.train.Saver(variables).save(None, tmp_path / "model")


def test_values_wait_for_their_variables(saved):
    mg.train.Saver().restore(None, saved)
    assert mg.Variable([0.0, 0.0], name="b").numpy().tolist() == [2, 3]
    assert float(mg.Variable(0.0, name="a")) == 1


def test_a_later_variable_that_the_checkpoint_lacks_raises_unless_partial(saved):
    mg.train.Saver().restore(None, saved)
    with pytest.raises(mg.errors.NotFoundError, match=r"(?s)restored earlier.*c: missing.*partial"):
        mg.Variable(5.0, name="c")
    assert float(mg.Variable(6.0, False, [mg.GraphKeys.LOCAL_VARIABLES], name="local")) == 6
    mg.train.Saver().restore(None, saved, partial=True)
    assert [float(mg.Variable(5.0, name=name)) for name in "ca"] == [5, 1]


def test_a_later_variable_of_another_shape_raises_and_the_value_keeps_waiting(saved):
    mg.train.Saver().restore(None, saved, partial=True)
    with pytest.raises(mg.errors.InvalidArgumentError, match=r"b: saved as float32 \(2,\)"):
        mg.Variable([0.0], name="b")
    assert mg.Variable([0.0, 0.0], name="b").numpy().tolist() == [2, 3]


@pytest.mark.parametrize("wrap", [mg.function, lambda step: step])
def test_later_slots_that_the_checkpoint_lacks_are_called_optimizer_state(saved, wrap):
    a, optimizer = mg.Variable(0.0, name="a"), mg.train.AdamOptimizer()
    mg.train.Saver().restore(None, saved)
    with pytest.raises(mg.errors.NotFoundError, match="only optimizer state"):
        wrap(lambda: optimizer.minimize(lambda: a * a))()
    assert float(a) == 1


def test_new_variables_are_free_once_training_has_resumed(saved):
    mg.train.Saver().restore(None, saved)
    a, b = mg.Variable(0.0, name="a"), mg.Variable([0.0, 0.0], name="b")
    mg.train.GradientDescentOptimizer(0.1).minimize(lambda: a * b)
    assert float(mg.Variable(5.0, name="c")) == 5


def test_a_save_keeps_the_values_that_still_wait(saved, tmp_path):
    saver = mg.train.Saver()
    saver.restore(None, saved)
    assert contents(saver.save(None, tmp_path / "again")) == contents(saved)
