import pytest

import minigraph as mg


@pytest.fixture(autouse=True)
def eager():
    with mg.Graph().as_default(), mg.eager_mode():
        yield
