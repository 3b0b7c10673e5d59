"""The one path that every op takes: convert the inputs, then ask the top transform or the mode."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from minigraph import nest
from minigraph.core.arrays import to_array
from minigraph.core.dtypes import DType, DTypeLike, as_dtype
from minigraph.core.errors import blame, shorten
from minigraph.core.mode import Mode, active_mode, current_mode, default_mode, use_mode
from minigraph.core.tensor import Operand, Tensor, TensorLike, registry
from minigraph.core.transform import transforms

if TYPE_CHECKING:
    from minigraph.core.op import Op


def dispatch(op: Op, /, *values: TensorLike, name: str | None = None, **attributes: Any) -> Any:
    """Apply `op` to `values` in the current mode, or in the graph that they come from."""
    mode, stack = active_mode.get() or default_mode[0], transforms.get()
    inputs: Any = values
    try:
        for value in values:
            if type(value) is not mode.ready_type:
                mode = mode.responsible_for(values)
                inputs = _convert_inputs(op, values, mode, not stack)
                break
        if not stack:
            return mode.apply(op, inputs, attributes, name)
        try:
            transforms.set(stack[:-1])  # The ops that the top one calls go to those below it.
            return stack[-1].apply(op, inputs, attributes, name)
        finally:
            transforms.set(stack)
    except (TypeError, ValueError) as error:
        blame(f"{op.name} {name!r}" if name else op.name, error)
        shorten(error)
        raise


def _convert_inputs(op: Op, values: Sequence[Any], mode: Mode, adopt: bool) -> list[Tensor]:
    """Python values take the dtype of the tensors that they are tied to: `x * 2` keeps x's."""
    kinds = op.kinds(len(values))
    inputs: list[Any] = []
    tied: DType | None = None
    for number, value in enumerate(values):
        if type(value) is mode.ready_type:
            inputs.append(value)
            tied = tied or (inputs[-1].spec.dtype.base_dtype if kinds[number].tied else None)
            continue
        if tied and type(value) in (int, float) and kinds[number].tied:  # As in `x * 2`.
            inputs.append(mode.constant(to_array(value, tied)))
            continue
        if isinstance(value, Operand):
            tensor = value.as_tensor()
        elif kinds[number].tied:
            tied = tied or _first_dtype([v for n, v in enumerate(values) if kinds[n].tied])
            tensor = _convert(value, tied, mode)
            tied = tied or tensor.dtype
        else:
            is_array = hasattr(value, "__array__")
            tensor = _convert(value, None if is_array else kinds[number].default, mode)
        inputs.append(mode.adopt(tensor) if adopt else tensor)
    return inputs


def _first_dtype(values: Sequence[TensorLike]) -> DType | None:
    for value in values:
        if isinstance(value, Operand):
            return value.dtype.base_dtype
        if isinstance(value, (list, tuple)) and (dtype := _first_dtype(value)):
            return dtype
    return None


def _convert(value: TensorLike, hint: DType | None, mode: Mode, name: str | None = None) -> Tensor:
    if isinstance(value, Operand):
        return value.as_tensor()
    if isinstance(value, (list, tuple)) and (dtype := _first_dtype(value)):
        with use_mode(mode.responsible_for(nest.flatten(value))) as mode:
            parts = [_convert(item, dtype, mode) for item in value]
            return registry["Stack"](*parts, axis=0, name=name)
    return mode.constant(to_array(value, hint), name)


def convert_to_tensor(
    value: TensorLike,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    preferred_dtype: DTypeLike | None = None,
    dtype_hint: DTypeLike | None = None,
) -> Tensor:
    """Return `value` as a tensor. A tensor is returned as it is, and never cast."""
    if isinstance(value, Tensor) and (dtype is None or dtype is value.spec.dtype):
        return value
    if dtype is None and (hint := preferred_dtype or dtype_hint):
        try:
            return _convert(value, as_dtype(hint), current_mode(), name)
        except TypeError:
            pass
    try:
        wanted = None if dtype is None else as_dtype(dtype)
        tensor = _convert(value, wanted, current_mode(), name)
        if wanted and tensor.dtype is not wanted:
            raise TypeError(f"needs {wanted}, but got a tensor of {tensor.dtype}; try cast()")
    except (TypeError, ValueError) as error:
        blame("convert_to_tensor", error)
        raise
    return tensor
