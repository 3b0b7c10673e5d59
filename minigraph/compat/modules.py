"""Which modules `tensorflow` has, and the names in each: from three tables, and by one rule.

TensorFlow defines its functions in hundreds of private modules, and gathers them under public
names. Here it goes the other way: a private module holds the names of `tf`, and those of each
public module that a word of its path names. So `tf.python.ops.nn_ops` is `tf` with `tf.nn`, and
`tf.contrib.layers.python.layers.initializers` is `tf.contrib.layers`.
"""

import functools
import inspect
import re
import unittest
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple, get_origin

import minigraph as mg
from minigraph.compat import compositions, gfile, image_ops, nests, scripts, slim
from minigraph.compat import training_ops as optimizing
from minigraph.compat.assertions import ASSERTIONS, assert_all_finite
from minigraph.compat.behaviour import replaced
from minigraph.compat.compositions import leave_as_it_is
from minigraph.compat.contrib import eager, preprocessing, training
from minigraph.compat.gradient_overrides import Defun, RegisterGradient
from minigraph.compat.slim import conventions
from minigraph.core import dtypes
from minigraph.core.devices import GPU, why_no_gpu
from minigraph.data import mnist
from minigraph.summary.graph_def import NodeDef
from minigraph.variables import variable

Names = dict[str, Any]
# By a module's path, such as `tf.nn`. Names that need an extra are behind a function.
Table = dict[str, Names | Callable[[], Names]]


class Later(NamedTuple):
    """One name that needs an extra, and so is looked up only when it is used."""

    find: Callable[[], type]


def public(module: ModuleType) -> Names:
    """Take all that a module offers, apart from other modules and the types for annotations."""
    names = vars(module).get("__all__", vars(module))
    found = {name: getattr(module, name) for name in names if not name.startswith("_")}
    return {
        name: value
        for name, value in found.items()
        if not isinstance(value, ModuleType)
        and get_origin(value) is None
        and getattr(value, "__module__", None) not in ("typing", "collections.abc", "__future__")
    }


def defined_in(module: ModuleType) -> Names:
    """Take a module's own functions and classes, and none that it imports."""
    return {k: x for k, x in public(module).items() if inspect.getmodule(x) is module}


def pick(module: ModuleType, names: str) -> Names:
    """Take some of a module's names. `new=old` renames one."""
    pairs = [name.split("=") for name in names.split()]
    return {pair[0]: getattr(module, pair[-1]) for pair in pairs}


VERSION = "1.15.5"  # Scripts compare it, so it is the one whose meaning minigraph follows.

_MESSAGES = {
    name: Later(functools.partial(getattr, mg.summary, name)) for name in ("Summary", "Event")
}
_NEST = defined_in(nests)
# TensorFlow's `Checkpoint` passes over what does not fit, and has files that ours cannot read.
_TRAIN = {name: x for name, x in public(mg.train).items() if name != "Checkpoint"}
_INITIALIZERS = {
    k.removesuffix("_initializer"): x for k, x in public(mg).items() if k.endswith("_initializer")
}

