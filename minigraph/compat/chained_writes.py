"""`tf.assign` and its kin, which in a graph also write to what another write has returned.

TensorFlow's writes return the variable itself, so old optimizers say
`m = tf.assign(m, m * beta)` and then `tf.scatter_add(m, rows, values)`. Ours return a value.
"""

import functools
from collections.abc import Callable
from typing import Any

from minigraph.compat.tables import Names, pick
from minigraph.core.op import Effect
from minigraph.core.scopes import control_dependencies
from minigraph.graph.operation import GraphTensor
from minigraph.variables import state
from minigraph.variables.table import VariableTable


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
