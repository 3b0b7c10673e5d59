"""ONNX for variables, arithmetic, reductions and products."""

import functools
from typing import Any

import numpy as np

from minigraph.core.dtypes import DType, float64
from minigraph.core.tensor import Tensor
from minigraph.export.writer import Rules, Writer
from minigraph.ops import (
    activations,
    arithmetic,
    contraction,
    handles,
    identity,
    linear_algebra,
    logic,
    matmul,
    normalization,
    reductions,
    sorting,
    unary,
)

RULES = Rules()

# Ops that differ at most in name.
_ALIKE = {
    arithmetic.add_op: "Add",
    activations.bias_add_op: "Add",
    arithmetic.subtract_op: "Sub",
    arithmetic.multiply_op: "Mul",
    arithmetic.pow_op: "Pow",
    arithmetic.maximum_op: "Max",
    arithmetic.minimum_op: "Min",
    unary.negative_op: "Neg",
    unary.abs_op: "Abs",
    unary.sign_op: "Sign",
    unary.sqrt_op: "Sqrt",
    unary.reciprocal_op: "Reciprocal",
    unary.exp_op: "Exp",
    unary.log_op: "Log",
    unary.sin_op: "Sin",
    unary.cos_op: "Cos",
    unary.tan_op: "Tan",
    unary.tanh_op: "Tanh",
    unary.sigmoid_op: "Sigmoid",
    unary.erf_op: "Erf",
    unary.floor_op: "Floor",
    unary.ceil_op: "Ceil",
    unary.round_op: "Round",
    activations.relu_op: "Relu",
    activations.elu_op: "Elu",
    activations.softplus_op: "Softplus",
    activations.softsign_op: "Softsign",
    logic.equal_op: "Equal",
    logic.less_op: "Less",
    logic.less_equal_op: "LessOrEqual",
    logic.greater_op: "Greater",
    logic.greater_equal_op: "GreaterOrEqual",
    logic.logical_and_op: "And",
    logic.logical_or_op: "Or",
    logic.logical_xor_op: "Xor",
    logic.logical_not_op: "Not",
    logic.is_nan_op: "IsNaN",
    logic.is_inf_op: "IsInf",
    logic.select: "Where",
    activations.softmax_op: "Softmax",
    activations.log_softmax_op: "LogSoftmax",
    linear_algebra.matrix_determinant_op: "Det",
}


def _alike(kind: str, w: Writer, *inputs: Tensor, **attributes: Any) -> Any:
    return w.node(kind, *inputs, **attributes)


for _ours, _theirs in _ALIKE.items():
    RULES[_ours] = functools.partial(_alike, _theirs)

RULES[unary.square_op] = lambda w, x: w.node("Mul", x, x)
RULES[unary.rsqrt_op] = lambda w, x: w.node("Reciprocal", w.node("Sqrt", x))
RULES[unary.expm1_op] = lambda w, x: w.node("Sub", w.node("Exp", x), w.number(1, x))
RULES[unary.erfc_op] = lambda w, x: w.node("Sub", w.number(1, x), w.node("Erf", x))
RULES[unary.log1p_op] = lambda w, x: w.node("Log", w.node("Add", x, w.number(1, x)))
RULES[activations.relu6_op] = lambda w, x: w.node("Clip", x, w.number(0, x), w.number(6, x))
RULES[logic.not_equal_op] = lambda w, x, y: w.node("Not", w.node("Equal", x, y))
RULES[logic.is_finite_op] = lambda w, x: w.node("Less", w.node("Abs", x), w.number(np.inf, x))
RULES[arithmetic.add_n_op] = lambda w, *terms: functools.reduce(
    functools.partial(w.node, "Add"), terms
)


@RULES(handles.read_op)
def _read(w: Writer, handle: Tensor) -> Any:
    if (cell := w.plan.constants.get(handle)) is None:
        raise NotImplementedError("which variable it reads depends on the inputs")
    return w.initializer(cell, cell.name, cell.read())


@RULES(handles.resource_gather_op)
def _read_rows(w: Writer, handle: Tensor, indices: Tensor) -> Any:
    return w.node("Gather", _read(w, handle), w.sizes(indices))


@RULES(identity.cast_op)
def _cast(w: Writer, x: Tensor, dtype: DType) -> Any:
    return w.cast(x, dtype)


@RULES(arithmetic.divide_op)
def _divide(w: Writer, *pair: Tensor) -> Any:
    dtype = w.step.output.dtype
    return w.node("Div", *[x if x.dtype is dtype else w.cast(x, dtype) for x in pair])


@RULES(logic.zero_or_product, logic.zero_or_quotient)
def _unless_zero(w: Writer, x: Tensor, y: Tensor) -> Any:
    zero, kind = w.number(0, x), "Mul" if w.step.op is logic.zero_or_product else "Div"
    return w.node("Where", w.node("Equal", x, zero), zero, w.node(kind, x, y))


