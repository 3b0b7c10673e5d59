"""Normalizing, which keeps the values between a network's layers at a steady scale.

Batch normalization takes the mean and the variance over the batch, and layer normalization over
each example. Both are ops with gradients of their own, to save passes over large arrays.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from minigraph.core import dtypes
from minigraph.core.annotations import Integers
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame, blaming
from minigraph.core.mode import refuse_mistake
from minigraph.core.op import Call, define_op
from minigraph.core.scopes import name_scope
from minigraph.core.spec import FLOAT, LIKE, OTHER_FLOAT, Array, Spec, compatible, is_on_gpu, merge
from minigraph.core.tensor import Operand, Tensor, TensorLike
from minigraph.ops import buffers, reductions, rules
from minigraph.ops.arithmetic import maximum, squared_difference
from minigraph.ops.constants import ones_like, with_zeros, zeros_like
from minigraph.ops.identity import at_least_float32, cast, identity, stop_gradient
from minigraph.ops.logic import select, zero_or_product, zero_or_quotient
from minigraph.ops.reductions import reduce_mean_op, same_dtype_mean
from minigraph.ops.rules import WIDE_FLOAT, Gradients
from minigraph.ops.shapes import reshape, reshape_like, size, sum_like
from minigraph.ops.summation import sum_to, widen
from minigraph.ops.unary import rsqrt, sqrt, square

# Batch normalization's ops, which the layer, slim and the `nn` functions all use.
#
# Here gamma, beta and the statistics are shaped to broadcast against the input, and the batch is
# every axis along which they do. That one convention covers NHWC, NCHW and lists of axes.


def parameter_dtype(dtype: dtypes.DType) -> dtypes.DType:
    """float16 inputs have float32 parameters and statistics."""
    return dtypes.float32 if dtype is dtypes.float16 else dtype


def _inference_rule(x: Spec, *parameters: Spec, epsilon: float) -> Spec:
    dtype = parameter_dtype(x.dtype)
    for parameter in parameters:
        if parameter.dtype is not dtype:
            raise TypeError(f"{x.dtype} inputs need {dtype} parameters, not {parameter.dtype}")
        merge(parameter.shape, parameters[0].shape, "the shapes of the parameters")
        if not compatible(rules.broadcast_shapes(x.shape, parameter.shape), x.shape):
            raise ValueError(f"parameters of the shape {parameter.shape} do not fit {x.shape}")
    return x.with_shape(merge(x.shape, rules.broadcast_shapes(x.shape, parameters[0].shape)))


def _training_rule(x: Spec, gamma: Spec, beta: Spec, epsilon: float) -> list[Spec]:
    statistic = rules.like_input(gamma)
    return [_inference_rule(x, gamma, beta, epsilon=epsilon), statistic, statistic]


def _count(x: Tensor, statistic: Tensor) -> Tensor:
    """How many elements each statistic is taken over, or one if there are none."""
    return cast(maximum(size(x) // maximum(size(statistic), 1), 1), statistic.dtype)


def _tiled(values: Array, x: Array) -> Array:
    """Repeat each channel's value over one image, since NumPy broadcasts short rows slowly."""
    if x.ndim > 2 and x.ndim > values.ndim and len(x) > 1:
        return buffers.full(x.shape[1:], values, values.dtype, x)
    return values


def _deviation(centered: Array, variance: Array, epsilon: float) -> Array:
    """Return `sqrt(variance + epsilon)`, which may fit where the variance has overflowed."""
    if not is_on_gpu(variance) and variance.size and variance.item(variance.argmax()) == math.inf:
        squares = sum_to(np.square(centered, dtype=np.float64), variance.shape)
        return np.sqrt(squares * (variance.size / centered.size) + epsilon).astype(centered.dtype)
    return np.sqrt(variance + epsilon)


@define_op(_training_rule, FLOAT, OTHER_FLOAT, OTHER_FLOAT, name="BatchNorm")
def normalize_by_batch(x: Array, gamma: Array, beta: Array, epsilon: float) -> list[Array]:
    """Return the output, and the batch's mean and biased variance (zeros, if it is empty)."""
    wide, count = widen(x), x.size // gamma.size if x.size else 1
    mean = sum_to(wide, gamma.shape) / count
    # Centering first keeps the digits that E[x²] - E[x]² would cancel.
    y = np.subtract(wide, _tiled(mean, x), out=buffers.like(wide))
    variance = sum_to(np.square(y, out=buffers.like(y)), gamma.shape) / count
    y *= _tiled(gamma / _deviation(y, variance, epsilon), x)
    y += _tiled(beta, x)
    return [y.astype(x.dtype, copy=False), mean, variance]


