"""Functions of one number, applied to each element.

Each gradient is the incoming one times a slope. It is zero where the incoming one is, even if the
slope is infinite: `zero_or_product` in `logic.py` says why.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from minigraph.core.op import Call, Kernel, Op, define_op
from minigraph.core.spec import FLOAT, NUMBER, Array, Kind
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops import buffers
from minigraph.ops.buffers import universal_op
from minigraph.ops.constants import zeros_like
from minigraph.ops.deferred import deferrable
from minigraph.ops.logic import not_equal, select, zero_or_product, zero_or_quotient
from minigraph.ops.rules import Unary, like_input, unary
from minigraph.ops.summation import widen

# An op has a kernel, a gradient, and a public function.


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


# Most of the others differ only in NumPy's function and in the slope. So they form a table.

Formula = Callable[[Tensor, Tensor], Tensor]  # Of the input `x` and the output `y`.


def sloped(op: Op, times: Formula | None = None, over: Formula | None = None) -> Op:
    """Give an op the gradient `grad * times(x, y) / over(x, y)`."""

    @op.gradient
    def _(call: Call, grad: Tensor) -> Tensor:
        x, y = call.input, call.output
        grad = zero_or_product(grad, times(x, y)) if times else grad
        return zero_or_quotient(grad, over(x, y)) if over else grad

    return op


def _numpy(kernel: Kernel, name: str = "", takes: Kind = FLOAT, **slope: Formula) -> Op:
    return sloped(universal_op(kernel, like_input, takes, name=name), **slope)


# Signs and rounding

negative_op = universal_op(np.negative, like_input, NUMBER)
negative_op.gradient(lambda call, grad: -grad)
negative = unary(negative_op, "negative", "Return `-x`.")

sign_op = universal_op(np.sign, like_input, NUMBER)
sign_op.gradient(lambda call, grad: zeros_like(grad))
sign = unary(sign_op, "sign", "Return -1, 0 or 1.")

abs_op = _numpy(np.abs, "Abs", NUMBER, times=lambda x, y: sign(x))
abs_ = unary(abs_op, "abs_", "Return the absolute value. Its slope at zero is zero.")

floor_op = universal_op(np.floor, like_input, FLOAT, differentiable=False)
floor = unary(floor_op, "floor", "Round down. No gradient passes.")

ceil_op = universal_op(np.ceil, like_input, FLOAT, differentiable=False)
ceil = unary(ceil_op, "ceil", "Round up. No gradient passes.")

round_op = universal_op(np.round, like_input, NUMBER, differentiable=False)
round_ = unary(round_op, "round_", "Round to the nearest, and halves to even. No gradient passes.")


# Powers and logarithms


@define_op(like_input, FLOAT, name="Rsqrt", elementwise=True)
def rsqrt_op(x: Array) -> Array:
    return np.reciprocal(np.sqrt(x))


sloped(rsqrt_op, times=lambda x, y: -0.5 * y, over=lambda x, y: x)
rsqrt = deferrable(unary(rsqrt_op, "rsqrt", "Return `1 / sqrt(x)`."))

sqrt_op = _numpy(np.sqrt, over=lambda x, y: 2 * y)
sqrt = deferrable(unary(sqrt_op, "sqrt", "Return the square root."))

square_op = _numpy(np.square, takes=NUMBER, times=lambda x, y: 2 * x)
square = unary(square_op, "square", "Return `x * x`.")

reciprocal_op = _numpy(np.reciprocal, times=lambda x, y: -y, over=lambda x, y: x)
reciprocal = unary(reciprocal_op, "reciprocal", "Return `1 / x`.")

exp_op = _numpy(np.exp, times=lambda x, y: y)
exp = deferrable(unary(exp_op, "exp", "Return `e ** x`."))

expm1_op = _numpy(np.expm1, times=lambda x, y: exp(x))
expm1 = unary(expm1_op, "expm1", "Return `exp(x) - 1`, accurately for small `x`.")

log_op = _numpy(np.log, over=lambda x, y: x)
log = deferrable(unary(log_op, "log", "Return the natural logarithm."))

log1p_op = _numpy(np.log1p, "Log1p", over=lambda x, y: 1 + x)
log1p = unary(log1p_op, "log1p", "Return `log(1 + x)`, accurately for small `x`.")

# Functions of angles, and their inverses

sin_op = _numpy(np.sin, times=lambda x, y: cos(x))
sin = unary(sin_op, "sin", "Return the sine.")

cos_op = _numpy(np.cos, times=lambda x, y: -sin(x))
cos: Unary = deferrable(unary(cos_op, "cos", "Return the cosine."))

tan_op = _numpy(np.tan, times=lambda x, y: 1 + square(y))
tan = unary(tan_op, "tan", "Return the tangent.")

asin_op = _numpy(np.arcsin, "Asin", over=lambda x, y: sqrt(1 - square(x)))
asin = unary(asin_op, "asin", "Return the angle from -pi / 2 to pi / 2 whose sine is `x`.")

acos_op = _numpy(np.arccos, "Acos", over=lambda x, y: -sqrt(1 - square(x)))
acos = unary(acos_op, "acos", "Return the angle from 0 to pi whose cosine is `x`.")

atan_op = _numpy(np.arctan, "Atan", over=lambda x, y: 1 + square(x))
atan = unary(atan_op, "atan", "Return the angle from -pi / 2 to pi / 2 whose tangent is `x`.")

# Hyperbolic functions, and their inverses


@define_op(like_input, FLOAT, elementwise=True)
def tanh_slope(x: Array) -> Array:
    """`1 / cosh(x) ** 2`. As `1 - tanh(x) ** 2` it would be zero wherever tanh rounds to one."""
    slope = np.cosh(widen(x))
    slope *= slope
    return np.divide(1, slope, slope if x.ndim else None).astype(x.dtype, copy=False)


sloped(tanh_slope, times=lambda x, y: -2 * tanh(x) * y)


def _hypotenuse(x: Tensor) -> Tensor:
    """`sqrt(1 + x * x)`. Long before the square overflows, that rounds to `abs(x)`."""
    root = sqrt(1 + square(x))
    return select(root < math.inf, root, abs(x))


sinh_op = _numpy(np.sinh, times=lambda x, y: cosh(x))
sinh = unary(sinh_op, "sinh", "Return the hyperbolic sine, `(exp(x) - exp(-x)) / 2`.")

cosh_op = _numpy(np.cosh, times=lambda x, y: sinh(x))
cosh: Unary = unary(cosh_op, "cosh", "Return the hyperbolic cosine, `(exp(x) + exp(-x)) / 2`.")

tanh_op = _numpy(np.tanh, times=lambda x, y: tanh_slope(x))
tanh: Unary = unary(tanh_op, "tanh", "Return the hyperbolic tangent.")

asinh_op = _numpy(np.arcsinh, "Asinh", over=lambda x, y: _hypotenuse(x))
asinh = unary(asinh_op, "asinh", "Undo `sinh`.")

acosh_op = _numpy(np.arccosh, "Acosh", over=lambda x, y: sqrt(x - 1) * sqrt(x + 1))
acosh = unary(acosh_op, "acosh", "Undo `cosh`, for `x` of at least 1.")

atanh_op = _numpy(np.arctanh, "Atanh", over=lambda x, y: 1 - square(x))
atanh = unary(atanh_op, "atanh", "Undo `tanh`, for `x` from -1 to 1.")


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


def polynomial(coefficients: tuple[float, ...], x: Any) -> Any:
    """Horner's rule, in place. It serves arrays and the exporter's values alike."""
    result = coefficients[0] * x
    for coefficient in coefficients[1:-1]:
        result += coefficient
        result *= x
    return result + coefficients[-1]


def erf_near_zero(x: Any) -> Any:
    """erf from -1 to 1."""
    return x + x * polynomial(ERF_NEAR_ZERO, x * x)


def _erfc_tail(x: Array) -> Array:
    """erfc from 0.5 on. It falls like `exp(-x * x) / x`, and the polynomial is what remains."""
    x = np.minimum(x, 28)  # From there on, it rounds to 0.
    high = x.astype(np.float32).astype(x.dtype)  # Its square is exact: `exp` magnifies any error.
    bell = np.exp(-high * high) * np.exp((high - x) * (high + x))
    return polynomial(ERFC_TAIL, (x - 3) / (x + 3)) / x * bell


def normal_tail(x: Array) -> Array:
    """The chance that a normal draw is above `abs(x)`, to the digits of float32."""
    t = 3 / (3 + abs(x))
    return polynomial(NORMAL_TAIL, t) * t * np.exp(-0.5 * x * x)


def _in_blocks(formula: Kernel) -> Kernel:
    """Make a kernel that applies `formula` block by block, and rounds to the input's dtype."""

    @functools.wraps(formula)
    def kernel(x: Array, **attributes: int) -> Array:
        result = buffers.like(x)
        source, target = x.reshape(-1), result.reshape(-1)
        for start in range(0, x.size, _BLOCK):
            target[start : start + _BLOCK] = formula(source[start : start + _BLOCK], **attributes)
        return result

    return kernel


