"""Where minigraph is right by default, `tensorflow` keeps TensorFlow's ways, side by side."""

import dataclasses

import numpy as np
import pytest

import minigraph as mg

X = np.float32([[4.0], [6.0]])


def test_equality_is_identity_only_in_tensorflows_graphs(tf):
    x = tf.constant(1)
    assert (x == 1) is False and isinstance(tf.get_default_graph(), tf.Graph)
    with mg.eager_mode():
        assert mg.constant(1) == 1
    with mg.Graph().as_default(), mg.Session() as session:
        assert session.run(mg.constant(1) == 1)


def test_a_step_runs_no_updates_and_inference_is_not_refused(tf):
    norm = tf.layers.BatchNormalization()
    step = tf.train.AdamOptimizer().minimize(tf.reduce_sum(norm(X, training=True)))
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        session.run(step)
        assert session.run([norm.moving_mean, norm(X)])[0] == 0


def test_each_gradient_makes_a_step_and_a_variable_can_be_renamed(tf):
    total = v = tf.Variable(0.0)
    total += 1
    optimizer = tf.train.MomentumOptimizer(0.5, 0.9)
    optimizer.lr = 3
    step = optimizer.apply_gradients([(1.0, v), (2.0, v)])
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        session.run(step)
        assert session.run(total) == pytest.approx(1 - 1.95)


def test_a_layer_may_run_another_and_a_function_does_not_inherit_training(tf):
    other = tf.layers.Dense(1)

    class Model(tf.layers.Layer):
        def call(self, x):
            return other(x), tf.layers.dropout(tf.ones([99]))

    assert tf.Session().run(Model()(X, training=True)[1]).all()


def test_a_dataclass_is_a_leaf_only_in_tensorflows_nests(tf):
    point = dataclasses.make_dataclass("Point", ["x", "y"])(1, 2)
    assert mg.nest.flatten([point, 3]) == [1, 2, 3]
    assert tf.nest.flatten([point, 3]) == [point, 3] and not tf.nest.is_nested(point)
    assert tf.nest.map_structure(lambda p, n: p.y + n, {"a": [point]}, {"a": [5]}) == {"a": [7]}
