"""Keeping values, most often gradients, within bounds. Sparse gradients stay sparse."""

from collections.abc import Callable, Iterable
from typing import Any

from minigraph.annotations import Integers
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.scopes import name_scope
from minigraph.core.slices import IndexedSlices
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops.arithmetic import add_n, divide, maximum, minimum
from minigraph.ops.logic import is_finite, select
from minigraph.ops.reductions import reduce_sum
from minigraph.ops.unary import sqrt, square


def _on_values(t: TensorLike, function: Callable[[Tensor], Tensor]) -> Any:
    if isinstance(t, IndexedSlices):
        return IndexedSlices(function(convert_to_tensor(t.values)), t.indices, t.dense_shape)
    return function(convert_to_tensor(t))


def clip_by_value(
    t: TensorLike, clip_value_min: TensorLike, clip_value_max: TensorLike, name: str | None = None
) -> Tensor | Any:
    """Return `max(min(t, clip_value_max), clip_value_min)`."""
    with name_scope(name, "clip_by_value", [t]) as scope:
        return _on_values(t, lambda x: maximum(minimum(x, clip_value_max), clip_value_min, scope))


def clip_by_norm(
    t: TensorLike, clip_norm: TensorLike, axes: Integers | None = None, name: str | None = None
) -> Tensor | Any:
    """Scale `t` down, if need be, so that its Euclidean norm along `axes` is `clip_norm`."""

    def clip(x: Tensor) -> Tensor:
        squares = reduce_sum(square(x), axes, True)
        # The root of zero has an infinite slope, even in the branch that is not selected.
        length = select(squares > 0, sqrt(select(squares > 0, squares, 1)), squares)
        return divide(x * clip_norm, maximum(length, clip_norm), scope)

    with name_scope(name, "clip_by_norm", [t]) as scope:
        return _on_values(t, clip)


def global_norm(t_list: Iterable[TensorLike], name: str | None = None) -> Tensor:
    """Return the Euclidean norm of all the tensors' elements together. None is skipped."""
    values = [t.values if isinstance(t, IndexedSlices) else t for t in t_list if t is not None]
    with name_scope(name, "global_norm", values):
        return sqrt(add_n([reduce_sum(square(x)) for x in values]))


def clip_by_global_norm(
    t_list: Iterable[TensorLike],
    clip_norm: TensorLike,
    use_norm: TensorLike | None = None,
    name: str | None = None,
) -> tuple[list[Any], Tensor]:
    """Scale all the tensors alike, so that their `global_norm` is at most `clip_norm`.

    Return them, and the norm from before. If that is not finite, they are all NaN.
    """
    tensors = list(t_list)
    with name_scope(name, "clip_by_global_norm", tensors):
        norm = global_norm(tensors) if use_norm is None else convert_to_tensor(use_norm)
        scale = select(is_finite(norm), clip_norm / maximum(norm, clip_norm), float("nan"))
        return [t if t is None else _on_values(t, lambda x: x * scale) for t in tensors], norm
