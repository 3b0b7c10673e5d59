"""Functions whose signatures are put together: by position, by name, and when the call is wrong."""

import inspect

import numpy as np
import pytest

from minigraph import slim


def test_shared_options_have_tensorflows_places_and_defaults():
    parameters = inspect.signature(slim.separable_conv2d).parameters
    assert list(parameters)[11:14] == [
        "weights_initializer",
        "pointwise_initializer",
        "weights_regularizer",
    ]
    assert (parameters["trainable"].default, parameters["scope"].default) == (True, None)


def test_an_option_between_shared_ones_may_be_given_by_position(tf):
    window = 1, 1, 1, 1, "SAME", "NHWC", 1
    starts = tf.constant_initializer(2), tf.constant_initializer(-3)
    y = slim.separable_conv2d(np.ones((1, 1, 1, 1), np.float32), *window, None, None, None, *starts)
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        assert session.run(y).item() == -6


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("tf.contrib.slim.fully_connected([[1.0]], 1, activation=None)", "connected.*'activation'"),
        ("tf.assert_equal(1, 1, mesage='a')", "assert_equal.*'mesage'"),
        ("tf.arg_max([1, 2])", "'dimension'"),
        ("tf.python.training.training_ops.resource_apply_adagrad(1)", "apply_adagrad.*'accum'"),
        ("tf.cast(1.0)", "cast.*'dtype'"),
    ],
)
def test_a_wrong_call_names_the_argument(tf, call, message):
    with pytest.raises(TypeError, match=message):
        eval(call)
