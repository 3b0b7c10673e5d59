"""The op that runs a plain LSTM at once, against the same cell run step by step."""

import numpy as np
import pytest

import minigraph as mg

LENGTHS = np.int32([11, 0, 6])


class Stepwise(mg.rnn.LSTMCell):
    pass


@pytest.fixture(params=["numpy", "numba"], autouse=True)
def backend(request):
    before = mg.get_backend()
    mg.set_backend(request.param)
    yield
    mg.set_backend(before)


def arrays(dtype):
    rng = np.random.default_rng(0)
    shapes = (3, 11, 2), (3, 19), (3, 19), (21, 76), (76,)
    return [rng.normal(0, 0.4, shape).astype(dtype) for shape in shapes]


def everything(kind, lengths, x, c, h, kernel, bias):
    """Return a loss, its gradients, theirs, and gradients for each example."""
    model = mg.layers.Layer(name="model")
    model.cell = kind(19, forget_bias=0.5)
    model.call = lambda x, state: mg.nn.dynamic_rnn(model.cell, x, lengths, state)
    model(x, (c, h))

    def loss(x, c, h, kernel, bias):
        weights = {"cell.kernel": kernel, "cell.bias": bias}
        outputs, state = mg.functional_call(model, weights, x, (c, h))
        return mg.reduce_sum(mg.sin(outputs)) + mg.reduce_sum(state.c * state.h)

    def penalty(*inputs):
        return mg.add_n([mg.reduce_sum(g * g) for g in mg.grad(loss, range(5))(*inputs)])

    inputs = x, c, h, kernel, bias
    each = mg.vmap(mg.grad(loss, (0, 3)), (0, None, None, None, None))
    return (
        mg.value_and_grad(loss, range(5))(*inputs),
        mg.grad(penalty, range(5))(*inputs),
        each(mg.stack([x, -x]), *inputs[1:]),
    )


def eagerly(kind, lengths, dtype):
    with mg.Graph().as_default(), mg.eager_mode():
        results = everything(kind, lengths, *map(mg.constant, arrays(dtype)))
        return [y.numpy() for y in mg.nest.flatten(results)]


@pytest.mark.parametrize("lengths", [None, LENGTHS], ids=["whole", "padded"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-13)])
def test_it_gives_what_the_steps_give(lengths, dtype, tolerance):
    found, expected = (eagerly(kind, lengths, dtype) for kind in (mg.rnn.LSTMCell, Stepwise))
    for x, y in zip(found, expected, strict=True):
        np.testing.assert_allclose(x, y, rtol=0, atol=tolerance * abs(y).max())


@pytest.mark.parametrize("lengths", [None, LENGTHS], ids=["whole", "padded"])
def test_a_graph_that_does_not_know_the_time_gives_the_bits_of_eager_mode(lengths):
    with mg.Graph().as_default(), mg.Session() as session:
        x, *others = arrays("float32")
        fed = mg.placeholder(mg.float32, [3, None, 2])
        results = everything(mg.rnn.LSTMCell, lengths, fed, *map(mg.constant, others))
        found = session.run(mg.nest.flatten(results), {fed: x})
        assert "Lstm(" in mg.debug.explain(results[0], {fed: x})
    np.testing.assert_equal(found, eagerly(mg.rnn.LSTMCell, lengths, "float32"))


def test_a_custom_getter_serves_both_ways_of_running():
    with mg.Graph().as_default(), mg.Session() as session:
        x = mg.placeholder(mg.float32, [None, None, 2])
        with mg.variable_scope("zeroed", custom_getter=lambda get, *a, **k: get(*a, **k) * 0):
            outputs, _ = mg.nn.dynamic_rnn(mg.rnn.LSTMCell(5), x, dtype=mg.float32)
        session.run(mg.global_variables_initializer())
        assert not any(session.run(outputs, {x: np.ones((2, n, 2))}).any() for n in (3, 11))


def test_one_length_does_not_serve_a_whole_batch():
    with mg.Graph().as_default(), mg.eager_mode(), pytest.raises(ValueError, match="length"):
        mg.nn.dynamic_rnn(mg.rnn.LSTMCell(5), arrays("float32")[0], [4], dtype=mg.float32)


def test_a_built_cell_needs_no_known_size_to_give_the_same_bits():
    with mg.Graph().as_default(), mg.eager_mode():
        cell, x = mg.rnn.LSTMCell(5), arrays("float32")[0]

        def run(x):
            return mg.nn.dynamic_rnn(cell, x, dtype=mg.float32)[0]

        expected = run(x)
        np.testing.assert_array_equal(mg.function(run, [mg.TensorSpec([None] * 3)])(x), expected)


@pytest.mark.parametrize("lengths", [None, LENGTHS], ids=["whole", "padded"])
def test_a_stack_runs_layer_by_layer_and_gives_what_the_steps_give(lengths):
    def results(kind, time):
        with mg.Graph().as_default(), mg.Session() as session:
            mg.set_random_seed(0)
            x = mg.placeholder(mg.float64, [3, time, 2])
            stack = mg.rnn.MultiRNNCell([kind(5, name="cell"), kind(4, name="cell")])
            outputs, state = mg.nn.dynamic_rnn(stack, x, lengths, dtype=x.dtype)
            slopes = mg.gradients([mg.sin(outputs), state[0].c], [x, *stack.variables])
            session.run(mg.global_variables_initializer())
            feeds, names = {x: arrays("float64")[0]}, [v.name for v in stack.variables]
            count = mg.debug.explain(outputs, feeds).count("= Lstm(")
            return count, names, session.run(mg.nest.flatten([outputs, state, slopes]), feeds)

    (count, names, found), expected = results(mg.rnn.LSTMCell, 11), results(Stepwise, 11)
    assert (count, names) == (2, expected[1])
    for x, y in zip(found, expected[2], strict=True):
        np.testing.assert_allclose(x, y, rtol=0, atol=1e-13)
    np.testing.assert_equal(results(mg.rnn.LSTMCell, None)[2], found)
