"""The public functions that normalize: TensorFlow's, and the stateless batch norm of compilers."""

from collections.abc import Sequence
from typing import Any

from minigraph.annotations import Integers
from minigraph.core import dtypes
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.scopes import name_scope
from minigraph.core.tensor import Operand, Tensor, TensorLike
from minigraph.core.tensor_shape import TensorShape
from minigraph.ops.arguments import either_name, static_int
from minigraph.ops.arithmetic import maximum, squared_difference
from minigraph.ops.batch_norm import (
    normalize_by_batch,
    normalize_by_statistics,
    parameter_dtype,
    unbiased,
)
from minigraph.ops.constants import ones_like, zeros_like
from minigraph.ops.identity import at_least_float32, cast, identity
from minigraph.ops.logic import select
from minigraph.ops.reductions import euclidean_norm, reduce_mean, reduce_sum, scaled
from minigraph.ops.rules import positive_axis
from minigraph.ops.shapes import reshape, reshape_like, size
from minigraph.ops.unary import rsqrt, sqrt, square

FUSED_EPSILON_FLOOR = 1.001e-5  # TensorFlow's fused kernels have this minimum, from cuDNN.


def l2_loss(t: TensorLike, name: str | None = None) -> Tensor:
    """Return `sum(t ** 2) / 2`."""
    t = convert_to_tensor(t)
    return identity(cast(reduce_sum(square(at_least_float32(t))) * 0.5, t.dtype), name or "L2Loss")


def l2_normalize(
    x: TensorLike,
    axis: Integers | None = None,
    epsilon: float = 1e-12,
    name: str | None = None,
    dim: Integers | None = None,
) -> Tensor:
    """Return `x / sqrt(max(sum(x ** 2), epsilon))`."""
    x, axis = convert_to_tensor(x), either_name("l2_normalize", axis=axis, dim=dim)
    with name_scope(name, "l2_normalize", [x]) as scope:
        least = sqrt(
            cast(convert_to_tensor(epsilon, preferred_dtype=dtypes.float64), dtypes.float64)
        )
        return identity(scaled(x, 1 / maximum(euclidean_norm(x, axis, True), least)), scope)


def moments(
    x: TensorLike,
    axes: Integers,
    shift: Any = None,
    name: str | None = None,
    keep_dims: bool | None = None,
    keepdims: bool | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the mean and the biased variance along `axes`."""
    keepdims = either_name("moments", keepdims=keepdims, keep_dims=keep_dims)
    with name_scope(name, "moments", [x]):
        x = convert_to_tensor(x)
        wide = at_least_float32(x)
        mean = reduce_mean(wide, axes, True)
        variance = reduce_mean(squared_difference(wide, mean), axes, keepdims)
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
    try:
        channels = TensorShape([x.shape[positive_axis(axis, len(x.shape))]])
        tensors = [convert_to_tensor(vector, parameter_dtype(x.dtype)) for vector in vectors]
        for tensor in tensors:
            if not tensor.shape.is_compatible_with(channels):
                raise ValueError(
                    f"{channels[0]} channels need vectors of that size, not {tensor.shape}"
                )
            channels = channels.merge_with(tensor.shape)
    except ValueError as error:
        raise blame(op, error) from None
    count = channels.num_elements() or -1
    return [v if v.shape == channels else reshape(v, [count]) for v in tensors]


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
    if data_format not in ("NHWC", "NCHW"):
        raise blame(op, ValueError(f"data_format is 'NHWC' or 'NCHW', not {data_format!r}"))
    if any((given is None) != bool(is_training) for given in (mean, variance)):
        raise blame(op, ValueError("give mean and variance if, and only if, is_training is False"))
    with name_scope(name, op, [x, scale, offset]):
        x, axis, epsilon = (
            convert_to_tensor(x),
            data_format.index("C"),
            max(epsilon, FUSED_EPSILON_FLOOR),
        )
        if not x.shape.is_compatible_with([None] * 4):
            raise blame(op, ValueError(f"needs images of rank 4, but got the shape {x.shape}"))
        x.set_shape([None] * 4)
        given: list[Any] = [scale, offset] if is_training else [scale, offset, mean, variance]
        vectors = _channel_vectors(op, x, axis, given)
        aligned = [align(vector, x, axis) for vector in vectors]
        if not is_training:
            return (
                normalize_by_statistics(x, *aligned, epsilon=float(epsilon)),
                vectors[2],
                vectors[3],
            )
        y, mean, variance = normalize_by_batch(x, *aligned, epsilon=float(epsilon))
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
    axis = 1 if axis is None else static_int(op, "axis", axis)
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
