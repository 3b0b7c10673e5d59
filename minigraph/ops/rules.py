"""What the definitions of ops share: rules for shapes, and the reading of arguments."""

import itertools
import math
import operator
import reprlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from minigraph.core import dtypes
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.spec import Shape, Size, Spec
from minigraph.core.tensor import Operand, Tensor, TensorLike

# Shape rules, and parts of rules, that several families of ops share.


def like_input(x: Spec, *_: Spec, **__: Any) -> Spec:
    """The output has the shape and dtype of the first input."""
    return x.with_shape(x.shape)


def shaped_like_second(x: Spec, like: Spec, *_: Spec, **__: Any) -> Spec:
    """The output has the dtype of the first input and the shape of the second."""
    return x.with_shape(like.shape)


def no_output(*_: Spec, **__: Any) -> None:
    """The op is run for its effect."""


def broadcasting(x: Spec, y: Spec) -> Spec:
    """The inputs are stretched to a common shape, as in NumPy."""
    return x.with_shape(broadcast_shapes(x.shape, y.shape))


def predicate(x: Spec, y: Spec | None = None) -> Spec:
    """The output holds a boolean for each element of the broadcast inputs."""
    return Spec(dtypes.bool, broadcast_shapes(x.shape, y.shape if y else ()))


def broadcast_shapes(a: Shape, b: Shape) -> Shape:
    if a is None or b is None:
        return None
    sizes = []
    for m, n in itertools.zip_longest(a[::-1], b[::-1], fillvalue=1):
        definite = {m, n} - {1, None}
        if len(definite) > 1:
            raise ValueError(f"the shapes {a} and {b} do not broadcast together")
        sizes.append(definite.pop() if definite else None if None in (m, n) else 1)
    return tuple(sizes[::-1])


def with_rank(x: Spec, rank: int, what: str) -> tuple[Size, ...]:
    """Return the shape of `x`, which must have this rank."""
    if x.shape is not None and len(x.shape) != rank:
        raise ValueError(f"{what} must have rank {rank}, but has the shape {x.shape}")
    return (None,) * rank if x.shape is None else x.shape


def positive_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def require_axes(x: Spec, *axes: int) -> None:
    if x.shape is not None:
        for axis in axes:
            positive_axis(axis, len(x.shape))


def along_axis(x: Spec, axis: int, **_: Any) -> Spec:
    """The output is like the input, which must have `axis`."""
    require_axes(x, axis)
    return like_input(x)


def sizes_in(vector: Spec, least: int = 0) -> Shape:
    """Return what is known of the elements of a tensor that holds a shape."""
    if vector.shape is not None and len(vector.shape) > 1:
        raise ValueError(f"sizes must be given as a vector, not in the shape {vector.shape}")
    if vector.values is None:
        length = None if vector.shape is None else product(vector.shape)
        return None if length is None else (None,) * length
    if any(size is not None and size < least for size in vector.values):
        raise ValueError(f"the sizes {list(vector.values)} must not be below {least}")
    return vector.values


def replace_axis(shape: tuple[Size, ...], axis: int, *sizes: Size) -> tuple[Size, ...]:
    """Return `shape` with any number of sizes in the place of one axis."""
    axis = positive_axis(axis, len(shape))
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def product(sizes: Iterable[Any]) -> Size:
    sizes = list(sizes)
    return None if None in sizes else math.prod(sizes)


def total(sizes: Iterable[Any]) -> Size:
    sizes = list(sizes)
    return None if None in sizes else sum(sizes)


# Arguments that must be known when an op is made, such as axes.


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
