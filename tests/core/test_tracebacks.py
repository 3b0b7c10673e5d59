import os
import subprocess
import sys
import traceback

import pytest

import minigraph as mg
from minigraph import debug


class Model(mg.layers.Layer):
    def call(self, x):
        return mg.layers.Sequential([lambda x: x @ x])(x)


def frames_of(mistake):
    with mg.Graph().as_default(), mg.eager_mode(), pytest.raises(Exception) as caught:
        mistake()
    return [frame.name for frame in traceback.extract_tb(caught.value.__traceback__)][1:]


def train():
    mg.train.AdamOptimizer().minimize(lambda: Model()(mg.ones([2, 3])))


@pytest.mark.parametrize("wrap", [lambda f: f, mg.function])
def test_a_traceback_has_the_users_frames_alone(wrap):
    assert frames_of(wrap(train)) == ["train", "<lambda>", "call", "<lambda>"]


def test_the_switch_shows_all():
    debug.full_tracebacks()
    try:
        assert {"minimize", "dispatch", "prepare"} <= set(frames_of(train))
    finally:
        debug.full_tracebacks(False)


def test_an_error_that_nobody_foresaw_keeps_our_frames():
    dense = mg.layers.Dense(2)
    del dense.units
    assert "build" in frames_of(lambda: dense(mg.ones([2, 3])))


@pytest.mark.parametrize(("setting", "shown"), [("", False), ("1", True)])
def test_the_environment_has_the_switch_too(setting, shown):
    program = "import minigraph as mg; mg.Session().run(mg.placeholder('float32'))"
    environment = os.environ | {"MINIGRAPH_FULL_TRACEBACKS": setting}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True)
    assert (b"session.py" in done.stderr) == shown


def test_each_op_of_a_nested_model_knows_the_line_of_its_own_call():
    model = mg.layers.Sequential([mg.layers.Sequential([mg.layers.Dense(1)])])
    with mg.Graph().as_default():
        first = model([[1.0]])
        second = model([[1.0]])
    assert first.op.location.file == __file__
    assert second.op.location.line == first.op.location.line + 1
