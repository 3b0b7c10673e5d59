"""Holding a user's kernel to what its rule has promised, since later kernels count on that."""

import functools
from collections.abc import Callable
from typing import Any

from minigraph.core.dtypes import ELEMENTS
from minigraph.core.spec import Spec, compatible, library_of


def is_ours(function: Callable[..., Any]) -> bool:
    function = function.func if isinstance(function, functools.partial) else function
    return str(getattr(function, "__module__", "")).startswith("minigraph.")


def held_to(specs: Spec | list[Spec] | None, kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Return `kernel`, made to give C-contiguous arrays, and to raise unless they fit `specs`."""

    def checked(*arrays: Any, **attributes: Any) -> Any:
        result = kernel(*arrays, **attributes)
        if not isinstance(specs, list):
            return result if specs is None else _fitted(result, specs)
        if not isinstance(result, (list, tuple)) or len(result) != len(specs):
            raise ValueError(f"its rule promises a list of {len(specs)}, but its kernel gave none")
        return list(map(_fitted, result, specs))

    return checked


def _fitted(value: Any, spec: Spec) -> Any:
    if spec.dtype not in ELEMENTS or (value is None and spec.optional):
        return value
    is_number = type(value) in (bool, int, float)
    array = library_of(value).asarray(value, spec.dtype.numpy if is_number else None, order="C")
    if array.dtype != spec.dtype.numpy or not compatible(array.shape, spec.shape):
        given = f"its kernel gave {array.dtype} {array.shape}"
        raise ValueError(f"its rule promises {spec.dtype} {spec.shape}, but {given}")
    return array
