"""`deepcopy` and `pickle` give a whole, independent twin, or a refusal that leaves nothing."""

import collections
import copy
import functools
import pathlib
import pickle
import re
import threading

import numpy as np
import pytest

import minigraph as mg
from minigraph import layers, rnn, slim, train

X = np.array([[1, 2], [3, 6], [5, 1]], np.float32)
CLIP = functools.partial(mg.clip_by_value, clip_value_min=-0.5, clip_value_max=0.5)


def through_pickle(item):
    return pickle.loads(pickle.dumps(item))


either_way = pytest.mark.parametrize("clone", [copy.deepcopy, through_pickle])


@pytest.fixture(autouse=True)
def eager():
    with mg.Graph().as_default(), mg.eager_mode():
        yield


class Block(layers.Layer):
    def build(self, input_shape):
        self.gain = self.add_weight("gain", initializer="ones")
        self.late, self.cell = layers.Dense(2), rnn.GRUCell(2)
        self.add_loss(self.penalty)

    def penalty(self):
        return mg.square(self.gain)

    def call(self, inputs, late=False):
        x = slim.fully_connected(layers.dense(inputs, 2), 2, mg.tanh) * mg.get_variable("w", [2])
        return self.late(x) if late else self.cell(x, x)[0] * self.gain


def make_model():
    options = {"kernel_regularizer": mg.nn.l2_loss, "kernel_constraint": CLIP}
    first = layers.Dense(2, "tanh", activity_regularizer=mg.nn.l2_loss, **options)
    return layers.Sequential([first, layers.BatchNormalization(), Block(), layers.Dense(1)])


def step(model, optimizer):
    optimizer.minimize(lambda: mg.reduce_sum(model(X, training=True) ** 2) + sum(model.losses))


def bits(variables):
    return [variable.numpy().tobytes() for variable in variables]


@either_way
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("kind", ["Adam", "Adagrad", "RMSProp"])
def test_a_twin_trains_to_the_same_bits_and_leaves_the_original_alone(clone, kind, order):
    model, optimizer = make_model(), getattr(train, f"{kind}Optimizer")(0.1)
    mg.function(step)(model, optimizer)
    model.layers[-1].trainable = False
    twin, twin_optimizer = clone((model, optimizer)[::order])[::order]
    before = bits(model.variables + optimizer.variables())
    for _ in range(3):
        step(twin, twin_optimizer)
    assert bits(model.variables + optimizer.variables()) == before
    for _ in range(3):
        step(model, optimizer)
    assert bits(twin.variables) == bits(model.variables)
    assert sorted(bits(twin_optimizer.variables())) == sorted(bits(optimizer.variables()))


@either_way
def test_a_part_that_is_built_after_the_copy_is_not_shared(clone):
    block = Block()
    block(X)
    twin = clone(block)
    block(X, late=True), twin(X, late=True)
    assert len(twin.variables) == len(block.variables)
    assert not set(twin.variables) & set(block.variables)


@either_way
def test_a_variable_keeps_its_settings(clone):
    v = mg.get_variable("v", initializer=[3.0], regularizer=mg.reduce_sum, constraint=CLIP)
    local = mg.Variable(1, False, [mg.GraphKeys.LOCAL_VARIABLES])
    twin, local_twin = clone((v, local))
    twin.assign([4.0])
    assert [float(loss) for loss in mg.losses.get_regularization_losses()] == [3, 4]
    assert twin.constraint(twin).numpy() == [0.5]
    assert mg.local_variables() == [local, local_twin] and not local_twin.trainable


@either_way
def test_moving_averages_follow_their_variables(clone):
    v, averages = mg.Variable(0.0), train.ExponentialMovingAverage(0.5)
    averages.apply([v])
    v.assign(4.0)
    twin_averages, twin = clone((averages, v))
    twin_averages.apply([twin])
    assert [float(averages.average(v)), float(twin_averages.average(twin))] == [0, 2]


def test_an_optimizer_copied_alone_serves_the_same_variables():
    v, optimizer = mg.Variable(0.0), train.MomentumOptimizer(1.0, 0.5)
    optimizer.minimize(lambda: v * 1)
    copy.deepcopy(optimizer).minimize(lambda: v * 1)
    assert [float(v), float(optimizer.get_slot(v, "momentum"))] == [-2.5, 1]


def test_an_optimizer_pickled_apart_from_its_model_refuses_to_start_afresh():
    v, optimizer = mg.Variable(0.0), train.MomentumOptimizer(1.0, 0.5)
    optimizer.minimize(lambda: v * 1)
    twin, twin_optimizer = through_pickle(v), through_pickle(optimizer)
    with pytest.raises(TypeError, match="together with the model"):
        twin_optimizer.minimize(lambda: twin * 1)


