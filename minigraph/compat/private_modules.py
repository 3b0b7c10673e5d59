"""The modules under `tensorflow.python`, which programs reach into.

TensorFlow defines its functions in hundreds of private modules, and gathers them under public
names. Here it goes the other way, by one rule: a private module holds the names of `tf`, and those
of each public module that a word of its path names. So `tf.python.ops.nn_ops` is `tf` with `tf.nn`,
and `tf.contrib.layers.python.layers.initializers` is `tf.contrib.layers`.
"""

import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import minigraph as mg
from minigraph import testing
from minigraph.compat import gfile, slot_creator, training_ops
from minigraph.compat.gradient_overrides import Defun
from minigraph.compat.moving_averages import assign_moving_average
from minigraph.compat.tables import Names, Table, all_of, pick, some_of
from minigraph.core.devices import GPU, why_no_gpu
from minigraph.core.tensor import Tensor, TensorLike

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


def is_private(path: str, modules: Table) -> bool:
    """Tell whether the rule gives a module or a package of this path."""
    if in_contrib := re.fullmatch(_IN_CONTRIB, path):
        return bool(modules.get(in_contrib[1], dict)())
    return bool(re.fullmatch(f"{_PACKAGE}|{_MODULE}", path))


def private_names(path: str, modules: Table) -> Names:
    """Apply the rule. A path that it does not cover, or a package of modules, gets no names."""
    if in_contrib := re.fullmatch(_IN_CONTRIB, path):
        homes = [in_contrib[1], f"{in_contrib[1]}.{path.rpartition('.')[2]}"]
    elif re.fullmatch(_MODULE, path) and not re.fullmatch(_PACKAGE, path):
        words = re.split(r"[._]", path.removeprefix("tf.python."))
        homes = ["tf", *(f"tf.{_SYNONYMS.get(word, word)}" for word in words)]
    else:
        homes = []
    found = {name: x for home in homes for name, x in modules.get(home, dict)().items()}
    return {name: x for name, x in found.items() if not _NAMESAKES.search(f"{path}.{name}")}


# What private modules hold besides the public names that `private_modules.py` gives them.


class _Device(NamedTuple):
    name: str = "/device:CPU:0"
    device_type: str = "CPU"
    physical_device_desc: str = ""


def list_local_devices(session_config: Any = None) -> list[_Device]:
    return [_Device()] if why_no_gpu() else [_Device(), _Device(GPU, "GPU")]


def with_dependencies(
    dependencies: Iterable[Any], output_tensor: TensorLike, name: str | None = None
) -> Tensor:
    """Return `output_tensor`, once `dependencies` have run."""
    with mg.control_dependencies(dependencies):
        return mg.identity(output_tensor, name)


def convert_n_to_tensor(values: Iterable[Any], dtype: Any = None, name: Any = None) -> list[Tensor]:
    return [mg.convert_to_tensor(value, dtype, name) for value in values]


def executing_eagerly_outside_functions() -> bool:
    with mg.init_scope():
        return mg.executing_eagerly()


def relu_grad(gradients: TensorLike, features: TensorLike, name: str | None = None) -> Tensor:
    """Return `gradients` where `features` are positive, and zero elsewhere."""
    return mg.where_v2(mg.greater(features, 0), gradients, mg.zeros_like(gradients), name)


def elu_grad(gradients: TensorLike, outputs: Tensor, name: str | None = None) -> Tensor:
    """Return the gradient of `elu`'s input, given its output and that one's gradient."""
    return mg.multiply(gradients, mg.minimum(outputs, 0) + 1, name)


def _leave_as_it_is(*args: Any, **kwargs: Any) -> Callable[[Any], Any]:
    """Stands for the decorators that only add to TensorFlow's documentation and warnings."""
    return lambda decorated: decorated


_INITIALIZERS = """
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

PRIVATE: Table = {
    "tf.python.client.device_lib": all_of(list_local_devices=list_local_devices),
    "tf.python.control_flow_ops": all_of(with_dependencies=with_dependencies),
    "tf.python.eager.context": all_of(
        in_eager_mode=mg.executing_eagerly, in_graph_mode=lambda: not mg.executing_eagerly()
    ),
    "tf.python.framework.dtypes": dict,
    "tf.python.framework.function": all_of(Defun=Defun),
    "tf.python.framework.ops": all_of(
        convert_n_to_tensor=convert_n_to_tensor,
        executing_eagerly_outside_functions=executing_eagerly_outside_functions,
    ),
    "tf.python.framework.tensor_shape": all_of(
        as_shape=mg.TensorShape,
        as_dimension=mg.Dimension,
        scalar=lambda: mg.TensorShape([]),
        vector=lambda length: mg.TensorShape([length]),
        matrix=lambda rows, cols: mg.TensorShape([rows, cols]),
    ),
    "tf.python.framework.test_util": some_of(
        testing, "TensorFlowTestCase=TestCase run_in_graph_and_eager_modes"
    ),
    "tf.python.lib.io.file_io": lambda: pick(gfile, _FILE_IO),
    "tf.python.ops.control_flow_ops": all_of(with_dependencies=with_dependencies),
    "tf.python.ops.gen_nn_ops": all_of(
        relu_grad=relu_grad, _relu_grad=relu_grad, elu_grad=elu_grad, _elu_grad=elu_grad
    ),
    "tf.python.ops.init_ops": some_of(mg, _INITIALIZERS),
    "tf.python.ops.math_ops": some_of(mg, "neg=negative floor_mod=mod"),
    "tf.python.ops.resource_variable_ops": all_of(mg.resource_variable_ops),
    "tf.python.ops.rnn": dict,
    "tf.python.ops.rnn_cell": dict,
    "tf.python.ops.tensor_array_ops": dict,
    "tf.python.ops.variable_scope": some_of(mg, "variable=Variable"),
    "tf.python.ops.variables": some_of(mg, "VariableV1=Variable RefVariable=Variable"),
    "tf.python.training.moving_averages": all_of(assign_moving_average=assign_moving_average),
    "tf.python.training.slot_creator": some_of(
        slot_creator, "create_slot create_slot_with_initializer create_zeros_slot"
    ),
    "tf.python.training.training_ops": training_ops.names,
    "tf.python.util.deprecation": lambda: dict.fromkeys(_DEPRECATIONS, _leave_as_it_is),
    "tf.python.util.tf_export": all_of(tf_export=_leave_as_it_is, keras_export=_leave_as_it_is),
}
