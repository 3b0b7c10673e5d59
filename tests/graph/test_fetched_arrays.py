"""A large fetched array is the user's alone, though it is not copied where that can be helped."""

import dataclasses
import itertools

import numpy as np

import minigraph as mg
from minigraph.ops.buffers import empty, hand_over

SIZE = 1 << 16


def test_fetched_arrays_share_memory_with_nothing():
    with mg.Graph().as_default(), mg.Session() as session:
        x, v = mg.placeholder(mg.float32, [SIZE]), mg.Variable(np.ones(SIZE, "f"))
        y = x + v
        fetches = [x, v, y, y, mg.reshape(y, [2, -1]), y[1:], mg.constant(np.ones(SIZE)), y * 2]
        session.run(v.initializer)
        fed = np.ones(SIZE, "f")
        runs = [session.run(fetches, {x: fed}) for _ in range(3)]
        for a, b in itertools.combinations([fed, *itertools.chain(*runs)], 2):
            assert not np.shares_memory(a, b)
        for array in runs[0]:
            array[...] = 7
        np.testing.assert_equal(session.run(fetches, {x: fed}), runs[1])


def test_an_array_that_nothing_else_holds_is_not_copied():
    for results in ([np.ones(SIZE)], [empty((SIZE,), np.dtype("f")).reshape(2, -1)]):
        assert hand_over(results, 0) is results[0]


def test_a_callable_leaves_the_numbers_in_a_fetched_dataclass_as_they_are():
    result = dataclasses.make_dataclass("Result", ["loss", "k"])
    assert mg.Session().make_callable(result(mg.constant(2.0), k=3))() == result(2.0, 3)
