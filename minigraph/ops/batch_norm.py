"""Batch normalization's ops, which the layer, slim and the `nn` functions all use.

Here gamma, beta and the statistics are shaped to broadcast against the input, and the batch is
every axis along which they do. That one convention covers NHWC, NCHW and lists of axes.
"""

import math
from typing import Any

import numpy as np

from minigraph.core import dtypes
from minigraph.core.kinds import FLOAT, LIKE, OTHER_FLOAT
from minigraph.core.op import Call, define_op
from minigraph.core.spec import Array, Spec, compatible, merge
from minigraph.core.tensor import Tensor
from minigraph.ops import buffers
from minigraph.ops.arithmetic import maximum
from minigraph.ops.constants import zeros_like
from minigraph.ops.identity import at_least_float32, cast
from minigraph.ops.rules import broadcast_shapes, like_input
from minigraph.ops.shapes import size, sum_like
from minigraph.ops.summation import sum_to, widen
from minigraph.ops.unary import rsqrt, square


def parameter_dtype(dtype: dtypes.DType) -> dtypes.DType:
    """float16 inputs have float32 parameters and statistics."""
    return dtypes.float32 if dtype is dtypes.float16 else dtype


def _inference_rule(x: Spec, *parameters: Spec, epsilon: float) -> Spec:
    dtype = parameter_dtype(x.dtype)
    for parameter in parameters:
        if parameter.dtype is not dtype:
            raise TypeError(f"{x.dtype} inputs need {dtype} parameters, not {parameter.dtype}")
        merge(parameter.shape, parameters[0].shape, "the shapes of the parameters")
        if not compatible(broadcast_shapes(x.shape, parameter.shape), x.shape):
            raise ValueError(f"parameters of the shape {parameter.shape} do not fit {x.shape}")
    return x.with_shape(merge(x.shape, broadcast_shapes(x.shape, parameters[0].shape)))


def _training_rule(x: Spec, gamma: Spec, beta: Spec, epsilon: float) -> list[Spec]:
    return [_inference_rule(x, gamma, beta, epsilon=epsilon), like_input(gamma), like_input(gamma)]


