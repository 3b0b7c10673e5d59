"""Initializers: objects that make a variable's first value from its shape and dtype.

A random one takes its own stream for each call. So its numbers are the same whether it runs at
once, as in eager mode, or later and in any order, as in a session.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from minigraph.core import dtypes
from minigraph.core.dtypes import DTypeLike
from minigraph.core.errors import blame
from minigraph.core.op import define_op
from minigraph.core.spec import FLOAT, Array
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops.constants import constant, fill
from minigraph.ops.random import InitializerSeed, random_normal, random_uniform, truncated_normal
from minigraph.ops.rules import like_input
from minigraph.variables.partitioned import PartitionInfo

_TRUNCATED_DEVIATION = 0.87962566103423978  # Of a standard normal that is cut off at two.

# A value, a function of the shape and dtype, or an initializer or its class.
InitializerLike = TensorLike | Callable[..., Any]


class Initializer:
    """Subclasses define `__call__(shape, dtype=None, partition_info=None)`."""

    dtype: DTypeLike = dtypes.float32

    def __call__(
        self,
        shape: Any,
        dtype: DTypeLike | None = None,
        partition_info: PartitionInfo | None = None,
    ) -> Tensor:
        return self._make(shape, dtype or self.dtype, partition_info)

    def _make(self, shape: Sequence[int], dtype: DTypeLike, part: PartitionInfo | None) -> Tensor:
        raise NotImplementedError


class constant_initializer(Initializer):
    """Start at one number, or at the elements of a list or an array."""

    def __init__(
        self, value: ArrayLike = 0, dtype: DTypeLike = dtypes.float32, verify_shape: bool = False
    ) -> None:
        self.value, self.dtype, self.verify_shape = value, dtype, verify_shape

    def _make(self, shape: Sequence[int], dtype: DTypeLike, part: PartitionInfo | None) -> Tensor:
        if np.ndim(self.value) == 0 and not self.verify_shape:
            return fill(shape, constant(np.asarray(self.value), dtype))
        if part is None:
            return constant(np.asarray(self.value), dtype, shape, verify_shape=self.verify_shape)
        block = zip(part.var_offset, shape, strict=True)
        whole = np.reshape(self.value, part.full_shape)
        return constant(whole[tuple(slice(start, start + size) for start, size in block)], dtype)


class zeros_initializer(constant_initializer):
    """Start at zero."""

    def __init__(self, dtype: DTypeLike = dtypes.float32) -> None:
        super().__init__(0, dtype)


class ones_initializer(constant_initializer):
    """Start at one."""

    def __init__(self, dtype: DTypeLike = dtypes.float32) -> None:
        super().__init__(1, dtype)


class random_uniform_initializer(Initializer):
    """Draw evenly from [minval, maxval)."""

    def __init__(
        self,
        minval: TensorLike = 0,
        maxval: TensorLike | None = None,
        seed: int | None = None,
        dtype: DTypeLike = dtypes.float32,
    ) -> None:
        self.minval, self.maxval, self.seed, self.dtype = minval, maxval, seed, dtype

    def _make(self, shape: Sequence[int], dtype: DTypeLike, part: PartitionInfo | None) -> Tensor:
        return random_uniform(shape, self.minval, self.maxval, dtype, InitializerSeed(self.seed))


class random_normal_initializer(Initializer):
    """Draw from a normal distribution."""

    _draw = staticmethod(random_normal)

    def __init__(
        self,
        mean: TensorLike = 0.0,
        stddev: TensorLike = 1.0,
        seed: int | None = None,
        dtype: DTypeLike = dtypes.float32,
    ) -> None:
        self.mean, self.stddev, self.seed, self.dtype = mean, stddev, seed, dtype

    def _make(self, shape: Sequence[int], dtype: DTypeLike, part: PartitionInfo | None) -> Tensor:
        return self._draw(shape, self.mean, self.stddev, dtype, InitializerSeed(self.seed))


class truncated_normal_initializer(random_normal_initializer):
    """Draw from a normal distribution, within two deviations of its mean."""

    _draw = staticmethod(truncated_normal)


class variance_scaling_initializer(Initializer):
    """Draw with the variance `scale / fan`, which keeps signals from growing layer by layer.

    The fan is a kernel's number of inputs ("fan_in"), of outputs ("fan_out"), or their mean.
    """

    fans: tuple[int, int] | None = None  # A layer gives them, if its kernel's shape would mislead.

    def __init__(
        self,
        scale: float = 1.0,
        mode: str = "fan_in",
        distribution: str = "truncated_normal",
        seed: int | None = None,
        dtype: DTypeLike = dtypes.float32,
    ) -> None:
        modes = "fan_in", "fan_out", "fan_avg"
        distributions = "truncated_normal", "normal", "untruncated_normal", "uniform"
        if scale <= 0 or mode not in modes or distribution not in distributions:
            needs = f"a positive scale, a mode among {modes}, and one of {distributions}"
            problem = f"needs {needs}, but got {scale}, {mode!r} and {distribution!r}"
            raise blame("variance_scaling_initializer", ValueError(problem))
        self.scale, self.mode, self.distribution = scale, mode, distribution
        self.seed, self.dtype = seed, dtype

    def _make(self, shape: Sequence[int], dtype: DTypeLike, part: PartitionInfo | None) -> Tensor:
        fan_in, fan_out = self.fans or _fans(part.full_shape if part else shape)
        fan = {"fan_in": fan_in, "fan_out": fan_out, "fan_avg": (fan_in + fan_out) / 2}[self.mode]
        deviation = math.sqrt(self.scale / max(fan, 1))
        seed = InitializerSeed(self.seed)
        if self.distribution == "uniform":
            limit = math.sqrt(3) * deviation
            return random_uniform(shape, -limit, limit, dtype, seed)
        if self.distribution == "untruncated_normal":
            return random_normal(shape, 0.0, deviation, dtype, seed)
        return truncated_normal(shape, 0.0, deviation / _TRUNCATED_DEVIATION, dtype, seed)


def _fans(shape: Sequence[int]) -> tuple[int, int]:
    """A convolution kernel's window counts towards both fans."""
    sizes = [int(size) for size in shape] or [1]
    window = math.prod(sizes[:-2])
    return window * sizes[-2:][0], window * sizes[-1]


