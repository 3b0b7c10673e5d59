"""Functions of one number, applied to each element.

Each gradient is the incoming one times a slope, and is zero where the incoming one is.
"""

import numpy as np

from minigraph.core.kinds import FLOAT, NUMBER
from minigraph.core.op import Call, define_op
from minigraph.core.spec import Array
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops.constants import zeros_like
from minigraph.ops.deferred import deferrable
from minigraph.ops.elementwise import universal_op
from minigraph.ops.masking import zero_or_product, zero_or_quotient
from minigraph.ops.rules import like_input
from minigraph.ops.summation import widen

_negative = universal_op(np.negative, like_input, NUMBER)


@_negative.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return -grad


def negative(x: TensorLike, name: str | None = None) -> Tensor:
    """Return `-x`."""
    return _negative(x, name=name)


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
