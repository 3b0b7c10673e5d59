"""TensorFlow's other names for what minigraph has, where they need a line more than an alias."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import minigraph as mg
from minigraph import DTypeLike, Tensor, TensorLike
from minigraph.compat.behaviour.numbers import through_float32
from minigraph.core.annotations import Integers
from minigraph.core.tensor import Operand
from minigraph.variables.initializers import Initializer

Name = str | None
Result = TypeVar("Result")


def also_named(function: Callable[..., Result], /, **others: str) -> Callable[..., Result]:
    """Let `function` take some of its arguments by other names too, given as `other="own"`."""

    @functools.wraps(function)
    def respelled(*args: Any, **kwargs: Any) -> Result:
        renamed = {own: kwargs.pop(other) for other, own in others.items() if other in kwargs}
        return function(*args, **kwargs, **renamed)

    signature, keyword = inspect.signature(function), inspect.Parameter.KEYWORD_ONLY
    added = [inspect.Parameter(other, keyword, default=None) for other in others]
    parameters = [*signature.parameters.values(), *added]
    vars(respelled)["__signature__"] = signature.replace(parameters=parameters)
    return respelled


class GraphKeys(mg.GraphKeys):
    VARIABLES = mg.GraphKeys.GLOBAL_VARIABLES
    SUMMARIES = mg.summary.SUMMARIES
    WEIGHTS, BIASES, ACTIVATIONS = "weights", "biases", "activations"


# Ops, with other names for their arguments, or with those in another order


def arg_max(
    input: TensorLike, dimension: int, output_type: DTypeLike = mg.int64, name: Name = None
) -> Tensor:
    return mg.argmax(input, dimension, name=name, output_type=output_type)


def arg_min(
    input: TensorLike, dimension: int, output_type: DTypeLike = mg.int64, name: Name = None
) -> Tensor:
    return mg.argmin(input, dimension, name=name, output_type=output_type)


def _cast_to(dtype: mg.DType) -> Callable[..., Tensor]:
    return lambda x, name=None: through_float32("x", mg.cast)(x, dtype, name)


to_float, to_double, to_int32, to_int64 = map(
    _cast_to, [mg.float32, mg.float64, mg.int32, mg.int64]
)


def categorical(
    logits: TensorLike,
    num_samples: TensorLike,
    dtype: DTypeLike | None = None,
    seed: int | None = None,
    name: Name = None,
) -> Tensor:
    return mg.multinomial(logits, num_samples, seed, name, dtype)


def atrous_conv2d(
    value: TensorLike, filters: TensorLike, rate: int, padding: str, name: Name = None
) -> Tensor:
    return mg.nn.conv2d(value, filters, 1, padding, dilations=rate, name=name)


def max_pool2d(
    input: TensorLike,
    ksize: Integers,
    strides: Integers,
    padding: str,
    data_format: str = "NHWC",
    name: Name = None,
) -> Tensor:
    return mg.nn.max_pool(input, ksize, strides, padding, data_format, name)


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


# Python's values


def global_step(sess: mg.Session, global_step_tensor: mg.Variable | Tensor) -> int:
    return int(
        global_step_tensor.numpy() if mg.executing_eagerly() else sess.run(global_step_tensor)
    )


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
