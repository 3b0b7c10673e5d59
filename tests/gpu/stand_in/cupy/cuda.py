"""Streams, memory pools and CUDA graphs. Everything runs at once, so streams never race here."""

import contextlib
import os
import types
import weakref

import numpy as np

_pools = [None]  # The allocators in use, the innermost last. None is the default pool.
_streams = []
_capture = None
transfers = {"H2D": 0, "D2H": 0}  # Only the stand-in has this. Tests can count crossings with it.


class OutOfMemoryError(MemoryError):
    pass


class _Memory:
    """One allocation, which an array shares with its views."""

    graph = None  # The graph in whose capture it was made.


def spoil(array):
    array[...] = np.nan if array.dtype.kind == "f" else 0x55
    return array


def allocate(array):
    if array.nbytes > int(os.environ.get("CUPY_GPU_MEMORY_LIMIT", 1 << 40)):
        raise OutOfMemoryError(f"Out of memory allocating {array.nbytes:,} bytes")
    memory, pool = _Memory(), _pools[-1]
    # On a GPU these two go unnoticed, and a later launch overwrites somebody's array.
    if _capture and pool is None:
        raise RuntimeError("a captured graph's arrays must come from a pool of their own")
    if pool is not None and pool.graph not in (None, _capture):
        raise RuntimeError("this pool's free blocks are still used by a captured graph")
    if _capture:
        memory.graph = pool.graph = _capture
        _capture.needs.append(weakref.ref(pool))
        _capture.made.append(array)
    return memory


def waiting(what):
    """Note work that CuPy refuses during a capture."""
    if _capture and what in transfers:
        raise RuntimeError(f"the current stream is capturing, so {what} transfers are disallowed")
    if _capture:
        raise NotImplementedError(
            f"calling {what} API during stream capture is currently unsupported"
        )
    if what in transfers:
        transfers[what] += 1


def before_writing(arrays):
    if _capture:
        _capture.undo += [(array, array.copy()) for array in arrays if array.flags.writeable]


def note(work, memories):
    if _capture:
        _capture.work.append(work)
        _capture.needs += [weakref.ref(x) for x in memories if x.graph is not _capture]


class Graph:
    def __init__(self):
        self.work, self.undo, self.made, self.needs = [], [], [], []

    def launch(self, stream=None):
        if any(needed() is None for needed in self.needs):  # A GPU would use the freed memory.
            raise RuntimeError("an array or a pool that this graph uses has been freed")
        for work in self.work:
            work()


class Stream:
    def __init__(self, null=False, non_blocking=False, ptds=False):
        self._is_null = null

    def __enter__(self):
        _streams.append(self)
        return self

    def __exit__(self, *_):
        _streams.pop()

    def synchronize(self):
        waiting("synchronizing")

    def begin_capture(self):
        global _capture
        if self._is_null or get_current_stream() is not self:
            raise RuntimeError("capture on a stream of your own, inside `with stream:`")
        _capture = Graph()

    def is_capturing(self):
        return _capture is not None

    def end_capture(self):
        """Capturing runs nothing: what was written is put back, and new arrays hold junk."""
        global _capture
        graph, _capture = _capture, None
        for array, before in reversed(graph.undo):
            array[...] = before
        for array in graph.made:
            if array.flags.writeable:
                spoil(array)
        graph.undo = graph.made = None
        return graph


Stream.null = Stream(null=True)


def get_current_stream():
    return _streams[-1] if _streams else Stream.null


class MemoryPool:
    graph = None

    def malloc(self, size):
        raise NotImplementedError("the stand-in takes this only as using_allocator(pool.malloc)")

    def free_all_blocks(self):
        pass


@contextlib.contextmanager
def using_allocator(allocator):
    _pools.append(allocator.__self__)
    try:
        yield
    finally:
        _pools.pop()


def is_available():
    return True


memory = types.SimpleNamespace(OutOfMemoryError=OutOfMemoryError)
runtime = types.SimpleNamespace(getDeviceCount=lambda: 1, deviceSynchronize=Stream.null.synchronize)
