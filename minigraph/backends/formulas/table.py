"""What each op computes for one element of float32, or for one row. Kernels are made of these.

An op must give the same bits alone as in a group. Where IEEE arithmetic leaves only one answer,
NumPy's kernel does that. Any other op runs its formula when it is alone too, as a group of one.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from minigraph.backends.formulas.functions import expm1_to_20, polynomial
from minigraph.backends.formulas.values import (
    BOOL,
    DOUBLE,
    FLOAT,
    FUNCTIONS,
    WIDTH,
    Literal,
    Reduction,
    Setting,
    Value,
)
from minigraph.core import dtypes
from minigraph.core.tensor import registry
from minigraph.ops.arithmetic import SMALL_POWERS
from minigraph.ops.special import ERF_INSIDE_TANH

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