def test_the_keys_of_a_deep_copy_are_those_that_checkpoints_have():
    model = layers.Sequential([layers.Dense(2), layers.Dense(1)])
    model(X)
    keys = [variable.checkpoint_key for variable in copy.deepcopy(model).variables]
    assert keys == ["kernel", "bias", "kernel_1", "bias_1"]


def test_a_shallow_copy_shares_the_variables():
    layer = layers.Dense(1, lambda x: x)
    layer(X)
    assert copy.copy(layer).variables == layer.variables


def test_a_graphs_layer_has_a_twin_with_the_same_start_and_its_own_loss():
    with mg.graph_mode(), mg.Session() as session:
        layer = layers.Dense(1, kernel_regularizer=mg.regularizers.l2_regularizer(1.0))
        layer(X)
        twin = copy.deepcopy(layer)
        session.run(mg.global_variables_initializer())
        assert session.run(twin.losses) == session.run(layer.losses)
        session.run(twin.kernel.assign([[0.0], [0.0]]))
        assert session.run(twin.losses) == [0] != session.run(layer.losses)
        with pytest.raises(TypeError, match="use a Saver"):
            pickle.dumps(built(layers.Dense(1)))


def built(layer, **options):
    layer(X, **options)
    return layer


def with_a_closure():
    layer = built(layers.Dense(1))
    layer.add_loss(lambda: mg.reduce_sum(layer.kernel))
    return layer


def with_a_hidden_layer():
    hidden = layers.Dense(1)
    return built(layers.Sequential([layers.Dense(1), lambda x: hidden(x)]))


def with_a_lock():
    layer = built(layers.Dense(1))
    layer.lock = threading.Lock()
    return layer


@either_way
@pytest.mark.parametrize(
    ("make", "words"),
    [
        (with_a_closure, "Use a method"),
        (with_a_hidden_layer, "Use a method"),
        (with_a_lock, "Dense.*lock"),
        (lambda: built(mg.make_template("t", layers.dense, units=1)), "make_template again"),
    ],
)
def test_what_cannot_be_whole_is_refused(clone, make, words):
    item = make()
    before = mg.global_variables()
    with pytest.raises(TypeError, match=words):
        clone(item)
    assert mg.global_variables() == before


def test_a_schedule_may_share_its_step_but_not_miss_the_steps_twin():
    counter = train.get_or_create_global_step()
    optimizer = train.AdamOptimizer(train.exponential_decay(0.1, counter, 1, 0.5))
    copy.deepcopy(optimizer)
    with pytest.raises(TypeError, match=r"original.*global_step"):
        copy.deepcopy((optimizer, counter))


def test_pickle_names_the_lambda_that_it_cannot_write():
    with pytest.raises(TypeError, match=r"<lambda>.*deepcopy"):
        pickle.dumps(built(layers.Dense(1, lambda x: x)))


@either_way
def test_a_template_that_has_not_been_called_has_a_twin(clone):
    template = mg.make_template("t", layers.dense, units=1)
    twin = built(clone(template))
    assert not set(built(template).variables) & set(twin.variables)


def test_a_refusal_in_a_graph_takes_back_the_twins_of_earlier_items():
    with mg.graph_mode():
        first = built(layers.Dense(1, kernel_regularizer=mg.reduce_sum))
        second = built(layers.BatchNormalization(), training=True)
        before = mg.global_variables(), mg.losses.get_regularization_losses()
        with pytest.raises(TypeError, match="graph cannot be copied"):
            copy.deepcopy((first, second))
        assert (mg.global_variables(), mg.losses.get_regularization_losses()) == before


class Box:
    __slots__ = ("item",)

    def __init__(self, item):
        self.item = item


@either_way
@pytest.mark.parametrize(
    "wrap",
    [
        Box,
        lambda function: {function},
        lambda function: {function: "as a key"},
        lambda function: collections.deque([function]),
        lambda function: collections.OrderedDict(item=function),
        lambda function: functools.partial(map, function),
        mg.function,
    ],
)
def test_a_closure_is_found_in_whatever_holds_it(clone, wrap):
    layer = built(layers.Dense(1))
    layer.extra = wrap(lambda: layer.kernel)
    with pytest.raises(TypeError, match="Use a method"):
        clone(layer)


@either_way
def test_plain_attributes_of_any_kind_are_copied(clone):
    layer, circle = built(layers.Dense(1)), []
    circle.append(circle)
    plain = [re.compile("a+"), range(3), 1j, b"x", np.float32(2), np.tanh, pathlib.Path("a"), ...]
    layer.extra = Box([plain, circle])
    copied, copied_circle = clone(layer).extra.item
    assert copied == plain
    assert copied_circle[0] is copied_circle is not circle
