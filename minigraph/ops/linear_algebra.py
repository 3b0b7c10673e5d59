"""Matrices: their diagonals, inverses and factors."""

import math
from typing import Any

import numpy as np

from minigraph.core import dtypes
from minigraph.core.annotations import Integer
from minigraph.core.errors import refuse_unsupported
from minigraph.core.op import Call, define_op
from minigraph.core.spec import ANY, LIKE, NUMBER, Array, Kind, Spec, library_of, merge
from minigraph.core.tensor import Operand, Tensor, TensorLike
from minigraph.ops.arithmetic import add_n, div_no_nan
from minigraph.ops.buffers import contiguous
from minigraph.ops.identity import cast
from minigraph.ops.matmul import matmul
from minigraph.ops.reductions import reduce_sum
from minigraph.ops.rules import like_input, shaped_like_second, static_int
from minigraph.ops.summation import widen

# Ops that rearrange matrices around their diagonals. Axes before the last two are a batch.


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


@define_op(matrices, ANY, name="MatrixBandPart")
def matrix_band_part_op(x: Array, below: int, above: int) -> Array:
    x = x if below < 0 else np.triu(x, -below)
    return x if above < 0 else np.tril(x, above)


@matrix_band_part_op.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return matrix_band_part_op(grad, **call.attributes)


def matrix_band_part(
    input: TensorLike, num_lower: Integer, num_upper: Integer, name: str | None = None
) -> Tensor:
    """Zero all but the main diagonal and so many below and above it. Negative means all."""
    below = static_int("MatrixBandPart", "num_lower", num_lower)
    above = static_int("MatrixBandPart", "num_upper", num_upper)
    return matrix_band_part_op(input, below=below, above=above, name=name)


def _matrix_transpose_rule(x: Spec) -> Spec:
    shape = matrices(x).shape
    return x.with_shape(shape and (*shape[:-2], shape[-1], shape[-2]))


@define_op(_matrix_transpose_rule, ANY, name="MatrixTranspose")
def matrix_transpose_op(x: Array) -> Array:
    return contiguous(x.mT)


@matrix_transpose_op.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return matrix_transpose_op(grad)


def matrix_transpose(a: TensorLike, name: str | None = None, conjugate: bool = False) -> Tensor:
    """Swap the last two axes."""
    refuse_unsupported("MatrixTranspose", conjugate=conjugate)
    return matrix_transpose_op(a, name=name)


# Inverses and factors, on `numpy.linalg`, and the cross product. Earlier axes are a batch.

# LAPACK has no float16. It also serves the GPU, whose own library lets a singular matrix pass.
MATRIX = Kind("float32 or float64", frozenset({dtypes.float32, dtypes.float64}), tied=True)


def _square_matrices(x: Spec) -> Spec:
    if (shape := matrices(x).shape) is None:
        return x.with_shape(None)
    *batch, rows, columns = shape
    if None not in (rows, columns) and rows != columns:
        raise ValueError(f"needs square matrices, but got the shape {shape}")
    size = columns if rows is None else rows
    return x.with_shape((*batch, size, size))


def _without_last_axes(x: Spec, count: int) -> Spec:
    shape = _square_matrices(x).shape
    return x.with_shape(shape and shape[:-count])


def _lower_half(x: Tensor) -> Tensor:
    """Return the lower triangle with half of the diagonal: for a symmetric `x`, half of it."""
    return matrix_band_part(x, -1, 0) - matrix_diag(matrix_diag_part(x)) / 2


@define_op(lambda x: _without_last_axes(x, 2), MATRIX, name="MatrixDeterminant", on_host=True)
def matrix_determinant_op(x: Array) -> Array:
    return np.linalg.det(x)


@matrix_determinant_op.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    """In float64, because the slopes may fit float32 where the determinant does not."""
    x, weight = cast(call.input, dtypes.float64), cast(grad, dtypes.float64)
    slope = (weight * matrix_determinant(x))[..., None, None] * matrix_inverse(x, adjoint=True)
    return cast(slope, grad.dtype)


def matrix_determinant(input: TensorLike, name: str | None = None) -> Tensor:
    """Return each matrix's determinant. Its gradient needs the matrix to be invertible."""
    return matrix_determinant_op(input, name=name)


@define_op(_square_matrices, MATRIX, on_host=True)
def _matrix_inverse(x: Array) -> Array:
    return np.ascontiguousarray(np.linalg.inv(x))


@_matrix_inverse.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    inverse = call.output
    return -matmul(inverse, matmul(grad, inverse, transpose_b=True), transpose_a=True)


