"""A list that an op returns is the user's own, to reorder or to extend."""

import numpy as np
import pytest

import minigraph as mg
from minigraph.testing import evaluate, run_in_graph_and_eager_modes

SPLITTERS = {
    "split": lambda x: mg.split(x, 2),
    "unstack": mg.unstack,
    "cond": lambda x: mg.cond(x[0] > 0, lambda: [x[0], x[1]], lambda: [x[1], x[0]]),
    "while_loop": lambda x: mg.while_loop(lambda a, b: a < 0, lambda a, b: [a, b], [x[0], x[1]]),
    "function": mg.function(mg.unstack),
}


@pytest.mark.parametrize("name", SPLITTERS)
@run_in_graph_and_eager_modes
def test_changing_the_list_changes_no_value_or_gradient(name):
    x = mg.constant([1.0, 2.0])
    with mg.GradientTape() as tape:
        tape.watch(x)
        parts = SPLITTERS[name](x)
        parts.reverse()
        parts.append(x)
        y = mg.reduce_sum(10 * parts[0] + parts[1])
    value, slope = evaluate([y, tape.gradient(y, x)])
    assert value == 21
    np.testing.assert_array_equal(slope, [1, 10])
