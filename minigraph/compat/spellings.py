"""Old spellings that need a line or two more than an alias."""

from typing import Any

import minigraph
from minigraph.core.tensor import Operand, Tensor, TensorLike
from minigraph.summary import SUMMARIES
from minigraph.summary.graph_def import GraphDef


class GraphKeys(minigraph.GraphKeys):
    VARIABLES = minigraph.GraphKeys.GLOBAL_VARIABLES
    SUMMARIES = SUMMARIES
    WEIGHTS, BIASES, ACTIVATIONS = "weights", "biases", "activations"


class Session(minigraph.Session):
    __doc__ = minigraph.Session.__doc__

    @property
    def graph_def(self) -> GraphDef:
        return self.graph.as_graph_def()


class InteractiveSession(minigraph.InteractiveSession, Session):
    __doc__ = minigraph.InteractiveSession.__doc__


def arg_max(
    input: TensorLike, dimension: int, output_type: Any = minigraph.int64, name: str | None = None
) -> Tensor:
    return minigraph.argmax(input, dimension, name=name, output_type=output_type)


def arg_min(
    input: TensorLike, dimension: int, output_type: Any = minigraph.int64, name: str | None = None
) -> Tensor:
    return minigraph.argmin(input, dimension, name=name, output_type=output_type)


def as_dtype(type_value: Any) -> minigraph.DType:
    return minigraph.as_dtype(type_value)


def cast_to(dtype: minigraph.DType) -> Any:
    """Return `to_float`, or one of its kin."""
    return lambda x, name=None: minigraph.cast(x, dtype, name)


def xw_plus_b(
    x: TensorLike, weights: TensorLike, biases: TensorLike, name: str | None = None
) -> Tensor:
    return minigraph.nn.bias_add(minigraph.matmul(x, weights), biases, name=name)


def batch_norm_with_global_normalization(
    t: TensorLike,
    m: TensorLike,
    v: TensorLike,
    beta: TensorLike,
    gamma: TensorLike,
    variance_epsilon: float,
    scale_after_normalization: bool,
    name: str | None = None,
) -> Tensor:
    scale = gamma if scale_after_normalization else None
    return minigraph.nn.batch_normalization(t, m, v, beta, scale, variance_epsilon, name)


def is_tensor(x: Any) -> bool:
    return isinstance(x, Operand)


def as_str(bytes_or_text: bytes | str, encoding: str = "utf-8") -> str:
    return as_bytes(bytes_or_text, encoding).decode(encoding)


def as_bytes(bytes_or_text: bytes | str, encoding: str = "utf-8") -> bytes:
    if not isinstance(bytes_or_text, (bytes, str)):
        raise TypeError(f"needs bytes or a string, but got {bytes_or_text!r}")
    return bytes_or_text.encode(encoding) if isinstance(bytes_or_text, str) else bytes_or_text


def already_so() -> None:
    """Stands for the switches that select TensorFlow 1.x's behaviour, the only one here."""