def matrix_inverse(input: TensorLike, adjoint: bool = False, name: str | None = None) -> Tensor:
    """Return the inverse of each matrix or, with `adjoint`, of its transpose."""
    return _matrix_inverse(matrix_transpose(input) if adjoint else input, name=name)


def _solve_rule(matrix: Spec, rhs: Spec) -> Spec:
    left, right = _square_matrices(matrix).shape, matrices(rhs).shape
    rows = merge(left and left[:-1], right and right[:-1], "the batch and rows of the two sides")
    return rhs.with_shape(rows and (*rows, right[-1] if right else None))


@define_op(_solve_rule, MATRIX, MATRIX, on_host=True)
def _matrix_solve(matrix: Array, rhs: Array) -> Array:
    return np.ascontiguousarray(np.linalg.solve(matrix, rhs))


@_matrix_solve.gradient
def _(call: Call, grad: Tensor) -> Any:
    for_rhs = matrix_solve(call.input, grad, adjoint=True)
    return lambda: -matmul(for_rhs, call.output, transpose_b=True), for_rhs


def matrix_solve(
    matrix: TensorLike, rhs: TensorLike, adjoint: bool = False, name: str | None = None
) -> Tensor:
    """Return the `x` for which `matrix @ x == rhs`. With `adjoint`, `matrix` is transposed."""
    return _matrix_solve(matrix_transpose(matrix) if adjoint else matrix, rhs, name=name)


@define_op(_square_matrices, MATRIX, on_host=True)
def _cholesky(x: Array) -> Array:
    return np.ascontiguousarray(np.linalg.cholesky(x))


@_cholesky.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    """The symmetric part of `inverse(L).T @ lower_half(L.T @ grad) @ inverse(L)`."""
    inverse = matrix_inverse(call.output)
    middle = _lower_half(matmul(call.output, grad, transpose_a=True))
    whole = matmul(inverse, middle, transpose_a=True) @ inverse
    return (whole + matrix_transpose(whole)) / 2


def cholesky(input: TensorLike, name: str | None = None) -> Tensor:
    """Return the lower triangular `L` for which `L @ L.T` is the positive definite input.

    Only the input's lower triangle is read.
    """
    return _cholesky(input, name=name)


@define_op(lambda x: [_without_last_axes(x, 1), _square_matrices(x)], MATRIX, on_host=True)
def _self_adjoint_eig(x: Array) -> list[Array]:
    return [np.ascontiguousarray(part) for part in np.linalg.eigh(x)]


@_self_adjoint_eig.gradient
def _(call: Call, grad_values: Tensor | None, grad_vectors: Tensor | None) -> Tensor:
    """`V @ (diag(grad_values) + V.T @ grad_vectors / gaps) @ V.T`, on the lower triangle."""
    values, vectors = call.outputs
    terms = [] if grad_values is None else [matrix_diag(grad_values)]
    if grad_vectors is not None:
        gaps = values[..., None, :] - values[..., None]
        terms.append(div_no_nan(matmul(vectors, grad_vectors, transpose_a=True), gaps))
    whole = matmul(vectors @ add_n(terms), vectors, transpose_b=True)
    return _lower_half(whole + matrix_transpose(whole))


def self_adjoint_eig(tensor: TensorLike, name: str | None = None) -> tuple[Tensor, Tensor]:
    """Return a symmetric matrix's eigenvalues, ascending, and its eigenvectors as columns.

    Only the lower triangle is read. The sign of each eigenvector is arbitrary.
    """
    values, vectors = _self_adjoint_eig(tensor, name=name)
    return values, vectors


def _cross_rule(a: Spec, b: Spec) -> Spec:
    shape = merge(a.shape, b.shape)
    if shape is not None and shape[-1:] not in ((3,), (None,)):
        raise ValueError(f"needs vectors of 3 elements, but got the shape {shape}")
    return a.with_shape(shape)


@define_op(_cross_rule, NUMBER, NUMBER)
def _cross(a: Array, b: Array) -> Array:
    return np.cross(widen(a), widen(b)).astype(a.dtype, order="C")


@_cross.gradient
def _(call: Call, grad: Tensor) -> Any:
    a, b = call.inputs
    return lambda: cross(b, grad), lambda: cross(grad, a)


def cross(a: TensorLike, b: TensorLike, name: str | None = None) -> Tensor:
    """Return the cross product of each pair of 3-vectors, which lie along the last axis."""
    return _cross(a, b, name=name)
