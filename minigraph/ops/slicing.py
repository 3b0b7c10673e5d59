"""Cutting a block out of a tensor: `x[1:, ::2]` and `slice`."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from minigraph.core.errors import blame
from minigraph.core.kinds import ANY, INDEX, LIKE, SIZES
from minigraph.core.op import Call, Op, define_op
from minigraph.core.spec import Array, Size, Spec
from minigraph.core.tensor import Operand, Tensor, TensorLike
from minigraph.ops.gathering import boolean_mask
from minigraph.ops.rules import shaped_like_second, sizes_in, with_rank
from minigraph.ops.shapes import shape

# An index is stored as a tuple of integers, None, Ellipsis and (start, stop, step) triples. Where
# the user wrote a tensor it holds this mark, and the tensor is a further input of the op.
_INPUT = "input"
Index = tuple[Any, ...]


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
        with_rank(spec, 0, "an index tensor (use gather for several rows)")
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


def _strided_slice_kernel(x: Array, *inputs: Array, index: Index) -> Array:
    return np.asarray(x[_fill_in(index, map(int, inputs))], x.dtype, order="C")


class _Subscript(Op):
    def subscript(self, x: Operand, key: Any) -> Tensor:
        """Do `x[key]`, for `Operand.__getitem__`."""
        if isinstance(key, (Operand, np.ndarray)) and key.dtype == np.dtype(bool):
            return boolean_mask(x, key)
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
                problem = f"{part!r} is no integer, slice, None or ...; for a list, use gather"
                raise blame(self.name, TypeError(problem)) from None

        index = tuple(map(encode, key if isinstance(key, tuple) else (key,)))
        return self(x, *inputs, index=index)


_strided_slice = _Subscript(
    "StridedSlice", _strided_slice_kernel, _strided_slice_rule, (ANY, INDEX), moves_elements=True
)


@_strided_slice.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return _strided_slice_gradient(grad, *call.inputs, **call.attributes)


@define_op(shaped_like_second, ANY, LIKE, INDEX)
def _strided_slice_gradient(part: Array, like: Array, *inputs: Array, index: Index) -> Array:
    whole = np.zeros(like.shape, part.dtype)
    whole[_fill_in(index, map(int, inputs))] = part
    return whole


@_strided_slice_gradient.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return _strided_slice(grad, *call.inputs[2:], **call.attributes)


def _slice_rule(x: Spec, begin: Spec, size: Spec) -> Spec:
    starts, lengths = sizes_in(begin), sizes_in(size, least=-1)
    if starts is None or lengths is None:
        return x.with_shape(x.shape and (None,) * len(x.shape))
    problem = f"cannot take the size {list(lengths)} from {list(starts)} in the shape {x.shape}"
    wholes = (None,) * len(starts) if x.shape is None else x.shape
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
    return tuple(slice(b, None if n == -1 else b + n) for b, n in zip(begin, size, strict=True))


@define_op(_slice_rule, ANY, SIZES, SIZES)
def _slice(x: Array, begin: Array, size: Array) -> Array:
    return np.asarray(x[_block(begin, size)], order="C")


@_slice.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return _slice_gradient(grad, *call.inputs[:2])


def slice_(
    input_: TensorLike, begin: TensorLike, size: TensorLike, name: str | None = None
) -> Tensor:
    """Return the block of `size` that starts at `begin`. A size of -1 takes all that is left."""
    return _slice(input_, begin, size, name=name)


@define_op(shaped_like_second, ANY, LIKE, INDEX)
def _slice_gradient(part: Array, like: Array, begin: Array) -> Array:
    whole = np.zeros(like.shape, part.dtype)
    whole[_block(begin, part.shape)] = part
    return whole


@_slice_gradient.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return _slice(grad, call.inputs[2], shape(call.input))
