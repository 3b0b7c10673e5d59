"""Inverses and factors, on `numpy.linalg`, and the cross product. Earlier axes are a batch."""

from typing import Any

import numpy as np

from minigraph.core import dtypes
from minigraph.core.kinds import NUMBER, Kind
from minigraph.core.op import Call, define_op
from minigraph.core.spec import Array, Spec, merge
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops.arithmetic import add_n, div_no_nan
from minigraph.ops.diagonals import (
    matrices,
    matrix_band_part,
    matrix_diag,
    matrix_diag_part,
    matrix_transpose,
)
from minigraph.ops.identity import cast
from minigraph.ops.matmul import matmul
from minigraph.ops.summation import widen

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


@define_op(lambda x: _without_last_axes(x, 2), MATRIX, on_host=True)
def _matrix_determinant(x: Array) -> Array:
    return np.linalg.det(x)


@_matrix_determinant.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    """In float64, because the slopes may fit float32 where the determinant does not."""
    x, weight = cast(call.input, dtypes.float64), cast(grad, dtypes.float64)
    slope = (weight * matrix_determinant(x))[..., None, None] * matrix_inverse(x, adjoint=True)
    return cast(slope, grad.dtype)


def matrix_determinant(input: TensorLike, name: str | None = None) -> Tensor:
    """Return each matrix's determinant. Its gradient needs the matrix to be invertible."""
    return _matrix_determinant(input, name=name)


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