class glorot_uniform_initializer(variance_scaling_initializer):
    """Draw evenly within `sqrt(6 / (fan_in + fan_out))`. The default for kernels."""

    def __init__(self, seed: int | None = None, dtype: DTypeLike = dtypes.float32) -> None:
        super().__init__(1.0, "fan_avg", "uniform", seed, dtype)


class glorot_normal_initializer(variance_scaling_initializer):
    """Draw from a truncated normal with the variance `2 / (fan_in + fan_out)`."""

    def __init__(self, seed: int | None = None, dtype: DTypeLike = dtypes.float32) -> None:
        super().__init__(1.0, "fan_avg", "truncated_normal", seed, dtype)


def he_normal(seed: int | None = None) -> Initializer:
    """Draw from a truncated normal with the variance `2 / fan_in`, which suits ReLU."""
    return variance_scaling_initializer(2.0, seed=seed)


def he_uniform(seed: int | None = None) -> Initializer:
    """Draw evenly within `sqrt(6 / fan_in)`, which suits ReLU."""
    return variance_scaling_initializer(2.0, distribution="uniform", seed=seed)


class orthogonal_initializer(Initializer):
    """Draw a matrix whose columns, or rows if they are fewer, are orthogonal and `gain` long.

    So a product with it keeps lengths. All axes but the last count as the rows.
    """

    def __init__(
        self, gain: float = 1.0, seed: int | None = None, dtype: DTypeLike = dtypes.float32
    ) -> None:
        self.gain, self.seed, self.dtype = gain, seed, dtype

    def _make(self, shape: Sequence[int], dtype: DTypeLike, part: PartitionInfo | None) -> Tensor:
        if len(shape) < 2:
            problem = f"needs at least two axes, but the shape is {tuple(shape)}"
            raise blame("orthogonal_initializer", ValueError(problem))
        draws = random_normal(shape, dtype=dtype, seed=InitializerSeed(self.seed))
        return _orthonormalize(draws) * self.gain


orthogonal = orthogonal_initializer


@define_op(like_input, FLOAT, differentiable=False, on_host=True)
def _orthonormalize(x: Array) -> Array:
    matrix = x.reshape(math.prod(x.shape[:-1]), x.shape[-1]).astype(np.float64)
    is_wide = len(matrix) < x.shape[-1]
    q, r = np.linalg.qr(matrix.T if is_wide else matrix)
    q *= np.copysign(1, r.diagonal())  # With LAPACK's signs, some directions would never be drawn.
    return np.ascontiguousarray(q.T if is_wide else q, x.dtype).reshape(x.shape)
