"""Keeping values, most often gradients, within bounds. Sparse gradients stay sparse."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from minigraph.core import dtypes
from minigraph.core.annotations import Integers
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.scopes import name_scope
from minigraph.core.slices import IndexedSlices
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops.arithmetic import maximum, minimum
from minigraph.ops.deferred import deferrable
from minigraph.ops.gathering import sum_into_first_rows
from minigraph.ops.identity import cast, identity, stop_gradient
from minigraph.ops.joining import stack
from minigraph.ops.logic import equal, is_finite, is_inf, select
from minigraph.ops.reductions import cumsum, euclidean_norm, reduce_max, scaled
from minigraph.ops.shapes import reshape
from minigraph.ops.unary import sqrt, square


def _values(t: TensorLike) -> Tensor:
    """An embedding's gradient may name a row many times. What counts is their sum."""
    if isinstance(t, IndexedSlices):
        t = (sum_into_first_rows(t) if t.may_repeat else t).values
    return convert_to_tensor(t)


def _on_values(t: TensorLike, function: Callable[[Tensor], Tensor]) -> Tensor | IndexedSlices:
    y = function(_values(t))
    return IndexedSlices(y, t.indices, t.dense_shape) if isinstance(t, IndexedSlices) else y


@deferrable
def clip_by_value(
    t: TensorLike, clip_value_min: TensorLike, clip_value_max: TensorLike, name: str | None = None
) -> Tensor | Any:
    """Return `max(min(t, clip_value_max), clip_value_min)`."""
    with name_scope(name, "clip_by_value", [t]) as scope:
        return _on_values(t, lambda x: maximum(minimum(x, clip_value_max), clip_value_min, scope))


def _shrinkage(length: Tensor, limit: TensorLike) -> Tensor:
    """Return `min(limit / length, 1)` as float64. Either of them may be zero or infinite."""
    most = cast(limit, dtypes.float64)
    if not (isinstance(limit, (int, float)) and 0 < limit < math.inf):
        fits = is_inf(most) | equal(length, 0)
        most, length = select(fits, 1, most), select(fits, 0, length)
    return most / maximum(length, most)


def clip_by_norm(
    t: TensorLike, clip_norm: TensorLike, axes: Integers | None = None, name: str | None = None
) -> Tensor | Any:
    """Scale `t` down, if need be, so that its Euclidean norm along `axes` is `clip_norm`."""

    def clip(x: Tensor) -> Tensor:
        return identity(scaled(x, _shrinkage(euclidean_norm(x, axes, True), clip_norm)), scope)

    with name_scope(name, "clip_by_norm", [t]) as scope:
        return _on_values(t, clip)


def _length_in_order(lengths: Tensor) -> Tensor:
    """Add the squares one by one, so that a graph's zeros for absent gradients move no bit."""
    total = cumsum(square(lengths))[-1]
    return sqrt(maximum(0, total))  # A tie goes to the 0, so the origin's gradient is zero.


def _global_norm(t_list: Iterable[TensorLike]) -> tuple[Tensor, Tensor]:
    """Return the norm in the tensors' dtype, and as float64."""
    if not (values := [_values(t) for t in t_list if t is not None]):
        raise blame("global_norm", ValueError("needs at least one tensor"))
    lengths = stack([euclidean_norm(x) for x in values])
    dtype = max((x.dtype for x in values), key=lambda dtype: dtype.size)
    if dtype is not dtypes.float64:
        return cast(length := _length_in_order(lengths), dtype), length
    largest = minimum(maximum(stop_gradient(reduce_max(lengths)), 1e-300), 1e300)
    unit = largest / minimum(maximum(largest, 1e-100), 1e100)  # 1, unless squares would not fit.
    return (length := _length_in_order(lengths / unit) * unit), length


def global_norm(t_list: Iterable[TensorLike], name: str | None = None) -> Tensor:
    """Return the Euclidean norm of all the tensors' elements together. None is skipped."""
    tensors = list(t_list)
    with name_scope(name, "global_norm", tensors):
        return _global_norm(tensors)[0]


def clip_by_global_norm(
    t_list: Iterable[TensorLike],
    clip_norm: TensorLike,
    use_norm: TensorLike | None = None,
    name: str | None = None,
) -> tuple[list[Any], Tensor]:
    """Scale all the tensors alike, so that their `global_norm` is at most `clip_norm`.

    Return them, and the norm from before. If an element is not finite, they are all NaN.
    """
    tensors = list(t_list)
    with name_scope(name, "clip_by_global_norm", tensors):
        if use_norm is None:
            norm, length = _global_norm(tensors)
        else:
            norm, length = convert_to_tensor(use_norm), cast(use_norm, dtypes.float64)
        scale = select(is_finite(length), _shrinkage(length, clip_norm), math.nan)
        scale = reshape(scale, []) if scale.shape.ndims is None else scale
        if use_norm is None and norm.dtype is not dtypes.float64:
            scale = cast(scale, dtypes.float32)  # Once, rather than for each tensor.
        clipped = [t if t is None else _on_values(t, lambda x: scaled(x, scale)) for t in tensors]
        return clipped, norm
