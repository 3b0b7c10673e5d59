import numpy as np
import pytest

import minigraph as mg
from minigraph import layers

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(3, 2, (16, 3)).astype("f"), RANDOM.normal(size=(16, 1)).astype("f")


class Repeating(layers.Layer):
    """Updates its statistics in a loop, and a counter in one branch of a `cond`."""

    def __init__(self):
        super().__init__()
        self.norm = layers.BatchNormalization(momentum=0.7)
        self.count = mg.Variable(0.0, trainable=False)

    def call(self, x):
        def turn(number, x):
            count = mg.cond(number > 0, lambda: self.count.assign_add(2), self.count.read_value)
            return number + 1, mg.sin(self.norm(x)) + count

        return mg.while_loop(lambda number, _: number < 3, turn, (0, x))[1]


class Halving(layers.Dense):
    def call(self, x):
        self.kernel.assign(self.kernel / 2), self.bias.assign_sub(mg.ones_like(self.bias))
        return super().call(x)


class Remembering(layers.Layer):
    def build(self, input_shape):
        self.rows = self.add_weight("rows", [16, 4], trainable=False)

    def call(self, x):
        mg.scatter_update(self.rows, [3, 1, 3], x[:3]), mg.scatter_sub(self.rows, [0], 1.0)
        self.rows[7:9, 1:].assign(x[:2, :3])
        return x + mg.scatter_add(self.rows, [5, 2], x[3:5])


MIDDLES = {
    "norm": layers.BatchNormalization,
    "quick": lambda: layers.BatchNormalization(momentum=0.1),
    "renorm": lambda: layers.BatchNormalization(renorm=True),
    "traced": lambda: mg.function(layers.BatchNormalization()),
    "recomputed": lambda: mg.recompute_grad(layers.BatchNormalization()),
    "loop": Repeating,
    "rows": Remembering,
    "trainable": lambda: Halving(4),
}


def make(middle="norm"):
    model = layers.Sequential([layers.Dense(4), MIDDLES[middle](), layers.Dense(1)])
    model(X, training=False)
    return model


def random_state(model, *members):
    random, named = np.random.default_rng(1), model.named_variables().items()
    return {path: random.uniform(0.2, 1, (*members, *v.shape)).astype("f") for path, v in named}


def run(mode, program):
    """Return what `program()()` gives, as arrays."""
    with mg.Graph().as_default(), mg.graph_mode() if mode == "graph" else mg.eager_mode():
        compute = program()
        if mode != "graph":
            results = (mg.function(compute) if mode == "function" else compute)()
            return mg.nest.map_structure(np.asarray, results)
        results = compute()
        assert not mg.get_collection(mg.GraphKeys.UPDATE_OPS)
        with mg.Session() as session:
            session.run(mg.global_variables_initializer())
            return session.run(results)


@pytest.mark.parametrize("mode", ["eager", "function", "graph"])
@pytest.mark.parametrize("middle", MIDDLES)
def test_it_gives_the_outputs_state_and_gradient_of_a_model_with_that_state(mode, middle):
    def program():
        state = random_state(model := make(middle))

        def loss(kernel):
            outputs, new = mg.stateful_call(model, state | {"0.kernel": kernel}, X, training=True)
            return mg.reduce_sum(outputs**2), new

        return lambda: mg.value_and_grad(loss, has_aux=True)(state["0.kernel"])

    with mg.Graph().as_default(), mg.eager_mode():
        (twin := make(middle)).load_state_dict(random_state(twin))
        with mg.GradientTape() as tape:
            loss = mg.reduce_sum(twin(X, training=True) ** 2)
        expected = (loss.numpy(), twin.state_dict()), tape.gradient(loss, twin[0].kernel).numpy()
    np.testing.assert_equal(run(mode, program), expected)


@pytest.mark.parametrize("middle", ["norm", "renorm", "loop", "rows"])
def test_vmap_gives_each_member_its_own_state_alike_in_every_mode(middle):
    def program(mapping):
        states = random_state(model := make(middle), 3)
        call = mapping(lambda state: mg.stateful_call(model, state, X, training=True))
        return lambda: call(states)

    def one_by_one(f):
        return lambda states: f({path: x[1] for path, x in states.items()})

    found = [run(mode, lambda: program(mg.vmap)) for mode in ("eager", "function", "graph")]
    np.testing.assert_equal(found[1:], found[:1] * 2)
    expected = run("eager", lambda: program(one_by_one))
    for x, y in zip(mg.nest.flatten(found[0]), mg.nest.flatten(expected), strict=True):
        np.testing.assert_allclose(x[1], y, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("training", [False, True])
def test_a_tensor_decides_on_the_updates_and_the_layer_keeps_its_own_values(training):
    with mg.Graph().as_default(), mg.eager_mode():
        state, before = random_state(model := make()), model.state_dict()
        traced = mg.function(lambda flag: mg.stateful_call(model, state, X, training=flag))
        found = mg.nest.map_structure(np.asarray, traced(mg.constant(training)))
        np.testing.assert_equal(model.state_dict(), before)
        model.load_state_dict(state)
        np.testing.assert_equal(found, (model(X, training=training).numpy(), model.state_dict()))


def test_a_gradient_passes_a_write_as_it_does_for_a_variable():
    with mg.Graph().as_default(), mg.eager_mode():
        (layer := Halving(1))(X)
        slopes = mg.grad(lambda state: mg.stateful_call(layer, state, X)[0].sum())(
            layer.state_dict()
        )
        np.testing.assert_allclose(slopes["kernel"][:, 0], X.sum(0), rtol=1e-6)


@pytest.mark.parametrize("mode", ["eager", "function", "graph"])
def test_no_update_is_lost_without_a_word(mode):
    def program(call, leave_out):
        state = random_state(model := make())
        state = {path: x for path, x in state.items() if leave_out not in path}
        return lambda: call(model, state, X, training=True)

    with pytest.raises(ValueError, match=r"updates 1\.moving_variance.*use stateful_call"):
        run(mode, lambda: program(mg.functional_call, "mean"))
    with pytest.raises(ValueError, match=r"updates 1\.moving_mean, which the state lacks"):
        run(mode, lambda: program(mg.stateful_call, "mean"))
    assert run(mode, lambda: program(mg.functional_call, "moving")).shape == Y.shape


def test_the_statistics_have_the_layers_own_bits_on_numba_too():
    pytest.importorskip("numba")
    before = mg.get_backend()
    mg.set_backend("numba")
    try:
        with mg.Graph().as_default(), mg.eager_mode():
            (model := make()).load_state_dict(state := random_state(model))
            found = mg.stateful_call(model, state, X, training=True)[1]
            model(X, training=True)
            np.testing.assert_equal(mg.nest.map_structure(np.asarray, found), model.state_dict())
    finally:
        mg.set_backend(before)
