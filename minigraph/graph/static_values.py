"""Values that are known while a graph is built, so that `reshape(x, [n, 2])` has a static shape."""

import math
from typing import Any

import numpy as np

from minigraph.core.arrays import QUIET
from minigraph.core.dtypes import variant
from minigraph.core.spec import Array, is_known
from minigraph.core.tensor import registry

_DEPTH, _ELEMENTS = 32, 1024  # Sizes and flags are small and near. Beyond that, stop looking.


def static_value(tensor: Any) -> Array | None:
    """Return the value, an array of objects with None for its unknown parts, or None."""
    values: dict[Any, Array | None] = {}
    value = _evaluate(tensor, values, _DEPTH)
    if value is not None:  # The graph now counts on these values, so no feed may replace them.
        tensor.graph.root.unfeedable.update(x for x, known in values.items() if known is not None)
    return value


def _evaluate(tensor: Any, values: dict[Any, Array | None], depth: int) -> Array | None:
    if tensor.graph is None:
        return tensor.static_value()
    if tensor not in values:
        value = _compute(tensor, values, depth) if depth else None
        if value is not None and value.dtype == object:
            known = [element is not None for element in value.flat]
            value = (
                value.astype(tensor.dtype.numpy) if all(known) else value if any(known) else None
            )
        values[tensor] = value
    return values[tensor]


def _compute(tensor: Any, values: dict[Any, Array | None], depth: int) -> Array | None:
    call, shape = tensor.op, tensor.spec.shape
    if call.effects or call.op.is_control_flow or tensor.dtype is variant or tensor.dtype.is_ref:
        return None
    if tensor.spec.values is not None:
        return np.array(tensor.spec.values, object).reshape(shape)
    if not is_known(shape) or (call.inputs and math.prod(shape) > _ELEMENTS):
        return None
    inputs = []
    for x in call.inputs:
        value = _evaluate(x, values, depth - 1)
        # In `[n, 6]`, `n` must be a scalar even if its own shape is unknown.
        sizes = (
            shape[1:]
            if call.op is registry["Stack"] and not call.attributes["axis"]
            else x.spec.shape
        )
        if value is None and is_known(sizes) and math.prod(sizes) <= _ELEMENTS:
            value = np.full(sizes, None)
        if value is None or (value.dtype == object and not call.op.moves_elements):
            return None
        inputs.append(value)
    try:
        result = QUIET.copy().run(call.op.kernel, *inputs, **call.attributes)
    except Exception:  # An unknown index, or a fault that the run will report.
        return None
    if call.returns_list:
        result = result[tensor.value_index]
    return None if result is None else np.asarray(result)
