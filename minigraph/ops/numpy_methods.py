"""`x.T`, `x.mean(axis=1)` and their kin, for tensors and variables. Importing this adds them.

They have NumPy's arguments and dtypes rather than TensorFlow's: `argmax` looks at all the elements,
integers add up in int64, and their mean is float64.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from minigraph.core import dtypes
from minigraph.core.advice import warn_once
from minigraph.core.annotations import Integer, Integers
from minigraph.core.dtypes import DType
from minigraph.core.spec import Array
from minigraph.core.tensor import Operand, Tensor, TensorLike
from minigraph.ops import reductions, shapes
from minigraph.ops.arithmetic import maximum, minimum
from minigraph.ops.identity import at_least_float32, cast
from minigraph.ops.indexing import subscript
from minigraph.ops.reductions import cumprod
from minigraph.ops.rules import static_ints
from minigraph.ops.unary import sqrt, square


def _as(x: Operand, dtype: Any, unless_float: DType | None = None) -> Tensor:
    """Cast to `dtype`, in which `float` and `int` have 64 bits, as for NumPy."""
    if dtype is None:
        return cast(x, x.dtype if x.dtype.is_floating else unless_float or x.dtype)
    return cast(x, dtype if isinstance(dtype, DType) else np.dtype(dtype))


def _numbers(x: Operand) -> Tensor:
    return cast(x, dtypes.uint8 if x.dtype is dtypes.bool else x.dtype)


def _position(find: Any, x: Operand, axis: Integer | None, keepdims: bool) -> Tensor:
    if axis is None:
        place = find(_numbers(x).ravel())
        return shapes.reshape(place, shapes.shape(x) * 0 + 1) if keepdims else place
    place = find(_numbers(x), axis)
    return shapes.expand_dims(place, axis) if keepdims else place


def _variance(x: Tensor, axis: Integers | None, ddof: float, keepdims: bool) -> Tensor:
    x = at_least_float32(x)
    squares = square(x - reductions.reduce_mean(x, axis, keepdims=True))
    variance = reductions.reduce_mean(squares, axis, keepdims)
    if not ddof:
        return variance
    axes = () if axis is None else static_ints("var", "axis", axis)
    sizes: list[Any] = [shapes.size(x)] if axis is None else [shapes.size_along(x, n) for n in axes]
    count = cast(math.prod(sizes), x.dtype)
    return variance * (count / maximum(count - ddof, 0))


class _Methods(Operand):
    """No object has this class. Its methods are copied to `Operand`."""

    __getitem__ = subscript

    @property
    def ndim(self: Any) -> Any:
        """The rank, or None if it is unknown."""
        return self.shape.ndims

    @property
    def T(self) -> Tensor:
        """The tensor with its axes in reverse order."""
        return shapes.transpose(self)

    def reshape(self, *shape: Any) -> Tensor:
        """Give the elements another shape: `x.reshape(2, -1)` or `x.reshape((2, -1))`."""
        return shapes.reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Tensor:
        """Put the axes in the given order, by default in reverse."""
        if all(type(axis) is int for axis in axes) and axes == (0, 1):
            warn_once("transpose(0, 1) keeps the order of the axes; to swap two, use swapaxes")
        return shapes.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def swapaxes(self, axis1: Integer, axis2: Integer) -> Tensor:
        """Exchange two axes."""
        first, second = static_ints("swapaxes", "axis", (axis1, axis2))
        return shapes.swap_axes("swapaxes", self.as_tensor(), first, second)

    def squeeze(self, axis: Integers | None = None) -> Tensor:
        """Remove the given axes of size one, or all of them."""
        is_empty = axis is not None and not static_ints("squeeze", "axis", axis)
        return self.as_tensor() if is_empty else shapes.squeeze(self, axis)

    def flatten(self) -> Tensor:
        """Return all the elements as a vector."""
        return shapes.reshape(self, [-1])

    ravel = flatten

    def astype(self, dtype: Any) -> Tensor:
        """Change the dtype."""
        return _as(self, dtype)

    def clip(self, min: TensorLike | None = None, max: TensorLike | None = None) -> Tensor:
        """Limit the elements from below, from above, or both."""
        x = self.as_tensor() if min is None else maximum(self, min)
        return x if max is None else minimum(x, max)

    def sum(
        self, axis: Integers | None = None, dtype: Any = None, *, keepdims: bool = False
    ) -> Tensor:
        """Add up along one axis, several, or all."""
        return reductions.reduce_sum(_as(self, dtype, dtypes.int64), axis, keepdims)

    def prod(
        self, axis: Integers | None = None, dtype: Any = None, *, keepdims: bool = False
    ) -> Tensor:
        """Multiply along one axis, several, or all."""
        return reductions.reduce_prod(_as(self, dtype, dtypes.int64), axis, keepdims)

    def mean(
        self, axis: Integers | None = None, dtype: Any = None, *, keepdims: bool = False
    ) -> Tensor:
        """Return the mean along one axis, several, or all."""
        return reductions.reduce_mean(_as(self, dtype, dtypes.float64), axis, keepdims)

    def var(
        self,
        axis: Integers | None = None,
        dtype: Any = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
    ) -> Tensor:
        """Return `sum((x - mean) ** 2) / (count - ddof)`."""
        x = _as(self, dtype, dtypes.float64)
        return cast(_variance(x, axis, ddof, keepdims), x.dtype)

    def std(
        self,
        axis: Integers | None = None,
        dtype: Any = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
    ) -> Tensor:
        """Return the square root of `var`."""
        x = _as(self, dtype, dtypes.float64)
        return cast(sqrt(_variance(x, axis, ddof, keepdims)), x.dtype)

    def max(self, axis: Integers | None = None, *, keepdims: bool = False) -> Tensor:
        """Return the maximum along one axis, several, or all."""
        return cast(reductions.reduce_max(_numbers(self), axis, keepdims), self.dtype)

    def min(self, axis: Integers | None = None, *, keepdims: bool = False) -> Tensor:
        """Return the minimum along one axis, several, or all."""
        return cast(reductions.reduce_min(_numbers(self), axis, keepdims), self.dtype)

    def all(self, axis: Integers | None = None, *, keepdims: bool = False) -> Tensor:
        """Tell whether no element is zero or false."""
        return reductions.reduce_all(cast(self, dtypes.bool), axis, keepdims)

    def any(self, axis: Integers | None = None, *, keepdims: bool = False) -> Tensor:
        """Tell whether some element is neither zero nor false."""
        return reductions.reduce_any(cast(self, dtypes.bool), axis, keepdims)

    def argmax(self, axis: Integer | None = None, *, keepdims: bool = False) -> Tensor:
        """Return the position of the first maximum along an axis, or among all the elements."""
        return _position(reductions.argmax, self, axis, keepdims)

    def argmin(self, axis: Integer | None = None, *, keepdims: bool = False) -> Tensor:
        """Return the position of the first minimum along an axis, or among all the elements."""
        return _position(reductions.argmin, self, axis, keepdims)

    def cumsum(self, axis: Integer | None = None, dtype: Any = None) -> Tensor:
        """Return running sums along an axis, or of all the elements."""
        x = _as(self, dtype, dtypes.int64)
        return reductions.cumsum(x.ravel()) if axis is None else reductions.cumsum(x, axis)

    def cumprod(self, axis: Integer | None = None, dtype: Any = None) -> Tensor:
        """Return running products along an axis, or of all the elements."""
        x = _as(self, dtype, dtypes.int64)
        return cumprod(x.ravel()) if axis is None else cumprod(x, axis)

    # These need a value, as `numpy()` does.

    def item(self, *index: Any) -> Any:
        """Return the only element, or the one at `index`, as a Python number."""
        return _value(self).item(*index)

    def tolist(self) -> Any:
        """Return the elements as nested lists of Python numbers."""
        return _value(self).tolist()

    def __format__(self, format_spec: str) -> str:
        return format(_value(self), format_spec) if format_spec else str(self)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """`np.mean(x)` would call `x.mean()`, and return a tensor. So hide the methods from it."""
        if function in _CALLERS_OF_METHODS:
            args, kwargs = (
                map(_without_methods, args),
                {k: _without_methods(v) for k, v in kwargs.items()},
            )
        return np.empty(0).__array_function__(function, (), tuple(args), kwargs)


def _value(x: Any) -> Any:
    return (x if hasattr(x, "numpy") else x.as_tensor()).numpy()


_CALLERS_OF_METHODS: set[Callable[..., Any]] = {
    np.all, np.amax, np.amin, np.any, np.argmax, np.argmin, np.clip, np.cumprod, np.cumsum, np.max,
    np.mean, np.min, np.moveaxis, np.prod, np.reshape, np.squeeze, np.std, np.sum, np.swapaxes,
    np.transpose, np.var,
}  # fmt: skip


class _Values:
    def __init__(self, operand: Operand) -> None:
        self._operand = operand

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self._operand, dtype)


class _GraphVariable(_Values):
    __array_ufunc__ = None  # As on the variable: `np.sum` would freeze the present value.


def _without_methods(x: Any) -> Any:
    if not isinstance(x, Operand):
        return x
    return _Values(x) if x.graph is None or isinstance(x, Tensor) else _GraphVariable(x)


for _name, _method in vars(_Methods).items():
    if callable(_method) or isinstance(_method, property):
        setattr(Operand, _name, _method)
