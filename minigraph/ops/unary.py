"""Functions of one number, applied to each element.

Each gradient is the incoming one times a slope. It is zero where the incoming one is, even if the
slope is infinite: `zero_or_product` in `logic.py` says why.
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
from minigraph.ops.logic import not_equal, select, zero_or_product, zero_or_quotient
from minigraph.ops.rules import like_input
from minigraph.ops.summation import widen

negative_op = universal_op(np.negative, like_input, NUMBER)


@negative_op.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return -grad


def negative(x: TensorLike, name: str | None = None) -> Tensor:
    """Return `-x`."""
    return negative_op(x, name=name)


abs_op = universal_op(np.abs, like_input, NUMBER, name="Abs")


@abs_op.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return zero_or_product(grad, sign(call.input))


def abs_(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the absolute value. Its slope at zero is zero."""
    return abs_op(x, name=name)


sign_op = universal_op(np.sign, like_input, NUMBER)


@sign_op.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return zeros_like(grad)


def sign(x: TensorLike, name: str | None = None) -> Tensor:
    """Return -1, 0 or 1."""
    return sign_op(x, name=name)


square_op = universal_op(np.square, like_input, NUMBER)


@square_op.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return zero_or_product(grad, 2 * call.input)


def square(x: TensorLike, name: str | None = None) -> Tensor:
    """Return `x * x`."""
    return square_op(x, name=name)


sqrt_op = universal_op(np.sqrt, like_input, FLOAT)


@sqrt_op.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return zero_or_quotient(0.5 * grad, call.output)


