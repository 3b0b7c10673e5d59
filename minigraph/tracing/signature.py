"""A call's signature: all that a trace depends on. Calls with equal signatures share one."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from minigraph.core import dtypes, nest
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.slices import IndexedSlices
from minigraph.core.spec import Spec, compatible
from minigraph.core.tensor import Tensor
from minigraph.core.tensor_shape import TensorShape

TENSOR_TYPES = (Tensor, np.ndarray, np.generic)  # What becomes a parameter of the trace.


class TensorSpec:
    """The dtype and shape of an argument, for `input_signature`. None is a size that may vary."""

    def __init__(self, shape: Any, dtype: Any = dtypes.float32, name: str | None = None) -> None:
        self.shape, self.dtype, self.name = TensorShape(shape), dtypes.as_dtype(dtype), name
        self.spec = Spec(self.dtype, self.shape.sizes)

    def __repr__(self) -> str:
        return f"TensorSpec(shape={self.shape}, dtype={self.dtype})"


def conform(name: str, expected: Any, value: Any) -> Any:
    """Return the argument `value` as tensors that fit the `TensorSpec`s in `expected`."""
    if isinstance(expected, TensorSpec):
        try:
            tensor = convert_to_tensor(value, expected.dtype)
        except TypeError as error:
            raise TypeError(f"`{name}` does not fit {expected}: {error}") from None
        if not compatible(tensor.spec.shape, expected.spec.shape):
            raise ValueError(
                f"`{name}` has the shape {tensor.shape}, which does not fit {expected}"
            )
        return tensor
    if isinstance(expected, dict) and isinstance(value, dict) and set(value) == set(expected):
        return {key: conform(name, expected[key], item) for key, item in value.items()}
    if (
        isinstance(expected, (list, tuple))
        and isinstance(value, (list, tuple))
        and len(value) == len(expected)
    ):
        return getattr(value, "_make", type(value))(
            conform(name, *pair) for pair in zip(expected, value, strict=True)
        )
    raise ValueError(f"`{name}` must be nested as {nest.outline(expected)}")


@dataclass(frozen=True, eq=False)
class _ByIdentity:
    """Stands for an unhashable object, and keeps it alive so that no other gets its id."""

    value: Any

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and other.value is self.value


def signature_of(value: Any) -> Any:
    """Return the dtype and shape of a tensor or array, and any other value itself."""
    if isinstance(value, Tensor):
        return value.spec
    if isinstance(value, (np.ndarray, np.generic)):
        return Spec(dtypes.as_dtype(value.dtype), value.shape)
    if isinstance(value, (list, tuple)):
        return (type(value), *map(signature_of, value))
    if isinstance(value, dict):  # Its order counts: the body may loop over it.
        return (type(value), *[(key, signature_of(item)) for key, item in value.items()])
    if isinstance(value, IndexedSlices):
        return (IndexedSlices, signature_of((value.values, value.indices, value.dense_shape)))
    if isinstance(value, float):  # NaN equals no NaN, and 0.0 equals -0.0.
        return float, repr(value)
    if isinstance(value, set):
        return set, frozenset(value)
    return type(value), value if isinstance(value, Hashable) else _ByIdentity(value)


def describe(signature: Any) -> str:
    """Return a short text for the signature of one argument."""
    if isinstance(signature, Spec):
        return f"{signature.dtype} {signature.shape}"
    kind, *parts = signature
    if kind is float:
        return parts[0]
    return f"a {kind.__name__}" if issubclass(kind, (list, tuple, dict)) else repr(parts[0])
