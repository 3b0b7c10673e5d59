"""ONNX for arithmetic, reductions and products.

Where a rule is longer than ONNX's op of the same name, that op or onnxruntime's kernel for it
loses digits, overlooks NaN, or lacks a dtype.
"""

from functools import partial, reduce

import numpy as np

from minigraph.core.dtypes import DType, float32, float64, int32, int64
from minigraph.export.control_flow import choose, repeat
from minigraph.export.writer import RULES, Value, constant, current_step, current_writer, node
from minigraph.ops import activations, arithmetic, logic, reductions, shapes, sorting, unary
from minigraph.ops.contraction import einsum_op
from minigraph.ops.linear_algebra import matrix_determinant_op
from minigraph.ops.matmul import matmul_op
from minigraph.ops.normalization import center, normalize_by_statistics, rms_norm
from minigraph.ops.reductions import Axes

_ALIKE = {
    arithmetic.add_op: "Add", arithmetic.subtract_op: "Sub", arithmetic.multiply_op: "Mul",
    arithmetic.maximum_op: "Max", arithmetic.minimum_op: "Min", activations.bias_add_op: "Add",
    unary.negative_op: "Neg", unary.abs_op: "Abs", unary.sign_op: "Sign", unary.sqrt_op: "Sqrt",
    unary.exp_op: "Exp", unary.log_op: "Log", unary.sin_op: "Sin", unary.cos_op: "Cos",
    unary.tanh_op: "Tanh", unary.floor_op: "Floor", unary.ceil_op: "Ceil",
    logic.equal_op: "Equal", logic.less_op: "Less", logic.less_equal_op: "LessOrEqual",
    logic.greater_op: "Greater", logic.greater_equal_op: "GreaterOrEqual",
    logic.logical_and_op: "And", logic.logical_or_op: "Or", logic.logical_xor_op: "Xor",
    logic.logical_not_op: "Not", logic.is_nan_op: "IsNaN", logic.is_inf_op: "IsInf",
    activations.softmax_op: "Softmax",
}  # fmt: skip
RULES.update({op: partial(node, kind) for op, kind in _ALIKE.items()})

where, exp, log = partial(node, "Where"), partial(node, "Exp"), partial(node, "Log")

RULES[unary.square_op] = lambda x: x * x
RULES[unary.reciprocal_op] = lambda x: node("Reciprocal", x)
RULES[unary.rsqrt_op] = lambda x: node("Reciprocal", node("Sqrt", x))
RULES[unary.round_op] = lambda x: node("Round", x) if x.dtype.is_floating else x
RULES[unary.sigmoid_op] = lambda x: node("Reciprocal", 1 + exp(-x))
RULES[unary.tanh_slope] = lambda x: node("Pow", 2 / (exp(x) + exp(-x)), 2)
RULES[activations.relu_op] = lambda x: node("Relu", x) if x.dtype is float32 else node("Max", x, 0)
RULES[activations.relu6_op] = lambda x: node("Clip", x, 0, 6)
RULES[activations.softsign_op] = lambda x: node("Sign", x) / (1 + 1 / abs(x))
RULES[arithmetic.add_n_op] = lambda *terms: reduce(Value.__add__, terms)
RULES[logic.not_equal_op] = lambda x, y: ~x.equals(y)
RULES[logic.is_finite_op] = lambda x: abs(x) < np.inf
RULES[logic.zero_or_product] = lambda x, y: where(x.equals(0), 0, x * y)
RULES[logic.zero_or_quotient] = lambda x, y: where(x.equals(0), 0, x / y)


@RULES(unary.expm1_op)
def _expm1(x: Value) -> Value:
    """This equals `exp(x) - 1`, and subtracts nothing."""
    return node("Tanh", x / 2) * (exp(x) + 1)


@RULES(unary.log1p_op)
def _log1p(x: Value) -> Value:
    """`x - (near - 1)` is what the sum has rounded off, and `1 / near` is the slope of `log`."""
    near = 1 + x
    return log(near) + where(abs(x) < 1, (x - (near - 1)) / near, 0)


RULES[activations.elu_op] = lambda x: where(x < 0, _expm1(x), x)
RULES[activations.softplus_op] = lambda x: node("Relu", x) + _log1p(exp(-abs(x)))


