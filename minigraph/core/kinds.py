"""The kinds of input that an op can declare, which settle its dtypes once for all ops."""

from dataclasses import dataclass

from minigraph.core import dtypes
from minigraph.core.dtypes import ELEMENTS, FLOATS, INTEGERS, DType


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
