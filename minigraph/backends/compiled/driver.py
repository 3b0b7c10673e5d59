"""The compiled loop that goes through a list of launches, and the threads that help it.

To the driver every kernel is a function `loop(first, last, words)`, which does some of its tasks
and finds its arguments in an array of 64-bit words. It returns true to leave the straight path, as
a branch does, or a check that fails.

A kernel cuts its work into tasks by its shapes alone, and no task depends on another. So the number
of threads changes no bit. A helper watches for work while a list runs, and then goes to sleep.
"""

import contextlib
import functools
import os
import queue
import threading
from collections.abc import Callable

import numba
import numpy as np

from minigraph.backends.compiled.intrinsics import add, call, exchange, load, pause, words_at
from minigraph.backends.compiled.kernels import compiled

thread_count: int = numba.config.NUMBA_NUM_THREADS

# A list is words. It starts with a header, and the numbers of the arrays that its launches use.
END, ARRAY_TYPE, ARRAYS, WIDEST, USED, HEADER = range(6)
# So does each launch. Then each word of its arguments has an array's number, and an offset from it.
LOOP, TASKS, SHARES, TARGET, WORDS, PAIRS = range(6)
DONE, GAVE_UP, NOT_PLAIN = 0, -1, -2  # What `drive` returns, unless it is the place to go on from.

_FIELDS = object.__basicsize__ // 8  # Where an array's own fields start: its data, later its flags.
_ITEMS = tuple.__basicsize__ // 8
_PATIENCE = 1 << 18  # Words, read between two chances for Python to notice Ctrl-C in a loop.

# The threads meet at a *board*. Each of these offsets has a cache line of its own.
_BUSY, _JOB, _UNFINISHED, _OFFERS = range(0, 256, 64)
_ARGUMENTS, _JUMPS, _THREADS = 3, 4, 5  # A job's words, after `LOOP`, `TASKS` and `SHARES`.
_SHARES_EACH = 4  # For one thread, so that another can take some if it is late.
_LINGER = 4000  # Looks at the board after a list has ended: about 0.1 ms.


@compiled
def drive(address: int, arrays: int, board: int, at: int) -> int:
    """Run the list at `address`, from the start or from `at`, on the tuple whose `id` is given."""
    code, items = words_at(address), words_at(arrays)
    memory = np.empty(code[ARRAYS] + 1 + code[WIDEST], np.int64)
    words, memory[0] = memory[code[ARRAYS] + 1 :], 0  # A plain number is an offset from nothing.
    for n in range(HEADER, HEADER + code[USED]):
        fields = words_at(items[_ITEMS + code[n] - 1])
        if fields[_FIELDS - 1] != code[ARRAY_TYPE] or not fields[_FIELDS + 6] & 1:
            return NOT_PLAIN  # It is a scalar, or not contiguous.
        memory[code[n]] = fields[_FIELDS]
    memory[code[ARRAYS]] += -memory[code[ARRAYS]] % 64  # The scratch memory starts a cache line.
    has_team = board != 0 and exchange(board + _BUSY, 1) == 0  # Another thread's list may have it.
    at, patience = at or HEADER + code[USED], _PATIENCE
    while 0 < at < code[END]:
        launch = words_at(address + 8 * at)
        for n in range(launch[WORDS]):
            words[n] = memory[np.uint64(launch[PAIRS + 2 * n])] + launch[PAIRS + 2 * n + 1]
        if has_team and launch[SHARES] > 1:
            jumps = _share_out(board, launch[LOOP], launch[TASKS], launch[SHARES], words)
        else:
            jumps = call(launch[LOOP], 0, launch[TASKS], words.ctypes.data)
        here, at = at, launch[TARGET] if jumps else at + PAIRS + 2 * launch[WORDS]
        patience -= launch[WORDS] + (launch[SHARES] << 8)
        if patience < 0 and 0 < at <= here:
            break
    if has_team:
        exchange(board + _BUSY, 0)
    return DONE if at == code[END] else at


@compiled
def _share_out(board: int, loop: int, tasks: int, shares: int, words: np.ndarray) -> int:
    job = words_at(board + _JOB)
    shares = min(shares, job[_THREADS] * _SHARES_EACH)
    job[LOOP], job[TASKS], job[SHARES] = loop, tasks, shares
    job[_ARGUMENTS], job[_JUMPS] = words.ctypes.data, 0
    exchange(board + _UNFINISHED, shares)
    for share in range(shares - 1, -1, -1):
        exchange(board + _OFFERS + 8 * share, 1)
    _take_shares(board, 0, shares)
    while load(board + _UNFINISHED):
        pause()
    return job[_JUMPS]


@compiled
def _take_shares(board: int, thread: int, shares: int) -> None:
    """Each thread starts at its own part of the tasks, whose data may still be in its cache."""
    job = words_at(board + _JOB)
    own, following = shares * thread // job[_THREADS], shares * (thread + 1) // job[_THREADS]
    for turn in range(shares):
        share = own + turn if own + turn < following else (following - 1 - turn) % shares
        offer = board + _OFFERS + 8 * share
        if load(offer) and exchange(offer, 0):  # Now the job cannot end, or change, without us.
            first, last = job[TASKS] * share // job[SHARES], job[TASKS] * (share + 1) // job[SHARES]
            if call(job[LOOP], first, last, job[_ARGUMENTS]):
                job[_JUMPS] = 1
            add(board + _UNFINISHED, -1)


@compiled
def _serve(board: int, thread: int) -> None:
    looks = 0
    while looks < _LINGER:
        pause()
        looks = 0 if load(board + _BUSY) else looks + 1
        if load(board + _UNFINISHED):
            _take_shares(board, thread, load(board + _JOB + 8 * SHARES))


@functools.cache
def entry(function: numba.core.dispatcher.Dispatcher, integers: int) -> Callable[..., int]:
    """Return a compiled function of so many integers, without the search for one that fits them."""
    return function.compile((numba.int64,) * integers)


class Team:
    """The helper threads, and their board. In a browser, for one, none can start."""

    def __init__(self, threads: int) -> None:
        self._memory = np.zeros(_OFFERS + 8 * _SHARES_EACH * threads + 64, np.uint8)
        start = -self._memory.ctypes.data % 64
        self._board = self._memory.ctypes.data + start
        self.bells: list[queue.SimpleQueue[None]] = []
        serve = entry(_serve, 2)

        def help_out(bell: queue.SimpleQueue[None], thread: int) -> None:
            while True:
                bell.get()
                serve(self._board, thread)

        with contextlib.suppress(RuntimeError):
            for thread in range(1, threads):
                arguments = (bell := queue.SimpleQueue[None]()), thread
                threading.Thread(None, help_out, "minigraph", arguments, daemon=True).start()
                self.bells.append(bell)
        self._memory[start + _JOB :].view(np.int64)[_THREADS] = 1 + len(self.bells)

    def wake(self, shares: int) -> int:
        """Ring for as many helpers as can have a share, and return the board, if there is any."""
        for bell in self.bells[: shares - 1]:
            if bell.empty():
                bell.put(None)
        return self._board if self.bells else 0


team_of = functools.cache(Team)
if hasattr(os, "register_at_fork"):  # A forked child has none of its parent's threads.
    os.register_at_fork(after_in_child=team_of.cache_clear)
