"""A call's signature: all that a trace depends on. Calls with equal signatures share one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from minigraph import nest
from minigraph.core import dtypes
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.dtypes import DTypeLike
from minigraph.core.errors import blame
from minigraph.core.slices import IndexedSlices
from minigraph.core.spec import Spec, compatible
from minigraph.core.tensor import Tensor
from minigraph.core.tensor_shape import ShapeLike, TensorShape
from minigraph.tracing.snapshots import describe, fields_of, snapshot

_ARRAYS = (np.ndarray, np.number, np.bool_)


class TensorSpec:
    """The dtype and shape of an argument, for `input_signature`. None is a size that may vary."""

    def __init__(
        self, shape: ShapeLike, dtype: DTypeLike = dtypes.float32, name: str | None = None
    ) -> None:
        try:
            self.shape, self.dtype = TensorShape(shape), dtypes.as_dtype(dtype)
        except (TypeError, ValueError) as error:
            raise blame("TensorSpec", error) from None
        self.name, self.spec = name, Spec(self.dtype, self.shape.sizes)

    def __repr__(self) -> str:
        return f"TensorSpec(shape={self.shape}, dtype={self.dtype})"


@dataclass(slots=True)
class Declared:
    """A tensor or array of which a trace may know only what `input_signature` says."""

    value: Any
    spec: Spec


def conform(name: str, expected: Any, value: Any) -> Any:
    """Return the argument `value` with a `Declared` for each `TensorSpec` in `expected`."""
    if isinstance(expected, TensorSpec):
        return _declared(name, expected, value)
    if isinstance(expected, dict) and isinstance(value, dict) and value.keys() == expected.keys():
        return _like(value, [conform(name, expected[key], item) for key, item in value.items()])
    are_sequences = isinstance(expected, (list, tuple)) and isinstance(value, (list, tuple))
    if are_sequences and len(value) == len(expected):
        return _like(value, [conform(name, *pair) for pair in zip(expected, value, strict=True)])
    raise ValueError(f"`{name}` must be nested as {nest.outline(expected)}")


def _declared(name: str, expected: TensorSpec, value: Any) -> Declared:
    if type(value) is np.ndarray and value.dtype is expected.dtype.numpy:
        shape: Any = value.shape
    else:
        try:
            if not (isinstance(value, Tensor) and value.spec.dtype is expected.dtype):
                value = convert_to_tensor(value, expected.dtype)
        except TypeError as error:
            problem = str(error).rpartition("\n  at ")[0]  # The caller names the line.
            raise TypeError(f"`{name}` does not fit {expected}: {problem}") from None
        shape = value.spec.shape
    if not compatible(shape, expected.spec.shape):
        raise ValueError(f"`{name}` has the shape {shape}, which does not fit {expected}")
    return Declared(value, expected.spec)


def signature_of(value: Any, inputs: list[Any]) -> tuple[Any, ...]:
    """Return `(kind, *details)` for an argument, and add its tensors and arrays to `inputs`.

    The details of a tensor or an array are its dtype and shape; of anything else, its value.
    """
    if isinstance(value, Tensor):
        inputs.append(value)
        return Tensor, value.spec.dtype, value.spec.shape
    if isinstance(value, _ARRAYS):
        inputs.append(value)
        return Tensor, dtypes.as_dtype(value.dtype), value.shape
    if isinstance(value, Declared):
        inputs.append(value.value)
        return Tensor, value.spec.dtype, value.spec.shape
    if isinstance(value, (list, tuple, dict)) and getattr(value, "__dict__", None):
        # A subclass's object may have attributes as well as items.
        items = dict(value) if isinstance(value, dict) else list(value)
        return object, signature_of(items, inputs), (type(value), fields_of(value, ()))
    if isinstance(value, (list, tuple)):
        return type(value), *[signature_of(item, inputs) for item in value]
    if isinstance(value, dict):  # Its order counts: the body may loop over it.
        return type(value), *[
            (key, signature_of(item, inputs), _exactly(key)) for key, item in value.items()
        ]
    if isinstance(value, IndexedSlices):
        return IndexedSlices, *[signature_of(part, inputs) for part in _parts(value)]
    return type(value), snapshot(value)


def map_inputs(function: Callable[[Any, Spec], Any], value: Any) -> Any:
    """Replace each input that `signature_of` finds, in the same order, by `function(it, spec)`."""
    if isinstance(value, (Tensor, Declared, *_ARRAYS)):
        found: list[Any] = []
        _, dtype, shape = signature_of(value, found)
        return function(found[0], Spec(dtype, shape))
    if isinstance(value, IndexedSlices):
        return IndexedSlices(*map_inputs(function, _parts(value)))
    if isinstance(value, (list, tuple, dict)):
        old = list(value.values() if isinstance(value, dict) else value)
        new = [map_inputs(function, item) for item in old]
        if any(a is not b for a, b in zip(old, new, strict=True)):
            return _like(value, new)
    return value


def _exactly(key: Any) -> Any:
    """As keys, 1 and 1.0 are equal."""
    return None if type(key) is str else snapshot(key)


def _parts(slices: IndexedSlices) -> tuple[Any, ...]:
    return slices.values, slices.indices, slices.dense_shape


def _like(container: Any, items: list[Any]) -> Any:
    """Return a list, tuple or dict of the same type and keys, with other items."""
    if isinstance(container, dict):
        copy = container.copy()
        copy.update(zip(container, items, strict=True))
        return copy
    return getattr(container, "_make", type(container))(items)


def describe_changes(name: str, old: tuple[Any, ...], new: tuple[Any, ...]) -> list[str]:
    """Say where two signatures of the argument `name` differ."""
    if old == new:
        return []
    pairs = list(zip(_items(old), _items(new), strict=False))
    if (
        pairs
        and old[0] is new[0]
        and len(old) == len(new)
        and all(a[::2] == b[::2] for a, b in pairs)
    ):
        return [
            change
            for (key, before, *_), (_, after, *_) in pairs
            for change in describe_changes(f"{name}[{key!r}]", before, after)
        ]
    return [describe_change(name, _describe(old), _describe(new))]


def describe_change(name: str, old: str, new: str) -> str:
    if old == new:
        return f"`{name}` is another object, or has changed inside, but still looks like {new}"
    return f"`{name}` was {old} and is now {new}"


def _items(signature: tuple[Any, ...]) -> list[Any]:
    kind, *details = signature
    if issubclass(kind, (list, tuple, IndexedSlices)):
        return list(enumerate(details))
    return details if issubclass(kind, dict) else []


def _describe(signature: tuple[Any, ...]) -> str:
    kind, *details = signature
    if kind is Tensor:
        return f"{details[0]} {details[1]}"
    if issubclass(kind, (list, tuple, dict, IndexedSlices)):
        return f"a {kind.__name__} of {len(details)}"
    return "a container with attributes" if kind is object else describe(details[0])
