"""Partial loads, hooks, and adapters on frozen models."""

import copy

import numpy as np
import pytest

import minigraph as mg
from minigraph import layers
from minigraph.testing import evaluate, run_in_graph_and_eager_modes

X = np.linspace(-1, 2, 12, dtype=np.float32).reshape(4, 3)
ONES = {"0.kernel": np.ones((3, 2), "f"), "0.bias": np.ones(2, "f")}


@pytest.fixture
def eager():
    with mg.Graph().as_default(), mg.eager_mode():
        yield


def make():
    return layers.Sequential([layers.Dense(2), layers.Dense(1, kernel_initializer="ones")])


@pytest.mark.parametrize("is_built", [False, True])
@run_in_graph_and_eager_modes
def test_a_partial_load_returns_the_keys_that_do_not_match(is_built):
    model = make()
    if is_built:
        model(X)
        evaluate(mg.global_variables_initializer())
    unmatched = model.load_state_dict(ONES | {"head.bias": X}, strict=False)
    y = model(X)
    if not is_built:
        evaluate(mg.global_variables_initializer())
    assert (unmatched.missing_keys, unmatched.unexpected_keys) == unmatched
    assert unmatched == (["1.kernel", "1.bias"], ["head.bias"])
    np.testing.assert_allclose(evaluate(y)[:, 0], 2 * (X.sum(1) + 1), atol=1e-6)
    assert len(model.state_dict()) == 4


def test_a_partial_load_still_refuses_a_wrong_shape(eager):
    (model := make())(X)
    with pytest.raises(ValueError, match=r"none was loaded\n  misshapen: 1\.bias"):
        model.load_state_dict(ONES | {"1.bias": X}, strict=False)
    assert not model[0].bias.numpy().any()


def test_a_partial_load_adds_to_the_values_that_wait(eager, tmp_path):
    (source := make())(X)
    source[:1].save_weights(path := tmp_path / "first.safetensors")
    state = ONES | {"1.kernel": np.zeros((2, 1), "f"), "1.bias": np.float32([7])}
    (model := make()).load_state_dict(state)
    state["1.bias"][0] = 8
    unmatched = model.load_weights(path, strict=False)
    assert model(X).numpy().ravel().tolist() == [7] * 4 and unmatched == ([], [])
    np.testing.assert_equal(model[0].state_dict(), source[0].state_dict())


def test_a_layer_that_is_added_while_values_wait_starts_afresh(eager):
    (model := layers.Sequential([layers.Dense(2)])).load_state_dict(ONES)
    model.add(layers.Dense(1, kernel_initializer="ones"))
    np.testing.assert_allclose(model(X)[:, 0], 2 * (X.sum(1) + 1), atol=1e-6)


@run_in_graph_and_eager_modes
def test_hooks_watch_and_replace_an_output_in_order_until_they_are_removed():
    model, seen = make(), []
    plain = model(X)
    with model[0].register_forward_hook(lambda layer, inputs, y: y + 1) as first:
        second = model[0].register_forward_hook(lambda *arguments: seen.append(arguments))
        hooked = model(X)
    first.remove(), second.remove()
    after = model(X)
    evaluate(mg.global_variables_initializer())
    ((layer, (inputs,), output),) = seen
    assert layer is model[0]
    np.testing.assert_array_equal(evaluate(inputs), X)
    np.testing.assert_allclose(evaluate(output), evaluate(model[0](X)) + 1)
    np.testing.assert_allclose(evaluate(hooked), evaluate(plain) + 2, atol=1e-6)
    np.testing.assert_array_equal(evaluate(after), evaluate(plain))


@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: lambda x: model(x)])
def test_a_function_never_answers_from_a_trace_with_other_hooks(eager, wrap):
    model, shift = make(), 1.0
    traced = mg.function(wrap(model))

    def check():
        np.testing.assert_array_equal(traced(X), model(X))

    check()
    with model[0].register_forward_hook(lambda layer, inputs, y: y + shift):
        check()
        shift = 2.0
        check()
    check()
    with model[0].register_forward_hook(lambda layer, inputs, y: y * 0):
        check()