@define_op(like_input, FLOAT, name="Erf", elementwise=True)
@_in_blocks
def erf_op(x: Array) -> Array:
    """erf is shaped like tanh, and for float32 a short polynomial makes up the difference."""
    if x.dtype == np.float64:
        return np.where(abs(x) < 1, erf_near_zero(x), np.copysign(1 - _erfc_tail(abs(x)), x))
    x = widen(x).clip(-4, 4)  # From there on, it rounds to 1.
    return np.tanh(x + x * polynomial(ERF_INSIDE_TANH, x * x))


@define_op(like_input, FLOAT, name="Erfc", elementwise=True)
@_in_blocks
def erfc_op(x: Array) -> Array:
    x = x.astype(np.float64, copy=False)
    tail = _erfc_tail(abs(x))
    return np.where(abs(x) < 0.5, 1 - erf_near_zero(x), np.where(x < 0, 2 - tail, tail))


sloped(erf_op, times=lambda x, y: 2 / math.sqrt(math.pi) * exp(-square(x)))
erf = unary(erf_op, "erf", "Return `2 / sqrt(pi)` times the integral of `exp(-t * t)` from 0 to x.")

sloped(erfc_op, times=lambda x, y: -2 / math.sqrt(math.pi) * exp(-square(x)))
erfc = unary(erfc_op, "erfc", "Return `1 - erf(x)`, accurately for large `x`.")


