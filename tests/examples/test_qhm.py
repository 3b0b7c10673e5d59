import numpy as np
import pytest

import minigraph as mg
from examples import qhm
from minigraph.testing import evaluate, run_in_graph_and_eager_modes


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("sparse", [False, True])
@run_in_graph_and_eager_modes
def test_steps_follow_the_formula(sparse, dtype):
    v, optimizer = mg.Variable(np.zeros(3, dtype)), qhm.QHMOptimizer(0.5, momentum=0.5, nu=0.75)
    dense, average, expected = np.array([1, 0, 4], dtype), 0, 0
    grad = mg.IndexedSlices(np.array([3, 1, 1], dtype), [2, 0, 2]) if sparse else dense
    steps = [optimizer.apply_gradients([(grad, v)]) for _ in range(3)]
    evaluate(mg.global_variables_initializer())
    for step in steps:
        evaluate(step)
        average = (average + dense) / 2
        expected -= 0.5 * (0.75 * average + 0.25 * dense)
    np.testing.assert_array_equal(evaluate(v), expected)
    return v


def test_the_script_fits_its_table(capsys):
    with mg.Graph().as_default():
        qhm.main()
    assert float(capsys.readouterr().out.split()[4]) < 1e-3
