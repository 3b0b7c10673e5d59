import types

import numpy as np
import pytest

import minigraph as mg
from examples import digits


@pytest.fixture(autouse=True)
def graph():
    with mg.Graph().as_default() as graph:
        mg.set_random_seed(0)
        yield graph


@pytest.fixture
def session(graph):
    with mg.Session() as session:
        yield session


@pytest.fixture
def batch():
    random = np.random.default_rng(0)
    return random.random((4, 8, 8, 1), np.float32), random.integers(10, size=4, dtype=np.int32)


@pytest.fixture
def demo(batch):
    """The demo's training step, in the graph."""
    images = mg.placeholder(mg.float32, [None, 8, 8, 1], "images")
    labels = mg.placeholder(mg.int32, [None], "labels")
    model = digits.make_model()
    loss = digits.train_step(model, mg.train.AdamOptimizer(), images, labels)
    feeds = dict(zip([images, labels], batch, strict=True))
    return types.SimpleNamespace(model=model, images=images, loss=loss, feeds=feeds)


@pytest.fixture
def traced(batch):
    """The demo's training step as a function, not yet called, and its arguments."""
    with mg.eager_mode():
        arguments = digits.make_model(), mg.train.AdamOptimizer(), *batch
    return mg.function(digits.train_step), arguments
