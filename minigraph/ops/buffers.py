"""Reusing large arrays: the page faults of a fresh one cost more than most arithmetic on it.

Each thread keeps the memory that it has lent. A block is free again when nothing refers to it, not
even a view. A weak reference reports that moment, so there is never a search for a free block.
"""

import math
import sys
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigraph.core import dtypes
from minigraph.core.op import Attributes, Kernel, Op, Specs
from minigraph.core.spec import Array, Kind, Spec, is_known, is_on_gpu, library_of

LARGE = 1 << 16  # Bytes. For less, the system's allocator is fast enough.
_MOST_KEPT = 1 << 29  # Bytes, for each thread.
_HELD_ONCE = 2  # What `getrefcount` says of it: its own argument counts too.

# NumPy's own temporaries escape the pool. glibc hands those of 128 KB and more back to the system,
# until it has seen a larger block freed. This one is never touched, and so costs nothing.
np.empty(1 << 23, np.uint8)


class _Loan(weakref.ref[Array]):
    """A weak reference to a block, and a strong one to its memory."""

    __slots__ = ("memory",)
    memory: memoryview


class _Pool(threading.local):
    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        """Start again. Blocks in use stay with their users."""
        self.loans: dict[int, _Loan] = {}  # The latest of each memory, by its `id`.
        self.ended: dict[int, list[_Loan]] = defaultdict(list)  # By size, the most recent last.
        self.total = 0


_pool = _Pool()


def empty(shape: tuple[int, ...], dtype: np.dtype, beside: Array | None = None) -> Array:
    """Like `np.empty`, for a kernel's outputs and its scratch space.

    The array is on the GPU if `beside` is. CuPy has a pool of its own.
    """
    if beside is not None and is_on_gpu(beside):
        return library_of(beside).empty(shape, dtype)
    size = math.prod(shape) * dtype.itemsize
    if size < LARGE:
        return np.empty(shape, dtype)
    step = 1 << (size.bit_length() - 4)  # Round up by at most an eighth, so that sizes can share.
    block = _take(-(-size // step) * step)
    return np.ndarray(shape, dtype, block)


def _take(size: int) -> Array:
    if ended := _pool.ended[size]:
        memory = ended.pop().memory
    else:
        whole = np.empty(size + 64, np.uint8)
        memory = whole[-whole.ctypes.data % 64 :][:size].data  # It starts on a cache line.
        if size > _MOST_KEPT:
            return np.asarray(memory)
        if _pool.total + size > _MOST_KEPT:
            _pool.clear()
        _pool.total += size
    block = np.frombuffer(memory, np.uint8)  # This hides `whole`, so that views refer to the block.
    loan = _Loan(block, _pool.ended[size].append)
    loan.memory = memory
    _pool.loans[id(memory)] = loan
    return block


def like(array: Array) -> Array:
    """Like `np.empty_like`."""
    return empty(array.shape, array.dtype, array)


def full(
    shape: tuple[int, ...], value: float | Array, dtype: np.dtype, beside: Array | None = None
) -> Array:
    """Like `np.full`."""
    array = empty(shape, dtype, beside)
    array[...] = value
    return array


def contiguous(array: Array) -> Array:
    """Return `array` if it is C-contiguous, and else a copy that is."""
    return array if array.flags.c_contiguous else full(array.shape, array, array.dtype, array)


def hand_over(results: Sequence[Any], number: int) -> Any:
    """Return one of a run's results for the user to keep: a copy, unless nothing else holds it."""
    if getattr(results[number], "nbytes", 0) >= LARGE and _is_alone(results, number):
        return results[number]
    return None if results[number] is None else np.array(results[number])[()]


def _is_alone(results: Sequence[Array], number: int) -> bool:
    """It may be a view, but only of a block of the pool that has no other."""
    if sys.getrefcount(results[number]) > _HELD_ONCE or not results[number].flags.carray:
        return False
    if results[number].base is None:
        return True
    is_block = any(isinstance(ref, _Loan) for ref in weakref.getweakrefs(results[number].base))
    return is_block and sys.getrefcount(results[number].base) <= _HELD_ONCE


# Ops whose kernel is one of NumPy's universal functions, such as `np.add`, or takes `out` too.


class _Universal(Op):
    is_built_in = True

    def _choose_kernel(
        self, inputs: Sequence[Spec], attributes: Attributes, specs: Specs, backend: str
    ) -> Kernel:
        if inputs[0].dtype is dtypes.string:  # For rank 0, NumPy gives the bare `bytes`.
            return lambda *arrays: np.asarray(self.kernel(*arrays), object)
        kernel = super()._choose_kernel(inputs, attributes, specs, backend)
        if kernel is self.kernel and isinstance(specs, Spec) and is_known(shape := specs.shape):
            dtype = specs.dtype.numpy
            if math.prod(shape) * dtype.itemsize >= LARGE:
                return lambda *arrays: kernel(*arrays, out=empty(shape, dtype))
        return kernel


def universal_op(
    function: Kernel,
    rule: Callable[..., Specs],
    *takes: Kind,
    name: str = "",
    differentiable: bool = True,
) -> Op:
    """Like `define_op`, for an elementwise op that puts large results in reused memory."""
    name = name or function.__name__.title().replace("_", "")
    return _Universal(name, function, rule, takes, elementwise=True, differentiable=differentiable)
