"""Ops that rearrange matrices around their diagonals. Axes before the last two are a batch."""

import math
from typing import Any

import numpy as np

from minigraph.annotations import Integer
from minigraph.core.errors import refuse_unsupported
from minigraph.core.kinds import ANY, LIKE
from minigraph.core.op import Call, define_op
from minigraph.core.spec import Array, Spec, library_of, merge
from minigraph.core.tensor import Operand, Tensor, TensorLike
from minigraph.ops.arguments import static_int
from minigraph.ops.buffers import contiguous
from minigraph.ops.reductions import reduce_sum
from minigraph.ops.rules import like_input, shaped_like_second


def matrices(x: Spec, **_: Any) -> Spec:
    """The output is like the input, which must hold matrices."""
    if x.shape is not None and len(x.shape) < 2:
        raise ValueError(f"needs matrices, but got the shape {x.shape}")
    return like_input(x)


def _differs(value: Any, default: int) -> bool:
    return isinstance(value, Operand) or bool(np.any(np.not_equal(value, default)))


def _with_diagonal(shape: tuple[int, ...], diagonal: Array) -> Array:
    xp = library_of(diagonal)
    result, positions = xp.zeros(shape, diagonal.dtype), xp.arange(diagonal.shape[-1])
    result[..., positions, positions] = diagonal
    return result


def _matrix_diag_rule(diagonal: Spec) -> Spec:
    if diagonal.shape == ():
        raise ValueError("a diagonal is a vector, not a scalar")
    return diagonal.with_shape(diagonal.shape and (*diagonal.shape, diagonal.shape[-1]))


@define_op(_matrix_diag_rule, ANY)
def _matrix_diag(diagonal: Array) -> Array:
    return _with_diagonal((*diagonal.shape, diagonal.shape[-1]), diagonal)


@define_op(shaped_like_second, ANY, LIKE)
def _matrix_diag_like(diagonal: Array, like: Array) -> Array:
    return _with_diagonal(like.shape, diagonal)


@_matrix_diag.gradient
@_matrix_diag_like.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return _matrix_diag_part(grad)


def matrix_diag(
    diagonal: TensorLike,
    name: str | None = "diag",
    k: int = 0,
    num_rows: int = -1,
    num_cols: int = -1,
    padding_value: TensorLike = 0,
) -> Tensor:
    """Turn each vector along the last axis into a diagonal matrix."""
    refuse_unsupported(
        "MatrixDiag",
        k=_differs(k, 0),
        num_rows=_differs(num_rows, -1),
        num_cols=_differs(num_cols, -1),
        padding_value=_differs(padding_value, 0),
    )
    return _matrix_diag(diagonal, name=name)


def _matrix_diag_part_rule(x: Spec) -> Spec:
    if (shape := matrices(x).shape) is None:
        return like_input(x)
    *batch, rows, columns = shape
    return x.with_shape((*batch, None if rows is None or columns is None else min(rows, columns)))


@define_op(_matrix_diag_part_rule, ANY)
def _matrix_diag_part(x: Array) -> Array:
    return x.diagonal(0, -2, -1).copy()


@_matrix_diag_part.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return _matrix_diag_like(grad, call.input)


def matrix_diag_part(
    input: TensorLike, name: str | None = "diag_part", k: int = 0, padding_value: TensorLike = 0
) -> Tensor:
    """Return the main diagonal of each matrix. That never needs the `padding_value`."""
    refuse_unsupported("MatrixDiagPart", k=_differs(k, 0))
    return _matrix_diag_part(input, name=name)


def trace(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the sum of each matrix's main diagonal."""
    return reduce_sum(_matrix_diag_part(x), -1, name=name or "Trace")


def _diag_rule(diagonal: Spec) -> Spec:
    if diagonal.shape == ():
        raise ValueError("a diagonal needs at least one axis")
    return diagonal.with_shape(diagonal.shape and diagonal.shape * 2)


@define_op(_diag_rule, ANY)
def _diag(diagonal: Array) -> Array:
    return np.diag(diagonal.ravel()).reshape(diagonal.shape * 2)


@_diag.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return _diag_part(grad)


def diag(diagonal: TensorLike, name: str | None = None) -> Tensor:
    """Return zeros of twice the rank, but `result[i, j, ..., i, j, ...] = diagonal[i, j, ...]`."""
    return _diag(diagonal, name=name)


def _diag_part_rule(x: Spec) -> Spec:
    if x.shape is None:
        return like_input(x)
    if x.shape == ():
        raise ValueError("a scalar has no diagonal")
    half = len(x.shape) // 2
    return x.with_shape(merge(x.shape[:half], x.shape[half:], "the two halves of the shape"))


@define_op(_diag_part_rule, ANY)
def _diag_part(x: Array) -> Array:
    half = x.shape[: x.ndim // 2]
    return x.reshape(math.prod(half), math.prod(half)).diagonal().copy().reshape(half)


@_diag_part.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return _diag(grad)


def diag_part(input: TensorLike, name: str | None = None) -> Tensor:
    """Undo `diag`."""
    return _diag_part(input, name=name)


@define_op(matrices, ANY)
def _matrix_band_part(x: Array, below: int, above: int) -> Array:
    x = x if below < 0 else np.triu(x, -below)
    return x if above < 0 else np.tril(x, above)


@_matrix_band_part.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return _matrix_band_part(grad, **call.attributes)


def matrix_band_part(
    input: TensorLike, num_lower: Integer, num_upper: Integer, name: str | None = None
) -> Tensor:
    """Zero all but the main diagonal and so many below and above it. Negative means all."""
    below = static_int("MatrixBandPart", "num_lower", num_lower)
    above = static_int("MatrixBandPart", "num_upper", num_upper)
    return _matrix_band_part(input, below=below, above=above, name=name)


def _matrix_transpose_rule(x: Spec) -> Spec:
    shape = matrices(x).shape
    return x.with_shape(shape and (*shape[:-2], shape[-1], shape[-2]))


@define_op(_matrix_transpose_rule, ANY)
def _matrix_transpose(x: Array) -> Array:
    return contiguous(x.mT)


@_matrix_transpose.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return _matrix_transpose(grad)


def matrix_transpose(a: TensorLike, name: str | None = None, conjugate: bool = False) -> Tensor:
    """Swap the last two axes."""
    refuse_unsupported("MatrixTranspose", conjugate=conjugate)
    return _matrix_transpose(a, name=name)
