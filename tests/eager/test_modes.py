import subprocess
import sys

import pytest

import minigraph as mg
from minigraph.testing import evaluate, run_in_graph_and_eager_modes


def test_modes_nest_freely():
    seen = [mg.executing_eagerly()]
    with mg.eager_mode():
        seen.append(mg.executing_eagerly())
        with mg.graph_mode():
            seen.append(mg.executing_eagerly())
        with mg.Graph().as_default(), mg.eager_mode():
            seen.append(mg.executing_eagerly())
        seen.append(mg.executing_eagerly())
    assert [*seen, mg.executing_eagerly()] == [False, True, False, True, True, False]


def test_enabling_eager_execution_changes_the_default_and_survives_a_reset():
    program = """
import minigraph as mg
mg.enable_eager_execution()
first = mg.get_variable("v", initializer=2.0)
mg.reset_default_graph()
second = mg.get_variable("v", initializer=3.0)
with mg.graph_mode(), mg.Session() as session:
    print(session.run(mg.constant(1) + 1), end=" ")
print((first * second).numpy(), end=" ")
mg.disable_eager_execution()
print(mg.executing_eagerly())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "2 6.0 False\n"


def test_each_mode_of_a_graph_has_its_own_variables():
    with mg.Graph().as_default():
        in_graph = mg.get_variable("v", [])
        with mg.eager_mode():
            eager = mg.get_variable("v", [])
            assert mg.global_variables() == [eager]
        assert mg.global_variables() == [in_graph]


def test_eagerly_control_dependencies_and_initializers_do_nothing():
    with mg.Graph().as_default(), mg.eager_mode():
        counter = mg.Variable(1)
        with mg.control_dependencies([counter.assign_add(1), None]):
            assert mg.global_variables_initializer() is None
        assert counter.numpy() == 2


@run_in_graph_and_eager_modes
def test_a_seed_gives_the_same_numbers_in_both_modes():
    mg.set_random_seed(3)
    weights = mg.get_variable("weights", [4])
    draws = [mg.random_normal([3]), mg.random_uniform([3]), mg.nn.dropout(mg.ones([9]), 0.5)]
    evaluate(mg.global_variables_initializer())
    assert len(set(evaluate(weights))) == 4
    return weights, draws


@run_in_graph_and_eager_modes
def test_ops_with_one_seed_share_a_stream():
    first, second = evaluate([mg.random_normal([3], seed=1) for _ in range(2)])
    assert (first != second).all()
    return first, second


def test_setting_the_seed_again_restarts_the_streams():
    with mg.Graph().as_default(), mg.eager_mode():
        draws = []
        for seed in (1, 1, 2):
            mg.set_random_seed(seed)
            draws.append(mg.random_normal([3]).numpy().tolist())
    assert draws[0] == draws[1] != draws[2]


def test_the_default_graph_cannot_be_reset_inside_a_block():
    with mg.Graph().as_default(), pytest.raises(RuntimeError, match="open `with` block"):
        mg.reset_default_graph()
