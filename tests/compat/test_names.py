"""The modules and names that `install()` provides, and those that it refuses."""

import functools
import importlib
import inspect
import logging
import pathlib
import sys
import types

import pytest

import minigraph as mg
from minigraph.compat import install
from minigraph.compat.modules import MODULES

LINES = pathlib.Path(__file__).with_name("course-api.tsv").read_text("utf-8").splitlines()
ROWS = [line.split("\t") for line in LINES if line.startswith("tf.")]


def find(root, path):
    return functools.reduce(getattr, path.split(".")[1:], root)


def test_every_name_that_courses_use_exists_and_takes_their_keywords(tf):
    assert len(ROWS) == 214
    for root in (tf, tf.compat.v1):
        for path, _, *keywords in ROWS:
            found = find(root, path)
            for keyword in " ".join(keywords).split():
                assert keyword in parameters_of(found), (path, keyword)


def parameters_of(function):
    if function is mg.slim.arg_scope:  # It hands its keywords on to a layer.
        function = mg.slim.fully_connected
    return inspect.signature(function).parameters


def test_every_module_can_be_imported_or_reached_as_an_attribute(tf):
    for root in ("tensorflow", "tensorflow.compat.v1"):
        for path in MODULES:
            reached = find(importlib.import_module(root), path)
            assert importlib.import_module(root + path.removeprefix("tf")) is reached


def test_old_spellings_are_aliases(tf):
    from tensorflow.contrib import rnn
    from tensorflow.python.framework import ops
    from tensorflow.python.ops import resource_variable_ops

    assert ops.reset_default_graph is tf.reset_default_graph
    assert rnn.GRUCell is tf.nn.rnn_cell.GRUCell is mg.rnn.GRUCell
    assert resource_variable_ops.ResourceVariable is tf.contrib.eager.Variable is mg.Variable
    assert tf.initialize_all_variables is mg.global_variables_initializer
    assert (tf.math.log, tf.linalg.inv) == (mg.log, mg.matrix_inverse)
    assert (tf.random.normal, tf.initializers.ones) == (mg.random_normal, mg.ones_initializer)
    assert tf.__version__.startswith("1.15.")


def test_old_functions_keep_their_argument_order(tf):
    x = tf.to_float([[1, 5], [7, 2]])
    fetches = [tf.arg_max(x, 1, tf.int32), tf.arg_min(x, dimension=0), tf.nn.xw_plus_b(x, x, x[0])]
    with tf.Session() as session:
        largest, smallest, affine = session.run(fetches)
        assert session.graph_def.node[-1].op == "BiasAdd"
    assert (largest.tolist(), largest.dtype, smallest.tolist()) == ([1, 0], "int32", [0, 1])
    assert affine.tolist() == [[37, 20], [22, 44]]
    assert (tf.compat.as_str(b"\xc3\xa9"), tf.compat.as_bytes("é")) == ("é", b"\xc3\xa9")


@pytest.mark.parametrize(("scaled", "expected"), [(True, 21), (False, 3)])
def test_the_oldest_batch_norm_uses_gamma_only_when_asked(tf, scaled, expected):
    x = tf.fill([1, 1, 1, 1], 7.0)
    y = tf.nn.batch_norm_with_global_normalization(x, [3.0], [3.0], [1.0], [10.0], 1.0, scaled)
    assert tf.Session().run(y).item() == expected


def test_control_flow_ops_is_also_directly_under_python(tf):
    from tensorflow.python import control_flow_ops

    assert control_flow_ops.cond is mg.cond


def test_gfile_clears_and_makes_a_log_folder(tf, tmp_path):
    for _ in range(2):
        tf.gfile.MakeDirs(tmp_path / "logs" / "run")
    assert tf.gfile.ListDirectory(tmp_path / "logs") == ["run"]
    tf.gfile.DeleteRecursively(tmp_path / "logs")
    assert not tf.gfile.Exists(tmp_path / "logs")


