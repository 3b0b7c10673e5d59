"""`tf.assign` and its kin, which in a graph also write to what another write has returned.

TensorFlow's writes return the variable itself, so old optimizers say `m = tf.assign(m, m * beta)`
and then `tf.scatter_add(m, rows, values)`. Ours return a value.
"""

import functools
from collections.abc import Callable
from typing import Any

import minigraph as mg
from minigraph.core.op import Effect
from minigraph.graph.operation import GraphTensor
from minigraph.variables.collections import VariableTable


def chaining(write: Callable[..., mg.Tensor]) -> Callable[..., mg.Tensor]:
    @functools.wraps(write)
    def chained(ref: mg.Variable | mg.Tensor, *args: Any, **kwargs: Any) -> mg.Tensor:
        if (variable := _variable_written_by(ref)) is None:
            return write(ref, *args, **kwargs)
        with mg.control_dependencies([ref]):
            return write(variable, *args, **kwargs)

    return chained


def _variable_written_by(result: mg.Variable | mg.Tensor) -> mg.Variable | None:
    if not isinstance(result, GraphTensor) or not result.op.op.effects & Effect.WRITES:
        return None
    variables = result.graph.store.part(VariableTable).by_key.values()
    return next((v for v in variables if v.anchor is result.op.input), None)
