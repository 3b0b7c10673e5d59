"""Values that are known while a graph is built, so that `reshape(x, [n, 2])` has a static shape."""

import math
from typing import Any, TypeGuard

import numpy as np

from minigraph.core.arrays import QUIET
from minigraph.core.dtypes import variant
from minigraph.core.spec import Array, Shape, is_known
from minigraph.core.tensor import registry

_DEPTH, _ELEMENTS = 32, 1024  # Sizes and flags are small and near. Beyond that, stop looking.


def static_value(tensor: Any) -> Array | None:
    """Return the value, an array of objects with None for its unknown parts, or None."""
    values: dict[Any, Array | None] = {}
    value = _evaluate(tensor, values, _DEPTH)
    if value is not None:  # The graph now counts on these values, so no feed may replace them.
        tensor.graph.root.unfeedable.update(x for x, known in values.items() if known is not None)
    elif tensor.spec.shape is None and tensor.op.op is registry["Stack"]:
        return np.full(len(tensor.op.inputs), None)  # As sizes, `[n, m]` still gives the rank.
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
    joins_vectors = call.op is registry["Concat"] and shape == (None,)
    if not (joins_vectors or _is_small(shape) or (is_known(shape) and not call.inputs)):
        return None
    inputs = []
    for x in call.inputs:
        value = _evaluate(x, values, depth - 1)
        if value is None and _is_small(sizes := _shape_as_part(x, tensor)):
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


def _is_small(shape: Shape) -> TypeGuard[tuple[int, ...]]:
    return is_known(shape) and math.prod(shape) <= _ELEMENTS


def _shape_as_part(x: Any, whole: Any) -> Shape:
    """In `[n, 6]` and `concat([[n], [6]], 0)`, `n` must be a scalar, even if nothing says so."""
    op, shape = whole.op.op, whole.spec.shape
    if op is registry["Stack"] and whole.op.attributes["axis"] % len(shape) == 0:
        return shape[1:]
    is_listed = x.op.op in (registry["Stack"], registry["ExpandDims"])
    if op is registry["Concat"] and len(shape) == 1 and is_listed:
        return (len(x.op.inputs),)
    return x.spec.shape
