"""Importing: Python's protocol, private modules, and stand-ins for what is left out."""

import importlib
import importlib.util
import pickle
import runpy
import sys
import textwrap

import pytest

import minigraph as mg
from minigraph.compat import importer


def execute(source, tf):
    names = {"tf": tf}
    exec(compile(textwrap.dedent(source), "lesson.py", "exec"), names)
    return names


@pytest.mark.parametrize("name", ["nothing", "nn.nothing", "python.nothing", "compat.v1.nothing"])
def test_a_missing_module_is_missing_as_any_other_is(tf, name):
    assert importlib.util.find_spec(f"tensorflow.{name}") is None
    with pytest.raises(ModuleNotFoundError) as by_function:
        importlib.import_module(f"tensorflow.{name}")
    with pytest.raises(ModuleNotFoundError, match="is not part of minigraph") as by_statement:
        execute(f"import tensorflow.{name}", tf)
    assert by_function.value.name == by_statement.value.name == f"tensorflow.{name}"


def test_a_star_and_dir_give_the_modules_inside(tf):
    names = execute("from tensorflow import *", tf)
    assert (names["nn"], names["matmul"]) == (tf.nn, mg.matmul)
    assert {"train", "Summary"} < {*dir(tf)}
    assert "v1" in dir(tf.compat)