@RULES(arithmetic.floor_divide_op)
def _floor_divide(w: Writer, x: Tensor, y: Tensor) -> Any:
    if x.dtype.is_floating:
        return w.node("Floor", w.node("Div", x, y))
    return w.node("Div", w.node("Sub", x, _mod(w, x, y)), y)  # ONNX rounds towards zero.


@RULES(arithmetic.mod_op)
def _mod(w: Writer, x: Tensor, y: Tensor) -> Any:
    if x.dtype.is_floating:
        return w.node("Sub", x, w.node("Mul", _floor_divide(w, x, y), y))
    return w.node("Mod", x, y)


@RULES(logic.where_op)
def _where(w: Writer, condition: Tensor, x: Tensor, y: Tensor) -> Any:
    trailing = list(range(w.rank(condition), w.rank(x)))
    return w.node(
        "Where", w.node("Unsqueeze", condition, trailing) if trailing else condition, x, y
    )


@RULES(normalization.normalize_by_statistics)
def _normalize(w: Writer, x: Tensor, *parameters: Tensor, epsilon: float) -> Any:
    gamma, beta, mean, variance = parameters
    scale = w.node("Div", gamma, w.node("Sqrt", w.node("Add", variance, w.number(epsilon, gamma))))
    wide = x if x.dtype is gamma.dtype else w.cast(x, gamma.dtype)
    y = w.node("Add", w.node("Mul", w.node("Sub", wide, mean), scale), beta)
    return y if x.dtype is gamma.dtype else w.cast(y, x.dtype)


# Reductions


def _reduce(kind: str, w: Writer, x: Any, axes: tuple[int, ...] | None, keepdims: bool) -> Any:
    if axes == ():
        return x
    return w.node(kind, x, *[] if axes is None else [list(axes)], keepdims=int(keepdims))


RULES[reductions.reduce_sum_op] = functools.partial(_reduce, "ReduceSum")
RULES[reductions.reduce_mean_op] = functools.partial(_reduce, "ReduceMean")
RULES[reductions.reduce_prod_op] = functools.partial(_reduce, "ReduceProd")
RULES[reductions.reduce_max_op] = functools.partial(_reduce, "ReduceMax")
RULES[reductions.reduce_min_op] = functools.partial(_reduce, "ReduceMin")
RULES[reductions.euclidean_norm_op] = lambda w, x, **how: _reduce(
    "ReduceL2", w, w.cast(x, float64), **how
)
RULES[reductions.reduce_logsumexp_op] = functools.partial(_reduce, "ReduceLogSumExp")


@RULES(reductions.reduce_all_op, reductions.reduce_any_op)
def _reduce_flags(w: Writer, x: Tensor, **attributes: Any) -> Any:
    """Count the flags that would settle the matter."""
    is_all = w.step.op is reductions.reduce_all_op
    flags = w.node("Cast", w.node("Not", x) if is_all else x, to=w.onnx.TensorProto.INT64)
    count = _reduce("ReduceSum", w, flags, **attributes)
    return w.node("Equal" if is_all else "Greater", count, 0)


@RULES(reductions.arg_max_op, reductions.arg_min_op)
def _position(w: Writer, x: Tensor, axis: int, dtype: DType) -> Any:
    return w.cast(w.node(w.step.op.name, x, axis=axis, keepdims=0), dtype)


@RULES(reductions.cumsum_op)
def _cumsum(w: Writer, x: Tensor, axis: int, exclusive: bool, reverse: bool) -> Any:
    return w.node("CumSum", x, axis, exclusive=int(exclusive), reverse=int(reverse))


@RULES(sorting.top_k_op)
def _top_k(w: Writer, x: Tensor, k: Tensor) -> Any:
    _, indices = w.node("TopK", x, w.node("Reshape", w.sizes(k), [1]), outputs=2)
    return w.cast(indices, w.step.output.dtype)


@RULES(sorting.take_along_op)
def _take_along(w: Writer, x: Tensor, indices: Tensor) -> Any:
    return w.node("GatherElements", x, w.sizes(indices), axis=-1)


# Products


@RULES(linear_algebra.matrix_transpose_op)
def _transposed(w: Writer, x: Tensor) -> Any:
    rank = w.rank(x)
    return w.node("Transpose", x, perm=[*range(rank - 2), rank - 1, rank - 2])


@RULES(matmul.matmul_op)
def _matmul(
    w: Writer, a: Tensor, b: Tensor, transpose_a: bool = False, transpose_b: bool = False
) -> Any:
    return w.node(
        "MatMul", _transposed(w, a) if transpose_a else a, _transposed(w, b) if transpose_b else b
    )


@RULES(contraction.einsum_op)
def _einsum(w: Writer, *operands: Tensor, terms: tuple[str, ...], result: str) -> Any:
    return w.node("Einsum", *operands, equation=f"{','.join(terms)}->{result}")
