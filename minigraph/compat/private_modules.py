"""What the modules under `tensorflow.python` hold that was never public.

They also hold public names, by the rule in `modules.py`.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import minigraph as mg
from minigraph import DTypeLike, Tensor, TensorLike
from minigraph.compat import gfile, slot_creator, training_ops
from minigraph.compat.gradient_overrides import Defun
from minigraph.compat.tables import Table, pick, public
from minigraph.core.devices import CPU, GPU, why_no_gpu
from minigraph.core.errors import blame
from minigraph.train.averaging import assign_debiased_average
from minigraph.variables import state

Decorated = TypeVar("Decorated")


class _Device(NamedTuple):
    name: str
    device_type: str
    physical_device_desc: str = ""


def list_local_devices(session_config: mg.ConfigProto | None = None) -> list[_Device]:
    return [_Device(CPU, "CPU")] + ([] if why_no_gpu() else [_Device(GPU, "GPU")])


def with_dependencies(
    dependencies: Iterable[mg.Operation | Tensor],
    output_tensor: TensorLike,
    name: str | None = None,
) -> Tensor:
    """Return `output_tensor`, once `dependencies` have run."""
    with mg.control_dependencies(dependencies):
        return mg.identity(output_tensor, name)


def convert_n_to_tensor(
    values: Iterable[TensorLike], dtype: DTypeLike | None = None, name: str | None = None
) -> list[Tensor]:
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


def assign_moving_average(
    variable: mg.Variable,
    value: TensorLike,
    decay: TensorLike,
    zero_debias: bool = True,
    name: str | None = None,
) -> Tensor:
    """Move `variable` towards `value` by the share `1 - decay`, and return its new value.

    With `zero_debias`, its starting value has no weight in the average.
    """
    if not isinstance(variable, mg.Variable):
        raise blame("assign_moving_average", TypeError(f"needs a Variable, not {variable!r}"))
    assign = assign_debiased_average if zero_debias else state.assign_moving_average
    return assign(variable, value, decay, name=name)


def _leave_as_it_is(*args: Any, **kwargs: Any) -> Callable[[Decorated], Decorated]:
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

# A module with no names of its own is listed so that `dir` of its package shows it.
PRIVATE: Table = {
    "tf.python.client.device_lib": {"list_local_devices": list_local_devices},
    "tf.python.control_flow_ops": {"with_dependencies": with_dependencies},
    "tf.python.eager.context": {
        "in_eager_mode": mg.executing_eagerly,
        "in_graph_mode": lambda: not mg.executing_eagerly(),
    },
    "tf.python.framework.dtypes": {},
    "tf.python.framework.function": {"Defun": Defun},
    "tf.python.framework.ops": {
        "convert_n_to_tensor": convert_n_to_tensor,
        "executing_eagerly_outside_functions": executing_eagerly_outside_functions,
    },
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
    "tf.python.ops.control_flow_ops": {"with_dependencies": with_dependencies},
    "tf.python.ops.gen_nn_ops": {
        **dict.fromkeys(["relu_grad", "_relu_grad"], relu_grad),
        **dict.fromkeys(["elu_grad", "_elu_grad"], elu_grad),
    },
    "tf.python.ops.init_ops": pick(mg, _INITIALIZERS),
    "tf.python.ops.math_ops": pick(mg, "neg=negative floor_mod=mod"),
    "tf.python.ops.resource_variable_ops": public(mg.resource_variable_ops),
    "tf.python.ops.rnn": {},
    "tf.python.ops.rnn_cell": {},
    "tf.python.ops.tensor_array_ops": {},
    "tf.python.ops.variable_scope": pick(mg, "variable=Variable"),
    "tf.python.ops.variables": pick(mg, "VariableV1=Variable RefVariable=Variable"),
    "tf.python.training.moving_averages": {"assign_moving_average": assign_moving_average},
    "tf.python.training.slot_creator": pick(
        slot_creator, "create_slot create_slot_with_initializer create_zeros_slot"
    ),
    "tf.python.training.training_ops": training_ops.NAMES,
    "tf.python.util.deprecation": dict.fromkeys(_DEPRECATIONS, _leave_as_it_is),
    "tf.python.util.tf_export": dict.fromkeys(["tf_export", "keras_export"], _leave_as_it_is),
}
