"""Every module of `tensorflow`, and the names in it. Each is put together when it is imported."""

import functools
import glob
import os
import shutil
import unittest
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple, get_origin

import minigraph as mg
from minigraph import contrib, data, summary, testing
from minigraph.compat import flags, logs, spellings
from minigraph.core import dtypes
from minigraph.data import mnist
from minigraph.variables.state import assign_moving_average

Names = dict[str, Any]

VERSION = "1.15.5"  # Scripts compare it, so it is the one whose meaning minigraph follows.


class Later(NamedTuple):
    """A name that needs an extra, and so is looked up only when it is used."""

    find: Callable[[], Any]


def _public(module: ModuleType) -> Names:
    return {
        name: value
        for name, value in vars(module).items()
        if not name.startswith("_") and not isinstance(value, ModuleType) and not _annotates(value)
    }


def _annotates(value: Any) -> bool:
    """Tell whether `value` is only there for annotations, as `Any` and `TensorLike` are."""
    homes = "typing", "collections.abc", "__future__"
    return get_origin(value) is not None or getattr(value, "__module__", None) in homes


def _pick(module: Any, names: str) -> Names:
    """Take some of a module's names. `new=old` renames one."""
    pairs = [name.split("=") for name in names.split()]
    return {pair[0]: getattr(module, pair[-1]) for pair in pairs}


def _all_of(*modules: ModuleType, **more: Any) -> Callable[[], Names]:
    return lambda: {name: x for module in modules for name, x in _public(module).items()} | more


def _some_of(module: Any, names: str) -> Callable[[], Names]:
    return functools.partial(_pick, module, names)


_MESSAGES = {
    name: Later(functools.partial(getattr, summary, name)) for name in ("Summary", "Event")
}


def _top_level() -> Names:
    return {
        **_public(mg),
        **_pick(mg, "floor_div=floordiv floormod=mod"),
        **_pick(mg, "initialize_all_variables=global_variables_initializer"),
        **_pick(mg, "initialize_local_variables=local_variables_initializer"),
        **_pick(mg, "initialize_variables=variables_initializer all_variables=global_variables"),
        **_pick(spellings, "GraphKeys Session InteractiveSession constant arg_max arg_min"),
        **_pick(spellings, "is_tensor disable_v2_behavior=already_so"),
        **_pick(spellings, "enable_resource_variables=already_so"),
        **_MESSAGES,
        "to_float": spellings.cast_to(mg.float32),
        "to_double": spellings.cast_to(mg.float64),
        "to_int32": spellings.cast_to(mg.int32),
        "to_int64": spellings.cast_to(mg.int64),
        "get_logger": logs.get_logger,
        "OpError": mg.errors.OpError,
        "VERSION": VERSION,
        "__version__": VERSION,
    }


_INITIALIZERS = """
    constant=constant_initializer zeros=zeros_initializer ones=ones_initializer
    random_normal=random_normal_initializer random_uniform=random_uniform_initializer
    truncated_normal=truncated_normal_initializer variance_scaling=variance_scaling_initializer
    glorot_normal=glorot_normal_initializer glorot_uniform=glorot_uniform_initializer
    global_variables=global_variables_initializer local_variables=local_variables_initializer
    variables=variables_initializer
"""
_FRAMEWORK_OPS = """
    Graph GraphKeys IndexedSlices Operation Tensor add_to_collection add_to_collections
    colocate_with control_dependencies convert_to_tensor device disable_eager_execution
    enable_eager_execution get_collection get_collection_ref get_default_graph get_default_session
    init_scope name_scope reset_default_graph
"""


def _data() -> Names:
    return _public(data) | {
        **_pick(data.Dataset, "make_one_shot_iterator make_initializable_iterator"),
        "get_output_types": lambda dataset: dataset.output_types,
        "get_output_shapes": lambda dataset: dataset.output_shapes,
    }


def _test() -> Names:
    return {
        "TestCase": testing.TestCase,
        "main": lambda argv=None: unittest.main(argv=argv or None),
        "is_built_with_cuda": lambda: False,
        "is_gpu_available": lambda cuda_only=False, min_cuda_compute_capability=None: False,
        "gpu_device_name": lambda: "",
    }