def _count(x: Tensor, statistic: Tensor) -> Tensor:
    """How many elements each statistic is taken over, or one if there are none."""
    return cast(maximum(size(x) // maximum(size(statistic), 1), 1), statistic.dtype)


def _tiled(values: Array, x: Array) -> Array:
    """Repeat each channel's value over one image, since NumPy broadcasts short rows slowly."""
    is_slow = x.ndim > max(values.ndim, 2) and len(x) > 1
    return buffers.full(x.shape[1:], values, values.dtype, x) if is_slow else values


@define_op(_training_rule, FLOAT, OTHER_FLOAT, OTHER_FLOAT, name="BatchNorm")
def normalize_by_batch(x: Array, gamma: Array, beta: Array, epsilon: float) -> list[Array]:
    """Return the output, and the batch's mean and biased variance (zeros, if it is empty)."""
    wide, count = widen(x), x.size // gamma.size if x.size else 1
    mean = sum_to(wide, gamma.shape) / count
    # Centering first keeps the digits that E[x²] - E[x]² would cancel.
    y = np.subtract(wide, _tiled(mean, x), out=buffers.like(wide))
    variance = sum_to(np.square(y, out=buffers.like(y)), gamma.shape) / count
    y *= _tiled(gamma / np.sqrt(variance + epsilon), x)
    y += _tiled(beta, x)
    return [y.astype(x.dtype, copy=False), mean, variance]


@normalize_by_batch.gradient
def _(
    call: Call, grad: Tensor | None, grad_mean: Tensor | None, grad_variance: Tensor | None
) -> Any:
    (x, gamma, _), (y, mean, variance) = call.inputs, call.outputs
    grad = zeros_like(y) if grad is None else grad
    dx, dgamma, dbeta = _batch_norm_gradient(grad, x, gamma, mean, variance, **call.attributes)
    if grad_mean is not None:
        dx += cast(grad_mean / _count(x, mean), x.dtype)
    if grad_variance is not None:
        dx += cast((at_least_float32(x) - mean) * (2 * grad_variance / _count(x, mean)), x.dtype)
    return dx, dgamma, dbeta


def _gradient_rule(grad: Spec, x: Spec, gamma: Spec, *_: Spec, epsilon: float) -> list[Spec]:
    return [like_input(x), like_input(gamma), like_input(gamma)]


@define_op(_gradient_rule, FLOAT, FLOAT, OTHER_FLOAT, OTHER_FLOAT, OTHER_FLOAT)
def _batch_norm_gradient(
    grad: Array, x: Array, gamma: Array, mean: Array, variance: Array, epsilon: float
) -> list[Array]:
    """`dx = gamma / deviation * (grad - mean(grad) - normal * mean(grad * normal))`."""
    grad, count = widen(grad), x.size // gamma.size if x.size else 1
    inverse = 1 / np.sqrt(variance + epsilon)
    centered = np.subtract(x, _tiled(mean, x), out=buffers.like(grad))
    dbeta = sum_to(grad, gamma.shape)
    dgamma = sum_to(np.multiply(grad, centered, out=buffers.like(grad)), gamma.shape) * inverse
    dx = centered
    dx *= _tiled(dgamma * inverse / -count, x)
    dx += grad
    dx -= _tiled(dbeta / count, x)
    dx *= _tiled(gamma * inverse, x)
    return [dx.astype(x.dtype, copy=False), dgamma, dbeta]


@_batch_norm_gradient.gradient
def _(call: Call, *grads: Tensor | None) -> Any:
    """The second derivative. `a`, `b` and `c` are the gradients of dx, dgamma and dbeta."""
    grad, x, gamma, mean, variance = map(at_least_float32, call.inputs)
    pairs = zip(call.outputs, grads, strict=True)
    a, b, c = (at_least_float32(zeros_like(y) if g is None else g) for y, g in pairs)
    inverse, count = rsqrt(variance + call.attributes["epsilon"]), _count(x, mean)
    normal, scale = (x - mean) * inverse, gamma * inverse

    def average(values: Tensor) -> Tensor:
        return sum_like(values, mean) / count

    def project(values: Tensor) -> Tensor:
        return values - average(values) - normal * average(values * normal)

    dnormal = b * grad - scale * (a * average(grad * normal) + grad * average(a * normal))
    dscale, dx = sum_like(a * project(grad), mean), dnormal * inverse
    dinverse = dscale * gamma + sum_like(dnormal * (x - mean), mean)
    return (
        cast(scale * project(a) + b * normal + c, call.input.dtype),
        cast(dx, call.input.dtype),
        dscale * inverse,
        -sum_like(dx, mean),
        -0.5 * dinverse * inverse * square(inverse),
    )


@define_op(_inference_rule, FLOAT, *[OTHER_FLOAT] * 4, name="BatchNormInference")
def normalize_by_statistics(
    x: Array, gamma: Array, beta: Array, mean: Array, variance: Array, epsilon: float
) -> Array:
    y = np.subtract(x, mean, out=buffers.empty(x.shape, mean.dtype, x))
    y *= gamma / np.sqrt(variance + epsilon)
    y += beta
    return y.astype(x.dtype, copy=False)


@normalize_by_statistics.gradient
def _(call: Call, grad: Tensor) -> Any:
    x, gamma, _, mean, variance = call.inputs
    grad, inverse = at_least_float32(grad), rsqrt(variance + call.attributes["epsilon"])

    def for_gamma() -> Tensor:
        return sum_like(grad * (at_least_float32(x) - mean), mean) * inverse

    return (
        lambda: cast(grad * (gamma * inverse), x.dtype),
        for_gamma,
        lambda: sum_like(grad, mean),
        lambda: -sum_like(grad, mean) * (gamma * inverse),
        lambda: -0.5 * for_gamma() * gamma * square(inverse),
    )


@define_op(like_input, FLOAT, LIKE, name="UnbiasedVariance")
def unbiased(variance: Array, x: Array) -> Array:
    """Bessel's correction, `n / (n - 1)`, for the variance of the batch `x`."""
    count = math.prod(x.shape) // max(variance.size, 1)
    return variance * (count / max(count - 1, 1))


@unbiased.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return unbiased(grad, call.inputs[1])
