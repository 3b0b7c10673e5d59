"""Which variables a layer lists, and that a frozen layer stops moving."""

import numpy as np
import pytest

import minigraph as mg
from minigraph import layers, rnn, slim
from minigraph.testing import evaluate, run_in_graph_and_eager_modes

X = np.array([[1, 2], [3, 6], [5, 1]], np.float32)


@pytest.fixture
def eager():
    with mg.Graph().as_default(), mg.eager_mode():
        yield


class Calling(layers.Layer):
    def __init__(self, body, **options):
        super().__init__(**options)
        self.body = body

    def call(self, inputs):
        return self.body(inputs)


def recurrent(x):
    cell = rnn.DropoutWrapper(rnn.MultiRNNCell([rnn.GRUCell(2), rnn.LSTMCell(2)]))
    return mg.nn.dynamic_rnn(cell, x[:, None], dtype=mg.float32)[0][:, 0]


BODIES = {
    "object": lambda x: layers.Dense(2)(layers.Dense(2)(x)),
    "nested": lambda x: layers.Sequential([Calling(lambda y: layers.dense(y, 2))])(x),
    "functional": lambda x: layers.batch_normalization(layers.dense(x, 2), training=True),
    "get_variable": lambda x: x * mg.get_variable("w", [2]),
    "partitioned": lambda x: x * mg.get_variable("w", 2, partitioner=mg.fixed_size_partitioner(2)),
    "slim": lambda x: slim.fully_connected(x, 2, None, slim.batch_norm),
    "cells": recurrent,
}
each_body = pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)


def values(layer):
    return {variable: variable.eval().tobytes() for variable in layer.variables}


def by_key(variables):
    return sorted(variable.checkpoint_key for variable in variables)


@each_body
@run_in_graph_and_eager_modes
def test_a_layer_lists_the_variables_that_its_call_makes(body):
    model = layers.Sequential([Calling(body)])
    for _ in range(2):
        model(X)
        assert by_key(model.variables) == by_key(mg.global_variables()) != []
        assert by_key(model.trainable_variables) == by_key(mg.trainable_variables())


@run_in_graph_and_eager_modes
def test_layers_made_in_call_hand_over_their_losses_and_updates():
    penalties = {"kernel_regularizer": mg.reduce_sum, "activity_regularizer": mg.reduce_sum}
    model = Calling(
        lambda x: layers.batch_normalization(
            layers.dense(x, 1, kernel_initializer="ones", **penalties), training=True
        )
    )
    model(X)
    evaluate(mg.global_variables_initializer())
    assert evaluate(model.losses) == [2, 6]
    assert model.updates == mg.get_collection(mg.GraphKeys.UPDATE_OPS)


@run_in_graph_and_eager_modes
def test_a_layer_does_not_list_what_it_has_dropped_or_only_reads():
    class Model(layers.Layer):
        def call(self, inputs):
            mg.train.get_or_create_global_step()
            if not hasattr(self, "head"):
                self.head = layers.Dense(1)
            return self.head(inputs * mg.reduce_sum(elsewhere))

    elsewhere, model = mg.Variable([1.0]), Model()
    model(X)
    model.head = layers.Dense(3, name="wider")
    model(X)
    assert model.variables == model.head.variables


@pytest.mark.parametrize(
    "make",
    [
        lambda v: layers.BatchNormalization(momentum=v),
        lambda v: layers.BatchNormalization(renorm=True, renorm_clipping={"rmax": v}),
        lambda v: layers.BatchNormalization(renorm=True, renorm_momentum=v),
        lambda v: layers.Dense(1, bias_initializer=v),
        lambda v: layers.Dropout(v),
        lambda v: rnn.DropoutWrapper(rnn.GRUCell(1), v, v, v),
        lambda v: rnn.LSTMCell(1, cell_clip=v, proj_clip=v, forget_bias=v),
    ],
)
def test_a_setting_is_neither_listed_nor_frozen(eager, make):
    setting = mg.Variable(0.5)
    model = layers.Sequential([make(setting)])
    model.trainable = False
    assert model.variables == [] and mg.trainable_variables() == [setting]


