"""What the definitions of ops share, so that each need only say what is its own.

An op has a *rule*, which checks its inputs' dtypes and shapes and finds those of its outputs, a
gradient, and a public function that reads the user's arguments. Here are the common parts of each.
"""

import functools
import itertools
import math
import operator
import reprlib
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import numpy as np

from minigraph.core import dtypes
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.op import Function, Op
from minigraph.core.slices import IndexedSlices
from minigraph.core.spec import Kind, Shape, Size, Spec, is_known, merge
from minigraph.core.tensor import Operand, Tensor, TensorLike

WIDE_FLOAT = Kind("float32 or float64", frozenset({dtypes.float32, dtypes.float64}), tied=True)

# Whole rules


def like_input(x: Spec, *_: Spec, **__: object) -> Spec:
    """The output has the shape and dtype of the first input."""
    return x.with_shape(x.shape)


def shaped_like_second(x: Spec, like: Spec, *_: Spec, **__: object) -> Spec:
    """The output has the dtype of the first input and the shape of the second."""
    return x.with_shape(like.shape)


def no_output(*_: Spec, **__: object) -> None:
    """The op is run for its effect."""


def broadcasting(x: Spec, y: Spec) -> Spec:
    """The inputs are stretched to a common shape, as in NumPy."""
    return x.with_shape(broadcast_shapes(x.shape, y.shape))


def predicate(x: Spec, y: Spec | None = None) -> Spec:
    """The output holds a boolean for each element of the broadcast inputs."""
    return Spec(dtypes.bool, broadcast_shapes(x.shape, y.shape if y else ()))


def one_boolean(*_: Spec) -> Spec:
    """The output answers one question about the inputs."""
    return Spec(dtypes.bool, ())


def along_axis(x: Spec, axis: int, **_: bool) -> Spec:
    """The output is like the input, which must have `axis`."""
    return along_axes(x, axes=(axis,))


def along_axes(x: Spec, *others: Spec, axes: tuple[int, ...], **_: float) -> Spec:
    """Like `along_axis`, for several. Any other inputs have the shape of the first."""
    common_shape(each.shape for each in (x, *others))
    require_axes(x, *axes)
    return like_input(x)


# Parts of rules. They keep unknown what is unknown, be it a size or the rank.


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


def stretchable(shape: tuple[Size, ...]) -> tuple[Size, ...]:
    """Return what `shape` can be broadcast to at its own rank: a size of one may become any."""
    return tuple(None if size == 1 else size for size in shape)


def common_shape(shapes: Iterable[Shape], what: str = "shapes") -> Shape:
    """Combine any number of descriptions of one shape, or raise if they contradict each other."""
    if not (shapes := list(shapes)):
        raise ValueError("needs at least one tensor")
    return functools.reduce(lambda a, b: merge(a, b, what), shapes)


def with_rank(x: Spec, rank: int, what: str) -> tuple[Size, ...]:
    """Return the shape of `x`, which must have this rank."""
    if x.shape is not None and len(x.shape) != rank:
        raise ValueError(f"{what} must have rank {rank}, but has the shape {x.shape}")
    return (None,) * rank if x.shape is None else x.shape


def positive_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def size_of_axis(x: Spec, axis: int) -> Size:
    return None if x.shape is None else x.shape[positive_axis(axis, len(x.shape))]


def require_axes(x: Spec, *axes: int) -> None:
    for axis in axes:
        size_of_axis(x, axis)


def sizes_in(vector: Spec, least: int = 0) -> Shape:
    """Return what is known of the elements of a tensor that holds a shape."""
    if vector.shape is not None and len(vector.shape) > 1:
        raise ValueError(f"sizes must be given as a vector, not in the shape {vector.shape}")
    if vector.values is None:
        length = product(vector.shape)
        return None if length is None else (None,) * length
    if any(size is not None and size < least for size in vector.values):
        raise ValueError(f"the sizes {list(vector.values)} must not be below {least}")
    return vector.values


def size_in(scalar: Spec, what: str) -> Size:
    """Return what is known of the element of a tensor that holds one size."""
    with_rank(scalar, 0, what)
    return (sizes_in(scalar) or (None,))[0]


