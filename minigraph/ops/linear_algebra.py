"""Matrices: their diagonals, inverses and factors. Axes before the last two are a batch.

LAPACK finds the inverses and factors. Their gradients are formulas in matrix products, so nothing
needs to know how it does that.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from minigraph.core import dtypes
from minigraph.core.annotations import Integer
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame, blaming, refuse_unsupported
from minigraph.core.op import Call, Kernel, Op, Specs, define_op
from minigraph.core.scopes import name_scope
from minigraph.core.spec import ANY, LIKE, Array, Kind, Spec, library_of, merge
from minigraph.core.tensor import Operand, Tensor, TensorLike
from minigraph.ops import rules, shapes
from minigraph.ops.arithmetic import add_n, as_pair, div_no_nan
from minigraph.ops.buffers import contiguous
from minigraph.ops.constants import with_zeros, zeros
from minigraph.ops.gathering import gather
from minigraph.ops.identity import at_least_float32, cast, identity
from minigraph.ops.joining import concat
from minigraph.ops.logic import select
from minigraph.ops.matmul import batch_rows_columns, matmul
from minigraph.ops.reductions import reduce_prod, reduce_sum
from minigraph.ops.rules import Gradients, self_adjoint, static_int
from minigraph.ops.shapes import known_like, reshape, size_along, swap_axes_op

# Rearranging matrices around their diagonals


def _matrices(x: Spec, last: str = "mn", **_: int) -> Spec:
    """The output has the input's batch axes, and then a size for each letter of `last`.

    The input's matrices have `m` rows and `n` columns, and `k` is the smaller of those numbers.
    """
    batch, m, n = batch_rows_columns(x)
    sizes = {"m": m, "n": n, "k": None if m is None or n is None else min(m, n)}
    return x.with_shape(None if batch is None else (*batch, *map(sizes.get, last)))


def _differs(value: TensorLike, default: int) -> bool:
    return isinstance(value, Operand) or bool((np.asarray(value) != default).any())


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
    with name_scope(name, "diag", [diagonal]) as scope:
        if (x := convert_to_tensor(diagonal)).spec.shape == ():
            raise blame("MatrixDiag", ValueError("a diagonal is a vector, not a scalar"))
        sizes = shapes.shape(x)
        return matrix_diag_like(x, zeros(concat([sizes, sizes[-1:]], 0), dtypes.bool), name=scope)


@define_op(lambda x: _matrices(x, "k"), ANY, name="MatrixDiagPart")
def matrix_diag_part_op(x: Array) -> Array:
    return x.diagonal(0, -2, -1).copy()


@rules.adjoint_of(matrix_diag_part_op)
@define_op(rules.shaped_like_second, ANY, LIKE)
def matrix_diag_like(diagonal: Array, like: Array) -> Array:
    xp = library_of(diagonal)
    result, positions = xp.zeros(like.shape, diagonal.dtype), xp.arange(diagonal.shape[-1])
    result[..., positions, positions] = diagonal
    return result


def matrix_diag_part(
    input: TensorLike, name: str | None = "diag_part", k: int = 0, padding_value: TensorLike = 0
) -> Tensor:
    """Return the main diagonal of each matrix. That never needs the `padding_value`."""
    refuse_unsupported("MatrixDiagPart", k=_differs(k, 0))
    return matrix_diag_part_op(input, name=name)


def trace(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the sum of each matrix's main diagonal."""
    return reduce_sum(matrix_diag_part_op(x), -1, name=name or "Trace")


def diag(diagonal: TensorLike, name: str | None = None) -> Tensor:
    """Return zeros of twice the rank, but `result[i, j, ..., i, j, ...] = diagonal[i, j, ...]`."""
    if (x := convert_to_tensor(diagonal)).spec.shape == ():
        raise blame("Diag", ValueError("a diagonal needs at least one axis"))
    matrix = matrix_diag(reshape(x, [-1]))
    return reshape(matrix, concat([shapes.shape(x)] * 2, 0), name or "Diag")