@pytest.mark.parametrize("wrap", [lambda step: step, mg.function], ids=["eager", "function"])
@pytest.mark.parametrize("listing", ["none", "layer", "collection"])
@each_body
def test_a_layer_stops_when_frozen_and_moves_again_when_thawed(eager, body, listing, wrap):
    model, other = layers.Sequential([Calling(body), layers.Dense(1)]), mg.Variable(1.0)
    optimizer = mg.train.AdamOptimizer(0.1)
    model(X)
    var_list = {
        "none": lambda: None,
        "layer": lambda: [other, *model.trainable_variables],
        "collection": mg.trainable_variables,
    }[listing]
    step = wrap(lambda: optimizer.minimize(lambda: model(X) * other, var_list=var_list()))
    for trainable in [True, False] * 4:
        model.trainable, before = trainable, values(model)
        step()
        assert (values(model) != before) == trainable
    assert getattr(step, "trace_count", 2) == 2


def test_a_traced_batch_norm_stops_updating_when_frozen(eager):
    layer = layers.BatchNormalization()
    run = mg.function(lambda: layer(X, training=True))
    run()
    layer.trainable, before = False, layer.moving_mean.numpy().tolist()
    run()
    assert layer.moving_mean.numpy().tolist() == before


def test_a_step_that_flips_trainable_itself_is_traced_once(eager):
    generator, critic = layers.Dense(2), layers.Dense(1)
    optimizer = mg.train.GradientDescentOptimizer(0.1)
    critic(generator(X))

    @mg.function
    def step():
        critic.trainable = False
        optimizer.minimize(lambda: critic(generator(X)))

    before = values(critic)
    for _ in range(6):
        step()
        critic.trainable = True
    assert values(critic) == before and step.trace_count == 1


@each_body
def test_a_graph_trains_what_was_not_frozen_when_minimize_was_called(body):
    with mg.Graph().as_default(), mg.Session() as session:
        base, head = Calling(body), layers.Dense(1)
        base(mg.constant(X))
        base.trainable = False
        train = mg.train.GradientDescentOptimizer(0.1).minimize(head(base(mg.constant(X))))
        session.run(mg.global_variables_initializer())
        before = values(base), values(head)
        session.run([train, base.updates])
        assert values(base) == before[0] and values(head) != before[1]


def test_a_frozen_layers_updates_leave_the_collection_until_it_thaws():
    with mg.Graph().as_default():
        first, second = layers.BatchNormalization(), layers.BatchNormalization()
        second(first(X, training=True), training=True)
        second.trainable = False
        assert mg.get_collection(mg.GraphKeys.UPDATE_OPS) == first.updates
        first.trainable = second.trainable = True
        assert mg.get_collection(mg.GraphKeys.UPDATE_OPS) == first.updates + second.updates


@pytest.mark.parametrize("wrap", [lambda step: step, mg.function], ids=["eager", "function"])
def test_a_layer_made_frozen_holds_all_its_contents_still_until_it_thaws(eager, wrap):
    class Model(layers.Layer):
        def __init__(self):
            super().__init__(trainable=False)
            self.norm, self.gain = layers.BatchNormalization(), mg.Variable(2.0)

        def call(self, inputs):
            return layers.dense(self.norm(inputs, training=True), 1) * self.gain + inputs

    model, other = Model(), mg.Variable(1.0)
    optimizer = mg.train.GradientDescentOptimizer(0.1)
    step = wrap(lambda: optimizer.minimize(lambda: (model(X) * other) ** 2))
    step()
    before = {variable: variable.numpy() for variable in model.variables}
    step()
    assert not model.norm.moving_mean.numpy().any()
    assert all(np.array_equal(v.numpy(), value) for v, value in before.items())
    model.trainable = True
    step()
    assert not any(np.array_equal(v.numpy(), value) for v, value in before.items())


def test_one_layer_of_a_frozen_model_can_be_thawed(eager):
    model = layers.Sequential([layers.Dense(2), layers.Dense(1)])
    model.trainable = False
    model.layers[1].trainable = True
    model(X)
    assert mg.trainable_variables() == model.layers[1].variables


@run_in_graph_and_eager_modes
def test_an_untrainable_reuse_does_not_freeze_the_shared_variables():
    layers.dense(X, 1, name="critic")
    layers.dense(X, 1, name="critic", reuse=True, trainable=False)
    assert len(mg.trainable_variables()) == 2


def test_an_explicit_var_list_trains_a_frozen_layer(eager):
    layer = layers.Dense(1)
    layer(X)
    variables, layer.trainable, before = layer.trainable_variables, False, values(layer)
    mg.train.GradientDescentOptimizer(0.1).minimize(lambda: layer(X), var_list=variables)
    assert values(layer) != before