@RULES(unary.erf_op)
def _erf(x: Value) -> Value:
    if x.dtype is float32:
        return node("Erf", x)
    return where(abs(x) < 1, unary.erf_near_zero(x), 1 - _erfc_tails(x))


@RULES(unary.erfc_op)
def _erfc(x: Value) -> Value:
    return where(abs(x) < 0.5, 1 - _erf(x), _erfc_tails(x.cast(float64)).cast(x.dtype))


def _erfc_tails(x: Value) -> Value:
    size = node("Min", abs(x), 28)
    tail = unary.polynomial(unary.ERFC_TAIL, (size - 3) / (size + 3)) / size * exp(-size * size)
    return where(x < 0, 2 - tail, tail)


@RULES(unary.normal_probability)
def _normal_probability(x: Value) -> Value:
    if x.dtype is float64:
        return _erfc(x / -np.sqrt(2)) / 2
    t = 3 / (3 + abs(x))
    tail = unary.polynomial(unary.NORMAL_TAIL, t) * t * exp(-0.5 * x * x)
    return where(x > 0, 1 - tail, tail)


@RULES(arithmetic.divide_op)
def _divide(x: Value, y: Value) -> Value:
    return x / y if x.dtype.is_floating else x.cast(float64) / y.cast(float64)


@RULES(arithmetic.mod_op)
def _mod(x: Value, y: Value) -> Value:
    if x.dtype.is_integer:  # The processor traps on the lowest integer divided by -1.
        return x % where(y.equals(-1), 1, y)
    rest = node("Mod", x, y, fmod=1)  # It is exact, but has the sign of `x`.
    return where(node("Sign", rest) * y < 0, rest + y, rest)


@RULES(arithmetic.floor_divide_op)
def _floor_divide(x: Value, y: Value) -> Value:
    if x.dtype.is_floating:
        rest = node("Mod", x, y, fmod=1)
        is_past = (node("Sign", rest) * y < 0).cast(x.dtype)
        return where(y.equals(0), x / y, node("Round", (x - rest) / y) - is_past)
    quotient = where(y.equals(-1), -x, x / where(y.equals(-1), 1, y))
    return quotient - (((x < 0) ^ (y < 0)) & ~x.equals(quotient * y)).cast(x.dtype)


@RULES(arithmetic.pow_op)
def _power(x: Value, y: Value) -> Value:
    """Integers would pass through floats, so they are squared once for each bit of `y`."""
    if x.dtype.is_floating:
        return node("Pow", x, y)
    largest = y.dtype.max if y.array is None else y.array.max(initial=1)
    result = constant(1, x.dtype)
    for _ in range(int(largest).bit_length()):
        result, x, y = where(y % 2 > 0, result * x, result), x * x, y / 2
    return result


@RULES(logic.select)
def select(condition: Value, x: Value, y: Value) -> Value:
    return where(condition, x.widened(), y.widened())


@RULES(logic.where_op)
def _select_rows(condition: Value, x: Value, y: Value) -> Value:
    trailing = range(condition.rank, x.rank)
    return select(node("Unsqueeze", condition, trailing) if trailing else condition, x, y)


@RULES(normalize_by_statistics)
def _normalize(x: Value, *parameters: Value, epsilon: float) -> Value:
    gamma, beta, mean, variance = parameters
    return (x.cast(mean.dtype) - mean) * (gamma / node("Sqrt", variance + epsilon)) + beta


# Reductions


def _reduce(kind: str, x: Value, axes: Axes, keepdims: bool) -> Value:
    return x if axes == () else node(kind, x, *[axes] if axes else [], keepdims=int(keepdims))


@RULES(reductions.reduce_sum_op)
def _sum(x: Value, axes: Axes, keepdims: bool) -> Value:
    """A long sum drifts in float32. Integers pass through float64, which holds half an int64."""
    add_up = partial(_reduce, "ReduceSum", axes=axes, keepdims=keepdims)
    if x.dtype is not int64:
        return add_up(x.cast(float64 if x.dtype.is_floating else int64))
    high = x / 2**32
    return add_up(high) * 2**32 + add_up(x - high * 2**32)