PUBLIC: Table = {
    "tf": {
        **public(mg),
        **pick(mg, "floor_div=floordiv floormod=mod lin_space=linspace reverse_v2=reverse"),
        **pick(mg, "get_static_value=constant_value all_variables=global_variables"),
        **pick(mg, "initialize_all_variables=global_variables_initializer"),
        **pick(mg, "initialize_local_variables=local_variables_initializer"),
        **pick(mg, "initialize_variables=variables_initializer"),
        **pick(mg, "tensor_scatter_update=tensor_scatter_nd_update"),
        **pick(mg, "tensor_scatter_add=tensor_scatter_nd_add"),
        **pick(variable, "VariableAggregation VariableSynchronization"),
        **pick(compositions, "batch_gather depth_to_space ensure_shape scalar_mul space_to_depth"),
        **pick(compositions, "GraphKeys arg_max arg_min as_dtype is_tensor tables_initializer"),
        **pick(compositions, "dimension_at_index dimension_value disable_v2_behavior=already_so"),
        **pick(compositions, "to_double to_float to_int32 to_int64"),
        **pick(compositions, "disable_resource_variables=already_so"),
        **pick(compositions, "enable_resource_variables=already_so"),
        **ASSERTIONS,
        **_MESSAGES,
        "NodeDef": NodeDef,
        "OpError": mg.errors.OpError,
        "RegisterGradient": RegisterGradient,
        "get_logger": scripts.get_logger,
        **pick(compositions, "truncatediv realdiv=truncatediv"),
        "verify_tensor_all_finite": assert_all_finite,
        "VERSION": VERSION,
        "__version__": VERSION,
    },
    "tf.app": pick(scripts, "run"),
    "tf.app.flags": scripts.flags,
    "tf.compat": pick(
        compositions, "as_bytes as_str as_text=as_str dimension_at_index dimension_value"
    ),
    "tf.data": {
        **public(mg.data),
        "make_one_shot_iterator": lambda dataset: dataset.make_one_shot_iterator(),
        "make_initializable_iterator": lambda dataset, shared_name=None: (
            dataset.make_initializable_iterator(shared_name)
        ),
        "get_output_types": lambda dataset_or_iterator: dataset_or_iterator.output_types,
        "get_output_shapes": lambda dataset_or_iterator: dataset_or_iterator.output_shapes,
    },
    "tf.data.experimental": {"AUTOTUNE": -1},
    "tf.debugging": {
        **pick(mg, "Assert check_numerics is_finite is_inf is_nan"),
        **ASSERTIONS,
        "assert_all_finite": assert_all_finite,
    },
    "tf.dtypes": public(dtypes) | pick(mg, "cast") | pick(compositions, "as_dtype"),
    "tf.errors": public(mg.errors) | pick(gfile, "AlreadyExistsError PermissionDeniedError"),
    "tf.flags": scripts.flags,
    "tf.gfile": {
        **pick(gfile, "Copy DeleteRecursively Exists Glob IsDirectory ListDirectory MakeDirs"),
        **pick(gfile, "MkDir Remove Rename Stat Walk GFile FastGFile=GFile Open=GFile"),
    },
    "tf.image": public(mg.image) | defined_in(image_ops),
    "tf.initializers": {
        **_INITIALIZERS,
        **pick(mg.initializers, "he_normal he_uniform"),
        **pick(compositions, "lecun_normal lecun_uniform tables_initializer"),
    },
    "tf.io.gfile": gfile.IO_NAMES,
    "tf.layers": public(mg.layers),
    "tf.linalg": public(mg.linalg) | pick(compositions, "LinearOperatorLowerTriangular"),
    "tf.logging": scripts.logs,
    "tf.losses": public(mg.losses) | pick(mg, "squeeze"),
    "tf.manip": pick(mg, "roll"),
    "tf.math": {
        **public(mg.math),
        **pick(compositions, "reduce_std reduce_variance scalar_mul zero_fraction"),
    },
    "tf.metrics": public(mg.metrics) | pick(mg, "expand_dims squeeze"),
    "tf.nest": _NEST,
    "tf.nn": {
        **public(mg.nn),
        **pick(mg.nn, "avg_pool2d=avg_pool"),
        **pick(compositions, "crelu depth_to_space relu_layer space_to_depth xw_plus_b"),
        **pick(compositions, "zero_fraction"),
        **pick(compositions, "local_response_normalization lrn=local_response_normalization"),
        **pick(compositions, "atrous_conv2d batch_norm_with_global_normalization max_pool2d"),
    },
    "tf.nn.rnn_cell": public(mg.rnn),
    "tf.random": public(mg.random) | pick(compositions, "categorical"),
    "tf.strings": pick(mg, "join=string_join"),
    "tf.summary": public(mg.summary) | _MESSAGES,
    "tf.test": {
        "TestCase": mg.testing.TestCase,
        "main": lambda argv=None: unittest.main(argv=argv or None),
        "is_built_with_cuda": lambda: not why_no_gpu(),
        "is_gpu_available": lambda cuda_only=False, min_cuda_compute_capability=None: (
            not why_no_gpu()
        ),
        "gpu_device_name": lambda: "" if why_no_gpu() else GPU,
    },
    "tf.train": _TRAIN | pick(compositions, "global_step"),
    "tf.version": {"VERSION": VERSION},
}

# In TensorFlow, slim gathers its names from these.
_LAYERS = """
    apply_regularization avg_pool2d avg_pool3d batch_norm conv2d conv2d_transpose conv3d
    convolution2d convolution2d_transpose convolution3d dropout flatten fully_connected group_norm
    instance_norm l1_l2_regularizer l1_regularizer l2_regularizer layer_norm max_pool2d max_pool3d
    one_hot_encoding repeat separable_conv2d separable_convolution2d softmax stack
    variance_scaling_initializer xavier_initializer xavier_initializer_conv2d
"""
_FRAMEWORK = """
    VariableDeviceChooser add_arg_scope add_model_variable arg_scope assign_from_checkpoint_fn
    create_global_step current_arg_scope get_global_step get_model_variables
    get_or_create_global_step get_trainable_variables get_unique_variable get_variables
    get_variables_by_name get_variables_by_suffix get_variables_to_restore has_arg_scope
    model_variable variable
"""
_CHECKPOINTS = "init_from_checkpoint list_variables load_variable"
_UTILS = public(conventions) | pick(compositions, "smart_cond")

