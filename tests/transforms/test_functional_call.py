import numpy as np
import pytest

import minigraph as mg
from minigraph import layers

IDS = np.array([[0, 2], [1, 1], [3, 0]], np.int32)


class Doubled(layers.Layer):
    """Has a gradient of its own for a variable, inside a `function`, and counts its calls."""

    def build(self, input_shape):
        self.gain = self.add_weight("gain", [], initializer="ones")
        self.calls = self.add_weight("calls", [], initializer="zeros", trainable=False)

    def call(self, x):
        @mg.custom_gradient
        def scale(x):
            return x * self.gain, lambda g, variables: (g * self.gain, [2 * mg.reduce_sum(g * x)])

        with mg.control_dependencies([self.calls.assign_add(1)]):
            return mg.cond(mg.reduce_max(x) > -9, lambda: scale(x), lambda: x)


def make():
    mg.set_random_seed(0)
    model = layers.Sequential(
        [layers.Embedding(4, 3), layers.BatchNormalization(), layers.Dense(2, mg.tanh), Doubled()]
    )
    model(IDS)
    return model


def other_weights(model):
    rng = np.random.default_rng(0)
    named = model.named_variables().items()
    return {path: rng.uniform(1, 2, v.shape).astype("f") for path, v in named if v.trainable}


def loss_of(model):
    return lambda weights: mg.reduce_sum(mg.functional_call(model, weights, IDS, training=True))


def expected():
    """Return the loss and the gradients of a model that really has the other weights."""
    with mg.eager_mode():
        model = make()
        model.load_state_dict(model.state_dict() | other_weights(model))
        named = {path: v for path, v in model.named_variables().items() if v.trainable}
        with mg.GradientTape() as tape:
            loss = mg.reduce_sum(model(IDS, training=True))
        grads = tape.gradient(loss, named)
        return loss.numpy(), {path: mg.convert_to_tensor(g).numpy() for path, g in grads.items()}


@pytest.mark.parametrize("mode", ["eager", "function", "graph"])
def test_it_gives_what_a_model_with_those_weights_would_and_changes_nothing(mode):
    with mg.graph_mode() if mode == "graph" else mg.eager_mode():
        model = make()
        both = mg.value_and_grad(loss_of(model))
        if mode == "graph":
            found = both(other_weights(model))
            assert not mg.get_collection(mg.GraphKeys.UPDATE_OPS)
            with mg.Session() as session:
                session.run(mg.global_variables_initializer())
                before, found, after = model.state_dict(), session.run(found), model.state_dict()
        else:
            before = model.state_dict()
            found = (mg.function(both) if mode == "function" else both)(other_weights(model))
            found, after = mg.nest.map_structure(np.asarray, found), model.state_dict()
    np.testing.assert_equal(found, expected())
    np.testing.assert_equal(after, before)


def test_gradients_reach_the_models_own_variables_through_an_inner_step():
    """This is MAML, for `y = w x` with the loss `y ** 2`: the step leaves `w * (1 - 2 / 4)`."""
    with mg.eager_mode():
        model = layers.Dense(1, use_bias=False, kernel_initializer=mg.constant_initializer(3))
        model(x := np.ones((1, 1), "f"))

        def loss(weights):
            return mg.reduce_sum(mg.functional_call(model, weights, x) ** 2)

        with mg.GradientTape() as tape:
            weights = model.named_variables()
            slopes = mg.grad(loss)(weights)
            outer = loss({path: weights[path] - slopes[path] / 4 for path in weights})
        assert tape.gradient(outer, model.kernel).numpy().item() == 2 * 3 / 4


def test_vmap_runs_an_ensemble_even_of_a_layer_that_is_traced_already():
    class Traced(layers.Dense):
        def call(self, x):
            self.traced = getattr(self, "traced", None) or mg.function(super().call)
            return self.traced(x)

    with mg.eager_mode():
        model, x = Traced(1), np.ones((1, 2), "f")
        model(x)
        kernels = np.arange(6, dtype="f").reshape(3, 2, 1)
        ys = mg.vmap(lambda kernel: mg.functional_call(model, {"kernel": kernel}, x))(kernels)
        assert ys.numpy().ravel().tolist() == [1, 5, 9]


def test_weights_that_do_not_fit_are_named():
    with mg.eager_mode():
        model, x = layers.Dense(1), np.ones((1, 2), "f")
        with pytest.raises(ValueError, match="call it once"):
            mg.functional_call(model, {"kernel": x.T}, x)
        model(x)
        with pytest.raises(ValueError, match=r"\['weight'\]; its paths are \['kernel', 'bias'\]"):
            mg.functional_call(model, {"weight": x.T}, x)
        with pytest.raises(ValueError, match=r"kernel needs float32 \(2, 1\)"):
            mg.functional_call(model, {"kernel": x}, x)
