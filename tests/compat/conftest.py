import importlib
import sys

import pytest

import minigraph.compat
from minigraph.compat import methods


@pytest.fixture
def tf(monkeypatch):
    """`tensorflow`, for one test only: TensorBoard's reader would use it if it were left."""
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    for cls, name, member in methods._members:  # So that they are taken off again.
        monkeypatch.setattr(cls, name, member, raising=False)
    minigraph.compat.install()
    with minigraph.Graph().as_default():
        yield importlib.import_module("tensorflow")
    for name in [name for name in sys.modules if name.partition(".")[0] == "tensorflow"]:
        del sys.modules[name]
