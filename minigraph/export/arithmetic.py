"""ONNX for variables, arithmetic, reductions and products."""

import functools
from typing import Any

import numpy as np

from minigraph.core.dtypes import DType, float64
from minigraph.core.tensor import Tensor
from minigraph.export.writer import Rules, Writer

RULES = Rules()

# Ops that differ at most in name. `ours=theirs` renames one.
_ALIKE = """
    Add BiasAdd=Add Subtract=Sub Multiply=Mul Pow Maximum=Max Minimum=Min Negative=Neg Abs Sign Sqrt
    Reciprocal Exp Log Sin Cos Tan Tanh Sigmoid Erf Floor Ceil Round Relu Elu Softplus Softsign
    Equal Less LessEqual=LessOrEqual Greater GreaterEqual=GreaterOrEqual LogicalAnd=And LogicalOr=Or
    LogicalXor=Xor LogicalNot=Not IsNan=IsNaN IsInf Select=Where Softmax LogSoftmax
    MatrixDeterminant=Det
"""


def _alike(kind: str, w: Writer, *inputs: Tensor, **attributes: Any) -> Any:
    return w.node(kind, *inputs, **attributes)


for _ours, *_theirs in (entry.split("=") for entry in _ALIKE.split()):
    RULES[_ours] = functools.partial(_alike, _theirs[0] if _theirs else _ours)

RULES["Square"] = lambda w, x: w.node("Mul", x, x)
RULES["Rsqrt"] = lambda w, x: w.node("Reciprocal", w.node("Sqrt", x))
RULES["Expm1"] = lambda w, x: w.node("Sub", w.node("Exp", x), w.number(1, x))
RULES["Erfc"] = lambda w, x: w.node("Sub", w.number(1, x), w.node("Erf", x))
RULES["Log1p"] = lambda w, x: w.node("Log", w.node("Add", x, w.number(1, x)))
RULES["Relu6"] = lambda w, x: w.node("Clip", x, w.number(0, x), w.number(6, x))
RULES["NotEqual"] = lambda w, x, y: w.node("Not", w.node("Equal", x, y))
RULES["IsFinite"] = lambda w, x: w.node("Less", w.node("Abs", x), w.number(np.inf, x))
RULES["AddN"] = lambda w, *terms: functools.reduce(functools.partial(w.node, "Add"), terms)


@RULES("ReadVariable")
def _read(w: Writer, handle: Tensor) -> Any:
    if (cell := w.plan.constants.get(handle)) is None:
        raise NotImplementedError("which variable it reads depends on the inputs")
    return w.initializer(cell, cell.name, cell.read())


@RULES("ResourceGather")
def _read_rows(w: Writer, handle: Tensor, indices: Tensor) -> Any:
    return w.node("Gather", _read(w, handle), w.sizes(indices))


@RULES("Cast")
def _cast(w: Writer, x: Tensor, dtype: DType) -> Any:
    return w.cast(x, dtype)


@RULES("Divide")
def _divide(w: Writer, *pair: Tensor) -> Any:
    dtype = w.step.output.dtype
    return w.node("Div", *[x if x.dtype is dtype else w.cast(x, dtype) for x in pair])


@RULES("ZeroOrProduct ZeroOrQuotient")
def _unless_zero(w: Writer, x: Tensor, y: Tensor) -> Any:
    zero, kind = w.number(0, x), "Mul" if w.step.op.name == "ZeroOrProduct" else "Div"
    return w.node("Where", w.node("Equal", x, zero), zero, w.node(kind, x, y))


@RULES("FloorDivide")
def _floor_divide(w: Writer, x: Tensor, y: Tensor) -> Any:
    if x.dtype.is_floating:
        return w.node("Floor", w.node("Div", x, y))
    return w.node("Div", w.node("Sub", x, _mod(w, x, y)), y)  # ONNX rounds towards zero.


@RULES("Mod")
def _mod(w: Writer, x: Tensor, y: Tensor) -> Any:
    if x.dtype.is_floating:
        return w.node("Sub", x, w.node("Mul", _floor_divide(w, x, y), y))
    return w.node("Mod", x, y)


@RULES("Where")
def _where(w: Writer, condition: Tensor, x: Tensor, y: Tensor) -> Any:
    trailing = list(range(w.rank(condition), w.rank(x)))
    return w.node(
        "Where", w.node("Unsqueeze", condition, trailing) if trailing else condition, x, y
    )


@RULES("BatchNormInference")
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


for _name in ("ReduceSum", "ReduceMean", "ReduceProd", "ReduceMax", "ReduceMin"):
    RULES[_name] = functools.partial(_reduce, _name)
RULES["EuclideanNorm"] = lambda w, x, **how: _reduce("ReduceL2", w, w.cast(x, float64), **how)
RULES["ReduceLogsumexp"] = functools.partial(_reduce, "ReduceLogSumExp")


@RULES("ReduceAll ReduceAny")
def _reduce_flags(w: Writer, x: Tensor, **attributes: Any) -> Any:
    """Count the flags that would settle the matter."""
    is_all = w.step.op.name == "ReduceAll"
    flags = w.node("Cast", w.node("Not", x) if is_all else x, to=w.onnx.TensorProto.INT64)
    count = _reduce("ReduceSum", w, flags, **attributes)
    return w.node("Equal" if is_all else "Greater", count, 0)


@RULES("ArgMax ArgMin")
def _position(w: Writer, x: Tensor, axis: int, dtype: DType) -> Any:
    return w.cast(w.node(w.step.op.name, x, axis=axis, keepdims=0), dtype)


@RULES("Cumsum")
def _cumsum(w: Writer, x: Tensor, axis: int, exclusive: bool, reverse: bool) -> Any:
    return w.node("CumSum", x, axis, exclusive=int(exclusive), reverse=int(reverse))


@RULES("TopK")
def _top_k(w: Writer, x: Tensor, k: Tensor) -> Any:
    _, indices = w.node("TopK", x, w.node("Reshape", w.sizes(k), [1]), outputs=2)
    return w.cast(indices, w.step.output.dtype)


@RULES("TakeAlong")
def _take_along(w: Writer, x: Tensor, indices: Tensor) -> Any:
    return w.node("GatherElements", x, w.sizes(indices), axis=-1)


# Products


@RULES("MatrixTranspose")
def _transposed(w: Writer, x: Tensor) -> Any:
    rank = w.rank(x)
    return w.node("Transpose", x, perm=[*range(rank - 2), rank - 1, rank - 2])


@RULES("MatMul")
def _matmul(
    w: Writer, a: Tensor, b: Tensor, transpose_a: bool = False, transpose_b: bool = False
) -> Any:
    return w.node(
        "MatMul", _transposed(w, a) if transpose_a else a, _transposed(w, b) if transpose_b else b
    )


@RULES("Einsum")
def _einsum(w: Writer, *operands: Tensor, terms: tuple[str, ...], result: str) -> Any:
    return w.node("Einsum", *operands, equation=f"{','.join(terms)}->{result}")
