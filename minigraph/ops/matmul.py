"""Matrix products, where a network spends most of its time.

The gradients are products with transposed matrices. The op has flags for that, to save a copy.
"""

import math

import numpy as np

from minigraph.core.op import Call, define_op
from minigraph.core.spec import LIKE, NUMBER, Array, Shape, Size, Spec, is_on_gpu
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops import buffers
from minigraph.ops.rules import Gradients, broadcast_shapes, product
from minigraph.ops.shapes import reshape, reshape_back, unbroadcast
from minigraph.ops.summation import twins, widen


def batch_rows_columns(x: Spec, transposed: bool = False) -> tuple[Shape, Size, Size]:
    """Return the batch shape, the rows and the columns."""
    if x.shape is None:
        return None, None, None
    if len(x.shape) < 2:
        fix = "; write v[:, None] for a column, or v[None] for a row" * len(x.shape)
        raise ValueError(f"needs matrices, but got the shape {x.shape}{fix}")
    rows, columns = x.shape[-2:]
    return (x.shape[:-2], columns, rows) if transposed else (x.shape[:-2], rows, columns)


def _matmul_rule(a: Spec, b: Spec, transpose_a: bool = False, transpose_b: bool = False) -> Spec:
    batch_a, rows, inner_a = batch_rows_columns(a, transpose_a)
    batch_b, inner_b, columns = batch_rows_columns(b, transpose_b)
    if None not in (inner_a, inner_b) and inner_a != inner_b:
        problem = f"cannot multiply the shapes {a.shape} and {b.shape}"
        raise ValueError(f"{problem}: {inner_a} columns meet {inner_b} rows")
    batch = broadcast_shapes(batch_a, batch_b)
    return a.with_shape(None if batch is None else (*batch, rows, columns))


def matrix_product(a: Array, b: Array) -> Array:
    """Return `a @ b`, in reused memory if `b` is a plain matrix."""
    if type(a) is not np.ndarray and is_on_gpu(a):
        return twins[matrix_product](a, b)
    if a.ndim > 2 and b.ndim == 2 and a.flags.c_contiguous:  # One tall product is faster than many.
        return matrix_product(_stacked.kernel(a, b), b).reshape(*a.shape[:-1], b.shape[1])
    if a.shape[-1] == 1 and a.size * b.shape[-1] * a.itemsize >= buffers.LARGE:
        return np.einsum("...ij,...jk->...ik", a, b, order="C")  # Outer products, without BLAS.
    if a.ndim != 2 or b.ndim != 2:
        return np.matmul(a, b)
    if len(a) * b.shape[1] * a.itemsize < buffers.LARGE and a.size > 1 < b.size:
        return a.dot(b)  # It starts sooner, but for a single number it makes 0 * inf zero.
    return np.matmul(a, b, out=buffers.empty((len(a), b.shape[1]), a.dtype))


@define_op(_matmul_rule, NUMBER, NUMBER, name="MatMul")
def matmul_op(a: Array, b: Array, transpose_a: bool = False, transpose_b: bool = False) -> Array:
    if a.dtype.char == "e":  # That is float16, which BLAS lacks.
        return matmul_op.kernel(widen(a), widen(b), transpose_a, transpose_b).astype(np.float16)
    # For `a @ a.T` NumPy takes another BLAS routine, which rounds differently. Whether two
    # tensors share memory must not show in the result.
    if transpose_a != transpose_b and np.may_share_memory(a, b):
        b = b.copy()
    return matrix_product(a.mT if transpose_a else a, b.mT if transpose_b else b)


@matmul_op.gradient
def _(call: Call, grad: Tensor) -> Gradients:
    a, b = call.inputs
    flip_a, flip_b = (call.attributes.get(key, False) for key in ("transpose_a", "transpose_b"))

    def for_a() -> Tensor:
        return matmul(b, grad, flip_b, True) if flip_a else matmul(grad, b, False, not flip_b)

    def for_b() -> Tensor:
        x, dy = (a, grad) if flip_a else (_stack_rows(a, b), _stack_rows(grad, b))
        return matmul(dy, x, True, flip_a) if flip_b else matmul(x, dy, not flip_a, False)

    return lambda: unbroadcast(for_a(), a), lambda: unbroadcast(for_b(), b)


def matmul(
    a: TensorLike,
    b: TensorLike,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    name: str | None = None,
) -> Tensor:
    """Return `a @ b`. Axes before the last two are a batch, and broadcast.

    >>> with mg.eager_mode():
    ...     print(mg.matmul([[1, 2]], [[3], [4]]).numpy())
    [[11]]
    """
    flip_a, flip_b = bool(transpose_a or adjoint_a), bool(transpose_b or adjoint_b)
    return matmul_op(a, b, transpose_a=flip_a, transpose_b=flip_b, name=name)


# A batch of matrices as one tall matrix


def _stacked_rule(x: Spec, b: Spec) -> Spec:
    if x.shape is None or b.shape is None or len(b.shape) > 2:
        return x.with_shape(b.shape and x.shape)
    return x.with_shape((product(x.shape[:-1]), x.shape[-1]))


@define_op(_stacked_rule, NUMBER, LIKE, name="StackRows", changes_only_shape=True)
def _stacked(x: Array, b: Array) -> Array:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1]) if b.ndim == 2 else x


_stacked.gradient(reshape_back)


def _stack_rows(x: Tensor, b: Tensor) -> Tensor:
    """If a whole batch shares one matrix `b`, its gradient is one product of all the rows."""
    shape, shape_b = x.spec.shape, b.spec.shape
    if (shape and len(shape) == 2) or (shape_b and len(shape_b) > 2):
        return x
    return reshape(x, [-1, shape[-1]]) if shape and shape[-1] and shape_b else _stacked(x, b)
