"""TensorFlow's other names for what minigraph has, where they need a line more than an alias."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import minigraph as mg
from minigraph import DTypeLike, Tensor, TensorLike
from minigraph.compat.arguments import Function, also_named, respelled
from minigraph.compat.behaviour.functions import through_float32
from minigraph.core.devices import CPU, GPU, why_no_gpu
from minigraph.core.tensor import Operand
from minigraph.variables.initializers import Initializer

Name = str | None


class GraphKeys(mg.GraphKeys):
    VARIABLES = mg.GraphKeys.GLOBAL_VARIABLES
    SUMMARIES = mg.summary.SUMMARIES
    WEIGHTS, BIASES, ACTIVATIONS = "weights", "biases", "activations"


# Ops, with other names for their arguments, or with those in another order

arg_max = respelled(mg.argmax, "input dimension=axis output_type name", 2)
arg_min = respelled(mg.argmin, "input dimension=axis output_type name", 2)
categorical = respelled(mg.multinomial, "logits num_samples dtype=output_dtype seed name", 2)
max_pool2d = respelled(mg.nn.max_pool, "input=value ksize strides padding data_format name", 4)
smart_cond = respelled(mg.smart_cond, "pred fn1=true_fn fn2=false_fn name", 3)

# In `contrib.framework` these call their first argument otherwise.
list_variables, load_variable, init_from_checkpoint = (
    also_named(function, checkpoint_dir="ckpt_dir_or_file")
    for function in (mg.train.list_variables, mg.train.load_variable, mg.train.init_from_checkpoint)
)


def _cast_to(dtype: mg.DType) -> Callable[..., Tensor]:
    cast = through_float32("x", mg.cast)
    return lambda x, name=None: cast(x, dtype, name)


to_float, to_double = _cast_to(mg.float32), _cast_to(mg.float64)
to_int32, to_int64 = _cast_to(mg.int32), _cast_to(mg.int64)


def atrous_conv2d(
    value: TensorLike, filters: TensorLike, rate: int, padding: str, name: Name = None
) -> Tensor:
    return mg.nn.conv2d(value, filters, 1, padding, dilations=rate, name=name)


@functools.partial(also_named, input="t", mean="m", variance="v")
def batch_norm_with_global_normalization(
    t: TensorLike,
    m: TensorLike,
    v: TensorLike,
    beta: TensorLike,
    gamma: TensorLike,
    variance_epsilon: float,
    scale_after_normalization: bool,
    name: Name = None,
) -> Tensor:
    scale = gamma if scale_after_normalization else None
    return mg.nn.batch_normalization(t, m, v, beta, scale, variance_epsilon, name)


# Setting a program up


def already_so() -> None:
    """Stands for the switches that select TensorFlow 1.x's behaviour, the only one here."""


def tables_initializer(name: str = "init_all_tables") -> mg.Operation | None:
    """There are no lookup tables, so there is nothing to initialize."""
    return mg.no_op(name)


def lecun_normal(seed: int | None = None) -> Initializer:
    return mg.variance_scaling_initializer(1.0, "fan_in", "truncated_normal", seed)


def lecun_uniform(seed: int | None = None) -> Initializer:
    return mg.variance_scaling_initializer(1.0, "fan_in", "uniform", seed)


class _Device(NamedTuple):
    name: str
    device_type: str
    physical_device_desc: str = ""


def list_local_devices(session_config: mg.ConfigProto | None = None) -> list[_Device]:
    return [_Device(CPU, "CPU")] + ([] if why_no_gpu() else [_Device(GPU, "GPU")])


def executing_eagerly_outside_functions() -> bool:
    with mg.init_scope():
        return mg.executing_eagerly()


def leave_as_it_is(*args: Any, **kwargs: Any) -> Callable[[Function], Function]:
    """Stands for the decorators that only add to TensorFlow's documentation and warnings."""
    return lambda decorated: decorated


# Python's values


def global_step(sess: mg.Session, global_step_tensor: mg.Variable | Tensor) -> int:
    return int(
        global_step_tensor.numpy() if mg.executing_eagerly() else sess.run(global_step_tensor)
    )


def convert_n_to_tensor(
    values: Iterable[TensorLike], dtype: DTypeLike | None = None, name: Name = None
) -> list[Tensor]:
    return [mg.convert_to_tensor(value, dtype, name) for value in values]


def is_tensor(x: Any) -> bool:
    return isinstance(x, Operand)


def as_dtype(type_value: DTypeLike) -> mg.DType:
    return mg.as_dtype(type_value)


def dimension_value(dimension: int | None) -> int | None:
    return getattr(dimension, "value", dimension)


def dimension_at_index(shape: mg.TensorShape, index: int) -> mg.Dimension:
    return shape[index]


def as_bytes(bytes_or_text: bytes | str, encoding: str = "utf-8") -> bytes:
    if not isinstance(bytes_or_text, (bytes, str)):
        raise TypeError(f"needs bytes or a string, but got {bytes_or_text!r}")
    return bytes_or_text.encode(encoding) if isinstance(bytes_or_text, str) else bytes_or_text


def as_str(bytes_or_text: bytes | str, encoding: str = "utf-8") -> str:
    return as_bytes(bytes_or_text, encoding).decode(encoding)