def test_logging_follows_the_verbosity(tf, caplog):
    caplog.set_level(logging.NOTSET, "tensorflow")  # So that the level is put back afterwards.
    tf.logging.set_verbosity(tf.logging.INFO)
    tf.logging.debug("hidden")
    tf.logging.info("step %d", 3)
    assert caplog.messages == ["step 3"]


@pytest.mark.parametrize(
    ("use", "reason"),
    [
        ("tf.estimator.Estimator(print)", "Estimator is out of scope: minigraph has no Estimators"),
        ("tf.contrib.learn.DNNClassifier([3])", "no Estimators. Instead, call the model's"),
        ("tf.keras.layers.Dense(3)", "no Keras. Instead, use tf.layers"),
        ("from tensorflow import keras; keras.Sequential()", "no Keras"),
        ("from tensorflow.keras.layers import Dense; Dense(3)", "no Keras"),
        ("import tensorflow.compat.v1.keras as k; k.Input([3])", "no Keras"),
        ("tf.contrib.tpu.CrossShardOptimizer(None)", "no TPUs"),
        ("tf.train.Supervisor(logdir='a')", "no managed sessions. Instead, use a Session"),
        ("tf.train.MonitoredTrainingSession()", "no managed sessions"),
        ("isinstance(1, tf.RaggedTensor) or tf.ragged.constant([[1]])", "constant .* no ragged"),
        ("tf.train.Coordinator()", "no queues"),
        ("tf.train.string_input_producer(['a'])", "no queues"),
        ("tf.FIFOQueue(3, tf.int32)", "no queues"),
        ("tf.data.TextLineDataset('a')", "no queues or file readers"),
        ("tf.strings.split('a b')", "no string ops except joining"),
        ("tf.SparseTensor([[0]], [1], [2])", "no sparse tensors"),
        ("tf.image.decode_jpeg(b'')", "no image decoding. Instead, use Pillow"),
        ("tf.image.adjust_hue", "tf.image.adjust_hue is not part of minigraph"),
        ("tf.saved_model.builder.SavedModelBuilder('a')", "no SavedModel"),
        ("tf.WholeFileReader()", "no queues or file readers"),
        ("tf.contrib.learn.datasets", "is not part of minigraph"),
        ("import tensorflow.nothing", "tf.nothing is not part of minigraph"),
        ("from tensorflow.nn import nothing", "tf.nn.nothing is not part of minigraph"),
        ("tf.nn.no_such_op", "tf.nn.no_such_op is not part of minigraph"),
    ],
)
def test_what_is_missing_gets_one_line_at_the_scripts_line(tf, use, reason):
    with pytest.raises((AttributeError, ImportError, TypeError), match=reason) as caught:
        exec(compile(f"\n{use}", "lesson.py", "exec"), {"tf": tf})
    [line] = str(caught.value).splitlines()
    assert line.startswith("lesson.py:2: ")


def test_a_script_can_probe_for_what_is_missing(tf):
    assert not hasattr(tf, "keras")


def test_installing_twice_changes_nothing(tf):
    finders = list(sys.meta_path)
    install()
    assert sys.meta_path == finders


def test_install_refuses_to_mix_with_a_real_tensorflow(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", types.ModuleType("tensorflow"))
    with pytest.raises(RuntimeError, match="already imported"):
        install()


def test_the_scatters_and_roll_have_their_other_spellings(tf):
    x = tf.tensor_scatter_add(tf.tensor_scatter_update([1, 2, 3], [[0]], [5]), [[1]], [5])
    assert tf.Session().run(tf.manip.roll(x, 1, 0)).tolist() == [3, 5, 7]
    assert tf.math.log_sigmoid is tf.log_sigmoid is mg.log_sigmoid
    assert tf.linalg.triangular_solve is tf.matrix_triangular_solve is mg.matrix_triangular_solve
