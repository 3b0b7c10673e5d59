"""The back ends that tests run on, and the module `tensorflow`.

The back end "cuda" is a simulated GPU, or with `--gpu` the real one.
"""

import gc
import importlib
import pathlib
import platform
import shutil
import sys

import pytest

import minigraph as mg
from minigraph.core import devices
from tests.hot import at_once

STAND_IN = pathlib.Path(__file__).parent / "gpu" / "stand_in"


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="use CuPy itself, and not its stand-in")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: it runs on the GPU, or on the stand-in for one")
    can_simulate = (sys.platform, platform.machine()) == ("linux", "x86_64") and shutil.which("g++")
    config.has_gpu = config.getoption("gpu") or can_simulate
    if can_simulate and not config.getoption("gpu"):
        sys.path.insert(0, str(STAND_IN))


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would go through all the tests' own objects again.


def pytest_generate_tests(metafunc):
    if metafunc.definition.path.parent.name == "parity":
        metafunc.parametrize("backend", ["numpy", "numba"], indirect=True)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not item.config.has_gpu:
        pytest.skip("the stand-in for CuPy needs Linux on x86-64, and g++")


@pytest.fixture(autouse=True)
def backend(request):
    before = mg.get_backend()
    mg.set_backend(getattr(request, "param", before))
    yield
    mg.set_backend(before)


@pytest.fixture
def hot():
    """Plans are hot from their first run, and eager mode replays its work from the second."""
    with at_once():
        yield


@pytest.fixture
def tf(monkeypatch):
    """`tensorflow`, for one test only. All that `install()` does is undone afterwards."""
    from minigraph.compat import install, methods

    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    for cls, members in methods.MEMBERS.items():
        for name, member in members.items():
            monkeypatch.setattr(cls, name, member, raising=False)
    install()
    with mg.Graph().as_default():
        yield importlib.import_module("tensorflow")
    for name in [name for name in sys.modules if name.startswith("tensorflow")]:
        if name.partition(".")[0] == "tensorflow":
            del sys.modules[name]


@pytest.fixture
def no_cupy(monkeypatch):
    """The machine of most users."""
    caches = devices.gpu, devices.why_no_gpu, devices.require_available
    monkeypatch.setitem(sys.modules, "cupy", None)
    for cache in caches:
        cache.cache_clear()
    yield
    for cache in caches:
        cache.cache_clear()
