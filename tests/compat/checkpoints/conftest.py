import contextlib
import pathlib
import shutil

import pytest

import minigraph as mg


@pytest.fixture(scope="session")
def saved():
    """The checkpoints that TensorFlow wrote."""
    return pathlib.Path(__file__).with_name("saved")


@pytest.fixture
def copy(saved, tmp_path):
    """Copies one of them, and returns the folder."""
    return lambda name: shutil.copytree(saved / name, tmp_path / name)


@pytest.fixture(autouse=True)
def new_graph():
    with mg.Graph().as_default():
        yield


@pytest.fixture(params=["graph", "eager"])
def session(request, new_graph):
    """The default session, or None in eager mode."""
    with contextlib.ExitStack() as stack:
        if request.param == "eager":
            stack.enter_context(mg.eager_mode())
        yield stack.enter_context(mg.Session()) if request.param == "graph" else None
