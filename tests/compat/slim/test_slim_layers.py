import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigraph as mg
from minigraph import slim
from minigraph.testing import evaluate, run_in_graph_and_eager_modes

X = np.array([[1, 2], [3, 6], [5, 1]], np.float32)
IMAGES = np.ones((1, 4, 4, 2), np.float32)


def names(variables):
    return [variable.op.name for variable in variables]


def run(*fetches):
    evaluate(mg.global_variables_initializer())
    return evaluate(fetches)[0]


@slim.add_arg_scope
def options(a=0, b=0):
    return a, b


def test_slim_is_also_in_contrib():
    assert mg.contrib.slim is slim


def test_arg_scopes_nest_and_yield_to_given_arguments():
    with slim.arg_scope([options], a=1, b=1), slim.arg_scope([options], b=2) as captured:
        assert [options(), options(3), options(b=3)] == [(1, 2), (3, 2), (1, 3)]
    assert options() == (0, 0)
    with slim.arg_scope(captured):
        assert options() == (1, 2)


def test_arg_scope_refuses_an_undecorated_function():
    with pytest.raises(ValueError, match="add_arg_scope"):
        slim.arg_scope([len], a=1)


@run_in_graph_and_eager_modes
def test_a_positional_option_overrides_the_arg_scope():
    with slim.arg_scope([slim.fully_connected], activation_fn=mg.zeros_like):
        y = slim.fully_connected(X, 1, mg.negative, weights_initializer=mg.ones_initializer())
    assert run(y).ravel().tolist() == [-3, -9, -6]


@run_in_graph_and_eager_modes
def test_image_layers_have_slims_defaults_and_names():
    mg.set_random_seed(0)
    y = slim.conv2d_transpose(slim.avg_pool2d(slim.conv2d(IMAGES, 3, 3), 2), 5, 3, stride=2)
    assert y.shape == [1, 4, 4, 5] and run(y).min() == 0
    assert names(slim.get_model_variables())[:3] == [
        "Conv/weights",
        "Conv/biases",
        "Conv2d_transpose/weights",
    ]
    return y


@run_in_graph_and_eager_modes
def test_a_normalizer_takes_the_place_of_the_biases():
    slim.conv2d(IMAGES, 3, 3, normalizer_fn=slim.batch_norm, scope="c")
    assert names(mg.trainable_variables()) == ["c/weights", "c/BatchNorm/beta"]


@run_in_graph_and_eager_modes
def test_regularizers_reach_slims_losses():
    ones, l2 = mg.ones_initializer(), slim.l2_regularizer(3.0)
    slim.fully_connected(X, 1, weights_initializer=ones, weights_regularizer=l2)
    assert run(slim.losses.get_regularization_losses()) == [3]


@pytest.mark.parametrize("uniform", [True, False])
@run_in_graph_and_eager_modes
def test_xavier_initializer_is_uniform_or_normal(uniform):
    values = evaluate(slim.xavier_initializer(uniform, seed=1)([100, 100]))
    assert (abs(values).max() <= 0.03**0.5) == uniform
    assert values.std() == pytest.approx(0.1, rel=0.03)


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("scale", [False, True])
@run_in_graph_and_eager_modes
def test_batch_norm_makes_only_the_parameters_asked_for(center, scale):
    slim.batch_norm(X, center=center, scale=scale, scope="b")
    assert names(mg.trainable_variables()) == ["b/gamma"] * scale + ["b/beta"] * center


@pytest.mark.parametrize("given", [{}, {"moving_vars": "mine"}])
@run_in_graph_and_eager_modes
def test_batch_norm_collects_its_statistics_mean_first(given):
    slim.batch_norm(X, scope="b", **given)
    collected = mg.get_collection(given.get("moving_vars", "moving_vars"))
    assert names(collected) == ["b/moving_mean", "b/moving_variance"]
    assert mg.moving_average_variables() == collected


@pytest.mark.parametrize("restore", [False, True])
@run_in_graph_and_eager_modes
def test_batch_norm_passes_restore_on(restore):
    slim.batch_norm(X, restore=restore)
    assert slim.get_variables_to_restore() == mg.global_variables() * restore


@pytest.mark.parametrize("collection", [mg.GraphKeys.UPDATE_OPS, "mine", None])
@pytest.mark.parametrize(("fused", "variance"), [(None, [4, 7]), (False, [8 / 3, 14 / 3])])
@run_in_graph_and_eager_modes
def test_batch_norm_fuses_vectors_too_wherever_its_updates_go(collection, fused, variance):
    y = slim.batch_norm(X, decay=0.0, fused=fused, updates_collections=collection)
    run(y, mg.get_collection(collection))
    assert_allclose(evaluate(mg.moving_average_variables()), [[3, 3], variance], 1e-6)
    return mg.moving_average_variables()


@pytest.mark.parametrize("given", [{"trainable": False}, {"is_training": False}])
@run_in_graph_and_eager_modes
def test_frozen_or_inferring_batch_norm_makes_no_updates(given):
    run(slim.batch_norm(X, updates_collections=None, **given))
    assert_allclose(evaluate(mg.moving_average_variables()), [[0, 0], [1, 1]])


@pytest.mark.parametrize("argument", ["batch_weights", "adjustment"])
def test_batch_norm_refuses_what_it_lacks(argument):
    with pytest.raises(NotImplementedError, match=argument):
        slim.batch_norm(X, **{argument: True})


def test_a_function_is_traced_again_under_other_defaults():
    with mg.Graph().as_default(), mg.eager_mode():
        mg.set_random_seed(0)
        dropped, ones = mg.function(lambda x: slim.dropout(x)), mg.ones([99])
        for _ in range(2):
            assert not dropped(ones).numpy().all()
            with slim.arg_scope([slim.dropout], is_training=False):
                assert dropped(ones).numpy().all()
        assert dropped.trace_count == 2
