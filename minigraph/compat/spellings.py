"""Old spellings that need a line or two more than an alias."""

import functools
from collections.abc import Callable
from typing import Any

import minigraph
from minigraph.compat.tables import Names, pick
from minigraph.core.op import Effect
from minigraph.core.scopes import control_dependencies
from minigraph.core.tensor import Operand, Tensor, TensorLike
from minigraph.graph.operation import GraphTensor
from minigraph.summary import SUMMARIES
from minigraph.summary.graph_def import GraphDef
from minigraph.variables import state
from minigraph.variables.collections import VariableTable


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


# `tf.assign` and its kin, which in a graph also write to what another write has returned.
#
# TensorFlow's writes return the variable itself, so old optimizers say `m = tf.assign(m, m * beta)`
# and then `tf.scatter_add(m, rows, values)`. Ours return a value.


def _variable_written_by(result: Any) -> Any:
    if not isinstance(result, GraphTensor) or not result.op.op.effects & Effect.WRITES:
        return None
    variables = result.graph.store.part(VariableTable).by_key.values()
    return next((v for v in variables if v.anchor is result.op.input), None)


def _chaining(write: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(write)
    def chained(ref: Any, *args: Any, **kwargs: Any) -> Any:
        if (variable := _variable_written_by(ref)) is None:
            return write(ref, *args, **kwargs)
        with control_dependencies([ref]):
            return write(variable, *args, **kwargs)

    return chained


_WRITES = pick(state, "assign assign_add assign_sub scatter_update scatter_add scatter_sub")
WRITES: Names = {name: _chaining(write) for name, write in _WRITES.items()}
