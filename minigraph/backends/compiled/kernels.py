"""What all compiled kernels share: how they are compiled, registered and spread over threads.

A kernel cuts its work into tasks by its shapes alone, and no task depends on another. So the number
of threads changes no bit. The threads sleep between kernels, and BLAS is left out of mid-sized
products (see `products.py`), so no two pools of spinning threads compete for the cores.
"""

import functools
import itertools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numba
import numpy as np

from minigraph.core import dtypes
from minigraph.core.op import Kernel
from minigraph.core.tensor import registry

Function = TypeVar("Function", bound=Callable[..., Any])

FLOAT32 = np.dtype(np.float32)
BLOCK = 1 << 15  # The elements in one task of a loop over memory. They fit in a core's cache.
thread_count: int = numba.config.NUMBA_NUM_THREADS

_WORTH_A_THREAD = 1 << 17  # Elements of work. Waking a thread takes as long as that many.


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


def over_tasks(loop: Callable[..., None], tasks: int, work: int) -> Callable[..., None]:
    """Return a function that has `loop(first, last, *its_arguments)` do all the tasks."""
    if tasks == 1 or work < 2 * _WORTH_A_THREAD:
        return functools.partial(loop, 0, tasks)

    def threaded(*arguments: Any) -> None:
        threads = min(thread_count, tasks, work // _WORTH_A_THREAD)
        ends = [tasks * (number + 1) // threads for number in range(threads)]
        shares = {
            _pool().submit(loop, *pair, *arguments): pair for pair in itertools.pairwise(ends)
        }
        try:
            loop(0, ends[0], *arguments)
        finally:  # Even after Ctrl-C, so that no update is left half done.
            for future, pair in shares.items():
                if future.cancel():  # The other cores are busy.
                    loop(*pair, *arguments)
                else:
                    future.result()

    return threaded


def count_tasks(size: int, each: int = BLOCK) -> int:
    return -(-size // each)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="minigraph")


if hasattr(os, "register_at_fork"):  # A forked child has none of its parent's threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)
