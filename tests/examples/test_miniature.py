import pathlib
import re
import subprocess
import sys

import numpy as np

import minigraph as mg
from examples import miniature

SOURCE = pathlib.Path(miniature.__file__)


def test_it_runs_alone_and_finds_the_same_bits_in_both_modes():
    assert not re.search(r"(import|from) minigraph", SOURCE.read_text("utf-8"))
    printed = subprocess.check_output([sys.executable, "-I", SOURCE], text=True)
    assert "agree bit for bit" in printed


def test_it_trains_as_the_framework_does():
    with mg.Graph().as_default(), mg.eager_mode():
        w1, w2 = (mg.Variable(np.float32(w)) for w in (miniature.W1, miniature.W2))
        norm, adam = mg.layers.BatchNormalization(momentum=0.9), mg.train.AdamOptimizer(0.05)

        def loss(training=True):
            outputs = mg.tanh(norm(miniature.X @ w1, training=training)) @ w2
            return mg.reduce_mean((outputs - miniature.Y[:, None]) ** 2)

        for _ in range(10):
            adam.minimize(loss)
        expected = [x.numpy() for x in (loss(False), w1, w2)]
    for ours, theirs in zip(miniature.train_in_a_graph(10), expected, strict=False):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4)


def test_a_session_runs_an_update_only_if_something_depends_on_it():
    with miniature.pushed(miniature.modes, [graph := miniature.GraphMode()]):
        count, session = miniature.Variable(0), miniature.Session(graph)
        update = count.assign(count + 1)
        alone = count * 1
        with miniature.control_dependencies([update]):
            after = count * 1
    session.run([count.initializer])
    assert [session.run([x])[0] for x in (alone, after, alone)] == [0, 1, 1]


def test_the_files_that_it_points_to_exist():
    named = re.findall(r"\b\w+/\w+\.py", SOURCE.read_text("utf-8"))
    package = pathlib.Path(mg.__file__).parent
    assert named
    assert [name for name in named if not (package / name).exists()] == []