@RULES(reductions.reduce_mean_op)
def _mean(x: Value, axes: Axes, keepdims: bool) -> Value:
    count = node("ReduceProd", x.sizes(*axes or ()), keepdims=0) if axes != () else constant(1)
    if x.dtype.is_floating:
        mean = _sum(x, axes, keepdims) / (count := count.cast(float64))
        if x.dtype is float64:  # Its sum may overflow.
            return where(node("IsInf", mean), _sum(x / count, axes, keepdims), mean)
        return mean
    x, count = x.cast(int64), node("Max", count, 1)  # The sum may not fit, but these parts do.
    wholes, rests = (_sum(part, axes, keepdims) for part in (_floor_divide(x, count), x % count))
    below = wholes + rests / count
    return below + ((below < 0) & (rests % count > 0)).cast(int64)


@RULES(reductions.reduce_prod_op)
def _product(x: Value, axes: Axes, keepdims: bool) -> Value:
    if x.dtype.is_floating:
        return _reduce("ReduceProd", x.cast(float64), axes, keepdims)
    axes = tuple(range(x.rank)) if axes is None else axes
    x = reduce(_multiply_along, axes, x)
    return x if keepdims or not axes else node("Squeeze", x, axes)


def _multiply_along(x: Value, axis: int) -> Value:
    """A loop, since `ReduceProd` would round integers."""
    ones = node("Expand", constant(1, x.dtype), _reduce("ReduceSum", x, (axis,), True).sizes())
    return repeat(
        lambda left, _: left > 0,
        lambda left, product: [left - 1, product * node("Gather", x, left - 1, axis=axis)],
        [x.sizes(axis), ones],
    )[1]


def _any(flags: Value, axes: Axes, keepdims: bool) -> Value:
    return _reduce("ReduceMax", flags.cast(int32), axes, keepdims) > 0


def _extreme(kind: str, x: Value, axes: Axes, keepdims: bool) -> Value:
    y = _reduce(kind, x, axes, keepdims)
    if x.dtype.is_floating:
        return where(_any(node("IsNaN", x), axes, keepdims), np.nan, y)
    dtype = current_step().output.dtype  # An empty axis gives an end of its range, not int32's.
    return node("Clip", y, dtype.min, dtype.max)


def _position(kind: str, x: Value, axis: int, dtype: DType) -> Value:
    """The first NaN wins."""
    best = node(kind, x, axis=axis, keepdims=0)
    if x.dtype.is_integer:
        return best
    first = node("ArgMax", (is_nan := node("IsNaN", x)).cast(int32), axis=axis, keepdims=0)
    return where(_any(is_nan, (axis,), False), first, best)


RULES[reductions.reduce_any_op] = _any
RULES[reductions.reduce_all_op] = lambda x, axes, keepdims: ~_any(~x, axes, keepdims)
RULES[reductions.reduce_max_op] = partial(_extreme, "ReduceMax")
RULES[reductions.reduce_min_op] = partial(_extreme, "ReduceMin")
RULES[reductions.arg_max_op] = partial(_position, "ArgMax")
RULES[reductions.arg_min_op] = partial(_position, "ArgMin")
RULES[sorting.take_along_op] = partial(node, "GatherElements", axis=-1)


@RULES(shapes.reshape_like)
def _reshaped(x: Value, like: Value) -> Value:
    return node("Reshape", x, like.sizes(), allowzero=1)


def _log_sum_exp(shifted: Value, axes: Axes, keepdims: bool) -> Value:
    tops = shifted.equals(0).cast(shifted.dtype)
    return _log1p(_sum(exp(shifted) - tops, axes, keepdims) + (_sum(tops, axes, keepdims) - 1))


@RULES(reductions.reduce_logsumexp_op)
def _logsumexp(x: Value, axes: Axes, keepdims: bool) -> Value:
    top = _reduce("ReduceMax", x, axes, True)
    top = where(abs(top) < np.inf, top, 0)
    total = _log_sum_exp(x - top, axes, keepdims)
    return total + _reshaped(top.cast(total.dtype), total)


