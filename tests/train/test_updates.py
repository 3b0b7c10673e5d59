"""A training step runs the updates of the layers that it learns from, and says `training`."""

import numpy as np
import pytest

import minigraph as mg
from minigraph import layers, train
from minigraph.testing import evaluate, run_in_graph_and_eager_modes

X = np.linspace(1, 4, 12, dtype=np.float32).reshape(4, 3)


class Counting(layers.Layer):
    def build(self, input_shape):
        self.calls = self.add_weight("calls", initializer="zeros", trainable=False)

    def call(self, x):
        self.add_update(lambda: self.calls.assign_add(1.0))
        return x


def step_with(loss, steps=2, *more):
    step = train.GradientDescentOptimizer(0.1).minimize(loss)
    evaluate(mg.global_variables_initializer())
    for _ in range(steps):
        evaluate([step, *more])


@pytest.fixture
def session():
    with mg.Graph().as_default(), mg.Session() as session:
        yield session


@pytest.mark.parametrize("fetches_updates", [False, True])
def test_a_step_runs_the_updates_behind_its_gradients_once_and_no_others(session, fetches_updates):
    w, first, last, aside = mg.Variable(1.0), Counting(), Counting(), Counting()
    hidden = first(w * X)
    aside(hidden)
    loss = last(mg.reduce_sum(hidden))
    step_with(loss, 2, *(first.updates + last.updates) * fetches_updates)
    session.run([loss, mg.gradients(loss, w)])
    assert session.run([first.calls, last.calls, aside.calls]) == [2, 2, 0]


def test_of_two_calls_of_a_layer_only_the_one_that_is_learned_from_updates(session):
    norm, unfed = layers.BatchNormalization(momentum=0.5), mg.placeholder(mg.float32, [None, 3])
    norm(unfed, training=True)
    step_with(mg.reduce_sum(norm(X, training=True)), 1)
    np.testing.assert_array_equal(session.run(norm.moving_mean), X.mean(0) / 2)


def test_a_layer_that_is_frozen_before_the_step_is_made_has_no_updates(session):
    counting = Counting()
    loss = counting(mg.Variable(1.0) * 2)
    counting.trainable = False
    step_with(loss)
    assert session.run(counting.calls) == 0


@pytest.mark.parametrize(
    ("around", "calls"),
    [
        (lambda f, x: mg.cond(x[0, 0] > 0, lambda: f(x), lambda: x), 2),
        (lambda f, x: mg.cond(x[0, 0] > 99, lambda: f(x), lambda: x), 0),
        (lambda f, x: mg.map_fn(f, x), 8),
        (lambda f, x: mg.function(f)(x), 2),
        (lambda f, x: mg.recompute_grad(f)(x), 2),
    ],
)
def test_updates_inside_branches_loops_and_wrappers_run_too(session, around, calls):
    counting = Counting()
    step_with(mg.reduce_sum(around(counting, X + mg.Variable(9.0))) / 99)
    assert session.run(counting.calls) == calls


class Block(layers.Layer):
    def __init__(self, **fixed):
        super().__init__()
        self.dense, self.dropout, self.fixed = layers.Dense(50), layers.Dropout(0.5), fixed

    def call(self, x):
        return self.dropout(self.dense(x), **self.fixed)


class HandingOn(Block):
    def call(self, x, training=False):
        return self.dropout(self.dense(x), training)


@pytest.mark.parametrize("flag", [True, False, lambda: mg.constant(True)])
@run_in_graph_and_eager_modes
def test_training_reaches_nested_layers_unless_a_call_says_otherwise(flag):
    blocks = Block(), HandingOn(), Block(training=False)
    training = flag() if callable(flag) else flag
    outputs = [layers.Sequential([block])(X, training=training) for block in blocks]
    outputs += [blocks[0](X, training=training), blocks[0](X)]
    evaluate(mg.global_variables_initializer())
    drops = bool(flag)
    assert [not y.all() for y in evaluate(outputs)] == [drops, drops, False, drops, False]


@pytest.mark.parametrize("make", [layers.BatchNormalization, Block, HandingOn])
@run_in_graph_and_eager_modes
def test_training_a_model_that_was_never_told_so_is_refused(make):
    model, optimizer = make(), train.AdamOptimizer()
    with pytest.raises(ValueError, match="training=True; or with training=False"):
        optimizer.minimize(lambda: model(X).sum())
    optimizer.minimize(lambda: model(X, training=False).sum())


@run_in_graph_and_eager_modes
def test_a_frozen_layer_need_not_be_told():
    model = layers.Sequential([layers.BatchNormalization(), layers.Dense(1)])
    model(X)
    model[0].trainable = False
    optimizer = train.AdamOptimizer()
    optimizer.minimize(lambda: model(X).sum())
    assert optimizer.get_slot(model[1].bias, "m") is not None
