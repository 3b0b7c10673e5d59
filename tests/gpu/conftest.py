"""Every test here runs on the back end "cuda", and can see what its CUDA graphs hold."""

import numpy as np
import pytest

import minigraph as mg
from minigraph.graph import warming


def pytest_itemcollected(item):
    item.add_marker("gpu")


@pytest.fixture(autouse=True)
def backend():
    before = mg.get_backend()
    mg.set_backend("cuda")
    with mg.Graph().as_default():
        yield
    mg.set_backend(before)


@pytest.fixture
def hot(monkeypatch):
    """A plan is fused in its first run, captured in its second, and replayed from then on."""
    monkeypatch.setattr(warming, "RUNS", 0)
    monkeypatch.setattr(warming, "SECONDS", -np.inf)


@pytest.fixture
def graphs(hot, monkeypatch):
    """The ops' names of each graph that has been captured."""
    from minigraph.backends.cuda.replay import CudaGraph

    captured, capture = [], CudaGraph.__init__

    def noting(graph, body):
        capture(graph, body)
        captured.append([step.op.name for step in body.steps])

    monkeypatch.setattr(CudaGraph, "__init__", noting)
    return captured


@pytest.fixture
def transfers():
    """Return a function that runs another, and counts its copies to the GPU and from it."""
    import cupy

    if not hasattr(cupy, "IS_STAND_IN"):
        pytest.skip("only the stand-in counts copies")

    def count(run):
        before = dict(cupy.cuda.transfers)
        run()
        return tuple(cupy.cuda.transfers[way] - before[way] for way in ("H2D", "D2H"))

    return count
