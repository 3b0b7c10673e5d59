"""What all compiled kernels share: how they are compiled, and how they are registered."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np

from minigraph.backends.compiled.cache import keep_on_disk
from minigraph.core import dtypes
from minigraph.core.op import Kernel
from minigraph.core.resources import atomic
from minigraph.core.spec import Array
from minigraph.core.tensor import registry

Function = TypeVar("Function", bound=Callable[..., Any])

FLOAT32 = np.dtype(np.float32)
BLOCK = 1 << 15  # The elements in one task of a loop over memory. They fit in a core's cache.


def compiled(function: Function) -> Function:
    """Compile on first use, keep the result on disk, and run without Python's lock."""
    dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
    if not numba.config.DISABLE_JIT:
        keep_on_disk(dispatcher)
        # `fork` waits for the variables' lock. A child would find Numba's own lock held forever.
        dispatcher.compile = atomic(dispatcher.compile)
    return dispatcher


def replaces(*op_names: str) -> Callable[[Function], Function]:
    """Register `choose(*specs, **attributes)` for float32 inputs that are not empty.

    Compiled code checks no bounds. So `choose` returns None, which leaves the work to NumPy, unless
    the shapes fit each other. It may rely on what the op's rule has checked, and on nothing else.
    """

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


def numpy_kernel(op_name: str) -> Kernel:
    """Return an op's own kernel, for the rare values that a compiled one would get wrong."""
    return registry[op_name].kernel


@compiled
def all_finite(x: Array) -> bool:
    finite = True
    for element in x.ravel():
        finite &= np.isfinite(element)
    return finite


def count_tasks(size: int, each: int = BLOCK) -> int:
    return -(-size // each)