CONTRIB: Table = {
    "tf.contrib.data": public(mg.data),
    "tf.contrib.eager": public(eager),
    "tf.contrib.framework": pick(slim, _FRAMEWORK) | pick(compositions, _CHECKPOINTS),
    "tf.contrib.framework.nest": public(mg.nest) | _NEST,
    "tf.contrib.layers": pick(slim, _LAYERS),
    "tf.contrib.layers.python.layers.utils": _UTILS,
    "tf.contrib.learn.preprocessing": defined_in(preprocessing),
    "tf.contrib.learn.python.learn.datasets.mnist": pick(mnist, "read_data_sets"),
    "tf.contrib.legacy_seq2seq": pick(mg.rnn, "rnn_decoder sequence_loss_by_example"),
    "tf.contrib.metrics": pick(training, "accuracy"),
    "tf.contrib.opt": pick(training, "ScipyOptimizerInterface"),
    "tf.contrib.rnn": public(mg.rnn) | pick(compositions, "LSTMBlockCell"),
    "tf.contrib.seq2seq": pick(mg.rnn, "sequence_loss"),
    "tf.contrib.slim": public(slim),
    "tf.contrib.slim.learning": pick(training, "create_train_op"),
    "tf.contrib.slim.losses": public(slim.losses),
    "tf.contrib.slim.metrics": pick(training, "accuracy"),
    "tf.contrib.slim.model_analyzer": pick(training, "analyze_vars"),
    "tf.contrib.slim.utils": _UTILS,
    "tf.contrib.training": pick(training, "HParams"),
    "tf.contrib.util": pick(mg, "constant_value"),
    "tf.examples.tutorials.mnist.input_data": pick(mnist, "read_data_sets"),
}

# TensorFlow spreads these over files, which programs import one by one, where the rule for
# private modules does not reach.
for _file in ("initializers", "layers", "normalization", "regularizers"):
    CONTRIB[f"tf.contrib.slim.{_file}"] = pick(slim, _LAYERS)
for _file in ("", ".text", ".categorical_vocabulary"):
    CONTRIB[f"tf.contrib.learn.python.learn.preprocessing{_file}"] = defined_in(preprocessing)

_CLASSES = """
    Zeros=zeros_initializer Ones=ones_initializer Constant=constant_initializer
    RandomUniform=random_uniform_initializer RandomNormal=random_normal_initializer
    TruncatedNormal=truncated_normal_initializer VarianceScaling=variance_scaling_initializer
    GlorotUniform=glorot_uniform_initializer GlorotNormal=glorot_normal_initializer
    Orthogonal=orthogonal_initializer
"""
_FILE_IO = """
    FileIO=GFile file_exists=Exists delete_file=Remove get_matching_files=Glob create_dir=MkDir
    recursive_create_dir=MakeDirs copy=Copy rename=Rename delete_recursively=DeleteRecursively
    is_directory=IsDirectory list_directory=ListDirectory walk=Walk stat=Stat
"""
_DEPRECATIONS = ("deprecated", "deprecated_args", "deprecated_arg_values", "deprecated_endpoints")