def diag_part(input: TensorLike, name: str | None = None) -> Tensor:
    """Undo `diag`."""
    with name_scope(name, "DiagPart", [input]) as scope, blaming("DiagPart"):
        if (x := convert_to_tensor(input)).spec.shape == ():
            raise ValueError("a scalar has no diagonal")
        if sizes := x.spec.shape:
            merge(sizes[: len(sizes) // 2], sizes[len(sizes) // 2 :], "the two halves of the shape")
        half = shapes.shape(x)[: (x.shape.ndims or shapes.rank(x)) // 2]
        x = shapes.require_same_shape(x, zeros(concat([half, half], 0), dtypes.bool))
        return reshape(matrix_diag_part_op(reshape(x, [reduce_prod(half)] * 2)), half, scope)


@self_adjoint
@define_op(_matrices, ANY, name="MatrixBandPart")
def matrix_band_part_op(x: Array, below: int, above: int) -> Array:
    x = x if below < 0 else np.triu(x, -below)
    return x if above < 0 else np.tril(x, above)


def matrix_band_part(
    input: TensorLike, num_lower: Integer, num_upper: Integer, name: str | None = None
) -> Tensor:
    """Zero all but the main diagonal and so many below and above it. Negative means all."""
    below = static_int("MatrixBandPart", "num_lower", num_lower)
    above = static_int("MatrixBandPart", "num_upper", num_upper)
    return matrix_band_part_op(input, below=below, above=above, name=name)


def matrix_transpose(a: TensorLike, name: str | None = None, conjugate: bool = False) -> Tensor:
    """Swap the last two axes."""
    refuse_unsupported("MatrixTranspose", conjugate=conjugate)
    return swap_axes_op(a, axes=(-2, -1), name=name)


# Inverses and factors

# LAPACK has no float16. It also serves the GPU, whose own library lets a singular matrix pass.
_MATRIX = rules.WIDE_FLOAT


def _square(x: Spec, axes: int = 2) -> Spec:
    """Of the two last axes of square matrices, the output keeps so many."""
    if x.shape is not None and (len(x.shape) < 2 or len({*x.shape[-2:]} - {None}) > 1):
        raise ValueError(f"needs square matrices, but got the shape {x.shape}")
    batch, rows, columns = batch_rows_columns(x)
    size = columns if rows is None else rows
    return x.with_shape(None if batch is None else batch + (size,) * axes)


def _lapack(name: str, routine: Kernel, rule: Callable[[Spec], Specs]) -> Op:
    """Make an op of one of NumPy's routines for a matrix, which gives one array or several."""

    def kernel(x: Array) -> Array | list[Array]:
        result = routine(x)
        return list(map(contiguous, result)) if isinstance(result, tuple) else contiguous(result)

    return Op(name, kernel, rule, (_MATRIX,), on_host=True)


matrix_determinant_op = _lapack("MatrixDeterminant", np.linalg.det, lambda x: _square(x, axes=0))
slogdet_op = _lapack("Slogdet", np.linalg.slogdet, lambda x: [_square(x, axes=0)] * 2)
matrix_inverse_op = _lapack("MatrixInverse", np.linalg.inv, _square)
cholesky_op = _lapack("Cholesky", np.linalg.cholesky, _square)
self_adjoint_eig_op = _lapack(
    "SelfAdjointEig", np.linalg.eigh, lambda x: [_square(x, axes=1), _square(x)]
)


@matrix_determinant_op.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    """In float64, because the slopes may fit float32 where the determinant does not."""
    x, weight = cast(call.input, dtypes.float64), cast(grad, dtypes.float64)
    slope = (weight * matrix_determinant(x))[..., None, None] * matrix_inverse(x, adjoint=True)
    return cast(slope, grad.dtype)


def matrix_determinant(input: TensorLike, name: str | None = None) -> Tensor:
    """Return each matrix's determinant. Its gradient needs the matrix to be invertible."""
    return matrix_determinant_op(input, name=name)


class Slogdet(NamedTuple):
    """A determinant is `sign * exp(log_abs_determinant)`."""

    sign: Tensor
    log_abs_determinant: Tensor


@slogdet_op.gradient
def _(call: Call, *grads: Tensor | None) -> Tensor:
    return with_zeros(call, grads)[1][..., None, None] * matrix_inverse(call.input, adjoint=True)


def slogdet(input: TensorLike, name: str | None = None) -> Slogdet:
    """Return each determinant's sign and the logarithm of its size, which does not overflow.

    A singular matrix gives 0 and -inf, and has no gradient.
    """
    return Slogdet(*slogdet_op(input, name=name))


@matrix_inverse_op.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    inverse = call.output
    return -matmul(inverse, matmul(grad, inverse, transpose_b=True), transpose_a=True)


def matrix_inverse(input: TensorLike, adjoint: bool = False, name: str | None = None) -> Tensor:
    """Return the inverse of each matrix or, with `adjoint`, of its transpose."""
    return matrix_inverse_op(matrix_transpose(input) if adjoint else input, name=name)


def _solve_rule(matrix: Spec, rhs: Spec, **_: bool) -> Spec:
    left, right = _square(matrix).shape, _matrices(rhs).shape
    rows = merge(left and left[:-1], right and right[:-1], "the batch and rows of the two sides")
    return rhs.with_shape(rows and (*rows, right[-1] if right else None))


@define_op(_solve_rule, _MATRIX, _MATRIX, name="MatrixSolve", on_host=True)
def matrix_solve_op(matrix: Array, rhs: Array) -> Array:
    return np.ascontiguousarray(np.linalg.solve(matrix, rhs))


@matrix_solve_op.gradient
def _(call: Call, grad: Tensor) -> Gradients:
    for_rhs = matrix_solve(call.input, grad, adjoint=True)
    return lambda: -matmul(for_rhs, call.output, transpose_b=True), for_rhs


def matrix_solve(
    matrix: TensorLike, rhs: TensorLike, adjoint: bool = False, name: str | None = None
) -> Tensor:
    """Return the `x` for which `matrix @ x == rhs`. With `adjoint`, `matrix` is transposed."""
    return matrix_solve_op(matrix_transpose(matrix) if adjoint else matrix, rhs, name=name)


def _substitute(upper: Array, rhs: Array) -> Array:
    """NumPy lacks LAPACK's routine for triangles. Solve the last rows, and then the rest."""
    if (half := rhs.shape[-2] // 2) <= 16:
        return np.linalg.solve(np.triu(upper), rhs)
    last = _substitute(upper[..., half:, half:], rhs[..., half:, :])
    rest = rhs[..., :half, :] - upper[..., :half, half:] @ last
    return np.concatenate([_substitute(upper[..., :half, :half], rest), last], -2)


@define_op(_solve_rule, _MATRIX, _MATRIX, name="TriangularSolve", on_host=True)
def triangular_solve_op(matrix: Array, rhs: Array, lower: bool) -> Array:
    """With its rows and columns in reverse, a lower triangle is an upper one."""
    order = slice(None, None, -1 if lower else 1)
    solution = _substitute(contiguous(matrix[..., order, order]), rhs[..., order, :])
    return contiguous(solution[..., order, :])


@triangular_solve_op.gradient
def _(call: Call, grad: Tensor) -> Gradients:
    lower = call.attributes["lower"]
    for_rhs = matrix_triangular_solve(call.input, grad, lower, adjoint=True)
    band = (-1, 0) if lower else (0, -1)
    return lambda: matrix_band_part(matmul(-for_rhs, call.output, transpose_b=True), *band), for_rhs


def matrix_triangular_solve(
    matrix: TensorLike,
    rhs: TensorLike,
    lower: bool = True,
    adjoint: bool = False,
    name: str | None = None,
) -> Tensor:
    """Like `matrix_solve`, but faster: only the lower, or else the upper, triangle is read."""
    if adjoint:
        matrix, lower = matrix_transpose(matrix), not lower
    return triangular_solve_op(matrix, rhs, lower=bool(lower), name=name)


def _lower_half(x: Tensor) -> Tensor:
    """Return the lower triangle with half of the diagonal: for a symmetric `x`, half of it."""
    return matrix_band_part(x, -1, 0) - matrix_band_part(x, 0, 0) / 2


@cholesky_op.gradient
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
    return cholesky_op(input, name=name)


@self_adjoint_eig_op.gradient
def _(call: Call, grad_values: Tensor | None, grad_vectors: Tensor | None) -> Tensor:
    """`V @ (diag(grad_values) + V.T @ grad_vectors / gaps) @ V.T`, on the lower triangle."""
    values, vectors = call.outputs
    terms = [] if grad_values is None else [matrix_diag_like(grad_values, vectors)]
    if grad_vectors is not None:
        gaps = values[..., None, :] - values[..., None]
        terms.append(div_no_nan(matmul(vectors, grad_vectors, transpose_a=True), gaps))
    whole = matmul(vectors @ add_n(terms), vectors, transpose_b=True)
    return _lower_half(whole + matrix_transpose(whole))


def self_adjoint_eig(tensor: TensorLike, name: str | None = None) -> tuple[Tensor, Tensor]:
    """Return a symmetric matrix's eigenvalues, ascending, and its eigenvectors as columns.

    Only the lower triangle is read. The sign of each eigenvector is arbitrary.
    """
    values, vectors = self_adjoint_eig_op(tensor, name=name)
    return values, vectors


# Factors of matrices of any shape. With `k = min(rows, columns)`, they have `k` orthonormal
# columns, or with `full` as many more as make them square.


def _factors(x: Spec, full: bool) -> list[Spec]:
    """Return the specs of `q`, `r`, `s` and `v`. That of `u` is the same as `q`'s."""
    sizes = ("mm", "mn", "k", "nn") if full else ("mk", "kn", "k", "nk")
    return [_matrices(x, last) for last in sizes]


def _first_columns(basis: Tensor, grad: Tensor, k: int | Tensor) -> tuple[Tensor, Tensor]:
    """Return `k` columns and their gradient. The others follow them, so as to stay orthogonal."""
    first, others = basis[..., :k], basis[..., k:]
    return first, grad[..., :k] - others @ matmul(grad[..., k:], first, transpose_a=True)


# NumPy factors in float64 anyway, and the gradient of `qr` needs the digits: its terms cancel.
_DOUBLE = Kind("float64", frozenset({dtypes.float64}), tied=True)


class Qr(NamedTuple):
    """A matrix with orthonormal columns, and an upper triangular one."""

    q: Tensor
    r: Tensor


@define_op(lambda x, full: _factors(x, full)[:2], _DOUBLE, name="Qr", on_host=True)
def qr_op(x: Array, full: bool) -> list[Array]:
    return list(map(contiguous, np.linalg.qr(x, "complete" if full else "reduced")))


@qr_op.gradient
def _(call: Call, *grads: Tensor | None) -> Tensor:
    """The first `k` columns of the input settle `q`. Any further ones only give `q.T @ those`."""
    (q, r), (grad_q, grad_r) = call.outputs, with_zeros(call, grads)
    k = size_along(matrix_diag_part(r), -1)
    if call.attributes["full"]:
        (q, grad_q), r, grad_r = _first_columns(q, grad_q, k), r[..., :k, :], grad_r[..., :k, :]
    triangle, grad_further = r[..., :k], grad_r[..., k:]
    grad_q += matmul(call.input[..., k:], grad_further, transpose_b=True)
    middle = matmul(triangle, grad_r[..., :k], transpose_b=True) - matmul(grad_q, q, True)
    half = _lower_half(middle)
    rhs = matrix_transpose(grad_q + q @ (half + matrix_transpose(half)))
    first = matrix_transpose(matrix_triangular_solve(triangle, rhs, lower=False))
    return known_like(concat([first, q @ grad_further], -1), call.input)


def qr(input: TensorLike, full_matrices: bool = False, name: str | None = None) -> Qr:
    """Return an orthonormal `q` and an upper triangular `r`, for which `q @ r` is the input.

    `q` has `k = min(rows, columns)` columns, or with `full_matrices` is square. The gradient needs
    the input's first `k` columns to be independent.
    """
    x = rules.read_floats("Qr", input)
    q, r = qr_op(cast(x, dtypes.float64), full=bool(full_matrices), name=name)
    return Qr(cast(q, x.dtype), cast(r, x.dtype))


def _svd_rule(x: Spec, full: bool, with_vectors: bool) -> list[Spec]:
    u, _, s, v = _factors(x, full)
    return [s, u, v] if with_vectors else [s]


@define_op(_svd_rule, _MATRIX, name="Svd", on_host=True)
def svd_op(x: Array, full: bool, with_vectors: bool) -> list[Array]:
    if not np.isfinite(x).all():  # LAPACK might never return.
        raise ValueError("the matrix holds NaN or an infinity")
    if not with_vectors:
        return [np.linalg.svd(x, compute_uv=False)]
    u, s, transposed = np.linalg.svd(x, full)
    return [s, contiguous(u), contiguous(transposed.mT)]


@svd_op.gradient
def _(call: Call, grad_s: Tensor | None, *for_vectors: Tensor | None) -> Tensor:
    """`u` and `v` turn within the space of their columns, and unless square also out of it."""
    if grad_s is not None and not for_vectors:
        _, u, v = svd_op(call.input, full=False, with_vectors=True)
        return known_like(matmul(u * grad_s[..., None, :], v, transpose_b=True), call.input)
    (s, u, v), (grad_s, grad_u, grad_v) = call.outputs, with_zeros(call, [grad_s, *for_vectors])
    k, across, down = size_along(s, -1), s[..., None, :], s[..., None]

    def turns(basis: Tensor, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        if call.attributes["full"]:
            basis, grad = _first_columns(basis, grad, k)
        within = matmul(basis, grad, transpose_a=True)
        outward = select(size_along(basis, -2) > k, grad - basis @ within, 0)
        return basis, (within - matrix_transpose(within)) / 2, div_no_nan(outward, across)

    (u, turn_u, out_u), (v, turn_v, out_v) = turns(u, grad_u), turns(v, grad_v)
    middle = div_no_nan(turn_u + turn_v, across - down) + div_no_nan(turn_u - turn_v, across + down)
    left = u @ (matrix_diag_like(grad_s, middle) + middle) + out_u
    return known_like(matmul(left, v, False, True) + matmul(u, out_v, False, True), call.input)


def svd(
    tensor: TensorLike,
    full_matrices: bool = False,
    compute_uv: bool = True,
    name: str | None = None,
) -> Any:
    """Return `s, u, v`, for which `u @ diag(s) @ v.T` is the input; without `compute_uv`, only `s`.

    The singular values `s` descend. `u` and `v` have `min(rows, columns)` orthonormal columns, or
    with `full_matrices` are square. NumPy and PyTorch return `u, s, v.T` instead.
    """
    parts = svd_op(tensor, full=bool(full_matrices), with_vectors=bool(compute_uv), name=name)
    return tuple(parts) if compute_uv else parts[0]


# Vectors in space


def cross(a: TensorLike, b: TensorLike, name: str | None = None) -> Tensor:
    """Return the cross product of each pair of 3-vectors, which lie along the last axis."""
    with name_scope(name, "Cross", [a, b]) as scope, blaming("Cross"):
        a, b = as_pair(a, b)
        shape = merge(a.spec.shape, b.spec.shape)
        if shape is not None and shape[-1:] not in ((3,), (None,)):
            raise ValueError(f"needs vectors of 3 elements, but got the shape {shape}")
        x, y = at_least_float32(shapes.require_same_shape(a, b)), at_least_float32(b)
        turned = partial(gather, indices=[1, 2, 0], axis=-1)
        return identity(cast(turned(x * turned(y) - turned(x) * y), a.dtype), scope)
