"""The types of tensor elements. Each exists once, so `is` compares them."""

from __future__ import annotations

import builtins
from typing import Any

import numpy as np

from minigraph.core.annotations import DTypeSpelling
from minigraph.core.errors import blame


class DType:
    """An element type. A handle to a `float32` variable has the type `float32.ref`."""

    def __init__(self, name: str, numpy: Any, base: DType | None = None) -> None:
        self.name = name
        self.numpy: np.dtype[Any] = np.dtype(numpy)
        self.as_numpy_dtype: Any = self.numpy.type
        self.size = self.numpy.itemsize
        self.is_floating = self.numpy.kind == "f"
        self.is_integer = self.numpy.kind in "iu"
        self.is_bool = self.numpy.kind == "b"
        self.is_ref = base is not None
        self.base_dtype: DType = base or self
        self.ref: DType = self if base else DType(f"{name}_ref", numpy, self)

    @property
    def min(self) -> Any:
        return (np.finfo if self.is_floating else np.iinfo)(self.numpy).min

    @property
    def max(self) -> Any:
        return (np.finfo if self.is_floating else np.iinfo)(self.numpy).max

    def is_compatible_with(self, other: DTypeLike) -> builtins.bool:
        return self.base_dtype is as_dtype(other).base_dtype

    def __eq__(self, other: Any) -> builtins.bool:
        try:
            return self is as_dtype(other)
        except TypeError:
            return False

    __hash__ = object.__hash__

    def __reduce__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return self.name


DTypeLike = DType | DTypeSpelling

float16 = half = DType("float16", np.float16)
float32 = DType("float32", np.float32)
float64 = double = DType("float64", np.float64)
int8 = DType("int8", np.int8)
int16 = DType("int16", np.int16)
int32 = DType("int32", np.int32)
int64 = DType("int64", np.int64)
uint8 = DType("uint8", np.uint8)
uint16 = DType("uint16", np.uint16)
bool = DType("bool", np.bool_)
string = DType("string", object)  # The elements are `bytes`. Few ops take it.
variant = DType("variant", object)  # Not an array: a loop's history, say.

FLOATS = frozenset({float16, float32, float64})
INTEGERS = frozenset({int8, int16, int32, int64, uint8, uint16})
ELEMENTS = FLOATS | INTEGERS | {bool}

_SPELLINGS: dict[Any, DType] = {float: float32, "float": float32, "half": half, "double": double}
_SPELLINGS |= {int: int32, builtins.bool: bool, "string": string, string.numpy: string}
_SPELLINGS |= {key: d for d in ELEMENTS for key in (d.name, d.numpy, d.as_numpy_dtype)}


def as_dtype(value: DTypeLike, op: str = "") -> DType:
    """Return the `DType` that a name, a NumPy type or a Python type stands for."""
    if isinstance(value, DType):
        return value
    key = value.name if isinstance(value, np.dtype) and not value.isnative else value
    if isinstance(key, list) or key not in _SPELLINGS:
        names = ", ".join(sorted(dtype.name for dtype in ELEMENTS))
        problem = f"{key!r} is not a supported dtype; those are {names}"
        if isinstance(key, int | list | tuple):
            problem += ". A shape is one list, and a separate argument"
        error = TypeError(problem)
        raise blame(op, error) if op else error
    return _SPELLINGS[key]
