"""`variable[key].assign(value)` does what NumPy's `array[key] = value` does."""

import numpy as np
import pytest

import minigraph as mg
from minigraph.testing import evaluate, run_in_graph_and_eager_modes

START = np.arange(12, dtype=np.float32).reshape(3, 4)
KEYS = [
    -1,
    np.s_[1:, ::-2],
    np.s_[..., None, 2],
    np.s_[2, 3],
    np.s_[:0],
    np.s_[[2, 0]],
    np.s_[[0, -1], 1:3],
    np.s_[[[0], [2]], np.array([3, 0])],
    np.s_[:, [True, False, False, True]],
    START > 8,
]


def initialized(value):
    variable = mg.Variable(value)
    evaluate(variable.initializer)
    return variable


@pytest.mark.parametrize("key", KEYS, ids=str)
@run_in_graph_and_eager_modes
def test_a_part_takes_a_value_of_its_shape_or_one_that_broadcasts(key):
    variable, expected = initialized(START), START.copy()
    for value in -START[key], 0.5:
        expected[key] = value
        np.testing.assert_array_equal(evaluate(variable[key].assign(value)), expected)
        np.testing.assert_array_equal(evaluate(variable), expected)


@pytest.mark.parametrize("wrap", [lambda f: f, mg.function])
def test_a_loop_fills_a_buffer_and_an_earlier_read_keeps_its_value(wrap):
    def fill(count):
        def turn(i):
            buffer[i : i + 1, 0].assign(mg.cast(i, "float32") + 1)
            return i + 1

        before = buffer[:]
        mg.while_loop(lambda i: i < count, turn, [0])
        return before

    with mg.eager_mode():
        buffer = mg.Variable(mg.zeros([3, 2]))
        assert not wrap(fill)(mg.constant(2)).numpy().any()
        assert buffer.numpy().tolist() == [[1, 0], [2, 0], [0, 0]]


def test_the_write_is_in_place():
    with mg.eager_mode():
        buffer = mg.Variable(START)
        buffer[0].assign(1.0)
        address = buffer.cell().array.ctypes.data
        buffer[1].assign(2.0)
        assert buffer.cell().array.ctypes.data == address


@run_in_graph_and_eager_modes
def test_a_write_that_is_refused_changes_nothing():
    variable = initialized(START)
    with pytest.raises(ValueError, match=r"\(3,\) and \(4,\) do not"):
        variable[0].assign([1.0, 2.0, 3.0])
    with pytest.raises(ValueError, match=r"\(2, 4\) does not fit a part of \(4,\)"):
        variable[0].assign(START[:2])
    with pytest.raises(TypeError, match="cannot mix"):
        variable[0].assign(mg.constant(1))
    with pytest.raises(mg.errors.InvalidArgumentError, match="7"):
        evaluate(variable[[0, 7]].assign(1.0))
    with pytest.raises(TypeError, match=r"v\[index\]\.assign"):
        variable[0] = 1.0
    for tensor in variable[0][0], (variable + 1)[0]:
        with pytest.raises(AttributeError, match="only a Variable can change"):
            tensor.assign(1.0)
    np.testing.assert_array_equal(evaluate(variable), START)