def test_a_star_leaves_out_what_needs_an_absent_extra(tf, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX.proto.summary_pb2", None)
    names = execute("from tensorflow import *", tf)
    assert "summary" in names
    assert "Summary" not in names


def test_a_module_can_be_reloaded_and_sent_to_a_worker(tf):
    assert importlib.reload(tf.nn).relu is mg.nn.relu
    assert pickle.loads(pickle.dumps(tf.nn)) is tf.nn


@pytest.mark.parametrize(
    ("private", "public"),
    [
        ("python.ops.math_ops.log", "log"),
        ("python.platform.tf_logging.info", "logging.info"),
        ("python.ops.array_ops.concat", "concat"),
        ("python.ops.nn_ops.dropout", "nn.dropout"),
        ("python.layers.core.dropout", "layers.dropout"),
        ("python.ops.gen_nn_ops.relu", "nn.relu"),
        ("python.ops.embedding_ops.embedding_lookup", "nn.embedding_lookup"),
        ("python.ops.init_ops.he_normal", "initializers.he_normal"),
        ("python.ops.rnn_cell_impl.GRUCell", "nn.rnn_cell.GRUCell"),
        ("python.ops.losses.losses.hinge_loss", "losses.hinge_loss"),
        ("python.ops.state_ops.assign_sub", "assign_sub"),
        ("python.framework.ops.RegisterGradient", "RegisterGradient"),
        ("python.framework.errors_impl.NotFoundError", "errors.NotFoundError"),
        ("python.eager.context.executing_eagerly", "executing_eagerly"),
        ("python.training.optimizer.Optimizer", "train.Optimizer"),
        ("python.pywrap_tensorflow.NewCheckpointReader", "train.NewCheckpointReader"),
        ("python.platform.flags.FLAGS", "flags.FLAGS"),
        ("python.util.nest.flatten", "nest.flatten"),
        ("contrib.layers.python.layers.batch_norm", "contrib.layers.batch_norm"),
        ("contrib.layers.python.layers.layers.batch_norm", "contrib.layers.batch_norm"),
        ("contrib.framework.python.ops.add_arg_scope", "contrib.slim.add_arg_scope"),
        (
            "contrib.layers.python.layers.utils.last_dimension",
            "contrib.slim.utils.last_dimension",
        ),
    ],
)
def test_a_private_name_is_the_public_one(tf, private, public):
    module, _, name = private.rpartition(".")
    imported = execute(f"from tensorflow.{module} import {name}", tf)[name]
    assert imported == eval(f"tf.{public}") == eval(f"tf.{private}")


@pytest.mark.parametrize(
    "use",
    [
        "tf.python.ops.math_ops.nothing",
        "tf.python.ops.control_flow_ops.merge",  # It is not the one of `tf.summary`.
        "tf.python.ops.image_ops.transpose",
        "tf.python.ops.gen_array_ops.split",
        "tf.contrib.layers.python.layers.nothing(3)",
        "from tensorflow.python.ops.math_ops import nothing",
    ],
)
def test_the_rule_makes_nothing_up(tf, use):
    with pytest.raises((AttributeError, ImportError), match="is not part of minigraph"):
        execute(use, tf)


def test_without_a_gpu_the_only_device_is_the_processor(tf, no_cupy):
    from tensorflow.python.client import device_lib

    [device] = device_lib.list_local_devices()
    with tf.device(device.name):
        assert tf.Session().run(tf.add(1, 2)) == 3
    assert device.device_type == "CPU"


UNUSED = """
    import tensorflow.keras.backend as K
    from tensorflow import estimator, keras
    from tensorflow.contrib import tpu
    from tensorflow.contrib.tpu.python.tpu import tpu_function
    from tensorflow.contrib.staging import StagingArea
    from tensorflow.core.protobuf import rewriter_config_pb2
    from tensorflow.keras.layers import Dense, Layer
    from tensorflow.python.framework import sparse_tensor
    from tensorflow.python.saved_model import tag_constants

    class Block(Layer, tf.keras.Model):
        def __init__(self, activation=tf.keras.activations.relu):
            super().__init__()

    class Hook(tf.train.SessionRunHook):
        pass

    @tf.keras.utils.register_keras_serializable(package="Text")
    def double(x):
        assert not isinstance(x, (tf.SparseTensor, sparse_tensor.SparseTensor))
        return 2 * x

    @tpu_function.on_device_training_loop
    def loop():
        pass

    READERS = {"jpg": tf.image.decode_jpeg}
    serve = tag_constants.SERVING
"""


def test_what_is_left_out_may_be_imported_subclassed_and_decorated_with(tf):
    names = execute(UNUSED, tf)
    assert tf.Session().run(names["double"](tf.constant(2))) == 4
    assert eval("estimator.ModeKeys.TRAIN, tf.estimator.ModeKeys.PREDICT", names) == (
        "train",
        "infer",
    )


@pytest.mark.parametrize(
    "use",
    [
        "Block()",
        "Hook()",
        "loop()",
        "K.mean(1.0)",
        "READERS['jpg'](b'')",
        "serve == 'serve'",
        "'a' + serve",
        "[*serve]",
        "tf.constant(serve)",
        "tf.nn.relu(serve)",
    ],
)
def test_using_what_is_left_out_says_what_to_use_instead(tf, use):
    names = execute(UNUSED, tf)
    with pytest.raises(AttributeError, match=r"^use.py:1: .* is out of scope: .*\. Instead, "):
        exec(compile(use, "use.py", "exec"), names)


def test_a_decorator_may_take_arguments_and_what_it_gives_may_be_subclassed(tf, tmp_path):
    source = "@tf.contrib.tpu.shard(\n    count=2)\nclass A: pass\nclass B(A): pass"
    (script := tmp_path / "lesson.py").write_text(source)
    names = runpy.run_path(str(script), {"tf": tf})
    with pytest.raises(AttributeError, match="no TPUs"):
        names["B"]()


@pytest.fixture
def no_packages(tf, monkeypatch):
    monkeypatch.setattr(sys, "meta_path", [importer._Importer, importer._LastResort])
    for name in [name for name in sys.modules if name.partition(".")[0] in ("six", "absl")]:
        monkeypatch.delitem(sys.modules, name)


@pytest.mark.parametrize("use", ["import six", "from six.moves import range", "import absl.app"])
def test_a_missing_companion_is_named_with_its_extra(tf, no_packages, use):
    with pytest.raises(ModuleNotFoundError, match=r'lesson.py:1: .*pip install ".\[compat\]"'):
        execute(use, tf)
    assert importlib.util.find_spec("six") is None