def test_a_hook_on_a_cell_sees_every_time_step(eager):
    inner, steps = mg.rnn.LSTMCell(2), []
    cells = [inner, mg.rnn.MultiRNNCell([mg.rnn.LSTMCell(2)]), mg.rnn.DropoutWrapper(inner)]
    for number, cell in enumerate(cells):
        with cell.register_forward_hook(lambda layer, inputs, y: steps.append(layer)):
            mg.nn.dynamic_rnn(cell, mg.ones([1, 9, 3]), dtype=mg.float32, scope=str(number))
    assert [steps.count(cell) for cell in cells] == [9] * 3


class Adapted(layers.Layer):
    """Makes its adapter only as it is built."""

    def __init__(self, base):
        super().__init__()
        self.base = base

    def build(self, input_shape):
        self.adapter = layers.Dense(2, use_bias=False)

    def call(self, x):
        return self.base(x) + self.adapter(x)


def by_wrapping(model):
    model.layers[0] = Adapted(model[0])


def by_appending(model):
    model.add(layers.Dense(1, use_bias=False))


def by_a_hook(model):
    model[0].adapter = layers.Dense(2, use_bias=False)
    model[0].register_forward_hook(lambda layer, inputs, y: y + layer.adapter(*inputs))


def by_a_closure(model):
    adapter = layers.Dense(2, use_bias=False)
    model[0].register_forward_hook(lambda layer, inputs, y: y + adapter(*inputs))


def by_a_variable(model):
    model[0].shift = mg.Variable(0.0)
    model[0].register_forward_hook(lambda layer, inputs, y: y + layer.shift)


@pytest.mark.parametrize(
    "adapt", [by_wrapping, by_appending, by_a_hook, by_a_closure, by_a_variable]
)
@pytest.mark.parametrize("is_built", [False, True])
@run_in_graph_and_eager_modes
def test_only_an_adapter_that_is_added_to_a_frozen_model_trains(adapt, is_built):
    model = make()
    if is_built:
        model(X)
    model.trainable = False
    adapt(model)
    model(X), model(X)
    evaluate(mg.global_variables_initializer())
    before = evaluate(model.variables)
    evaluate(mg.train.GradientDescentOptimizer(0.1).minimize(lambda: model(X).sum()))
    pairs = zip(model.variables, before, strict=True)
    changed = [v for v, value in pairs if (evaluate(v) != value).any()]
    assert len(changed) == 1 and changed == model.trainable_variables == mg.trainable_variables()
    model.trainable = False
    assert model.trainable_variables == mg.trainable_variables() == []


def test_what_a_frozen_model_makes_itself_is_frozen_too(eager):
    class Growing(layers.Layer):
        def build(self, input_shape):
            self.inner, self.gain = Adapted(layers.Dense(2)), mg.Variable(1.0)

        def call(self, x):
            if not hasattr(self, "late"):
                self.late, self.shift = Adapted(layers.Dense(2)), mg.Variable(0.0)
            return self.inner(x) * self.gain + self.late(x) + self.shift

    first, second = Growing(trainable=False), Growing()
    second.trainable = False
    for model in (first, second):
        model(X)
        assert model.trainable_variables == mg.trainable_variables() == []
    second.trainable = True
    assert len(second.trainable_variables) == len(mg.trainable_variables()) == 8


def test_a_copy_has_the_hooks_and_adapters_of_its_own(eager):
    by_a_hook(model := make())
    expected, twin = model(X), copy.deepcopy(model)
    model[0].adapter.kernel.assign(mg.zeros([3, 2]))
    np.testing.assert_array_equal(twin(X), expected)


def test_a_subclass_chooses_what_is_saved_by_its_state_dict(eager, tmp_path):
    class OnlyBias(layers.Dense):
        def state_dict(self, session=None):
            return {"bias": super().state_dict(session)["bias"]}

    (layer := OnlyBias(2))(X)
    layer.save_weights(path := tmp_path / "bias.safetensors")
    assert layer.load_weights(path, strict=False) == (["kernel"], [])
