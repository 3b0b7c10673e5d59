"""Spreading a kernel's tasks over threads.

A kernel cuts its work into tasks by its shapes alone, and no task depends on another. So the number
of threads changes no bit. The threads sleep between kernels, and mid-sized products do without
BLAS, so no pool of spinning threads competes with them for the cores.

`concurrent.futures` would do, but its bookkeeping shows in the time of a small product.
"""

import contextlib
import functools
import itertools
import os
import queue
import threading
from collections.abc import Callable
from typing import Any

import numba

from minigraph.ops.updates import run_to_the_end

thread_count: int = numba.config.NUMBA_NUM_THREADS

_WAKING = 1 << 17  # Elements of work. Waking a thread takes as long as that many.


def over_tasks(loop: Callable[..., None], tasks: int, work: int) -> Callable[..., None]:
    """Return a function that has `loop(first, last, *its_arguments)` do all the tasks."""
    if tasks == 1 or work < 2 * _WAKING:
        return functools.partial(loop, 0, tasks)

    def threaded(*arguments: Any) -> None:
        loop(0, 0, *arguments)  # Any compiling happens now, in this thread, with nothing written.
        waiting, helpers = _start_helpers(thread_count - 1)
        shares = [_Share(loop, *span, *arguments) for span in _divide(tasks, work, 1 + helpers)]

        def resume() -> None:
            for share in shares[1:]:
                waiting.put(share)
            for share in shares:
                share.run()  # Either it is ours after all, or this waits for its helper.

        run_to_the_end(resume)  # Even after Ctrl-C, so that no update is left half done.
        for share in shares:
            if share.error:
                raise share.error

    return threaded


@functools.lru_cache(1024)
def _divide(tasks: int, work: int, threads: int) -> list[tuple[int, int]]:
    """The caller takes more, since it starts sooner and should not have to be woken in turn."""
    threads = min(threads, tasks, work // _WAKING)
    share = tasks * (1 - _WAKING / work) / threads
    ends = [tasks - round(share * n) for n in reversed(range(threads))]
    return list(itertools.pairwise([0, *ends]))


class _Share:
    """Work that is done once, by the first thread to get to it."""

    def __init__(self, loop: Callable[..., None], *arguments: Any) -> None:
        # Exhausting this takes the work, does it and lets go of its arrays, in one call of C code.
        self._work = itertools.starmap(loop, [arguments])
        self._lock = threading.RLock()
        self.error: Exception | None = None

    def run(self) -> None:
        with self._lock:
            list(self._work)

    def run_as_helper(self) -> None:
        with self._lock:
            try:
                list(self._work)
            except Exception as error:
                self.error = error


@functools.cache
def _start_helpers(count: int) -> tuple[queue.SimpleQueue[_Share], int]:
    """Return the helpers' queue, and how many of them could start. In a browser, none can."""
    waiting: queue.SimpleQueue[_Share] = queue.SimpleQueue()

    def help_out() -> None:
        while True:
            waiting.get().run_as_helper()

    started = 0
    with contextlib.suppress(RuntimeError):
        while started < count:
            threading.Thread(target=help_out, name="minigraph", daemon=True).start()
            started += 1
    return waiting, started


if hasattr(os, "register_at_fork"):  # A forked child has none of its parent's threads.
    os.register_at_fork(after_in_child=_start_helpers.cache_clear)
