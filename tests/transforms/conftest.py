import numpy as np
import pytest

import minigraph as mg
from minigraph.testing import evaluate


def eagerly(program, arrays):
    with mg.Graph().as_default(), mg.eager_mode():
        mg.set_random_seed(0)
        return evaluate(program(*map(mg.constant, arrays)))


def under_function(program, arrays):
    return eagerly(mg.function(program), arrays)


def in_a_session(program, arrays):
    """The first axis of each input has an unknown size."""
    with mg.Graph().as_default(), mg.Session() as session:
        mg.set_random_seed(0)
        fed = [mg.placeholder(x.dtype, x.shape and [None, *x.shape[1:]]) for x in arrays]
        results = program(*fed)
        session.run(mg.global_variables_initializer())
        return session.run(results, dict(zip(fed, arrays, strict=True)))


@pytest.fixture(params=[eagerly, under_function, in_a_session])
def run(request):
    """Run `program(*tensors)` in one of the three modes."""
    return lambda program, *arrays: request.param(program, list(map(np.asarray, arrays)))


@pytest.fixture
def agreed():
    """Run `program(*tensors)` in all three modes, and return the bits on which they agree."""

    def run_in_all(program, *arrays):
        ways = eagerly, under_function, in_a_session
        results = [way(program, list(map(np.asarray, arrays))) for way in ways]
        bits = [[(x.shape, x.tobytes()) for x in mg.nest.flatten(each)] for each in results]
        assert bits[0] == bits[1] == bits[2]
        return results[0]

    return run_in_all
