"""What all compiled kernels share: how they are compiled, and how they are registered."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np

from minigraph.core import dtypes
from minigraph.core.op import Kernel
from minigraph.core.tensor import registry

Function = TypeVar("Function", bound=Callable[..., Any])

FLOAT32 = np.dtype(np.float32)
BLOCK = 1 << 15  # The elements in one task of a loop over memory. They fit in a core's cache.


def compiled(function: Function) -> Function:
    """Compile on first use, keep the result on disk, and run without Python's lock."""
    return numba.njit(cache=True, nogil=True, error_model="numpy")(function)


def replaces(*op_names: str) -> Callable[[Function], Function]:
    """Register `choose(*specs, **attributes)` for float32 inputs that are not empty."""

    def register(choose: Function) -> Function:
        def for_float32(first: Any, *specs: Any, **attributes: Any) -> Kernel | None:
            empty = any(0 in spec.shape for spec in (first, *specs))
            if first.dtype.base_dtype is not dtypes.float32 or empty or not first.shape:
                return None
            return choose(first, *specs, **attributes)

        for name in op_names:
            registry[name].kernel_for("numba")(for_float32)
        return choose

    return register


def count_tasks(size: int, each: int = BLOCK) -> int:
    return -(-size // each)
