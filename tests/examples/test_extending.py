import importlib

import numpy as np
import pytest

import minigraph as mg
from examples import digits
from minigraph import debug, extend
from minigraph.testing import check_gradients, evaluate


@pytest.fixture(autouse=True)
def session():
    with mg.Graph().as_default(), mg.Session() as session:
        yield session


def example(name):
    """Import it late, so that tests which list the built-in ops do not see its own."""
    return importlib.import_module(f"examples.extending.{name}")


def test_the_new_op_gives_the_same_in_every_mode(capsys):
    example("new_op").main()
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 3
    assert len({line.split(":")[1].strip() for line in lines}) == 1


@pytest.mark.parametrize("mode", [mg.graph_mode, mg.eager_mode])
def test_the_new_op_has_the_right_values_and_gradients_and_checks_its_input(mode):
    log_cosh, points = example("new_op").log_cosh, np.array([-2.0, 0.5])
    with mode():
        np.testing.assert_allclose(evaluate(log_cosh(points)), np.log(np.cosh(points)))
        check_gradients(log_cosh, [points])
        with pytest.raises(TypeError, match="LogCosh: needs floating-point"):
            log_cosh([1, 2])


def test_the_pass_merges_a_repeated_subexpression(capsys):
    example("new_pass").main()
    source = capsys.readouterr().out
    assert "merge_duplicates: removed 2 steps" in source
    assert source.count("= Tanh(") == 1


def test_the_pass_keeps_apart_draws_reads_and_other_constants(session):
    v, x = mg.Variable(1.0), mg.placeholder(mg.float32, [])
    draws = [mg.random_normal([]) for _ in range(2)]
    fetches = [v + x, v.assign(2.0), v + x, x * 2, x * 3]
    session.run(v.initializer)
    with extend.rewriting(example("new_pass").merge_duplicates):
        assert session.run(fetches, {x: 1}) == [2, 2, 3, 2, 3]
        assert len(set(session.run(draws))) == 2


def test_the_pass_changes_no_bit_of_the_demos_step():
    def make_step():
        model, optimizer = digits.make_model(), mg.train.AdamOptimizer()
        return lambda *batch: digits.train_step(model, optimizer, *batch)

    batch = np.random.default_rng(0).random((4, 8, 8, 1), np.float32), [1, 2, 3, 4]
    with extend.rewriting(example("new_pass").merge_duplicates):
        assert debug.compare_modes(make_step, [batch, batch])


def test_the_new_kernel_serves_every_mode_on_its_back_end_only(capsys):
    module, original = example("new_kernel"), mg.get_backend()
    mg.set_backend("wide")
    try:
        with mg.eager_mode():
            assert float(module.cancellation()) == float(mg.function(module.cancellation)()) == 1
    finally:
        mg.set_backend(original)
    module.main()
    usual, wide = capsys.readouterr().out.splitlines()
    assert wide == "wide: 1.0"
    assert usual.startswith("numpy: ")


def test_the_new_mode_counts_the_forward_and_the_backward_pass(capsys):
    example("new_mode").main()
    first, second = 2 * 32 * 100 * 64, 2 * 32 * 64 * 10
    forward = first + second + 2 * 32 * 64 + 32 * 10
    assert capsys.readouterr().out.splitlines() == [
        f"forward: {forward:,}",
        f"forward and backward: {forward + first + 2 * second:,}",
    ]


def test_an_unknown_op_is_refused_with_a_suggestion():
    with pytest.raises(LookupError, match="did you mean 'MatMul'"):
        extend.find_op("Matmul")
