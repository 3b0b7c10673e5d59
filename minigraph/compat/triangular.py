"""Triangular matrices, which are held and solved as any others are."""

import minigraph as mg
from minigraph.core.errors import blame
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops.arguments import read_floats


def matrix_triangular_solve(
    matrix: TensorLike,
    rhs: TensorLike,
    lower: bool = True,
    adjoint: bool = False,
    name: str | None = None,
) -> Tensor:
    """Like `matrix_solve`, but only the lower, or else the upper, triangle is read."""
    triangle = mg.matrix_band_part(matrix, *((-1, 0) if lower else (0, -1)))
    return mg.matrix_solve(triangle, rhs, adjoint, name)


class LinearOperatorLowerTriangular:
    """The lower triangle of `tril`, a square matrix or a batch of them.

    The `is_` arguments are the caller's promises. They are kept, and nothing depends on them.
    """

    def __init__(
        self,
        tril: TensorLike,
        is_non_singular: bool | None = None,
        is_self_adjoint: bool | None = None,
        is_positive_definite: bool | None = None,
        is_square: bool | None = None,
        name: str = "LinearOperatorLowerTriangular",
    ) -> None:
        if is_square is False:
            raise blame(name, ValueError("the matrix must be square, but `is_square` is False"))
        # A variable is read anew at each use.
        self._tril = tril if isinstance(tril, mg.Variable) else read_floats(name, tril)
        self.shape, self.dtype = self._tril.shape.with_rank_at_least(2), self._tril.dtype.base_dtype
        self.batch_shape = self.shape[:-2]
        self.range_dimension, self.domain_dimension = self.shape[-2], self.shape[-1]
        self.is_non_singular, self.is_self_adjoint = is_non_singular, is_self_adjoint
        self.is_positive_definite, self.is_square, self.name = is_positive_definite, True, name

    def to_dense(self, name: str = "to_dense") -> Tensor:
        return mg.matrix_band_part(self._tril, -1, 0, name)

    def diag_part(self, name: str = "diag_part") -> Tensor:
        return mg.matrix_diag_part(self._tril, name=name)

    def trace(self, name: str = "trace") -> Tensor:
        return mg.trace(self._tril, name)

    def determinant(self, name: str = "det") -> Tensor:
        return mg.reduce_prod(self.diag_part(), -1, name=name)

    def log_abs_determinant(self, name: str = "log_abs_det") -> Tensor:
        return mg.reduce_sum(mg.log(abs(self.diag_part())), -1, name=name)

    def matmul(
        self, x: TensorLike, adjoint: bool = False, adjoint_arg: bool = False, name: str = "matmul"
    ) -> Tensor:
        return mg.matmul(self.to_dense(), x, adjoint, adjoint_arg, name=name)

    def matvec(self, x: TensorLike, adjoint: bool = False, name: str = "matvec") -> Tensor:
        return mg.squeeze(self.matmul(self._column(x), adjoint), -1, name)

    def solve(
        self, rhs: TensorLike, adjoint: bool = False, adjoint_arg: bool = False, name: str = "solve"
    ) -> Tensor:
        matrix, rhs = self.to_dense(), mg.convert_to_tensor(rhs, self.dtype)
        rhs = mg.matrix_transpose(rhs) if adjoint_arg else rhs
        # `matrix_solve` does not broadcast, so each side is stretched over the other's batch.
        matrix, rhs = (
            matrix + mg.zeros_like(rhs[..., :1, :1]),
            rhs + mg.zeros_like(matrix[..., :1, :1]),
        )
        return mg.matrix_solve(matrix, rhs, adjoint, name)

    def solvevec(self, rhs: TensorLike, adjoint: bool = False, name: str = "solve") -> Tensor:
        return mg.squeeze(self.solve(self._column(rhs), adjoint), -1, name)

    def _column(self, vector: TensorLike) -> Tensor:
        return mg.convert_to_tensor(vector, self.dtype)[..., None]
