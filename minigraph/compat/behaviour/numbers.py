"""Three results that TensorFlow gets wrong, and that its programs may have come to count on."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import minigraph as mg
from minigraph.core.mode import use_mode_of
from minigraph.ops.arithmetic import as_pair

Function = Callable[..., Any]


def floordiv(x: mg.TensorLike, y: mg.TensorLike, name: str | None = None) -> mg.Tensor:
    """Return `x // y`. For floats that is the floor of the rounded quotient: `1 // 0.1` is 10."""
    x, y = as_pair(x, y)
    return mg.floor(x / y, name) if x.dtype.is_floating else mg.floordiv(x, y, name)


def _converting(convert: Function, parameter: str, function: Function) -> Function:
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        with use_mode_of(given.values()):
            given[parameter] = convert(given[parameter])
        return function(**given)

    return call


def _rounded(x: mg.TensorLike) -> mg.TensorLike:
    return x if hasattr(x, "dtype") else mg.convert_to_tensor(x)


class _Rows(mg.IndexedSlices):
    may_repeat = False


def _as_rows(t: mg.TensorLike) -> mg.TensorLike:
    return _Rows(t.values, t.indices, t.dense_shape) if isinstance(t, mg.IndexedSlices) else t


# A Python float becomes float32 before any cast, and clipping does not add up repeated rows.
through_float32 = functools.partial(_converting, _rounded)
row_by_row = functools.partial(_converting, _as_rows, "t")
each_row_by_row = functools.partial(_converting, lambda ts: list(map(_as_rows, ts)), "t_list")
