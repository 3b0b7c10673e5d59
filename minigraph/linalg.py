"""Linear algebra, under the names of TensorFlow 1.15's `tf.linalg`."""

# fmt: off
from minigraph.ops.clipping import global_norm
from minigraph.ops.constants import eye
from minigraph.ops.contraction import einsum, tensordot
from minigraph.ops.linear_algebra import (
    cholesky, cross, matrix_transpose, qr, slogdet, svd, trace, diag as tensor_diag,
    diag_part as tensor_diag_part, matrix_band_part as band_part, matrix_determinant as det,
    matrix_diag as diag, matrix_diag_part as diag_part, matrix_inverse as inv,
    matrix_solve as solve, matrix_triangular_solve as triangular_solve, self_adjoint_eig as eigh,
)
from minigraph.ops.matmul import matmul
from minigraph.ops.reductions import norm

__all__ = [
    "band_part", "cholesky", "cross", "det", "diag", "diag_part", "eigh", "einsum", "eye",
    "global_norm", "inv", "matmul", "matrix_transpose", "norm", "qr", "slogdet", "solve", "svd",
    "tensor_diag", "tensor_diag_part", "tensordot", "trace", "triangular_solve",
]
