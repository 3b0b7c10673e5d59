"""Reusing large arrays: the page faults of a fresh one cost more than most arithmetic on it.

Each thread keeps the memory that it has handed out. A block is free again when nothing else refers
to it, not even a view: the test by which a variable knows that it can write in place.
"""

import math
import sys
import threading
from typing import Any

import numpy as np

from minigraph.core.spec import Array

LARGE = 1 << 16  # Bytes. For less, the system's allocator is fast enough.
_MOST_KEPT = 1 << 29  # Bytes, for each thread.

# NumPy's own temporaries escape the pool. glibc hands those of 128 KB and more back to the system,
# until it has seen a larger block freed. This one is never touched, and so costs nothing.
np.empty(1 << 23, np.uint8)


class _Pool(threading.local):
    def __init__(self) -> None:
        self.blocks: dict[int, list[Array]] = {}  # By size, the most recently used one last.
        self.total = 0


_pool = _Pool()


def _references(blocks: list[Array], index: int) -> int:
    return sys.getrefcount(blocks[index])


_UNSHARED = _references([np.empty(0)], 0)


def empty(shape: tuple[int, ...], dtype: Any) -> Array:
    """Like `np.empty`, for a kernel's outputs and its scratch space. `dtype` is a `np.dtype`."""
    size = math.prod(shape) * dtype.itemsize
    if size < LARGE:
        return np.empty(shape, dtype)
    step = 1 << (size.bit_length() - 4)  # Round up by at most an eighth, so that sizes can share.
    block = _take(-(-size // step) * step)
    return np.ndarray(shape, dtype, block)


def _take(size: int) -> Array:
    blocks = _pool.blocks.setdefault(size, [])
    for index in range(len(blocks) - 1, -1, -1):
        if _references(blocks, index) == _UNSHARED:
            blocks.append(blocks.pop(index))
            return blocks[-1]
    if _pool.total + size > _MOST_KEPT:  # Start again. Blocks in use stay with their users.
        _pool.blocks, _pool.total = {}, 0
    whole = np.empty(size + 64, np.uint8)
    # A block starts on a cache line. `frombuffer` hides `whole`, so that views count on the block.
    block = np.frombuffer(whole.data, np.uint8, size, -whole.ctypes.data % 64)
    if size <= _MOST_KEPT:
        _pool.blocks.setdefault(size, []).append(block)
        _pool.total += size
    return block


def like(array: Array) -> Array:
    """Like `np.empty_like`."""
    return (
        np.empty(array.shape, array.dtype)
        if array.nbytes < LARGE
        else empty(array.shape, array.dtype)
    )


def full(shape: tuple[int, ...], value: Any, dtype: Any) -> Array:
    """Like `np.full`."""
    array = empty(shape, dtype)
    array[...] = value
    return array


def contiguous(array: Array) -> Array:
    """Return `array` if it is C-contiguous, and else a copy that is."""
    return array if array.flags.c_contiguous else full(array.shape, array, array.dtype)


def reusing_memory(ufunc: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    """Return a NumPy function such as `np.add`, made to put a large result in reused memory."""
    if math.prod(shape) * dtype.itemsize < LARGE:
        return ufunc
    return lambda *arrays: ufunc(*arrays, out=empty(shape, dtype))
