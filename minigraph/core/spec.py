"""What is known before there are values: a tensor's spec, and what an op takes and does."""

import enum
import sys
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple, TypeGuard

from numpy.typing import NDArray

from minigraph.core import dtypes
from minigraph.core.dtypes import ELEMENTS, FLOATS, INTEGERS, DType

Size = int | None  # None is a size that only a run will tell.
Shape = tuple[Size, ...] | None  # None is a shape of unknown rank.
Array = NDArray[Any]  # What kernels take and give. It is C-contiguous, or at rank 0 maybe a scalar.


class Spec(NamedTuple):
    """An op's rule maps the specs of its inputs to those of its outputs."""

    dtype: DType
    shape: Shape
    values: tuple[Size, ...] | None = None  # The elements, of a tensor that holds sizes.
    optional: bool = False  # May a run leave it out? See `ops/containers.py`.

    def with_shape(self, shape: Shape) -> "Spec":
        return Spec(self.dtype.base_dtype, shape)

    def holding(self, array: Array | None) -> "Spec":
        """Return this spec with the elements of `array`, if there is one."""
        return self if array is None else self._replace(values=tuple(array.ravel().tolist()))


def is_known(shape: Shape) -> TypeGuard[tuple[int, ...]]:
    return shape is not None and None not in shape


def compatible(a: Shape, b: Shape) -> bool:
    """Tell whether one array could have both shapes."""
    if a is None or b is None or a == b:
        return True
    for m, n in zip(a, b, strict=False):
        if m != n and m is not None and n is not None:
            return False
    return len(a) == len(b)


def merge(a: Shape, b: Shape, what: str = "shapes") -> Shape:
    """Combine two descriptions of one shape, or raise if they contradict each other."""
    if a == b:
        return a
    if not compatible(a, b):
        raise ValueError(f"{what} must match, but are {a} and {b}")
    if a is None or b is None:
        return b if a is None else a
    return tuple(n if m is None else m for m, n in zip(a, b, strict=True))


def either(a: Shape, b: Shape) -> Shape:
    """Return what is certain of a tensor that has one of two shapes."""
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(m if m == n else None for m, n in zip(a, b, strict=True))


# The kinds of input that an op can declare, which settle its dtypes once for all ops.


@dataclass(frozen=True, eq=False)
class Kind:
    """What one input of an op accepts."""

    description: str
    accepts: frozenset[DType]
    tied: bool = False  # An op's tied inputs share one dtype, which Python values among them take.
    default: DType | None = None  # For a Python value that is not tied. Arrays keep their dtype.
    static: bool = False  # The rule gets to see the elements, as far as they are known.
    carries_gradient: bool = True
    on_host: bool = False  # The kernel uses the elements as Python's numbers, even on a GPU.


_HANDLES = frozenset(dtype.ref for dtype in ELEMENTS)
_EVERYTHING = ELEMENTS | _HANDLES | {dtypes.string, dtypes.variant}

ANY = Kind("numbers or booleans", ELEMENTS, tied=True)
NUMBER = Kind("numbers", FLOATS | INTEGERS, tied=True)
FLOAT = Kind("floating-point numbers", FLOATS, tied=True)
HANDLE = Kind("a variable's handle", _HANDLES, tied=True)

BOOL = Kind("booleans", frozenset({dtypes.bool}))
INDEX = Kind("integers", INTEGERS, default=dtypes.int32)
POSITION = Kind("integers", INTEGERS, default=dtypes.int32, on_host=True)
SIZES = Kind("integer sizes", INTEGERS, default=dtypes.int32, static=True, on_host=True)
OTHER_FLOAT = Kind("floating-point numbers", FLOATS, default=dtypes.float32)
OTHER_HANDLE = Kind("a variable's handle", _HANDLES)
HYPERPARAMETER = Kind("a number", NUMBER.accepts, default=dtypes.float64, carries_gradient=False)
LIKE = Kind("a tensor to take the shape from", _EVERYTHING, carries_gradient=False)
UNCHECKED = Kind("a tensor", _EVERYTHING)  # Even a handle, or a list that a loop builds.


class Effect(enum.Flag):
    """What an op does besides computing its outputs from its inputs."""

    NONE = 0
    READS = enum.auto()  # a variable
    WRITES = enum.auto()  # a variable
    RANDOM = enum.auto()
    EXTERNAL = enum.auto()  # It prints, asserts, or calls the user's Python.
    FED = enum.auto()  # A run may supply its value.


def is_on_gpu(value: object) -> bool:
    """A CuPy array has the method `get`, which copies it to the host. NumPy's lacks it."""
    return hasattr(value, "get")


def library_of(value: object) -> ModuleType:
    """Return `numpy` or `cupy`, for a kernel that must make an array where its input is."""
    return sys.modules["cupy" if is_on_gpu(value) else "numpy"]
