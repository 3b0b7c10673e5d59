"""What TensorFlow's recorded answers for `tf.contrib` leave open: eager mode, imports, failures."""

import importlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigraph as mg
from minigraph import slim

IMAGES = np.random.default_rng(0).standard_normal((3, 2, 4, 4, 2)).astype(np.float32)


def network(images):
    layers = [slim.separable_conv2d, slim.max_pool2d, slim.dropout, slim.batch_norm]
    with slim.arg_scope(layers, outputs_collections="ends"):
        x = slim.separable_conv2d(images, 4, 3, normalizer_fn=slim.instance_norm)
        x = slim.dropout(slim.max_pool2d(slim.layer_norm(slim.group_norm(x, 2)), 2), 1.0)
        slim.batch_norm(x, 0.9, zero_debias_moving_mean=True, updates_collections=None)
    return slim.convert_collection_to_dict("ends")


def test_end_points_and_debiased_means_have_the_same_bits_in_both_modes():
    with mg.Graph().as_default(), mg.Session() as session:
        mg.set_random_seed(1)
        images = mg.placeholder(mg.float32, [None, 4, 4, 2])
        ends = mg.make_template("net", network)(images)
        session.run(mg.global_variables_initializer())
        last = [session.run(ends, {images: batch}) for batch in IMAGES][-1]
        state = session.run({v.name: v for v in mg.global_variables()})
    with mg.Graph().as_default(), mg.eager_mode():
        mg.set_random_seed(1)
        model = mg.make_template("net", network)
        ends = [model(batch) for batch in IMAGES][-1]
        assert list(ends) == list(last) and len(ends) == 4
        for name, tensor in ends.items():
            assert_array_equal(tensor.numpy(), last[name])
        assert [v.name for v in mg.global_variables()] == list(state)
        for variable in mg.global_variables():
            assert_array_equal(variable.numpy(), state[variable.name])


@pytest.mark.parametrize("traced", [False, True])
def test_a_debiased_average_counts_its_steps_across_eager_calls(tf, traced):
    assign = tf.python.training.moving_averages.assign_moving_average
    with mg.eager_mode():
        average = mg.Variable(100.0)

        def update(x):
            return assign(average, x, 0.5)

        update = mg.function(update) if traced else update
        assert [float(update(mg.constant(x))) for x in (3.0, 6.0)] == [3, 5]


def test_an_empty_batch_does_not_count_towards_a_debiased_mean():
    with mg.Graph().as_default(), mg.eager_mode():
        norm = mg.make_template("net", slim.batch_norm, zero_debias_moving_mean=True)
        norm(np.zeros((0, 1), np.float32))
        norm(np.float32([[1], [3]]))
        assert_allclose(slim.get_variables_by_name("moving_mean")[0].numpy(), [2], rtol=1e-6)


def test_a_failed_scipy_search_changes_no_variable(tf):
    x, points = tf.Variable([3.0, 4.0]), []

    def interrupt(point):
        points.append(point)
        if len(points) == 2:
            raise KeyboardInterrupt

    optimizer = tf.contrib.opt.ScipyOptimizerInterface(tf.reduce_sum(x**4))
    with tf.Session() as session:
        session.run(x.initializer)
        tf.get_default_graph().finalize()
        with pytest.raises(KeyboardInterrupt):
            optimizer.minimize(fetches=[x], loss_callback=interrupt)
        assert points[1].tolist() != session.run(x).tolist() == [3, 4]
    with pytest.raises(ValueError, match="var_to_bounds"):
        tf.contrib.opt.ScipyOptimizerInterface(optimizer._loss[0], bounds=[(0, 1)])


def test_fine_tuning_restores_what_the_checkpoint_has(tf, tmp_path):
    old = tf.Variable(1.0, name="old")
    with tf.Session() as session:
        session.run(old.initializer)
        path = tf.train.Saver().save(session, tmp_path / "model")
        new = tf.Variable(2.0, name="new")
        session.run([old.assign(5.0), new.initializer])
        with pytest.raises(tf.errors.NotFoundError, match="new"):
            slim.assign_from_checkpoint_fn(path, [old, new])(session)
        slim.assign_from_checkpoint_fn(path, [old, new], ignore_missing_vars=True)(session)
        assert session.run([old, new]) == [1, 2]
    for keyword in ("checkpoint_dir", "ckpt_dir_or_file"):
        assert tf.contrib.framework.load_variable(name="old", **{keyword: path}) == 1
        assert tf.contrib.framework.list_variables(**{keyword: path}) == [("old", [])]


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("layers.python.layers", "batch_norm"),
        ("layers.python.layers.layers", "separable_conv2d"),
        ("layers.python.layers.initializers", "xavier_initializer"),
        ("layers.python.layers.regularizers", "l2_regularizer"),
        ("layers.python.layers.utils", "collect_named_outputs"),
        ("framework.python.ops", "arg_scope"),
        ("framework.python.ops.variables", "model_variable"),
    ],
)
def test_the_files_of_contrib_can_be_imported(tf, module, name):
    found = importlib.import_module(f"tensorflow.contrib.{module}")
    assert getattr(found, name) is getattr(slim, name)


def test_the_analyzer_prints_each_variable_and_the_total(tf, capsys):
    tf.contrib.slim.model_analyzer.analyze_vars([tf.get_variable("w", [50, 30])], print_info=True)
    assert " ".join(capsys.readouterr().out.split()) == (
        "1,500 w:0 float32 (50, 30) 1,500 in all, which take 6,000 bytes"
    )