def _files() -> Names:
    return {
        **_pick(os.path, "Exists=exists IsDirectory=isdir"),
        **_pick(os, "ListDirectory=listdir Remove=remove"),
        "MakeDirs": functools.partial(os.makedirs, exist_ok=True),
        "DeleteRecursively": shutil.rmtree,
        "Glob": glob.glob,
    }


_MNIST = _some_of(mnist, "read_data_sets")
_CONTROL_FLOW = _some_of(mg, "Assert case cond group no_op switch_case tuple while_loop")

MODULES: dict[str, Callable[[], Names]] = {
    "tf": _top_level,
    "tf.app": _some_of(flags, "run"),
    "tf.app.flags": flags.names,
    "tf.compat": _some_of(spellings, "as_bytes as_str as_text=as_str"),
    "tf.data": _data,
    "tf.data.experimental": _all_of(AUTOTUNE=-1),
    "tf.debugging": _some_of(mg, "Assert check_numerics is_finite is_inf is_nan"),
    "tf.dtypes": _all_of(dtypes, cast=mg.cast),
    "tf.errors": _all_of(mg.errors),
    "tf.flags": flags.names,
    "tf.gfile": _files,
    "tf.image": _all_of(mg.image),
    "tf.initializers": lambda: (
        _pick(mg, _INITIALIZERS) | _pick(mg.initializers, "he_normal he_uniform orthogonal")
    ),
    "tf.layers": _all_of(mg.layers),
    "tf.linalg": _all_of(mg.linalg),
    "tf.logging": logs.names,
    "tf.losses": _all_of(mg.losses, squeeze=mg.squeeze),
    "tf.math": _all_of(mg.math),
    "tf.metrics": _all_of(mg.metrics, squeeze=mg.squeeze, expand_dims=mg.expand_dims),
    "tf.nest": _some_of(mg.nest, "flatten map_structure pack_sequence_as"),
    "tf.nn": lambda: (
        _public(mg.nn) | _pick(spellings, "xw_plus_b batch_norm_with_global_normalization")
    ),
    "tf.nn.rnn_cell": _all_of(mg.rnn),
    "tf.random": _all_of(mg.random),
    "tf.summary": _all_of(summary, **_MESSAGES),
    "tf.test": _test,
    "tf.train": _all_of(mg.train),
    "tf.version": _all_of(VERSION=VERSION),
    # contrib
    "tf.contrib.data": _all_of(data),
    "tf.contrib.eager": _all_of(contrib.eager),
    "tf.contrib.framework": _all_of(contrib.framework),
    "tf.contrib.framework.nest": _all_of(mg.nest),
    "tf.contrib.layers": _all_of(contrib.layers),
    "tf.contrib.legacy_seq2seq": _all_of(contrib.legacy_seq2seq),
    "tf.contrib.rnn": _all_of(mg.rnn),
    "tf.contrib.seq2seq": _all_of(contrib.seq2seq),
    "tf.contrib.slim": _all_of(contrib.layers, mg.slim),
    "tf.contrib.slim.losses": _all_of(mg.slim.losses),
    # MNIST, in both of its homes
    "tf.contrib.learn.python.learn.datasets.mnist": _MNIST,
    "tf.examples.tutorials.mnist.input_data": _MNIST,
    # The private modules that scripts reach into
    "tf.python.control_flow_ops": _CONTROL_FLOW,
    "tf.python.framework.dtypes": _all_of(dtypes),
    "tf.python.framework.ops": _some_of(mg, _FRAMEWORK_OPS),
    "tf.python.ops.control_flow_ops": _CONTROL_FLOW,
    "tf.python.ops.resource_variable_ops": _all_of(mg.resource_variable_ops),
    "tf.python.ops.rnn": _all_of(mg.rnn),
    "tf.python.ops.rnn_cell": _all_of(mg.rnn),
    "tf.python.ops.tensor_array_ops": _some_of(mg, "TensorArray"),
    "tf.python.training.moving_averages": _all_of(assign_moving_average=assign_moving_average),
}

# The packages on the way to those modules hold nothing else.
MODULES |= {
    package: dict
    for path in MODULES
    for depth in range(path.count("."))
    if (package := path.rsplit(".", depth + 1)[0]) not in MODULES
}
