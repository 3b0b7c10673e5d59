import sys
import types

import numpy as np
import pytest

import minigraph as mg
from minigraph.testing import Lab


@pytest.fixture
def notebook(monkeypatch):
    shell = types.SimpleNamespace(kernel=object())
    monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell))


def test_a_step_whose_check_never_ran_is_not_done(capsys):
    lab = Lab(steps=2)
    lab.check(1, "first")(lambda: None)
    with pytest.raises(SystemExit, match="1"):
        lab.finish()
    assert "Passed: 1 of 2 steps. Next: do step 2" in capsys.readouterr().out


def test_a_notebook_never_exits_and_checks_the_cells_as_they_are_now(notebook):
    lab, answers = Lab(steps=1), [0]
    lab.check(1, "first")(lambda: lab.compare(answers[-1], 7, "It"))
    assert lab.finish() is False
    answers.append(7)
    assert lab.finish() is True
    answers.append(8)
    assert lab.finish() is False


def test_a_check_that_runs_again_has_the_same_numbers_and_no_old_variables():
    lab, seen = Lab(steps=1), []
    for _ in range(2):
        lab.check(1, "")(lambda: seen.append(mg.get_variable("v", initializer=lab.numbers(3))))
    assert seen[0].numpy().tolist() == seen[1].numpy().tolist()
    assert not mg.executing_eagerly()


@pytest.mark.parametrize(
    ("got", "message"),
    [
        (None, "It is None"),
        ([1.0, 2.0], "It should be one tensor, but is a list"),
        (np.ones((1, 2)), "It has the shape (1, 2), but should have (2,). Otherwise."),
        (np.array([1, np.nan]), "It holds NaN or infinity"),
        (np.array([-1, -2]), "It has the wrong sign"),
        (np.array([1, 2.001]), "It is 2.001 at [1], but should be 2. Otherwise."),
        (np.array([2, 1]), "It is 2 at [0], but should be 1. Swapped."),
        (np.array([1, 2.00001]), "passed"),
    ],
)
def test_a_comparison_says_how_the_answer_differs(got, message, capsys):
    lab = Lab(steps=1)
    lab.check(1, "")(lambda: lab.compare(got, [1, 2], "It", "Otherwise.", {"Swapped.": [2, 1]}))
    assert message in capsys.readouterr().out


def test_an_error_names_the_students_line_and_gets_the_hint_for_its_type(capsys):
    def answer():
        return mg.ones([2]) + mg.ones([3])

    Lab(steps=1).check(1, "", {KeyError: "No.", ValueError: "Mind the shapes."})(lambda: answer())
    verdict, line, error, hint = capsys.readouterr().out.splitlines()
    assert verdict.endswith("an error") and hint.strip() == "Mind the shapes."
    assert line.endswith("in `answer`: return mg.ones([2]) + mg.ones([3])")
    assert "ValueError: Add" in error
