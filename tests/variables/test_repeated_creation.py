"""Models that are called anew in each step: sharing their variables, and the error if not."""

import numpy as np
import pytest

import minigraph as mg
from minigraph import layers, slim
from minigraph.testing import evaluate

IMAGES = np.random.default_rng(0).normal(size=(20, 4, 5, 5, 2)).astype(np.float32)
LABELS = np.array([0, 1, 2, 0])


def functional_model(x):
    x = layers.batch_normalization(layers.conv2d(x, 3, 3), training=True)
    x = layers.dropout(layers.flatten(mg.nn.relu(x)), 0.2, training=True)
    return layers.dense(layers.dense(x, 4, mg.tanh), 3)


def slim_model(x):
    with slim.arg_scope([slim.conv2d, slim.fully_connected], normalizer_fn=slim.batch_norm):
        x = slim.max_pool2d(slim.repeat(x, 2, slim.conv2d, 3, 3), 2)
        return slim.stack(slim.dropout(slim.flatten(x), 0.8), slim.fully_connected, [4, 3])


def in_template(model):
    return mg.make_template("model", model)


def in_reopened_scope(model):
    def shared(x):
        with mg.variable_scope("model", reuse=mg.AUTO_REUSE):
            return model(x)

    return shared


def make_step(model):
    mg.set_random_seed(0)
    optimizer = mg.train.AdamOptimizer(0.01)
    return lambda x: optimizer.minimize(
        lambda: mg.losses.sparse_softmax_cross_entropy(LABELS, model(x))
    )


@pytest.mark.parametrize("share", [in_template, in_reopened_scope])
@pytest.mark.parametrize("model", [functional_model, slim_model])
def test_twenty_steps_are_identical_in_both_modes(model, share):
    with mg.Graph().as_default(), mg.Session() as session:
        x = mg.placeholder(mg.float32, [None, 5, 5, 2])
        train = [make_step(share(model))(x), mg.get_collection(mg.GraphKeys.UPDATE_OPS)]
        session.run(mg.global_variables_initializer())
        before = evaluate({v.name: v for v in mg.global_variables()})
        for images in IMAGES:
            session.run(train, {x: images})
        in_graph = evaluate({v.name: v for v in mg.global_variables()})
    with mg.Graph().as_default(), mg.eager_mode():
        step = make_step(share(model))
        for images in IMAGES:
            step(images)
        np.testing.assert_equal(evaluate({v.name: v for v in mg.global_variables()}), in_graph)
    assert not any(np.array_equal(before[name], in_graph[name]) for name in before)


@pytest.mark.parametrize(
    "model",
    [
        lambda x: layers.dense(layers.flatten(x), 3),
        lambda x: slim.fully_connected(slim.flatten(x), 3),
        lambda x: layers.Dense(3)(layers.flatten(x)),
        lambda x: layers.flatten(x) * mg.Variable(1.0),
    ],
)
def test_an_eager_line_that_remakes_its_variables_is_refused(model):
    with mg.Graph().as_default(), mg.eager_mode():
        step = make_step(model)
        step(IMAGES[0])
        with pytest.raises(ValueError, match=r"make_template.*AUTO_REUSE") as caught:
            step(IMAGES[1])
    assert f"{__file__}:{model.__code__.co_firstlineno}" in str(caught.value)


@pytest.mark.parametrize("steps", [1, 3])
def test_training_one_model_object_after_another_is_fine(steps, recwarn):
    with mg.Graph().as_default(), mg.eager_mode():
        for _ in range(3):
            step = make_step(layers.Sequential([layers.Flatten(), layers.Dense(3)]))
            for images in IMAGES[:steps]:
                step(images)
    assert not recwarn


def test_training_one_template_after_another_is_fine(recwarn):
    with mg.Graph().as_default(), mg.eager_mode():
        for _ in range(2):
            step = make_step(in_template(slim_model))
            for images in IMAGES[:3]:
                step(images)
    assert not recwarn


def test_two_networks_that_share_their_code_and_take_turns_are_fine(recwarn):
    with mg.Graph().as_default(), mg.eager_mode():
        step = make_step(functional_model)
        for name in ["generator", "critic"] * 2:
            with mg.variable_scope(name, reuse=mg.AUTO_REUSE):
                step(IMAGES[0])
    assert not recwarn


def test_a_scope_that_stays_open_around_the_loop_is_refused():
    with mg.Graph().as_default(), mg.eager_mode(), mg.variable_scope("m", reuse=mg.AUTO_REUSE):
        step = make_step(lambda x: layers.dense(layers.flatten(x), 3))
        step(IMAGES[0])
        with pytest.raises(ValueError, match="m/dense_1/kernel"):
            step(IMAGES[0])