@RULES(activations.log_softmax_op)
def _log_softmax(x: Value, axis: int) -> Value:
    shifted = x - _reduce("ReduceMax", x, (axis,), True)
    return shifted - _log_sum_exp(shifted, (axis,), True).cast(x.dtype)


@RULES(reductions.euclidean_norm_op)
def _norm(x: Value, axes: Axes, keepdims: bool) -> Value:
    """In units of the largest element, no square overflows, and not all of them underflow."""
    x = x.cast(float64)
    unit = node("Clip", _reduce("ReduceMax", abs(x), axes, True), 1e-300, 1e300)
    length = node("Sqrt", _sum(node("Pow", x / unit, 2), axes, keepdims))
    return length * _reshaped(unit, length)


@RULES(center)
def _center(x: Value, axes: Axes, twice: bool) -> Value:
    x -= _mean(x, axes, True).cast(x.dtype)
    return x - _mean(x, axes, True).cast(x.dtype)


@RULES(rms_norm)
def _rms_norm(x: Value, axes: Axes, epsilon: float) -> Value:
    largest = float(np.finfo(x.dtype.numpy).max)
    unit = node("Clip", _reduce("ReduceMax", abs(x), axes, True), epsilon**0.5, largest)
    x /= unit
    mean = _mean(x * x, axes, True).cast(x.dtype)
    return x / node("Sqrt", mean + node("Pow", epsilon**0.5 / unit, 2))


@RULES(reductions.cumsum_op)
def _cumsum(x: Value, axis: int, exclusive: bool, reverse: bool) -> Value:
    x = x.cast(float64) if x.dtype.is_floating else x
    return node("CumSum", x, constant(axis), exclusive=int(exclusive), reverse=int(reverse))


@RULES(sorting.top_k_op)
def _top_k(x: Value, k: Value) -> Value:
    return current_writer.get().add("TopK", [x, node("Reshape", k, [1])], [x.dtype, int64])[1]


# Products


@RULES(shapes.swap_axes_op)
def _transposed(x: Value, axes: tuple[int, int] = (-2, -1)) -> Value:
    order, (first, second) = list(range(x.rank)), axes
    order[first], order[second] = order[second], order[first]
    return node("Transpose", x, perm=order)


@RULES(matmul_op)
def _matmul(a: Value, b: Value, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    a, b = _transposed(a) if transpose_a else a, _transposed(b) if transpose_b else b
    return node("MatMul", a, b)


@RULES(einsum_op)
def _einsum(*operands: Value, terms: tuple[str, ...], result: str) -> Value:
    """An axis that takes part in no product is added up first, as carefully as in a sum."""
    letters, inputs, kept, sizes = "".join(terms) + result, [], [], dict[str, Value]()
    for x, term in zip(operands, terms, strict=True):
        lone = tuple(axis for axis, letter in enumerate(term) if letters.count(letter) == 1)
        inputs.append(_sum(x, lone, False).cast(x.dtype) if lone else x)
        kept.append("".join(letter for letter in term if letters.count(letter) > 1))
        sizes.update({letter: x.sizes(term.index(letter)) for letter in result if letter in term})
    shape = node("Concat", [], *[sizes[letter] for letter in result], axis=0)
    return choose(  # An empty input would crash onnxruntime.
        node("Min", *[node("Size", x) for x in inputs]) > 0,
        [x.dtype],
        lambda: [node("Einsum", *inputs, equation=f"{','.join(kept)}->{result}")],
        lambda: [node("Expand", constant(0, x.dtype), shape)],
    )[0]


def in_float32(x: Value) -> Value:
    if x.dtype is float64:
        raise NotImplementedError("onnxruntime cannot run it in float64; cast to float32")
    return x


_ALIKE_IN_FLOAT32 = {
    unary.tan_op: "Tan", unary.asin_op: "Asin", unary.acos_op: "Acos", unary.atan_op: "Atan",
    unary.sinh_op: "Sinh", unary.cosh_op: "Cosh", unary.asinh_op: "Asinh", unary.acosh_op: "Acosh",
    unary.atanh_op: "Atanh", matrix_determinant_op: "Det",
}  # fmt: skip
RULES(*_ALIKE_IN_FLOAT32)(lambda x: node(_ALIKE_IN_FLOAT32[current_step().op], in_float32(x)))
