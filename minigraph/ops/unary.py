"""Functions of one number, applied to each element.

Each gradient is the incoming one times a slope, and is zero where the incoming one is.
"""

import math
from collections.abc import Callable

import numpy as np

from minigraph.core.op import Call, define_op
from minigraph.core.spec import FLOAT, NUMBER, Array
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops import buffers
from minigraph.ops.buffers import universal_op
from minigraph.ops.constants import zeros_like
from minigraph.ops.deferred import deferrable
from minigraph.ops.logic import zero_or_product, zero_or_quotient
from minigraph.ops.rules import like_input
from minigraph.ops.summation import widen

negative_op = universal_op(np.negative, like_input, NUMBER)


@negative_op.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return -grad


def negative(x: TensorLike, name: str | None = None) -> Tensor:
    """Return `-x`."""
    return negative_op(x, name=name)


_abs = universal_op(np.abs, like_input, NUMBER, name="Abs")


@_abs.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return zero_or_product(grad, sign(call.input))


def abs_(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the absolute value. Its slope at zero is zero."""
    return _abs(x, name=name)


_sign = universal_op(np.sign, like_input, NUMBER)


@_sign.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return zeros_like(grad)


def sign(x: TensorLike, name: str | None = None) -> Tensor:
    """Return -1, 0 or 1."""
    return _sign(x, name=name)


_square = universal_op(np.square, like_input, NUMBER)


@_square.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return zero_or_product(grad, 2 * call.input)


def square(x: TensorLike, name: str | None = None) -> Tensor:
    """Return `x * x`."""
    return _square(x, name=name)


_sqrt = universal_op(np.sqrt, like_input, FLOAT)


@_sqrt.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return zero_or_quotient(0.5 * grad, call.output)


@deferrable
def sqrt(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the square root."""
    return _sqrt(x, name=name)


@define_op(like_input, FLOAT, elementwise=True)
def _rsqrt(x: Array) -> Array:
    return np.reciprocal(np.sqrt(x))


@_rsqrt.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return zero_or_quotient(zero_or_product(-0.5 * grad, call.output), call.input)


@deferrable
def rsqrt(x: TensorLike, name: str | None = None) -> Tensor:
    """Return `1 / sqrt(x)`."""
    return _rsqrt(x, name=name)


_reciprocal = universal_op(np.reciprocal, like_input, FLOAT)


@_reciprocal.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return zero_or_quotient(zero_or_product(-grad, call.output), call.input)


def reciprocal(x: TensorLike, name: str | None = None) -> Tensor:
    """Return `1 / x`."""
    return _reciprocal(x, name=name)


_exp = universal_op(np.exp, like_input, FLOAT)


@_exp.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return zero_or_product(grad, call.output)


@deferrable
def exp(x: TensorLike, name: str | None = None) -> Tensor:
    """Return `e ** x`."""
    return _exp(x, name=name)


_expm1 = universal_op(np.expm1, like_input, FLOAT)


@_expm1.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return zero_or_product(grad, exp(call.input))


def expm1(x: TensorLike, name: str | None = None) -> Tensor:
    """Return `exp(x) - 1`, accurately for small `x`."""
    return _expm1(x, name=name)


_log = universal_op(np.log, like_input, FLOAT)


@_log.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return zero_or_quotient(grad, call.input)


@deferrable
def log(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the natural logarithm."""
    return _log(x, name=name)


_log1p = universal_op(np.log1p, like_input, FLOAT, name="Log1p")


@_log1p.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return zero_or_quotient(grad, 1 + call.input)


def log1p(x: TensorLike, name: str | None = None) -> Tensor:
    """Return `log(1 + x)`, accurately for small `x`."""
    return _log1p(x, name=name)


_sin = universal_op(np.sin, like_input, FLOAT)


@_sin.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return zero_or_product(grad, cos(call.input))


def sin(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the sine."""
    return _sin(x, name=name)


_cos = universal_op(np.cos, like_input, FLOAT)


@_cos.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return zero_or_product(-grad, sin(call.input))


@deferrable
def cos(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the cosine."""
    return _cos(x, name=name)


_tan = universal_op(np.tan, like_input, FLOAT)


@_tan.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return zero_or_product(grad, 1 + square(call.output))


def tan(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the tangent."""
    return _tan(x, name=name)


_tanh = universal_op(np.tanh, like_input, FLOAT)


@_tanh.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return zero_or_product(grad, 1 - square(call.output))


def tanh(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the hyperbolic tangent."""
    return _tanh(x, name=name)


@define_op(like_input, FLOAT, elementwise=True)
def _sigmoid(x: Array) -> Array:
    return np.reciprocal(1 + np.exp(-widen(x))).astype(x.dtype, copy=False)


@_sigmoid.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return zero_or_product(grad, call.output * (1 - call.output))


def sigmoid(x: TensorLike, name: str | None = None) -> Tensor:
    """Return `1 / (1 + exp(-x))`."""
    return _sigmoid(x, name=name)


_floor = universal_op(np.floor, like_input, FLOAT, differentiable=False)


def floor(x: TensorLike, name: str | None = None) -> Tensor:
    """Round down. No gradient passes."""
    return _floor(x, name=name)


_ceil = universal_op(np.ceil, like_input, FLOAT, differentiable=False)


def ceil(x: TensorLike, name: str | None = None) -> Tensor:
    """Round up. No gradient passes."""
    return _ceil(x, name=name)


@define_op(like_input, NUMBER, differentiable=False, elementwise=True)
def _round(x: Array) -> Array:
    return np.round(x)


def round_(x: TensorLike, name: str | None = None) -> Tensor:
    """Round to the nearest whole number, and halves to the even one. No gradient passes."""
    return _round(x, name=name)


# The error function, which NumPy lacks. The kernels compute it from fitted polynomials.

# The coefficients, from the highest power down. `tests/ops/fit_erf.py` derives them.
ERF_INSIDE_TANH = (
    5.4391247e-09, 2.7062374e-08, -4.78906e-06, 8.456881e-05, -0.00061477104, -0.00019536249,
    0.1027699, 0.12837924,
)  # fmt: skip
_NEAR_ZERO = (
    -7.8021077909634e-10, 1.372349891503535e-08, -1.620930496974209e-07, 1.6447535810086315e-06,
    -1.4924746259223055e-05, 0.00012055295411795226, -0.0008548325993106596, 0.005223977607504776,
    -0.02686617064328796, 0.11283791670945346, -0.3761263890318355, 0.12837916709551256,
)  # fmt: skip
_TAIL = (
    -7.621947282630427e-09, 1.404027818461081e-08, 5.641263189425628e-08, -8.182063950651228e-08,
    -3.303482984907416e-07, 2.878091009490761e-07, 1.8885428853580584e-06, -9.88824604940099e-07,
    -1.1112517033596925e-05, 6.46298681473131e-06, 6.898050421138451e-05, -8.460804058411006e-05,
    -0.00041254387945078745, 0.0012428761393885892, 0.0009108226977664455, -0.01401982562481782,
    0.046350263330830775, -0.0954697503066755, 0.13988054760178112, -0.14658304803289035,
    0.09530622695922794, 0.5370034535441699,
)  # fmt: skip

_BLOCK = 1 << 15  # Elements. A polynomial passes over them many times, so they must stay cached.


def _polynomial(coefficients: tuple[float, ...], x: Array) -> Array:
    """Horner's rule, in place."""
    result = coefficients[0] * x
    for coefficient in coefficients[1:-1]:
        result += coefficient
        result *= x
    return result + coefficients[-1]


def _erf_single(x: Array) -> Array:
    """erf is shaped like tanh, and for float32 a short polynomial makes up the difference."""
    x = widen(x).clip(-4, 4)  # From there on, it rounds to 1.
    return np.tanh(x + x * _polynomial(ERF_INSIDE_TANH, x * x))


def _erf_near_zero(x: Array) -> Array:
    """erf from -1 to 1."""
    return x + x * _polynomial(_NEAR_ZERO, x * x)


def _erfc_tail(x: Array) -> Array:
    """erfc from 0.5 on. It falls like `exp(-x * x) / x`, and the polynomial is what remains."""
    x = np.minimum(x, 28)  # From there on, it rounds to 0.
    high = x.astype(np.float32).astype(x.dtype)  # Its square is exact: `exp` magnifies any error.
    bell = np.exp(-high * high) * np.exp((high - x) * (high + x))
    return _polynomial(_TAIL, (x - 3) / (x + 3)) / x * bell


def _erf_double(x: Array) -> Array:
    return np.where(abs(x) < 1, _erf_near_zero(x), np.copysign(1 - _erfc_tail(abs(x)), x))


def _erfc_double(x: Array) -> Array:
    x = x.astype(np.float64)
    tail = _erfc_tail(abs(x))
    return np.where(abs(x) < 0.5, 1 - _erf_near_zero(x), np.where(x < 0, 2 - tail, tail))


def _in_blocks(function: Callable[[Array], Array], x: Array) -> Array:
    result = buffers.like(x)
    source, target = x.reshape(-1), result.reshape(-1)
    for start in range(0, x.size, _BLOCK):
        target[start : start + _BLOCK] = function(source[start : start + _BLOCK])
    return result


@define_op(like_input, FLOAT, elementwise=True)
def _erf(x: Array) -> Array:
    return _in_blocks(_erf_double if x.dtype == np.float64 else _erf_single, x)


@_erf.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return zero_or_product(grad, _slope(call.input))


def _slope(x: Tensor) -> Tensor:
    return 2 / math.sqrt(math.pi) * exp(-square(x))


def erf(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the error function: `2 / sqrt(pi)` times the integral of `exp(-t * t)` from 0 to x."""
    return _erf(x, name=name)


@define_op(like_input, FLOAT, elementwise=True)
def _erfc(x: Array) -> Array:
    return _in_blocks(_erfc_double, x)


@_erfc.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return zero_or_product(-grad, _slope(call.input))


def erfc(x: TensorLike, name: str | None = None) -> Tensor:
    """Return `1 - erf(x)`, accurately for large `x`."""
    return _erfc(x, name=name)
