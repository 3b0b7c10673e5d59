"""The types of the plain values that minigraph takes, for type checkers.

A result that is nearly always a `Tensor` has the type `Tensor | Any`. A checker then holds its uses
to what a tensor can do, but does not make each caller rule out the rare case first.
"""

from collections.abc import Iterable, Iterator
from typing import Any, Literal, Protocol, SupportsIndex

import numpy as np
from numpy.typing import NDArray


class Items(Protocol):
    """A list, a tuple or another sequence, but not a `str`, whose `in` takes only strings.

    The items go unchecked, since to mypy `[batch_size, 3]` is a list of mere objects.
    """

    def __contains__(self, item: object, /) -> bool: ...

    def __iter__(self) -> Iterator[Any]: ...

    def count(self, item: Any, /) -> int: ...  # No dict or set has it.


class SupportsArray(Protocol):
    """A NumPy array or scalar, or something that NumPy can turn into one."""

    def __array__(self) -> Any: ...


def free_form(method: Any) -> Any:
    """Mark a method that a subclass may define with any parameters, or as a `function`."""
    return method


# To a checker, `float` includes `int` and `bool`.
Number = float | np.floating[Any] | np.integer[Any] | NDArray[Any]
ArrayLike = float | SupportsArray | Items

Integer = SupportsIndex  # Python's or NumPy's, or a tensor whose value is known.
Integers = Integer | Iterable[Integer]  # One or several, such as axes or strides.

DTypeName = Literal[
    "float16", "float32", "float64", "half", "float", "double",
    "int8", "int16", "int32", "int64", "uint8", "uint16", "bool", "string",
]  # fmt: skip
DTypeSpelling = DTypeName | np.dtype[Any] | type[np.number[Any] | np.bool_ | float | int | bool]
