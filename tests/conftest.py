"""The conformance and parity tests run on each back end."""

import gc

import pytest

import minigraph as mg


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would go through all the tests' own objects again.


def pytest_generate_tests(metafunc):
    if metafunc.definition.path.parent.name in ("conformance", "parity"):
        metafunc.parametrize("backend", ["numpy", "numba"], indirect=True)


@pytest.fixture(autouse=True)
def backend(request):
    before = mg.get_backend()
    mg.set_backend(getattr(request, "param", before))
    yield
    mg.set_backend(before)
