"""What each op computes for one element of float32, or for one row. Kernels are made of these.

An op must give the same bits alone as in a group. Where IEEE arithmetic leaves only one answer,
NumPy's kernel does that. Any other op runs its formula when it is alone too, as a group of one.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigraph.backends.formulas.values import (
    BOOL,
    DOUBLE,
    FLOAT,
    FUNCTIONS,
    INTEGER,
    WIDTH,
    Literal,
    Reduction,
    Setting,
    Value,
    multiply_add,
    operation,
)
from minigraph.core import dtypes
from minigraph.core.tensor import registry
from minigraph.ops.arithmetic import SMALL_POWERS
from minigraph.ops.unary import ERF_INSIDE_TANH

# `exp`, `tanh` and `log` for float32, from additions, products and bits alone.
#
# A library's own cannot be called on a vector from within a loop. These can, and they give the same
# bits for an element whether it comes alone or among others. Each is within four ulp.

_LN2_HIGH = float(np.float32(math.log(2)))
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23  # Adding this pushes a float's fraction out, and its integer to the end.
_shift_left, _shift_right = operation("left", "i"), operation("right", "i")


def polynomial(coefficients: Sequence[float], x: Any) -> Any:
    """Horner's rule, from the highest power down."""
    result: Any = coefficients[0]
    for coefficient in coefficients[1:]:
        result = multiply_add(result, x, coefficient)
    return result


def _power_of_two(n: Any) -> Any:
    """Write the whole number `n`, from -126 to 127, into the exponent of a float."""
    return _shift_left((n + (_ROUNDER + 127)).bits_as(INTEGER), 23).bits_as(FLOAT)


def _split_exp(x: Any) -> tuple[Any, Any]:
    """Return `n` and a small `q`, for which `exp(x) = 2 ** n * (1 + q)`."""
    n = np.rint(x * (1 / math.log(2)))
    rest = multiply_add(n, -_LN2_LOW, multiply_add(n, -_LN2_HIGH, x))
    taylor = polynomial([1 / math.factorial(k) for k in range(7, 1, -1)], rest)
    return n, multiply_add(taylor, rest * rest, rest)


def _exp(x: Any) -> Any:
    n, q = _split_exp(np.clip(x, -104, 89))  # Beyond, it is 0 or infinite.
    half = np.floor(n * 0.5)  # Near those ends `2 ** n` is no float, but its root is.
    return (1 + q) * _power_of_two(half) * _power_of_two(n - half)


def expm1_to_20(x: Any) -> Any:
    """`exp(x) - 1`, with an `x` above 20 taken for 20."""
    n, q = _split_exp(np.clip(x, -20, 20))
    power = _power_of_two(n)
    return multiply_add(power, q, power - 1)


def _tanh(x: Any) -> Any:
    growth = expm1_to_20(2 * abs(x))
    return np.copysign(growth / (growth + 2), x)


def _log(x: Any) -> Any:
    """With `x = 2 ** n * m` and `s = (m - 1) / (m + 1)`, `log(m) = 2 (s + s**3 / 3 + ...)`."""
    is_tiny, root_of_half = x < 2.0**-126, int(np.float32(0.5**0.5).view(np.int32))
    bits = np.where(is_tiny, x * 2.0**23, x).bits_as(INTEGER)
    bits += (127 << 23) - root_of_half  # So `m` lies between the roots of 1/2 and 2.
    n = _shift_right(bits, 23).to(FLOAT) - np.where(is_tiny, 150, 127)
    f = ((bits & (1 << 23) - 1) + root_of_half).bits_as(FLOAT) - 1
    s = f / (2 + f)
    rest = s * s * polynomial([2 / k for k in (11, 9, 7, 5, 3)], s * s)
    y = multiply_add(n, _LN2_HIGH, multiply_add(n, _LN2_LOW, multiply_add(s, rest - f, f)))
    return np.where(x > 0, np.where(x < np.inf, y, x), np.where(x == 0, -np.inf, np.nan))