@define_op(like_input, FLOAT, elementwise=True)
@_in_blocks
def normal_probability(x: Array) -> Array:
    """The chance that a normal draw is below `x`. `(1 + erf(x / sqrt(2))) / 2` has no left tail."""
    if x.dtype == np.float32:
        return abs((x > 0) - normal_tail(x))
    return erfc_op.kernel((widen(x) / -math.sqrt(2)).astype(np.float64, copy=False)) / 2


@normal_probability.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    """Far out the result is zero, even for GELU's `grad`, which grows with `x` to infinity."""
    density = (2 * math.pi) ** -0.5 * exp(-0.5 * square(call.input))
    return zero_or_product(select(not_equal(density, 0), grad, 0), density)


# The logarithm of the gamma function, which NumPy lacks too. `order` counts its derivatives.

_FAR = 10  # From here on, Stirling's series has all the digits of float64.
_BERNOULLI = {14: 7 / 6, 12: -691 / 2730, 10: 5 / 66, 8: -1 / 30, 6: 1 / 42, 4: -1 / 30, 2: 1 / 6}


def _stirling(x: Array, order: int) -> Array:
    """`(x - 1/2) log(x) - x + log(2 pi) / 2`, plus `B[k] / (k (k - 1) x ** (k - 1))` for even k."""
    terms = [b * math.factorial(k + order - 2) / math.factorial(k) for k, b in _BERNOULLI.items()]
    series = polynomial(tuple(terms), 1 / (x * x)) / x
    if order == 0:
        return (x - 0.5) * (np.log(x) - 1) + (math.log(2 * math.pi) - 1) / 2 + series
    first = -np.log(x) if order == 1 else math.factorial(order - 2) / x ** (order - 1)
    return (-1) ** order * (first + (math.factorial(order - 1) / 2 + series) / x**order)


def _log_gamma_of_positive(x: Array, order: int) -> Array:
    """A small `x` is moved far out first, by `gamma(x + 1) = x * gamma(x)`."""
    is_near, near = x < _FAR, np.minimum(x, _FAR)
    if order == 0:
        steps = -np.log(math.prod(near + k for k in range(_FAR)))
    else:
        powers = sum((1 / (near + k)) ** order for k in range(_FAR))
        steps = (-1) ** order * math.factorial(order - 1) * powers
    return _stirling(x + _FAR * is_near, order) + is_near * steps


@functools.cache
def _taylor_series(x: int) -> tuple[float, ...]:
    """Return its coefficients at `x`, from the tenth power down to the first."""
    orders = range(10, 0, -1)
    return tuple(float(_log_gamma_of_positive(np.array(x), n)) / math.factorial(n) for n in orders)


@define_op(like_input, FLOAT, name="LogGamma", elementwise=True, on_host=True)
@_in_blocks
def log_gamma_op(x: Array, order: int) -> Array:
    """`gamma(x) * gamma(1 - x)` is `pi / sin(pi x)`, so its size is the same at `x % 1`."""
    x, mirror = x.astype(np.float64), (-1) ** order
    result = _log_gamma_of_positive(abs(x), order)
    if (is_negative := x < 0).any():
        left = np.maximum(x[is_negative], -(2.0**53))  # Those beyond are integers too.
        points = np.stack([left - np.floor(left), np.floor(left) + 1 - left, 1 - left])
        rest, complement, mirrored = _log_gamma_of_positive(points, order)
        rest[(points[0] == 0) & (order % 2 == 1)] = np.nan  # A pole of both signs.
        result[is_negative] = rest + mirror * (complement - mirrored)
    for zero in () if order else (1, 2):  # Near these, that is a difference of far larger terms.
        z = x[is_near := abs(x - zero) < 1 / 32] - zero
        result[is_near] = polynomial(_taylor_series(zero), z) * z + 0.0  # Or lgamma(1) is -0.
    return result


@log_gamma_op.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return zero_or_product(grad, log_gamma_op(call.input, order=call.attributes["order"] + 1))


def lgamma(x: TensorLike, name: str | None = None) -> Tensor:
    """Return `log(abs(gamma(x)))`. For a whole number, that is `log((x - 1)!)`."""
    return log_gamma_op(x, order=0, name=name)


def digamma(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the slope of `lgamma`."""
    return log_gamma_op(x, order=1, name=name)
