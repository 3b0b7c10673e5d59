"""Where a kernel takes another road for some inputs, it must arrive at the same bits."""

import numpy as np
import pytest

import minigraph as mg
from minigraph.testing import evaluate, run_in_graph_and_eager_modes


@run_in_graph_and_eager_modes
def test_a_segment_sum_of_single_rows_is_the_same_in_any_order():
    rows = np.array([[-0.0, 1.5], [2.0, -0.0], [np.inf, 3.0]], np.float32)
    in_order = evaluate(mg.unsorted_segment_sum(rows, [0, 1, 2], 3))
    backwards = evaluate(mg.unsorted_segment_sum(rows[::-1], [2, 1, 0], 3))
    assert in_order.tobytes() == backwards.tobytes() == (rows + 0).tobytes()


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@run_in_graph_and_eager_modes
def test_a_long_update_gives_what_its_parts_give(dtype):
    start, grad = np.random.default_rng(0).normal(size=(2, 5, 20_001)).astype(dtype)
    whole, parts = mg.Variable(start), [mg.Variable(row) for row in start]
    pairs = [(grad, whole), *zip(grad, parts, strict=True)]
    step = mg.train.AdamOptimizer(0.1).apply_gradients(pairs)
    evaluate(mg.global_variables_initializer())
    evaluate(step)
    assert (evaluate(whole) != start).mean() > 0.99
    np.testing.assert_array_equal(evaluate(whole), evaluate(parts))