def replace_axis(shape: Shape, axis: int, *sizes: Size) -> Shape:
    """Return `shape` with any number of sizes in the place of one axis."""
    if shape is None:
        return None
    axis = positive_axis(axis, len(shape))
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def insert_axis(shape: Shape, axis: int, size: Size) -> Shape:
    """Return `shape` with a new axis, whose number in the result is `axis`."""
    if shape is None:
        return None
    axis = positive_axis(axis, len(shape) + 1)
    return (*shape[:axis], size, *shape[axis:])


def product(sizes: Shape) -> Size:
    return math.prod(sizes) if is_known(sizes) else None


def total(sizes: Shape) -> Size:
    return sum(sizes) if is_known(sizes) else None


# Gradients

# For each leading input: its gradient, None, or a function that is called only if that is needed.
Gradients = Sequence[Tensor | IndexedSlices | Callable[[], Tensor] | None]


def adjoint_of(forward: Op) -> Callable[[Op], Op]:
    """Make the decorated op and `forward` each other's gradients, which then go to any order.

    An op that is linear in `x` multiplies it by some matrix. Its gradient multiplies by the
    transposed matrix, which is called the *adjoint*: if the one picks elements, the other puts them
    back. For `forward(x, *others)` it is `adjoint(y, x, *others)`, where `x` only lends its shape.
    """

    def pair(adjoint: Op) -> Op:
        forward.gradient(lambda call, grad: adjoint(grad, *call.inputs, **call.attributes))
        adjoint.gradient(lambda call, grad: forward(grad, *call.inputs[2:], **call.attributes))
        return adjoint

    return pair


def self_adjoint(op: Op) -> Op:
    """Make an op its own gradient, as one is that scales elements or swaps them in pairs."""
    op.gradient(lambda call, grad: op(grad, *call.inputs[1:], **call.attributes))
    return op


# The public function of an op that needs nothing but its inputs


class Unary(Protocol):
    def __call__(self, x: TensorLike, name: str | None = None) -> Tensor: ...


class Binary(Protocol):
    def __call__(self, x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor: ...


def unary(op: Op, title: str, docstring: str) -> Unary:
    """Return what `def title(x, name=None): return op(x, name=name)` would define."""

    def function(x: TensorLike, name: str | None = None) -> Tensor:
        return op(x, name=name)

    return _as_if_defined_by_caller(function, title, docstring)


def binary(op: Op, title: str, docstring: str) -> Binary:
    """Like `unary`, for an op of `x` and `y`."""

    def function(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
        return op(x, y, name=name)

    return _as_if_defined_by_caller(function, title, docstring)


def _as_if_defined_by_caller(function: Function, title: str, docstring: str) -> Function:
    """`help` shows these, and `pickle` finds a layer's activation by them."""
    function.__name__, function.__qualname__, function.__doc__ = title, title, docstring
    function.__module__ = sys._getframe(2).f_globals["__name__"]
    return function


# Reading arguments. An error names the op and the user's line.


def static_ints(op: str, argument: str, value: object) -> tuple[int, ...]:
    """Return one integer or several, given as Python values or a constant tensor, as a tuple."""
    if type(value) is int:
        return (value,)
    known = value.as_tensor().static_value() if isinstance(value, Operand) else value
    try:
        if isinstance(known, (list, tuple)):
            return tuple(static_int(op, argument, item) for item in known)
        return tuple(map(operator.index, np.asarray(known).ravel()))
    except TypeError:
        problem = f"`{argument}` must hold integers that are known now, not {reprlib.repr(value)}"
        is_several = isinstance(value, list | tuple) or getattr(value, "ndim", 0) != 0
        if argument == "axis" and is_several:
            problem += ". Several tensors go in one list, and the axis comes after it"
        raise blame(op, TypeError(problem)) from None


def static_int(op: str, argument: str, value: object) -> int:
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


def require_either(op: str, argument: str, value: str | None, first: str, second: str) -> str:
    """Return an argument, which must be one of two choices."""
    if not isinstance(value, str) or value not in (first, second):
        raise blame(op, ValueError(f"{argument} is {first!r} or {second!r}, not {value!r}"))
    return value