# What was never public. A module with no names is listed so that `dir` of its package shows it.
PRIVATE: Table = {
    "tf.python.client.device_lib": pick(compositions, "list_local_devices"),
    "tf.python.control_flow_ops": pick(compositions, "with_dependencies"),
    "tf.python.eager.context": {
        "in_eager_mode": mg.executing_eagerly,
        "in_graph_mode": lambda: not mg.executing_eagerly(),
    },
    "tf.python.framework.dtypes": {},
    "tf.python.framework.function": {"Defun": Defun},
    "tf.python.framework.ops": pick(
        compositions, "convert_n_to_tensor executing_eagerly_outside_functions"
    ),
    "tf.python.framework.tensor_shape": {
        **pick(mg, "as_shape=TensorShape as_dimension=Dimension"),
        "scalar": lambda: mg.TensorShape([]),
        "vector": lambda length: mg.TensorShape([length]),
        "matrix": lambda rows, cols: mg.TensorShape([rows, cols]),
    },
    "tf.python.framework.test_util": pick(
        mg.testing, "TensorFlowTestCase=TestCase run_in_graph_and_eager_modes"
    ),
    "tf.python.lib.io.file_io": pick(gfile, _FILE_IO),
    "tf.python.ops.control_flow_ops": pick(compositions, "with_dependencies"),
    "tf.python.ops.gen_nn_ops": pick(
        compositions, "relu_grad _relu_grad=relu_grad elu_grad _elu_grad=elu_grad"
    ),
    "tf.python.ops.init_ops": pick(mg, _CLASSES),
    "tf.python.ops.math_ops": pick(mg, "neg=negative floor_mod=mod"),
    "tf.python.ops.resource_variable_ops": public(mg.resource_variable_ops),
    **{f"tf.python.ops.{name}": {} for name in ("rnn", "rnn_cell", "tensor_array_ops")},
    "tf.python.ops.variable_scope": pick(mg, "variable=Variable"),
    "tf.python.ops.variables": pick(mg, "VariableV1=Variable RefVariable=Variable"),
    "tf.python.training.moving_averages": pick(optimizing, "assign_moving_average"),
    "tf.python.training.slot_creator": pick(
        optimizing, "create_slot create_slot_with_initializer create_zeros_slot"
    ),
    "tf.python.training.training_ops": optimizing.RULES,
    "tf.python.util.deprecation": dict.fromkeys(_DEPRECATIONS, leave_as_it_is),
    "tf.python.util.tf_export": dict.fromkeys(["tf_export", "keras_export"], leave_as_it_is),
}


# The rule

_LISTED = PUBLIC | CONTRIB | PRIVATE
# The paths of the listed modules, and of the packages on the way to them.
MODULES = {path.rsplit(".", depth)[0] for path in _LISTED for depth in range(path.count(".") + 1)}

# The paths that the rule covers.
_PACKAGE = (
    r"tf\.python\.(client|eager|framework|layers|platform|util|lib(\.io)?|summary(\.writer)?"
    r"|data(\.ops|\.util)?|ops(\.losses|\.linalg)?|training)"
)
_MODULE = rf"{_PACKAGE}\.\w+|tf\.python\.(\w+_ops|pywrap_tensorflow)"
_IN_CONTRIB = r"(tf\.contrib\.\w+)\.python(\.\w+){0,2}"

# The words that are not themselves the name of their public module.
_SYNONYMS = {
    "training": "train",
    "pywrap": "train",  # For `NewCheckpointReader`.
    "init": "initializers",
    "check": "debugging",
    "embedding": "nn",
    "sampling": "nn",
    "rnn": "nn.rnn_cell",
    "dataset": "data",
    "googletest": "test",
}

# Where the rule would be wrong: TensorFlow has another function of that name there, or the same
# one with its arguments in another order.
_NAMESAKES = re.compile(
    r"\.gen_array_ops\.(concat|reverse|split)$|\.gen_nn_ops\.(\w+_with_logits|fused_batch_norm)$"
    r"|\.gen_random_ops\.|\.(gen_)?state_ops\.Variable$|\.confusion_matrix\.confusion_matrix$"
    r"|\.(image_ops|linalg)\w*\.transpose$|\.(nccl_ops|summary_ops_v2|parallel_for|tf_inspect)\."
)


def exists(path: str) -> bool:
    if in_contrib := re.fullmatch(_IN_CONTRIB, path):
        return path in MODULES or in_contrib[1] in _LISTED
    return path in MODULES or bool(re.fullmatch(f"{_PACKAGE}|{_MODULE}", path))


def names_in(path: str) -> Names:
    """Return a module's names, by the rule and as listed, each with TensorFlow's behaviour."""
    offered = {name: x for home in _homes(path) for name, x in _listed(home).items()}
    by_rule = {name: x for name, x in offered.items() if not _NAMESAKES.search(f"{path}.{name}")}
    return replaced(by_rule | _listed(path))


def _homes(path: str) -> list[str]:
    """Return the public modules whose names a private one holds. A package holds none."""
    if in_contrib := re.fullmatch(_IN_CONTRIB, path):
        return [in_contrib[1], f"{in_contrib[1]}.{path.rpartition('.')[2]}"]
    if re.fullmatch(_MODULE, path) and not re.fullmatch(_PACKAGE, path):
        words = re.split(r"[._]", path.removeprefix("tf.python."))
        return ["tf", *(f"tf.{_SYNONYMS.get(word, word)}" for word in words)]
    return []


def _listed(path: str) -> Names:
    names = _LISTED.get(path, {})
    return names() if callable(names) else names