@normalize_by_batch.gradient
def _(
    call: Call, grad: Tensor | None, grad_mean: Tensor | None, grad_variance: Tensor | None
) -> Gradients:
    (x, gamma, _), (y, mean, variance) = call.inputs, call.outputs
    grad = zeros_like(y) if grad is None else grad
    dx, dgamma, dbeta = batch_norm_gradient(grad, x, gamma, mean, variance, **call.attributes)
    if grad_mean is not None:
        dx += cast(grad_mean / _count(x, mean), x.dtype)
    if grad_variance is not None:
        dx += cast((at_least_float32(x) - mean) * (2 * grad_variance / _count(x, mean)), x.dtype)
    return dx, dgamma, dbeta


def _gradient_rule(grad: Spec, x: Spec, gamma: Spec, *_: Spec, epsilon: float) -> list[Spec]:
    return [rules.like_input(x), rules.like_input(gamma), rules.like_input(gamma)]


@define_op(_gradient_rule, FLOAT, FLOAT, OTHER_FLOAT, OTHER_FLOAT, OTHER_FLOAT)
def batch_norm_gradient(
    grad: Array, x: Array, gamma: Array, mean: Array, variance: Array, epsilon: float
) -> list[Array]:
    """`dx = gamma / deviation * (grad - mean(grad) - normal * mean(grad * normal))`."""
    grad, count = widen(grad), x.size // gamma.size if x.size else 1
    centered = np.subtract(x, _tiled(mean, x), out=buffers.like(grad))
    deviation = _deviation(centered, variance, epsilon)
    dbeta = sum_to(grad, gamma.shape)
    dgamma = sum_to(np.multiply(grad, centered, out=buffers.like(grad)), gamma.shape) / deviation
    dx = centered
    dx *= _tiled(dgamma / deviation / -count, x)
    dx += grad
    dx -= _tiled(dbeta / count, x)
    dx *= _tiled(gamma / deviation, x)
    return [dx.astype(x.dtype, copy=False), dgamma, dbeta]


@batch_norm_gradient.gradient
def _(call: Call, *grads: Tensor | None) -> Gradients:
    """The second derivative. `a`, `b` and `c` are the gradients of dx, dgamma and dbeta."""
    grad, x, gamma, mean, variance = map(at_least_float32, call.inputs)
    a, b, c = map(at_least_float32, with_zeros(call, grads))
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
def _(call: Call, grad: Tensor) -> Gradients:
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


@rules.self_adjoint
@define_op(rules.like_input, FLOAT, LIKE, name="UnbiasedVariance")
def unbiased(variance: Array, x: Array) -> Array:
    """Bessel's correction, `n / (n - 1)`, for the variance of the batch `x`."""
    count = math.prod(x.shape) // max(variance.size, 1)
    return variance * (count / max(count - 1, 1))


# Batch normalization's public functions: TensorFlow's, and the stateless one of compilers

FUSED_EPSILON_FLOOR = 1.001e-5  # TensorFlow's fused kernels have this minimum, from cuDNN.


