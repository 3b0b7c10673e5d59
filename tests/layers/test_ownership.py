"""A model owns its state: wherever it keeps a layer, and whatever happens to it."""

import collections
import dataclasses
import functools
import types

import numpy as np
import pytest

import minigraph as mg
from minigraph import layers
from minigraph.testing import evaluate, run_in_graph_and_eager_modes

X = np.linspace(-1, 2, 12, dtype=np.float32).reshape(4, 3)


@dataclasses.dataclass(slots=True)
class Record:
    part: object


class Plain:
    def __init__(self, part):
        self.part = part


def closing_over(part):
    return lambda x: part(x)


HOLDERS = {
    "held.part": (Record, lambda held: held.part),
    "held.inner": (lambda x: types.SimpleNamespace(inner=x), lambda held: held.inner),
    "held.1": (lambda x: collections.deque([None, x]), lambda held: held[1]),
    "held.key": (lambda x: collections.UserDict(key=x), lambda held: held["key"]),
    "held.0": (lambda x: {x}, lambda held: next(iter(held))),
    "held.part.0": (lambda x: Plain([x]), lambda held: held.part[0]),
    "held.part ": (closing_over, lambda held: held),
    "held": (mg.recompute_grad, lambda held: held),
    "held ": (mg.function, lambda held: held),
    "held  ": (functools.partial, lambda held: held),
    "held   ": (lambda x: x.apply, lambda held: held),
}


class Holding(layers.Layer):
    def __init__(self, hold, take):
        super().__init__()
        self.held, self.take = hold(layers.Dense(2)), take

    def call(self, x):
        return self.take(self.held)(x)


@pytest.mark.parametrize("path", HOLDERS)
@run_in_graph_and_eager_modes
def test_no_layer_is_lost_for_being_wrapped_or_held(path):
    model, twin = Holding(*HOLDERS[path]), Holding(*HOLDERS[path])
    y = model(X)
    evaluate(mg.global_variables_initializer())
    state, expected = model.state_dict(), evaluate(y)
    assert list(state) == [f"{path.strip()}.kernel", f"{path.strip()}.bias"]
    twin.load_state_dict(state)
    y = twin(X)
    evaluate(mg.global_variables_initializer())
    np.testing.assert_array_equal(evaluate(y), expected)


@run_in_graph_and_eager_modes
def test_a_model_must_hold_what_it_runs_or_be_given_it():
    other, dropout = layers.Dense(2, name="other"), layers.Dropout()

    class Model(layers.Layer):
        def call(self, x, given=None):
            return (given or other)(dropout(x))

    assert Model()(X, other).shape == [4, 2]
    with pytest.raises(ValueError, match="runs 'other', which is in none of its attributes"):
        Model()(X)


@run_in_graph_and_eager_modes
def test_an_object_that_leads_to_another_model_does_not_bring_it_in():
    model, other = layers.Dense(1), layers.Dense(1)
    model.trainer, model.recurring = Plain([model, other]), [1]
    model.recurring.append(model.recurring)
    model(X), other(X)
    assert list(model.named_variables()) == ["kernel", "bias"]


@run_in_graph_and_eager_modes
def test_freezing_reorders_nothing_and_the_lists_say_what_trains():
    model = layers.Sequential([layers.Dense(3), layers.BatchNormalization(), layers.Dense(1)])
    model(X)
    order = [v.name for v in model.variables]
    model.trainable = False
    model[2].trainable = True
    assert [v.name for v in model.variables] == order
    assert [v.name for v in model.named_variables().values()] == order
    assert model.trainable_variables == mg.trainable_variables() == model[2].variables


@pytest.mark.parametrize("failure", [KeyboardInterrupt, ValueError])
@run_in_graph_and_eager_modes
def test_a_failed_build_can_be_tried_again(failure):
    failures = [failure]

    def zeros(shape):
        if failures:
            raise failures.pop()
        return mg.zeros(shape)

    layer = layers.Dense(2, bias_initializer=zeros, kernel_regularizer=mg.reduce_sum)
    with pytest.raises(failure):
        layer(X.astype(np.float64))
    assert layer(X[:, :2]).dtype is mg.float32
    assert [v.checkpoint_key for v in mg.global_variables()] == ["dense/kernel", "dense/bias"]
    assert layer.variables == mg.global_variables()
    assert len(mg.losses.get_regularization_losses()) == 1


def tied_model():
    first, second = layers.Dense(3, use_bias=False), layers.Dense(3, use_bias=False)
    first(X), second(X)
    second.kernel = first.kernel
    return layers.Sequential([first, second, first])


@pytest.mark.parametrize("paths", ["0", "1", "2", "012"])
def test_a_tied_weight_loads_under_any_of_its_paths(paths):
    with mg.eager_mode():
        model = tied_model()
        model.load_state_dict({f"{path}.kernel": 2 * np.eye(3, dtype="f") for path in paths})
        np.testing.assert_array_equal(model(X), 8 * X)
        with pytest.raises(ValueError, match=r"1\.kernel is 0\.kernel, but their values differ"):
            model.load_state_dict({"0.kernel": np.eye(3), "1.kernel": np.ones((3, 3))})


@run_in_graph_and_eager_modes
def test_a_layer_takes_whatever_numpy_can_read():
    class Frame:
        def __array__(self, dtype=None, copy=None):
            return X

    assert layers.Dense(2)(Frame()).shape == [4, 2]


@pytest.mark.parametrize("place", ["first", "last"])
@run_in_graph_and_eager_modes
def test_training_through_a_lone_dropout_needs_the_flag_too(place):
    dense, dropout, optimizer = layers.Dense(2), layers.Dropout(), mg.train.AdamOptimizer()

    def loss(**flag):
        return dense(dropout(X, **flag)) if place == "first" else dropout(dense(X) ** 2, **flag)

    with pytest.raises(ValueError, match="no call has told the Dropout layer"):
        optimizer.minimize(loss)
    optimizer.minimize(lambda: loss(training=True))


@run_in_graph_and_eager_modes
def test_a_lone_dropout_does_not_stop_a_model_that_is_made_later_from_other_inputs():
    (dropout := layers.Dropout())(X)
    dense = layers.Dense(2)
    mg.train.AdamOptimizer().minimize(lambda: dense(X))
    assert not any(dropout in variable.undecided for variable in dense.variables)


@pytest.mark.parametrize("predicts_by", [lambda model: model, mg.function])
@run_in_graph_and_eager_modes
def test_a_model_answers_for_the_dropout_that_it_makes_in_each_call(predicts_by):
    class Model(layers.Dense):
        def call(self, x):
            return layers.dropout(super().call(x))

    model, optimizer = Model(2, name="model"), mg.train.AdamOptimizer()
    (predict := predicts_by(model))(X), predict(X)
    with pytest.raises(ValueError, match="no call has told the Model layer 'model'"):
        optimizer.minimize(lambda: model(X))
    optimizer.minimize(lambda: model(X, training=True))
