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


def with_control_flow(x):
    y = mg.cond(x[0] > 0, lambda: x * mg.sin(x), lambda: x)
    y = mg.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, y * x), (0, y))[1]
    return mg.map_fn(mg.exp, y)


def in_mode(mode, function, x):
    with mg.graph_mode() if mode == "graph" else mg.eager_mode():
        return evaluate((mg.function(function) if mode == "function" else function)(mg.constant(x)))


MODES = ["eager", "function", "graph"]


@pytest.mark.parametrize("wrap", [lambda f: f, mg.function])
@pytest.mark.parametrize("mode", MODES)
def test_forward_mode_by_hand_gives_the_derivative_even_through_control_flow(mode, wrap):
    def f(x):
        y = mg.cond(mg.reduce_sum(x) > 0, lambda: x * mg.sin(x), lambda: x)
        return mg.map_fn(
            mg.exp, mg.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, y * x), (0, y))[1]
        )

    x = np.array([0.5, 1.0])
    found = in_mode(mode, lambda x: example("forward_mode").derivative(wrap(f), x), x)
    inner, slope = x**3 * np.sin(x), 3 * x**2 * np.sin(x) + x**3 * np.cos(x)
    np.testing.assert_allclose(found, np.exp(inner) * slope)


def test_forward_mode_by_hand_refuses_an_op_that_it_has_no_rule_for():
    with pytest.raises(NotImplementedError, match="no rule for Sqrt"):
        example("forward_mode").derivative(mg.sqrt, mg.constant(1.0))


@pytest.mark.parametrize("mode", MODES)
def test_mixed_precision_rounds_the_products_and_their_gradients_only(mode):
    x, w = np.random.default_rng(0).normal(size=(2, 3, 3)).astype(np.float32)

    def loss(x):
        with extend.transforming(example("mixed_precision").MixedPrecision()):
            return mg.reduce_sum((x @ w) * x)

    def product(a, b):
        a, b = (m.astype(np.float16).astype(np.float32) for m in (a, b))
        return (a @ b).astype(np.float16).astype(np.float32)

    value, slope = in_mode(mode, mg.value_and_grad(loss), x)
    np.testing.assert_allclose(value, (product(x, w) * x).sum(), 1e-6)
    np.testing.assert_allclose(slope, product(x, w) + product(x, w.T), 1e-6)
    assert not np.allclose(slope, x @ w + x @ w.T, 1e-6)


@pytest.mark.parametrize("use_bias", [False, True])
def test_folding_batch_norm_leaves_one_convolution_and_the_same_values(session, use_bias):
    random, images = np.random.default_rng(0), mg.placeholder(mg.float32, [None, 6, 6, 3])
    y = mg.layers.batch_normalization(mg.layers.conv2d(images, 4, 3, use_bias=use_bias))
    for variable in mg.global_variables():
        variable.load(random.uniform(0.5, 2, variable.shape.as_list()))
    feed = {images: random.normal(size=(2, 6, 6, 3))}
    expected = session.run(y, feed)
    with extend.rewriting(example("fold_batch_norm").fold_batch_norm):
        source = debug.explain(y, feed)
        np.testing.assert_allclose(session.run(y, feed), expected, 1e-4, 1e-4)
    assert (source.count("= Conv2D("), source.count("= BatchNormInference(")) == (1, 0)


def test_the_interpreter_changes_no_bit_of_the_demos_step_or_of_control_flow():
    def make_step():
        model, optimizer = digits.make_model(), mg.train.AdamOptimizer()
        slope = mg.grad(lambda x: mg.reduce_sum(with_control_flow(x)))
        return lambda *batch: (
            digits.train_step(model, optimizer, *batch),
            slope(batch[0][0, 0, :, 0]),
        )

    def counting(plan):
        plans.append(plan)
        return example("plan_interpreter").interpreter(plan)

    plans, batch = [], (np.random.default_rng(0).random((4, 8, 8, 1), np.float32), [1, 2, 3, 4])
    with extend.compiling(counting):
        assert debug.compare_modes(make_step, [batch, batch])
    assert plans


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("mixed_precision", "largest difference: 0.00"),
        ("fold_batch_norm", "removed 2 steps (conv2d/Conv2D, conv2d/BiasAdd)"),
        ("plan_interpreter", "3 ** 5 = 243, and its slope is 405"),
    ],
)
def test_the_example_runs(name, text, capsys):
    example(name).main()
    assert text in capsys.readouterr().out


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


def test_the_counter_counts_the_forward_and_the_backward_pass(capsys):
    example("count_flops").main()
    first, second = 2 * 32 * 100 * 64, 2 * 32 * 64 * 10
    forward = first + second + 2 * 32 * 64 + 32 * 10
    assert capsys.readouterr().out.splitlines() == [
        f"forward: {forward:,}",
        f"forward and backward: {forward + first + 2 * second:,}",
    ]


def test_an_unknown_op_is_refused_with_a_suggestion():
    with pytest.raises(LookupError, match="did you mean 'MatMul'"):
        extend.find_op("Matmul")