FUNCTIONS.update({np.exp: _exp, np.tanh: _tanh, np.log: _log})


# What each op computes for one element of float32, or for one row. Kernels are made of these.

Formula = Callable[..., Any]  # It takes a `Value` for each input, and the op's attributes.


def row_sum(x: Value) -> Value:
    """In float64, so that it neither drifts nor overflows on the way."""
    return Reduction(x.to(DOUBLE), np.add, 0)


def _sum(x: Value, *_: Any, **__: Any) -> Any:
    return row_sum(x).to(FLOAT)


def _mean(x: Value, **_: Any) -> Value:
    return (row_sum(x) / WIDTH).to(FLOAT)


def _maximum(x: Value, **_: Any) -> Value:
    return Reduction(x, np.maximum, -np.inf)


def _softmax(x: Any, axis: int) -> Any:
    powers = np.exp(x - _maximum(x))
    return powers / _sum(powers)


def _log_softmax(x: Any, axis: int) -> Any:
    shifted = x - _maximum(x)
    return shifted - np.log(_sum(np.exp(shifted)))


def _erf(x: Any) -> Any:
    x = np.clip(x, -4, 4)
    return np.tanh(x + x * polynomial(ERF_INSIDE_TANH, x * x))


def _zero_where(is_zero: Any, result: Any) -> Any:
    return np.where(is_zero & np.isnan(result), 0, result)


def _spread(x: Any, like: Any, axes: Any, keepdims: bool, mean: bool = False) -> Any:
    sizes = like.shape if axes is None else [like.shape[axis] for axis in axes]
    return x / Setting(FLOAT, math.prod(sizes)) if mean else x


def _power(x: Any, y: Any) -> Any:
    if not (isinstance(y, Literal) and float(y.value) in (1, *SMALL_POWERS)):
        raise TypeError("a formula's exponent must be a Python number from 1 to 4")
    return functools.reduce(np.multiply, [x] * int(y.value))


FUNCTIONS[np.power] = _power
_KERNEL_SERVES = """
    Add BiasAdd Accumulate Subtract Multiply Negative Abs Sign Square Sqrt Rsqrt Reciprocal Floor
    Ceil Equal NotEqual Less LessEqual Greater GreaterEqual LogicalAnd LogicalOr LogicalXor
    LogicalNot IsNan IsInf IsFinite
"""
LIKE_NUMPY: dict[str, Formula] = {
    name: registry[name].kernel for name in _KERNEL_SERVES.split()
} | {
    "Select": np.where,
    "Divide": np.divide,
    "Pow": np.power,
    "Round": np.rint,
    "ZeroOrProduct": lambda x, y: _zero_where(x == 0, x * y),
    "ZeroOrQuotient": lambda x, y: _zero_where(x == 0, x / y),
    "ZerosOrProduct": lambda x, y: _zero_where((x == 0) | (y == 0), x * y),
    "DropoutScale": lambda mask, keep: np.where(mask, 1, 0) * (1 / keep),
    "Cast": lambda x, dtype: np.where(x, 1, 0) if x.dtype == BOOL else x != 0,
    "BroadcastLike": lambda x, like: x,
    "Spread": _spread,
}
OUR_OWN: dict[str, Formula] = {
    "Exp": np.exp,
    "Log": np.log,
    "Tanh": np.tanh,
    "Erf": _erf,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Elu": lambda x: np.where(x < 0, expm1_to_20(x), x),
    "Maximum": np.maximum,  # Of 0.0 and -0.0, NumPy may give either.
    "Minimum": np.minimum,
    "Relu": lambda x: np.where(x <= 0, 0, x),
    "Relu6": lambda x: np.clip(x, 0, 6),
    "ReluGradient": lambda grad, y: np.where(y > 0, grad, 0),
    "ReduceSum": _sum,
    "SumLike": _sum,
    "ReduceMean": _mean,
    "ReduceMax": _maximum,
    "Softmax": _softmax,
    "LogSoftmax": _log_softmax,
}
KINDS = dtypes.float32, dtypes.bool
