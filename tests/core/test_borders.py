"""`==`, and NumPy's functions on tensors that a tape watches."""

import operator
import weakref

import numpy as np
import pytest

import minigraph as mg
from minigraph.testing import evaluate, run_in_graph_and_eager_modes


@pytest.mark.parametrize("make", [mg.constant, mg.Variable])
@run_in_graph_and_eager_modes
def test_equality_compares_values(make):
    x, y, numbers = make([1.0, 2.0, np.nan]), make([1.0, 0.0, np.nan]), np.float32([1, 0, 0])
    evaluate(mg.global_variables_initializer())
    same = [x == y, x == 1, x == numbers, numbers == x, operator.eq(x, y), ~(x != [1, 0, 0])]
    assert np.array(evaluate([mg.identity(each) for each in same])).tolist() == [[1, 0, 0]] * 6
    assert evaluate(x != x).tolist() == [False, False, True]
    assert evaluate(mg.identity(operator.ne(x, y))).tolist() == [False, True, True]
    assert (x == None, x != None, x == "x") == (False, True, False)  # noqa: E711


@pytest.mark.parametrize("make", [mg.constant, mg.Variable])
@run_in_graph_and_eager_modes
def test_a_search_looks_for_the_very_object(make):
    a, twin, longer, last = items = [make(0.0), make(0.0), make([0.0, 0.0]), make(0)]
    assert twin in items and twin not in [a, longer, last, 0.0, np.zeros(3)]
    assert (items.index(twin), items.count(a), {a: 1, twin: 2}[twin]) == (1, 1, 2)
    assert weakref.WeakKeyDictionary({longer: 3})[longer] == 3
    items.remove(last)
    assert len(items) == 3


def test_a_search_among_integers_or_in_a_tensor_follows_the_values_or_is_refused():
    with mg.eager_mode():
        step, labels = mg.Variable(20), mg.constant([[1, 2], [3, 4]])
        assert step in (10, 20) and step not in range(5) and list(labels[0]).count(2) == 1
        assert 3 in labels and 5 not in labels and (labels[0] == range(1, 3)).all()
        with pytest.raises(TypeError, match="cannot branch"):
            mg.function(lambda: step in (10, 20))()


def test_numpy_cannot_write_to_a_copy_of_a_variable():
    with mg.eager_mode():
        w = mg.Variable([1.0])
        with pytest.raises(TypeError, match="assign"):
            np.copyto(w, 0)
        with mg.GradientTape(), pytest.raises(TypeError, match="no gradient"):
            np.copyto(np.zeros(1), w)


def test_a_branch_on_equality_follows_the_values_or_is_refused():
    def agree(a, b):
        return 1 if a == b else 0

    with mg.eager_mode():
        a, b = mg.Variable(3), mg.Variable(3)
        assert (agree(a, b), agree(a, 4), bool(operator.eq(a, b))) == (1, 0, True)
        with pytest.raises(TypeError, match="cannot branch"):
            mg.function(agree)(a, b)


CUTTING = "sin(x) asarray(x) array([x,x]) mean(x) stack([x,x]) multiply(2,x) clip(x,0,1)"
CUTTING += " full_like(x,x)"


@pytest.mark.parametrize("call", CUTTING.split())
@pytest.mark.parametrize("is_variable", [False, True])
def test_numpy_cannot_cut_a_gradient(call, is_variable):
    function = eval(f"lambda x: np.{call}")
    with mg.eager_mode():
        w = mg.Variable([1.0, 2.0])
        with mg.GradientTape():
            x = w if is_variable else w * 1
            with pytest.raises(TypeError, match=r"no gradient.*x\.numpy\(\)"):
                function(x)
            inside = function(x.numpy()), function(mg.stop_gradient(x))
        np.testing.assert_array_equal(inside, [function(x)] * 2)


def test_numpy_may_see_what_has_no_gradient_to_lose():
    @mg.custom_gradient
    def grow(x):
        return mg.constant(np.exp(x)), lambda grad: grad

    with mg.eager_mode(), mg.GradientTape() as tape:
        tape.watch(x := mg.constant([1.0, 2.0]))
        assert np.argmax(x) == 1 and not np.isnan(x).any() and np.shape(x) == (2,)
        assert np.exp(mg.constant(0.0)) == 1 and not np.zeros_like(x).any()
        total = np.ones(2, np.float32)
        total += grow(x)
        assert tape.gradient(np.float32(3) * total, x).tolist() == [3, 3]
