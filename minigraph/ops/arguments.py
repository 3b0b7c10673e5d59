"""Arguments that must be known when an op is made, such as axes."""

import operator
import reprlib
from typing import Any

import numpy as np

from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.tensor import Operand, Tensor, TensorLike


def static_ints(op: str, argument: str, value: Any) -> tuple[int, ...]:
    """Return one integer or several, given as Python values or a constant tensor, as a tuple."""
    if type(value) is int:
        return (value,)
    known: Any = value.as_tensor().static_value() if isinstance(value, Operand) else value
    try:
        if isinstance(known, (list, tuple)):
            return tuple(static_int(op, argument, item) for item in known)
        return tuple(map(operator.index, np.ravel(known)))
    except TypeError:
        problem = f"`{argument}` must hold integers that are known now, not {reprlib.repr(value)}"
        is_several = isinstance(value, list | tuple) or getattr(value, "ndim", 0) != 0
        if argument == "axis" and is_several:
            problem += ". Several tensors go in one list, and the axis comes after it"
        raise blame(op, TypeError(problem)) from None


def static_int(op: str, argument: str, value: Any) -> int:
    """Return one integer, given as a Python value or a constant tensor."""
    numbers = static_ints(op, argument, value)
    if len(numbers) != 1:
        raise blame(op, ValueError(f"`{argument}` must be one integer, not {value!r}"))
    return numbers[0]


def read_floats(op: str, value: TensorLike) -> Tensor:
    """Convert the input of a function that is written in several ops, so that errors name it."""
    x = convert_to_tensor(value)
    if not x.dtype.is_floating:
        raise blame(op, TypeError(f"needs floating-point numbers, but got {x.dtype}; try cast()"))
    return x


def either_name(op: str, default: Any = None, **spellings: Any) -> Any:
    """Return the value of an argument that TensorFlow has under several names."""
    given = [name for name, value in spellings.items() if value is not None]
    if len(given) > 1:
        raise blame(op, ValueError(f"give only one of `{'` and `'.join(given)}`"))
    return spellings[given[0]] if given else default