def moments(
    x: TensorLike,
    axes: Integers,
    shift: TensorLike | None = None,
    name: str | None = None,
    keep_dims: bool | None = None,
    keepdims: bool | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the mean and the biased variance along `axes`."""
    keepdims = rules.either_name("moments", keepdims=keepdims, keep_dims=keep_dims)
    with name_scope(name, "moments", [x]):
        if (x := convert_to_tensor(x)).dtype.is_integer:
            refuse_mistake("moments", f"those of {x.dtype} would lose their fractions; try cast()")
        wide = at_least_float32(x)
        mean = same_dtype_mean(wide, axes, True)
        variance = same_dtype_mean(squared_difference(wide, mean), axes, keepdims)
        return cast(reshape_like(mean, variance), x.dtype), cast(variance, x.dtype)


def batch_normalization(
    x: TensorLike,
    mean: TensorLike,
    variance: TensorLike,
    offset: TensorLike | None,
    scale: TensorLike | None,
    variance_epsilon: TensorLike,
    name: str | None = None,
) -> Tensor:
    """Return `(x - mean) / sqrt(variance + variance_epsilon) * scale + offset`.

    All broadcast together. `offset` and `scale` may be None.
    """
    with name_scope(name, "batchnorm", [x, mean, variance, offset, scale]):
        x = convert_to_tensor(x)

        def wide(value: TensorLike) -> Tensor:
            return at_least_float32(convert_to_tensor(value, preferred_dtype=dtype))

        dtype = parameter_dtype(variance.dtype if isinstance(variance, Operand) else x.dtype)
        factor = rsqrt(wide(variance) + wide(variance_epsilon))
        y = (cast(x, dtype) - wide(mean)) * (factor if scale is None else factor * wide(scale))
        return cast(y if offset is None else y + wide(offset), x.dtype)


def align(vector: Tensor, x: Tensor, axis: int) -> Tensor:
    """Reshape one number for each channel so that it broadcasts along `axis` of `x`."""
    after = len(x.shape) - 1 - axis
    return reshape(vector, [-1] + [1] * after) if after else vector


def _channel_vectors(op: str, x: Tensor, axis: int, vectors: Sequence[TensorLike]) -> list[Tensor]:
    """Convert and check arguments that hold one number for each channel."""
    with blaming(op):
        channels = (x.shape.as_list()[rules.positive_axis(axis, len(x.shape))],)
        tensors = [convert_to_tensor(vector, parameter_dtype(x.dtype)) for vector in vectors]
        what = "the shape (channels,) and that of each vector"
        shape = rules.common_shape([channels, *(v.spec.shape for v in tensors)], what)
    count = rules.product(shape) or -1
    return [v if v.spec.shape == shape else reshape(v, [count]) for v in tensors]


def fused_batch_norm(
    x: TensorLike,
    scale: TensorLike,
    offset: TensorLike,
    mean: TensorLike | None = None,
    variance: TensorLike | None = None,
    epsilon: float = 0.001,
    data_format: str = "NHWC",
    is_training: bool = True,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Normalize images, and return them with the mean and variance.

    Training normalizes by the batch's biased variance but returns the unbiased one. Inference
    takes `mean` and `variance`, and returns them. Those of an empty batch are NaN.
    """
    op = "fused_batch_norm"
    axis = rules.require_either(op, "data_format", data_format, "NHWC", "NCHW").index("C")
    if any((given is None) != bool(is_training) for given in (mean, variance)):
        raise blame(op, ValueError("give mean and variance if, and only if, is_training is False"))
    with name_scope(name, op, [x, scale, offset]), blaming(op):
        x, epsilon = convert_to_tensor(x), float(max(epsilon, FUSED_EPSILON_FLOOR))
        x.set_shape(rules.with_rank(x.spec, 4, "the input"))
        given = [scale, offset, *(v for v in (mean, variance) if v is not None)]
        vectors = _channel_vectors(op, x, axis, given)
        aligned = [align(vector, x, axis) for vector in vectors]
        if not is_training:
            return normalize_by_statistics(x, *aligned, epsilon=epsilon), vectors[2], vectors[3]
        y, mean, variance = normalize_by_batch(x, *aligned, epsilon=epsilon)
        mean, variance = (
            reshape(select(size(x) > 0, statistic, float("nan")), [-1])
            for statistic in (mean, unbiased(variance, x))
        )
        return y, mean, variance


def batch_norm(
    data: TensorLike,
    gamma: TensorLike,
    beta: TensorLike,
    moving_mean: TensorLike,
    moving_var: TensorLike,
    axis: int | None = 1,
    epsilon: float | None = 1e-5,
    center: bool | None = True,
    scale: bool | None = True,
    training: bool | None = False,
    momentum: float | None = 0.1,
) -> tuple[Tensor, Tensor, Tensor]:
    """Batch normalization without state: return `(output, new_mean, new_var)`.

    In training, `new = (1 - momentum) * moving + momentum * batch`, with the biased variance. In
    inference, or for an empty batch, the statistics come back unchanged. None selects an option's
    default.
    """
    op = "batch_norm"
    axis = 1 if axis is None else rules.static_int(op, "axis", axis)
    epsilon = 1e-5 if epsilon is None else float(epsilon)
    momentum = 0.1 if momentum is None else float(momentum)
    if not 0 <= momentum <= 1:
        raise blame(op, ValueError(f"momentum must lie in [0, 1], but is {momentum}"))
    with name_scope(op, values=[data, gamma, beta, moving_mean, moving_var]):
        x = convert_to_tensor(data)
        moving = _channel_vectors(op, x, axis, [moving_mean, moving_var])
        gamma = gamma if scale or scale is None else ones_like(moving[0])
        beta = beta if center or center is None else zeros_like(moving[0])
        vectors = _channel_vectors(op, x, axis, [gamma, beta]) + moving
        aligned = [align(vector, x, axis % len(x.shape)) for vector in vectors]
        if not training:
            return normalize_by_statistics(x, *aligned, epsilon=epsilon), moving[0], moving[1]
        y, *batch = normalize_by_batch(x, *aligned[:2], epsilon=epsilon)
        mean, variance = (
            select(size(x) > 0, (1 - momentum) * old + momentum * reshape_like(new, old), old)
            for old, new in zip(moving, batch, strict=True)
        )
        return y, mean, variance


# Normalizing each example by its own mean and variance, so that the batch plays no part. That is
# two steps: taking the mean out, and dividing by the size of what is left.

Axes = tuple[int, ...]


def _mean(x: Array, axes: Axes, times: Array | None = None) -> Array:
    """The mean of `x`, or of `x * times`. Along a short axis, quicker sums do not yet drift."""
    count = x.shape[first := axes[0] % x.ndim] if axes else 1
    if times is not None and axes == (-1,) and count <= 1024 and not is_on_gpu(x):
        return np.vecdot(x, times)[..., None] / count
    x = x if times is None else np.multiply(x, times, buffers.like(x))
    if len(axes) > 1 and count <= 128 and x.size and not is_on_gpu(x):
        unit = 2.0 ** -count.bit_length()  # In this, the sum cannot overflow.
        sums = np.full(count, unit, x.dtype) @ x.reshape(*x.shape[: first + 1], -1)
        x = (sums / (count * unit)).reshape(*x.shape[:first], 1, *x.shape[first + 1 :])
    return reduce_mean_op.kernel(x, axes, True)


def _widely(statistic: Array, x: Array, axes: Axes) -> Array:
    """Repeat it along all of `axes` but the first, since NumPy broadcasts short rows slowly."""
    if len(axes) < 2:
        return statistic
    shape = [1 if axis == axes[0] % x.ndim else size for axis, size in enumerate(x.shape)]
    return buffers.full(tuple(shape), statistic, x.dtype, x)


@define_op(rules.along_axes, WIDE_FLOAT)
def center(x: Array, axes: Axes, twice: bool) -> Array:
    """`x - mean(x)`. A large mean is rounded coarsely, and needs to be taken out `twice`."""
    y = np.subtract(x, _widely(_mean(x, axes), x, axes), buffers.like(x))
    return np.subtract(y, _widely(_mean(y, axes), x, axes), y) if twice else y


center.gradient(lambda call, grad: center(grad, axes=call.attributes["axes"], twice=False))


def _root_mean_square(x: Array, axes: Axes, epsilon: float) -> Array:
    """Where the squares are out of range, they are taken in units of the mean size."""
    root, least = np.sqrt(_mean(x, axes, x) + epsilon), math.sqrt(epsilon)
    if is_on_gpu(x) or least < 1e-15 or not math.isfinite(np.vdot(root, root)):
        unit = np.maximum(_mean(abs(x), axes), least)
        in_units = np.sqrt(_mean(np.square(x / unit), axes) + np.square(least / unit))
        is_right = (root >= 1e-15) & (root < np.inf) | (unit == np.inf)
        root = np.where(is_right, root, unit * in_units)
    return _widely(root, x, axes)


@define_op(rules.along_axes, WIDE_FLOAT)
def rms_norm(x: Array, axes: Axes, epsilon: float) -> Array:
    """`x / root`, where `root` is `sqrt(mean(x * x) + epsilon)`."""
    return np.divide(x, _root_mean_square(x, axes, epsilon), buffers.like(x))


@define_op(rules.along_axes, WIDE_FLOAT, WIDE_FLOAT)
def rms_norm_gradient(grad: Array, x: Array, axes: Axes, epsilon: float) -> Array:
    """`(grad - y * mean(grad * y)) / root`, where `y` is `x / root`."""
    root = _root_mean_square(x, axes, epsilon)
    y = np.divide(x, root, buffers.like(x))
    y *= _widely(along_y := _mean(grad, axes, y), x, axes)
    dx = np.divide(np.subtract(grad, y, y), root, y)
    if is_on_gpu(x) or math.isnan(np.vdot(along_y, along_y)):  # A left-out row must not matter.
        return np.where(np.isnan(dx) & ~grad.any(axes, keepdims=True), 0, dx)
    return dx


rms_norm.gradient(lambda call, grad: rms_norm_gradient(grad, call.input, **call.attributes))


@rms_norm_gradient.gradient
def _(call: Call, outer: Tensor) -> Gradients:
    """The second derivative, which is symmetric in the two incoming gradients."""
    (grad, x), least = call.inputs, math.sqrt(call.attributes["epsilon"])
    mean = partial(reduce_mean_op, axes=call.attributes["axes"], keepdims=True)
    for_grad, times = rms_norm_gradient(outer, x, **call.attributes), zero_or_product

    def for_x() -> Tensor:
        y, dx = rms_norm(x, **call.attributes), call.output
        unit = stop_gradient(maximum(mean(abs(x)), least))
        root = unit * sqrt(mean(square(x / unit)) + square(least / unit))
        crossed = times(for_grad, mean(times(grad, y))) + times(mean(times(outer, y)), dx)
        return zero_or_quotient(crossed + times(mean(times(outer, dx)), y), -root)

    return for_grad, for_x


def standardize(x: Tensor, axes: Sequence[int], epsilon: float, centered: bool = True) -> Tensor:
    """Return `(x - mean) / sqrt(variance + epsilon)` along `axes`, in float32 at least.

    Unless `centered`, the mean counts as zero.
    """
    x, axes = at_least_float32(x), tuple(axes)
    return rms_norm(center(x, axes=axes, twice=True) if centered else x, axes=axes, epsilon=epsilon)


def read_epsilon(subject: str, epsilon: float) -> float:
    if not epsilon >= 0:
        raise blame(subject, ValueError(f"`epsilon` must not be negative, but is {epsilon}"))
    return float(epsilon)


def layer_norm(
    x: TensorLike,
    gamma: TensorLike | None = None,
    beta: TensorLike | None = None,
    epsilon: float = 1e-5,
    name: str | None = None,
) -> Tensor:
    """Return `gamma * (x - mean) / sqrt(variance + epsilon) + beta` along the last axis.

    `gamma` and `beta` have that axis's size, and either may be None. If they have the shape of
    several last axes, the mean and the biased variance are over all of those.
    """
    op = "layer_norm"
    with name_scope(name, op, [x, gamma, beta]):
        x = rules.read_floats(op, x)
        wide = at_least_float32(x)
        gamma, beta = (
            p if p is None else cast(convert_to_tensor(p, preferred_dtype=wide.dtype), wide.dtype)
            for p in (gamma, beta)
        )
        shapes = [p.spec.shape for p in (gamma, beta) if p is not None]
        count = max((len(shape or ()) for shape in shapes), default=0) or 1
        last = (None,) * count if x.spec.shape is None else x.spec.shape[-count:]
        if not last or not all(compatible(shape, last) for shape in shapes):
            problem = f"gamma and beta need the last sizes of {x.shape}, but have {shapes}"
            raise blame(op, ValueError(problem))
        y = standardize(wide, list(range(-count, 0)), read_epsilon(op, epsilon))
        y = y if gamma is None else y * gamma
        return cast(y if beta is None else y + beta, x.dtype)


# By the Euclidean length


def l2_loss(t: TensorLike, name: str | None = None) -> Tensor:
    """Return `sum(t ** 2) / 2`."""
    t = convert_to_tensor(t)
    total = reductions.reduce_sum(square(at_least_float32(t)))
    return identity(cast(total * 0.5, t.dtype), name or "L2Loss")


def l2_normalize(
    x: TensorLike,
    axis: Integers | None = None,
    epsilon: float = 1e-12,
    name: str | None = None,
    dim: Integers | None = None,
) -> Tensor:
    """Return `x / sqrt(max(sum(x ** 2), epsilon))`."""
    x, axis = convert_to_tensor(x), rules.either_name("l2_normalize", axis=axis, dim=dim)
    with name_scope(name, "l2_normalize", [x]) as scope:
        least = sqrt(cast(epsilon, dtypes.float64))
        length = maximum(reductions.euclidean_norm(x, axis, True), least)
        return identity(reductions.scaled(x, 1 / length), scope)
