"""Every module of `tensorflow`, and the names in it. Each is put together when it is imported."""

import functools
import unittest

import minigraph as mg
from minigraph import data, summary, testing
from minigraph.compat import flags, gfile, logs, methods, spellings
from minigraph.compat.contrib_modules import CONTRIB
from minigraph.compat.gradient_overrides import RegisterGradient
from minigraph.compat.op_spellings import MORE
from minigraph.compat.private_modules import PRIVATE, is_private, private_names
from minigraph.compat.spellings import WRITES
from minigraph.compat.tables import Later, Names, Table, all_of, merged, pick, public, some_of
from minigraph.core import dtypes
from minigraph.core.devices import GPU, why_no_gpu
from minigraph.summary.graph_def import NodeDef

VERSION = "1.15.5"  # Scripts compare it, so it is the one whose meaning minigraph follows.


_MESSAGES = {
    name: Later(functools.partial(getattr, summary, name)) for name in ("Summary", "Event")
}


def _top_level() -> Names:
    return {
        **public(mg),
        **pick(mg, "floor_div=floordiv floormod=mod"),
        **pick(mg, "initialize_all_variables=global_variables_initializer"),
        **pick(mg, "initialize_local_variables=local_variables_initializer"),
        **pick(mg, "initialize_variables=variables_initializer all_variables=global_variables"),
        **pick(spellings, "GraphKeys Session InteractiveSession arg_max arg_min"),
        **pick(spellings, "is_tensor disable_v2_behavior=already_so"),
        **pick(spellings, "enable_resource_variables=already_so"),
        **pick(spellings, "disable_resource_variables=already_so"),
        "NodeDef": NodeDef,
        **_MESSAGES,
        **WRITES,
        "to_float": spellings.cast_to(mg.float32),
        "to_double": spellings.cast_to(mg.float64),
        "to_int32": spellings.cast_to(mg.int32),
        "to_int64": spellings.cast_to(mg.int64),
        **pick(methods, "dimension_value dimension_at_index"),
        "RegisterGradient": RegisterGradient,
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


def _test() -> Names:
    return {
        "TestCase": testing.TestCase,
        "main": lambda argv=None: unittest.main(argv=argv or None),
        "is_built_with_cuda": lambda: not why_no_gpu(),
        "is_gpu_available": lambda cuda_only=False, min_cuda_compute_capability=None: (
            not why_no_gpu()
        ),
        "gpu_device_name": lambda: "" if why_no_gpu() else GPU,
    }


_PUBLIC: Table = {
    "tf": _top_level,
    "tf.app": some_of(flags, "run"),
    "tf.app.flags": flags.names,
    "tf.compat": lambda: (
        pick(spellings, "as_bytes as_str as_text=as_str")
        | pick(methods, "dimension_value dimension_at_index")
    ),
    "tf.data": all_of(data),
    "tf.data.experimental": all_of(AUTOTUNE=-1),
    "tf.debugging": some_of(mg, "Assert check_numerics is_finite is_inf is_nan"),
    "tf.dtypes": all_of(dtypes, cast=mg.cast),
    "tf.errors": lambda: (
        public(mg.errors) | pick(gfile, "AlreadyExistsError PermissionDeniedError")
    ),
    "tf.flags": flags.names,
    "tf.gfile": gfile.names,
    "tf.image": all_of(mg.image),
    "tf.initializers": lambda: (
        pick(mg, _INITIALIZERS) | pick(mg.initializers, "he_normal he_uniform orthogonal")
    ),
    "tf.io.gfile": gfile.io_names,
    "tf.layers": all_of(mg.layers),
    "tf.linalg": all_of(mg.linalg),
    "tf.logging": logs.names,
    "tf.losses": all_of(mg.losses, squeeze=mg.squeeze),
    "tf.math": all_of(mg.math),
    "tf.metrics": all_of(mg.metrics, squeeze=mg.squeeze, expand_dims=mg.expand_dims),
    "tf.nn": lambda: (
        public(mg.nn) | pick(spellings, "xw_plus_b batch_norm_with_global_normalization")
    ),
    "tf.nn.rnn_cell": all_of(mg.rnn),
    "tf.random": all_of(mg.random),
    "tf.strings": some_of(mg, "join=string_join"),
    "tf.summary": all_of(summary, **_MESSAGES),
    "tf.test": _test,
    "tf.train": all_of(mg.train),
    "tf.version": all_of(VERSION=VERSION),
}

_LISTED = merged(_PUBLIC, PRIVATE, MORE, CONTRIB)


def names_in(path: str) -> Names:
    """Return a module's names: those of the rule for private modules, and those listed for it."""
    return private_names(path, _LISTED) | _LISTED.get(path, dict)()


def exists(path: str) -> bool:
    return path in MODULES or is_private(path, _LISTED)


MODULES: Table = {path: functools.partial(names_in, path) for path in _LISTED}

# The packages on the way to those modules hold nothing else.
MODULES |= {
    package: dict
    for path in MODULES
    for depth in range(path.count("."))
    if (package := path.rsplit(".", depth + 1)[0]) not in MODULES
}
