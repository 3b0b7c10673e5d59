"""Cutting a block out of a tensor: `x[1:, ::2]` and `slice`."""

import operator
from collections.abc import Iterator
from typing import Any

from minigraph.core import dtypes
from minigraph.core.errors import blame
from minigraph.core.op import Call, define_op
from minigraph.core.spec import (
    ANY,
    LIKE,
    POSITION,
    SIZES,
    Array,
    Kind,
    Size,
    Spec,
    is_known,
    library_of,
)
from minigraph.core.tensor import Operand, Tensor, TensorLike
from minigraph.ops.rules import shaped_like_second, sizes_in, with_rank
from minigraph.ops.shapes import shape

# An index is stored as a tuple of integers, None, Ellipsis and (start, stop, step) triples. Where
# the user wrote a tensor it holds this mark, and the tensor is a further input of the op.
_INPUT = "input"
Index = tuple[Any, ...]

_SLICED = Kind("numbers, booleans or strings", ANY.accepts | {dtypes.string}, tied=True)


def _fill_in(index: Index, numbers: Iterator[Any]) -> Index:
    """Return the index as NumPy takes it, with the next of `numbers` for each mark."""

    def number(part: Any) -> Any:
        return next(numbers) if part == _INPUT else part

    return tuple(slice(*map(number, e)) if isinstance(e, tuple) else number(e) for e in index)


def _sliced_size(size: Size, part: slice) -> Size:
    if part.step == 0:
        raise ValueError("a slice's step cannot be zero")
    if size is None or _INPUT in (part.start, part.stop, part.step):
        return None
    return len(range(size)[part])


def _strided_slice_rule(x: Spec, *inputs: Spec, index: Index) -> Spec:
    for spec in inputs:
        with_rank(spec, 0, "a slice's bound, or an index whose rank was unknown,")
    if index.count(...) > 1:
        raise ValueError("an index can hold only one ellipsis")
    if x.shape is None:
        return x.with_shape(None)
    spare = len(x.shape) - sum(entry not in (None, ...) for entry in index)
    if spare < 0:
        raise ValueError(f"too many indices for the shape {x.shape}")
    sizes, result = iter(x.shape), list[Size]()
    for entry in index:
        if entry is None:
            result.append(1)
        elif entry is ...:
            result += [next(sizes) for _ in range(spare)]
        elif isinstance(entry, tuple):
            result.append(_sliced_size(next(sizes), slice(*entry)))
        elif (size := next(sizes)) is not None and entry != _INPUT and not -size <= entry < size:
            raise ValueError(f"index {entry} is out of range for an axis of size {size}")
    return x.with_shape((*result, *sizes))


@define_op(_strided_slice_rule, _SLICED, POSITION, name="StridedSlice", moves_elements=True)
def strided_slice_op(x: Array, *inputs: Array, index: Index) -> Array:
    return library_of(x).asarray(x[_fill_in(index, map(int, inputs))], x.dtype, order="C")


def strided_slice(x: Operand, key: Index) -> Tensor:
    """Return `x[key]`, for a tuple of integers, slices, None and `...`."""
    inputs: list[Operand] = []

    def encode(part: Any) -> Any:
        if isinstance(part, slice):
            return tuple(map(encode, (part.start, part.stop, part.step)))
        if isinstance(part, Operand):
            inputs.append(part)
            return _INPUT
        try:
            return part if part is None or part is ... else operator.index(part)
        except TypeError:
            problem = f"{part!r} is no integer, slice, None or ..."
            raise blame("StridedSlice", TypeError(problem)) from None

    index = tuple(map(encode, key))
    result = strided_slice_op(x, *inputs, index=index)
    if inputs and not is_known(result.spec.shape):
        known = _with_known_bounds(index, iter(inputs))
        result.set_shape(_strided_slice_rule(x.spec, index=known).shape)
    return result


def _with_known_bounds(index: Index, inputs: Iterator[Operand]) -> Index:
    """In `x[: shape(y)[0]]` the bound may be known now, and with it the result's size."""

    def bound(part: Any) -> Any:
        x = next(inputs) if part == _INPUT else None
        value = x.static_value() if isinstance(x, Tensor) and x.spec.shape == () else None
        return part if value is None else int(value)

    entries = []
    for entry in index:
        if entry == _INPUT:  # Which row it is does not change the shape.
            next(inputs)
        entries.append(tuple(map(bound, entry)) if isinstance(entry, tuple) else entry)
    return tuple(entries)


@strided_slice_op.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return _strided_slice_gradient(grad, *call.inputs, **call.attributes)


@define_op(shaped_like_second, ANY, LIKE, POSITION)
def _strided_slice_gradient(part: Array, like: Array, *inputs: Array, index: Index) -> Array:
    whole = library_of(part).zeros(like.shape, part.dtype)
    whole[_fill_in(index, map(int, inputs))] = part
    return whole


@_strided_slice_gradient.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return strided_slice_op(grad, *call.inputs[2:], **call.attributes)


def _slice_rule(x: Spec, begin: Spec, size: Spec) -> Spec:
    starts, lengths = sizes_in(begin), sizes_in(size, least=-1)
    ranked = next((sizes for sizes in (starts, lengths, x.shape) if sizes is not None), None)
    if ranked is None:
        return x.with_shape(None)
    starts, lengths, wholes = (
        (None,) * len(ranked) if sizes is None else sizes for sizes in (starts, lengths, x.shape)
    )
    problem = f"cannot take the size {list(lengths)} from {list(starts)} in the shape {x.shape}"
    if not len(wholes) == len(starts) == len(lengths):
        raise ValueError(problem)
    result = []
    for whole, start, length in zip(wholes, starts, lengths, strict=True):
        rest = None if whole is None or start is None else whole - start
        if rest is not None and rest < max(length or 0, 0):
            raise ValueError(problem)
        result.append(rest if length == -1 else length)
    return x.with_shape(tuple(result))


def _block(begin: Array, size: Any) -> Index:
    pairs = zip(begin.tolist(), map(int, size), strict=True)
    return tuple(slice(start, None if n == -1 else start + n) for start, n in pairs)


@define_op(_slice_rule, ANY, SIZES, SIZES, name="Slice")
def slice_op(x: Array, begin: Array, size: Array) -> Array:
    return library_of(x).asarray(x[_block(begin, size)], order="C")


@slice_op.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return _slice_gradient(grad, *call.inputs[:2])


def slice_(
    input_: TensorLike, begin: TensorLike, size: TensorLike, name: str | None = None
) -> Tensor:
    """Return the block of `size` that starts at `begin`. A size of -1 takes all that is left."""
    return slice_op(input_, begin, size, name=name)


@define_op(shaped_like_second, ANY, LIKE, POSITION)
def _slice_gradient(part: Array, like: Array, begin: Array) -> Array:
    whole = library_of(part).zeros(like.shape, part.dtype)
    whole[_block(begin, part.shape)] = part
    return whole


@_slice_gradient.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return slice_op(grad, call.inputs[2], shape(call.input))
