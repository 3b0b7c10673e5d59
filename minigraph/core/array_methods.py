"""`x.T`, `x.mean(axis=1)` and their kin, for tensors and variables.

They have NumPy's arguments and dtypes rather than TensorFlow's: `argmax` looks at all the elements,
integers add up in int64, and their mean is float64.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from minigraph import ops  # Ops are built on tensors, so its modules are there only later.
from minigraph.core import dtypes
from minigraph.core.annotations import Integer, Integers
from minigraph.core.dtypes import DType
from minigraph.core.errors import blame
from minigraph.core.hints import TensorHints, explaining

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from minigraph.core.tensor import Tensor, TensorLike
    from minigraph.core.tensor_shape import TensorShape

    AnyDType = DType | DTypeLike | None
    Axes = Integers | None


class ArrayMethods(TensorHints):
    """A class gets these methods by defining `as_tensor`, `dtype` and `shape`."""

    __slots__ = ()

    def as_tensor(self) -> Tensor:
        """Return the present value, through a new op if need be."""
        raise NotImplementedError

    @property
    def dtype(self) -> DType:
        raise NotImplementedError

    @property
    def shape(self) -> TensorShape:
        raise NotImplementedError

    @property
    def ndim(self) -> int | Any:
        """The rank, or None if it is unknown."""
        return self.shape.ndims

    @property
    def T(self) -> Tensor:
        """The tensor with its axes in reverse order."""
        return ops.shapes.transpose(self.as_tensor())

    def reshape(self, *shape: Any) -> Tensor:
        """Give the elements another shape: `x.reshape(2, -1)` or `x.reshape((2, -1))`."""
        return ops.shapes.reshape(self.as_tensor(), shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Tensor:
        """Put the axes in the given order, by default in reverse."""
        if all(type(axis) is int for axis in axes) and [axis % 2 for axis in axes] == [0, 1]:
            problem = f"to swap two axes, use swapaxes; to keep their order, write {list(axes)}"
            raise blame(f"transpose{axes}", ValueError(problem))
        return ops.shapes.transpose(self.as_tensor(), axes[0] if len(axes) == 1 else axes or None)

    def swapaxes(self, axis1: Integer, axis2: Integer) -> Tensor:
        """Exchange two axes."""
        first, second = ops.rules.static_ints("swapaxes", "axis", (axis1, axis2))
        return ops.shapes.swap_axes("swapaxes", self.as_tensor(), first, second)

    def squeeze(self, axis: Axes = None) -> Tensor:
        """Remove the given axes of size one, or all of them."""
        is_empty = axis is not None and not ops.rules.static_ints("squeeze", "axis", axis)
        return self.as_tensor() if is_empty else ops.shapes.squeeze(self.as_tensor(), axis)

    def flatten(self) -> Tensor:
        """Return all the elements as a vector."""
        return ops.shapes.reshape(self.as_tensor(), [-1])

    ravel = flatten

    def astype(self, dtype: AnyDType) -> Tensor:
        """Change the dtype."""
        return _as(self, dtype)

    def clip(self, min: TensorLike | None = None, max: TensorLike | None = None) -> Tensor:
        """Limit the elements from below, from above, or both."""
        x = self.as_tensor() if min is None else ops.arithmetic.maximum(self.as_tensor(), min)
        return x if max is None else ops.arithmetic.minimum(x, max)

    @explaining
    def sum(self, axis: Axes = None, dtype: AnyDType = None, *, keepdims: bool = False) -> Tensor:
        """Add up along one axis, several, or all."""
        return ops.reductions.reduce_sum(_as(self, dtype, dtypes.int64), axis, keepdims)

    def prod(self, axis: Axes = None, dtype: AnyDType = None, *, keepdims: bool = False) -> Tensor:
        """Multiply along one axis, several, or all."""
        return ops.reductions.reduce_prod(_as(self, dtype, dtypes.int64), axis, keepdims)

    @explaining
    def mean(self, axis: Axes = None, dtype: AnyDType = None, *, keepdims: bool = False) -> Tensor:
        """Return the mean along one axis, several, or all."""
        return ops.reductions.reduce_mean(_as(self, dtype, dtypes.float64), axis, keepdims)

    @explaining
    def var(
        self, axis: Axes = None, dtype: AnyDType = None, *, ddof: float = 0, keepdims: bool = False
    ) -> Tensor:
        """Return `sum((x - mean) ** 2) / (count - ddof)`."""
        x = _as(self, dtype, dtypes.float64)
        return _as(_variance(x, axis, ddof, keepdims), x.dtype)

    @explaining
    def std(
        self, axis: Axes = None, dtype: AnyDType = None, *, ddof: float = 0, keepdims: bool = False
    ) -> Tensor:
        """Return the square root of `var`."""
        x = _as(self, dtype, dtypes.float64)
        return _as(ops.unary.sqrt(_variance(x, axis, ddof, keepdims)), x.dtype)

    @explaining
    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """Return the maximum along one axis, several, or all."""
        return _as(ops.reductions.reduce_max(_numbers(self), axis, keepdims), self.dtype)

    @explaining
    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """Return the minimum along one axis, several, or all."""
        return _as(ops.reductions.reduce_min(_numbers(self), axis, keepdims), self.dtype)

    def all(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """Tell whether no element is zero or false."""
        return ops.reductions.reduce_all(_as(self, dtypes.bool), axis, keepdims)

    def any(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """Tell whether some element is neither zero nor false."""
        return ops.reductions.reduce_any(_as(self, dtypes.bool), axis, keepdims)

    @explaining
    def argmax(self, axis: Integer | None = None, *, keepdims: bool = False) -> Tensor:
        """Return the position of the first maximum along an axis, or among all the elements."""
        return _position(ops.reductions.argmax, self.as_tensor(), axis, keepdims)

    @explaining
    def argmin(self, axis: Integer | None = None, *, keepdims: bool = False) -> Tensor:
        """Return the position of the first minimum along an axis, or among all the elements."""
        return _position(ops.reductions.argmin, self.as_tensor(), axis, keepdims)

    @explaining
    def cumsum(self, axis: Integer | None = None, dtype: AnyDType = None) -> Tensor:
        """Return running sums along an axis, or of all the elements."""
        x = _as(self, dtype, dtypes.int64)
        return ops.reductions.cumsum(*((x.ravel(), 0) if axis is None else (x, axis)))

    def cumprod(self, axis: Integer | None = None, dtype: AnyDType = None) -> Tensor:
        """Return running products along an axis, or of all the elements."""
        x = _as(self, dtype, dtypes.int64)
        return ops.reductions.cumprod(*((x.ravel(), 0) if axis is None else (x, axis)))


def _as(x: ArrayMethods, dtype: AnyDType, unless_float: DType | None = None) -> Tensor:
    """Cast to `dtype`, in which `float` and `int` have 64 bits, as for NumPy."""
    if dtype is None:
        dtype = x.dtype if x.dtype.is_floating else unless_float or x.dtype
    return ops.identity.cast(x.as_tensor(), dtype if isinstance(dtype, DType) else np.dtype(dtype))


def _numbers(x: ArrayMethods) -> Tensor:
    return _as(x, dtypes.uint8 if x.dtype is dtypes.bool else x.dtype)


def _position(
    find: Callable[..., Tensor], x: Tensor, axis: Integer | None, keepdims: bool
) -> Tensor:
    if axis is None:
        place = find(_numbers(x).ravel())
        return ops.shapes.reshape(place, ops.shapes.shape(x) * 0 + 1) if keepdims else place
    place = find(_numbers(x), axis)
    return ops.shapes.expand_dims(place, axis) if keepdims else place


def _variance(x: Tensor, axis: Axes, ddof: float, keepdims: bool) -> Tensor:
    x = ops.identity.at_least_float32(x)
    squares = ops.unary.square(x - ops.reductions.reduce_mean(x, axis, keepdims=True))
    variance = ops.reductions.reduce_mean(squares, axis, keepdims)
    if not ddof:
        return variance
    axes = () if axis is None else ops.rules.static_ints("var", "axis", axis)
    sizes: list[Any] = [ops.shapes.size_along(x, n) for n in axes]
    count = ops.identity.cast(ops.shapes.size(x) if axis is None else math.prod(sizes), x.dtype)
    return variance * (count / ops.arithmetic.maximum(count - ddof, 0))