@deferrable
def sqrt(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the square root."""
    return sqrt_op(x, name=name)


@define_op(like_input, FLOAT, name="Rsqrt", elementwise=True)
def rsqrt_op(x: Array) -> Array:
    return np.reciprocal(np.sqrt(x))


@rsqrt_op.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return zero_or_quotient(zero_or_product(-0.5 * grad, call.output), call.input)


@deferrable
def rsqrt(x: TensorLike, name: str | None = None) -> Tensor:
    """Return `1 / sqrt(x)`."""
    return rsqrt_op(x, name=name)


reciprocal_op = universal_op(np.reciprocal, like_input, FLOAT)


@reciprocal_op.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return zero_or_quotient(zero_or_product(-grad, call.output), call.input)


def reciprocal(x: TensorLike, name: str | None = None) -> Tensor:
    """Return `1 / x`."""
    return reciprocal_op(x, name=name)


exp_op = universal_op(np.exp, like_input, FLOAT)


@exp_op.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return zero_or_product(grad, call.output)


@deferrable
def exp(x: TensorLike, name: str | None = None) -> Tensor:
    """Return `e ** x`."""
    return exp_op(x, name=name)


expm1_op = universal_op(np.expm1, like_input, FLOAT)


@expm1_op.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return zero_or_product(grad, exp(call.input))


def expm1(x: TensorLike, name: str | None = None) -> Tensor:
    """Return `exp(x) - 1`, accurately for small `x`."""
    return expm1_op(x, name=name)


log_op = universal_op(np.log, like_input, FLOAT)


@log_op.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return zero_or_quotient(grad, call.input)


@deferrable
def log(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the natural logarithm."""
    return log_op(x, name=name)


log1p_op = universal_op(np.log1p, like_input, FLOAT, name="Log1p")


@log1p_op.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return zero_or_quotient(grad, 1 + call.input)


def log1p(x: TensorLike, name: str | None = None) -> Tensor:
    """Return `log(1 + x)`, accurately for small `x`."""
    return log1p_op(x, name=name)


sin_op = universal_op(np.sin, like_input, FLOAT)


@sin_op.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return zero_or_product(grad, cos(call.input))


def sin(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the sine."""
    return sin_op(x, name=name)


cos_op = universal_op(np.cos, like_input, FLOAT)


@cos_op.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return zero_or_product(-grad, sin(call.input))


@deferrable
def cos(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the cosine."""
    return cos_op(x, name=name)


tan_op = universal_op(np.tan, like_input, FLOAT)


@tan_op.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return zero_or_product(grad, 1 + square(call.output))


def tan(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the tangent."""
    return tan_op(x, name=name)


tanh_op = universal_op(np.tanh, like_input, FLOAT)


@tanh_op.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return zero_or_product(grad, tanh_slope(call.input))


def tanh(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the hyperbolic tangent."""
    return tanh_op(x, name=name)


@define_op(like_input, FLOAT, elementwise=True)
def tanh_slope(x: Array) -> Array:
    """`1 / cosh(x) ** 2`. As `1 - tanh(x) ** 2` it would be zero wherever tanh rounds to one."""
    slope = np.cosh(widen(x))
    slope *= slope
    return np.divide(1, slope, slope if x.ndim else None).astype(x.dtype, copy=False)


@tanh_slope.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return zero_or_product(grad, -2 * tanh(call.input) * call.output)


@define_op(like_input, FLOAT, name="Sigmoid", elementwise=True)
def sigmoid_op(x: Array) -> Array:
    return np.reciprocal(1 + np.exp(-widen(x))).astype(x.dtype, copy=False)


@sigmoid_op.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    """The sigmoid is `(1 + tanh(x / 2)) / 2`."""
    return zero_or_product(grad, 0.25 * tanh_slope(0.5 * call.input))


def sigmoid(x: TensorLike, name: str | None = None) -> Tensor:
    """Return `1 / (1 + exp(-x))`."""
    return sigmoid_op(x, name=name)


floor_op = universal_op(np.floor, like_input, FLOAT, differentiable=False)


def floor(x: TensorLike, name: str | None = None) -> Tensor:
    """Round down. No gradient passes."""
    return floor_op(x, name=name)


ceil_op = universal_op(np.ceil, like_input, FLOAT, differentiable=False)


def ceil(x: TensorLike, name: str | None = None) -> Tensor:
    """Round up. No gradient passes."""
    return ceil_op(x, name=name)


@define_op(like_input, NUMBER, name="Round", differentiable=False, elementwise=True)
def round_op(x: Array) -> Array:
    return np.round(x)


def round_(x: TensorLike, name: str | None = None) -> Tensor:
    """Round to the nearest whole number, and halves to the even one. No gradient passes."""
    return round_op(x, name=name)


# The error function, which NumPy lacks. The kernels compute it from fitted polynomials.

# The coefficients, from the highest power down. `tests/ops/fit_erf.py` derives them.
ERF_INSIDE_TANH = (
    5.4391247e-09, 2.7062374e-08, -4.78906e-06, 8.456881e-05, -0.00061477104, -0.00019536249,
    0.1027699, 0.12837924,
)  # fmt: skip
ERF_NEAR_ZERO = (
    -7.8021077909634e-10, 1.372349891503535e-08, -1.620930496974209e-07, 1.6447535810086315e-06,
    -1.4924746259223055e-05, 0.00012055295411795226, -0.0008548325993106596, 0.005223977607504776,
    -0.02686617064328796, 0.11283791670945346, -0.3761263890318355, 0.12837916709551256,
)  # fmt: skip
ERFC_TAIL = (
    -7.621947282630427e-09, 1.404027818461081e-08, 5.641263189425628e-08, -8.182063950651228e-08,
    -3.303482984907416e-07, 2.878091009490761e-07, 1.8885428853580584e-06, -9.88824604940099e-07,
    -1.1112517033596925e-05, 6.46298681473131e-06, 6.898050421138451e-05, -8.460804058411006e-05,
    -0.00041254387945078745, 0.0012428761393885892, 0.0009108226977664455, -0.01401982562481782,
    0.046350263330830775, -0.0954697503066755, 0.13988054760178112, -0.14658304803289035,
    0.09530622695922794, 0.5370034535441699,
)  # fmt: skip
NORMAL_TAIL = (
    -0.022141648, 0.1266536, -0.26539657, 0.21247619, -0.049087588, 0.11818122, 0.11283673,
    0.13352023, 0.13295786,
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
    return x + x * _polynomial(ERF_NEAR_ZERO, x * x)


def _erfc_tail(x: Array) -> Array:
    """erfc from 0.5 on. It falls like `exp(-x * x) / x`, and the polynomial is what remains."""
    x = np.minimum(x, 28)  # From there on, it rounds to 0.
    high = x.astype(np.float32).astype(x.dtype)  # Its square is exact: `exp` magnifies any error.
    bell = np.exp(-high * high) * np.exp((high - x) * (high + x))
    return _polynomial(ERFC_TAIL, (x - 3) / (x + 3)) / x * bell


def _erf_double(x: Array) -> Array:
    return np.where(abs(x) < 1, _erf_near_zero(x), np.copysign(1 - _erfc_tail(abs(x)), x))


def _erfc_double(x: Array) -> Array:
    x = x.astype(np.float64)
    tail = _erfc_tail(abs(x))
    return np.where(abs(x) < 0.5, 1 - _erf_near_zero(x), np.where(x < 0, 2 - tail, tail))


def normal_tail(x: Array) -> Array:
    """The chance that a normal draw is above `abs(x)`, to the digits of float32."""
    t = 3 / (3 + abs(x))
    return _polynomial(NORMAL_TAIL, t) * t * np.exp(-0.5 * x * x)


def _in_blocks(function: Callable[[Array], Array], x: Array) -> Array:
    result = buffers.like(x)
    source, target = x.reshape(-1), result.reshape(-1)
    for start in range(0, x.size, _BLOCK):
        target[start : start + _BLOCK] = function(source[start : start + _BLOCK])
    return result


def _erf_slope(x: Tensor) -> Tensor:
    return 2 / math.sqrt(math.pi) * exp(-square(x))


@define_op(like_input, FLOAT, name="Erf", elementwise=True)
def erf_op(x: Array) -> Array:
    return _in_blocks(_erf_double if x.dtype == np.float64 else _erf_single, x)


@erf_op.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return zero_or_product(grad, _erf_slope(call.input))


def erf(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the error function: `2 / sqrt(pi)` times the integral of `exp(-t * t)` from 0 to x."""
    return erf_op(x, name=name)


@define_op(like_input, FLOAT, name="Erfc", elementwise=True)
def erfc_op(x: Array) -> Array:
    return _in_blocks(_erfc_double, x)


@erfc_op.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return zero_or_product(-grad, _erf_slope(call.input))


def erfc(x: TensorLike, name: str | None = None) -> Tensor:
    """Return `1 - erf(x)`, accurately for large `x`."""
    return erfc_op(x, name=name)


@define_op(like_input, FLOAT, elementwise=True)
def normal_probability(x: Array) -> Array:
    """The chance that a normal draw is below `x`. `(1 + erf(x / sqrt(2))) / 2` has no left tail."""
    if x.dtype == np.float32:
        return _in_blocks(lambda x: abs((x > 0) - normal_tail(x)), x)
    return _in_blocks(lambda x: _erfc_double(widen(x) / -math.sqrt(2)) / 2, x)


@normal_probability.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    """Far out the result is zero, even for GELU's `grad`, which grows with `x` to infinity."""
    density = (2 * math.pi) ** -0.5 * exp(-0.5 * square(call.input))
    return zero_or_product(select(not_equal(density, 0), grad, 0), density)
