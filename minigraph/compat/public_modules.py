"""The names in each public module of `tensorflow`, and in those of `tf.contrib`."""

import functools
import unittest

import minigraph as mg
from minigraph.compat import compositions, contrib, flags, gfile, image_ops, logs, nests, spellings
from minigraph.compat.assertions import ASSERTIONS, assert_all_finite
from minigraph.compat.contrib import block_cells, layer_tools, learning, preprocessing
from minigraph.compat.gradient_overrides import RegisterGradient
from minigraph.compat.tables import Later, Table, pick, public
from minigraph.core import dtypes
from minigraph.core.devices import GPU, why_no_gpu
from minigraph.data import mnist
from minigraph.ops.arithmetic import truncatediv
from minigraph.summary.graph_def import NodeDef
from minigraph.variables import variable

VERSION = "1.15.5"  # Scripts compare it, so it is the one whose meaning minigraph follows.

_MESSAGES = {
    name: Later(functools.partial(getattr, mg.summary, name)) for name in ("Summary", "Event")
}
_NEST = pick(nests, "assert_same_structure flatten is_nested map_structure pack_sequence_as")
# TensorFlow's `Checkpoint` passes over what does not fit, and has files that ours cannot read.
_TRAIN = {name: x for name, x in public(mg.train).items() if name != "Checkpoint"}

PUBLIC: Table = {
    "tf": {
        **public(mg),
        **pick(mg, "floor_div=floordiv floormod=mod lin_space=linspace reverse_v2=reverse"),
        **pick(mg, "get_static_value=constant_value all_variables=global_variables"),
        **pick(mg, "initialize_all_variables=global_variables_initializer"),
        **pick(mg, "initialize_local_variables=local_variables_initializer"),
        **pick(mg, "initialize_variables=variables_initializer"),
        **pick(variable, "VariableAggregation VariableSynchronization"),
        **pick(compositions, "batch_gather depth_to_space ensure_shape log_sigmoid scalar_mul"),
        **pick(compositions, "matrix_triangular_solve space_to_depth"),
        **pick(spellings, "GraphKeys arg_max arg_min as_dtype dimension_at_index dimension_value"),
        **pick(spellings, "is_tensor tables_initializer to_double to_float to_int32 to_int64"),
        **pick(spellings, "disable_resource_variables=already_so disable_v2_behavior=already_so"),
        **pick(spellings, "enable_resource_variables=already_so"),
        **ASSERTIONS,
        **_MESSAGES,
        "NodeDef": NodeDef,
        "OpError": mg.errors.OpError,
        "RegisterGradient": RegisterGradient,
        "get_logger": logs.get_logger,
        "realdiv": truncatediv,
        "truncatediv": truncatediv,
        "verify_tensor_all_finite": assert_all_finite,
        "VERSION": VERSION,
        "__version__": VERSION,
    },
    "tf.app": pick(flags, "run"),
    "tf.app.flags": flags.names,
    "tf.compat": pick(
        spellings, "as_bytes as_str as_text=as_str dimension_at_index dimension_value"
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
    "tf.dtypes": public(dtypes) | pick(mg, "cast") | pick(spellings, "as_dtype"),
    "tf.errors": public(mg.errors) | pick(gfile, "AlreadyExistsError PermissionDeniedError"),
    "tf.flags": flags.names,
    "tf.gfile": gfile.NAMES,
    "tf.image": public(mg.image) | public(image_ops),
    "tf.initializers": {
        **{
            name: getattr(mg, f"{name}_initializer")
            for name in (
                "constant", "glorot_normal", "glorot_uniform", "ones", "random_normal",
                "random_uniform", "truncated_normal", "variance_scaling", "zeros",
                "global_variables", "local_variables", "variables",
            )
        },
        **pick(mg.initializers, "he_normal he_uniform orthogonal"),
        **pick(spellings, "lecun_normal lecun_uniform tables_initializer"),
    },
    "tf.io.gfile": gfile.IO_NAMES,
    "tf.layers": public(mg.layers),
    "tf.linalg": {
        **public(mg.linalg),
        **pick(compositions, "LinearOperatorLowerTriangular"),
        **pick(compositions, "triangular_solve=matrix_triangular_solve"),
    },
    "tf.logging": logs.names,
    "tf.losses": public(mg.losses) | pick(mg, "squeeze"),
    "tf.math": {
        **public(mg.math),
        **pick(compositions, "log_sigmoid reduce_std reduce_variance scalar_mul zero_fraction"),
    },
    "tf.metrics": public(mg.metrics) | pick(mg, "expand_dims squeeze"),
    "tf.nest": _NEST,
    "tf.nn": {
        **public(mg.nn),
        **pick(mg.nn, "avg_pool2d=avg_pool"),
        **pick(compositions, "crelu depth_to_space relu_layer space_to_depth xw_plus_b"),
        **pick(compositions, "local_response_normalization lrn=local_response_normalization"),
        **pick(compositions, "zero_fraction"),
        **pick(spellings, "atrous_conv2d batch_norm_with_global_normalization max_pool2d"),
    },
    "tf.nn.rnn_cell": public(mg.rnn),
    "tf.random": public(mg.random) | pick(spellings, "categorical"),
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
    "tf.train": _TRAIN | pick(spellings, "global_step"),
    "tf.version": {"VERSION": VERSION},
}  # fmt: skip

CONTRIB: Table = {
    "tf.contrib.data": public(mg.data),
    "tf.contrib.eager": public(contrib.eager),
    "tf.contrib.framework": public(contrib.framework),
    "tf.contrib.framework.nest": public(mg.nest) | _NEST,
    "tf.contrib.layers": public(contrib.layers),
    "tf.contrib.layers.python.layers.utils": public(layer_tools),
    "tf.contrib.learn.preprocessing": public(preprocessing),
    "tf.contrib.learn.python.learn.datasets.mnist": pick(mnist, "read_data_sets"),
    "tf.contrib.legacy_seq2seq": public(contrib.legacy_seq2seq),
    "tf.contrib.metrics": public(contrib.metrics),
    "tf.contrib.opt": public(contrib.opt),
    "tf.contrib.rnn": public(mg.rnn) | pick(block_cells, "LSTMBlockCell"),
    "tf.contrib.seq2seq": public(contrib.seq2seq),
    "tf.contrib.slim": public(contrib.layers) | public(contrib.slim),
    "tf.contrib.slim.learning": pick(learning, "create_train_op"),
    "tf.contrib.slim.losses": public(contrib.slim.losses),
    "tf.contrib.slim.metrics": public(contrib.metrics),
    "tf.contrib.slim.model_analyzer": pick(learning, "analyze_vars"),
    "tf.contrib.slim.utils": public(layer_tools),
    "tf.contrib.training": public(contrib.training),
    "tf.contrib.util": pick(mg, "constant_value"),
    "tf.examples.tutorials.mnist.input_data": pick(mnist, "read_data_sets"),
}

# TensorFlow spreads these over files, which programs import one by one, where the rule for
# private modules does not reach.
for _file in ("initializers", "layers", "normalization", "regularizers"):
    CONTRIB[f"tf.contrib.slim.{_file}"] = public(contrib.layers)
for _file in ("", ".text", ".categorical_vocabulary"):
    CONTRIB[f"tf.contrib.learn.python.learn.preprocessing{_file}"] = public(preprocessing)
