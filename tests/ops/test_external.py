import numpy as np
import pytest

import minigraph as mg
from minigraph.testing import evaluate, run_in_graph_and_eager_modes


@run_in_graph_and_eager_modes
def test_assert_shows_its_texts_and_the_start_of_its_tensors():
    with pytest.raises(mg.errors.InvalidArgumentError, match=r"too big: \[0 1 2 \.\.\.\]"):
        evaluate(mg.Assert(False, ["too big:", mg.range(9)]))


@run_in_graph_and_eager_modes
def test_print_writes_to_standard_error_its_first_n_times(capsys):
    def turn(i):
        return mg.Print(i, [i], "turn", first_n=2) + 1

    assert evaluate(mg.while_loop(lambda i: i < 4, turn, [0])) == 4
    assert capsys.readouterr().err == "turn 0\nturn 1\n"


@run_in_graph_and_eager_modes
def test_py_func_cannot_change_a_tensor_or_a_variable():
    variable, kept = mg.Variable([1.0, 2.0]), np.zeros(2, np.float32)

    def spoil(array):
        array += 1
        return kept

    result = mg.py_func(spoil, [variable], mg.float32)
    evaluate(mg.global_variables_initializer())
    values = evaluate([result, variable])
    kept += 5
    assert [x.tolist() for x in values] == [[0, 0], [1, 2]]


@run_in_graph_and_eager_modes
def test_an_error_in_py_func_keeps_its_cause():
    with pytest.raises(mg.errors.UnknownError, match=r"PyFunc.*KeyError") as error:
        evaluate(mg.py_func(lambda: {}["key"], [], mg.float32))
    assert isinstance(error.value.__cause__, KeyError)


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "Inf")])
@run_in_graph_and_eager_modes
def test_check_numerics_says_what_it_found(value, word):
    with pytest.raises(mg.errors.InvalidArgumentError, match=f"logits: the tensor holds {word}"):
        evaluate(mg.check_numerics([1.0, value], "logits"))
