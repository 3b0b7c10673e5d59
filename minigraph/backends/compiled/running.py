"""Running a list of launches: where its buffers lie in memory, and the call from Python.

A run has three kinds of arrays: its arguments, new ones for its results, and one piece of *scratch*
memory. Each other buffer has a fixed place in that, which it leaves to a later one once it is dead.
"""

import functools
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigraph import nest
from minigraph.backends.compiled import driver
from minigraph.backends.compiled.kernels import Loop
from minigraph.backends.compiled.launches import (
    Block,
    Buffer,
    Declined,
    Launch,
    Launches,
    known,
    new,
    require,
)
from minigraph.backends.groups import sizes
from minigraph.core import dtypes
from minigraph.core.errors import FailedPreconditionError
from minigraph.core.op import Attributes, Function, Kernel, Op
from minigraph.core.resources import VARIABLE_LOCK, Cell
from minigraph.core.spec import Array, Spec
from minigraph.ops.buffers import LARGE, empty

Lifetimes = dict[Block, list[int]]  # The numbers of the first and the last launch that use each.

_WAKING = 1 << 18  # Elements of work. For less, the helpers would wake too late to be of use.


class Runnable:
    """A finished list. `run` takes an array for each of `arguments`, but first so many `cells`.

    It returns `results` with arrays for the buffers or, if a check fails, what `fallback` returns.
    """

    def __init__(
        self, code: Launches, arguments: list[Buffer], cells: int, results: Any, fallback: Kernel
    ) -> None:
        launches, given = [*code.early, *code.late], [x.block for x in arguments]
        returned = [x.block for x in nest.flatten(results) if isinstance(x, Buffer)]
        lifetimes = _lifetimes(launches, returned)
        self._originals = originals = _needless_copies(launches, lifetimes)
        self.launches = [x for x in launches if not (x.snapshot and x.snapshot[0] in originals)]
        # Of the blocks that launches fill, results get fresh arrays, and the rest are scratch.
        there = {*given, *originals}
        filled = [x for x in lifetimes if x not in there and x.constant is None]
        fresh = [x for x in filled if lifetimes[x][1] == len(launches)]
        self.numbers = {block: n + 1 for n, block in enumerate(given + fresh)}
        scratch = {x: lifetimes[x] for x in filled if x not in self.numbers}
        self.offsets, self.scratch = _lay_out(scratch)
        self._makers = [_maker(x.shape, x.dtype) for x in fresh]
        self._makers += [_maker((self.scratch + 64,), np.dtype(np.uint8))] if scratch else []
        self._code, self._pick, self._fallback = self._encode(), self._picker(results), fallback
        self._address, self._drive = self._code.ctypes.data, driver.entry(driver.drive, 4)
        shared = [x for x in launches if x.shares > 1]
        self._shares = max(x.shares for x in shared) if sum(x.work for x in shared) > _WAKING else 0
        written = {x.block for launch in launches for x in launch.written}
        self._getters = [Cell.writable if x in written else Cell.read for x in given[:cells]]
        self._writes, self.run = bool(written), self._run_on_cells if cells else self._run

    def place_of(self, word: int | Buffer | Loop) -> tuple[int, int]:
        """Return the number of an array of a run, from 1 on, and an offset in bytes."""
        if not isinstance(word, Buffer):
            return 0, word.address if isinstance(word, Loop) else word
        if (block := self._originals.get(word.block, word.block)).constant is not None:
            return 0, block.constant.ctypes.data + word.start
        if block in self.offsets:
            return len(self.numbers) + 1, self.offsets[block] + word.start
        return self.numbers[block], word.start

    def _encode(self) -> Array:
        """Write the list as `driver.py` reads it."""
        buffers = [x for launch in self.launches for x in launch.buffers]
        self._used = {self.place_of(x)[0]: x.dtype for x in buffers if x.block.constant is None}
        starts, end = dict[Launch | None, int](), driver.HEADER + len(self._used)
        for x in self.launches:
            starts[x], end = end, end + (driver.PAIRS + 2 * len(x.words) if x.loop else 0)
        widest = 8 + max((len(x.words) for x in self.launches), default=0)  # An adapter reads on.
        words = [end, id(np.ndarray), len(self.numbers) + 1, widest, len(self._used), *self._used]
        for x in self.launches:
            if x.loop:
                words += x.loop.address, x.tasks, x.shares, starts.get(x.target, driver.GAVE_UP)
                words += len(x.words), *[n for word in x.words for n in self.place_of(word)]
        return np.array(words, np.int64)

    def _picker(self, result: Any) -> Callable[[tuple[Array, ...]], Any]:
        """Return a function that finds a result among the arrays of a run."""
        if isinstance(result, list):
            pickers = list(map(self._picker, result))
            return lambda arrays: [pick(arrays) for pick in pickers]
        if not isinstance(result, Buffer):
            return lambda arrays: result
        block, first = result.block, result.start // result.dtype.itemsize
        number, last, shape = self.place_of(result)[0] - 1, first + result.size, result.shape

        def view(arrays: tuple[Array, ...]) -> Array:
            whole = arrays[number] if block.constant is None else block.constant
            return whole.reshape(-1)[first:last].reshape(shape)

        return operator.itemgetter(number) if number >= 0 and shape == block.shape else view

    def _run(self, *inputs: Any, **attributes: Any) -> Any:
        arrays = (*inputs, *map(operator.call, self._makers))
        board = self._shares and driver.team_of(driver.thread_count).wake(self._shares)
        at = self._drive(self._address, id(arrays), board, 0)
        if at != driver.DONE and self._go_on(arrays, board, at) == driver.GAVE_UP:
            return _GAVE_UP if self._getters else self._fallback(*inputs, **attributes)
        return self._pick(arrays)

    def _go_on(self, arrays: tuple[Array, ...], board: int, at: int) -> int:
        """The driver has come back before the end. Return `DONE` or `GAVE_UP`."""
        if at == driver.NOT_PLAIN:
            dtypes = [self._used.get(n + 1) for n in range(len(self.numbers))]
            plain = [x if k is None else np.asarray(x, k, "C") for x, k in zip(arrays, dtypes)]  # noqa: B905
            arrays = (*plain, *arrays[len(plain) :])
            at = self._drive(self._address, id(arrays), board, 0)
        while at > 0:  # A long loop comes back now and then, so that Ctrl-C can stop it.
            at = self._drive(self._address, id(arrays), board, at)
        return at

    def _run_on_cells(self, *inputs: Any, **attributes: Any) -> Any:
        """Writing takes the variables' lock for the whole run. Reading needs only snapshots."""
        result: Any = _GAVE_UP
        try:
            with VARIABLE_LOCK:
                arrays = [*map(operator.call, self._getters, inputs), *inputs[len(self._getters) :]]
                if self._writes:
                    result = self._run(*arrays)
            if not self._writes:
                result = self._run(*arrays)
        except FailedPreconditionError:  # A variable has no value. Python will say so, or give one.
            pass
        return self._fallback(*inputs, **attributes) if result is _GAVE_UP else result


_GAVE_UP = object()


def _maker(shape: tuple[int, ...], dtype: np.dtype) -> Callable[[], Array]:
    is_large = math.prod(shape) * dtype.itemsize >= LARGE
    return functools.partial(empty if is_large else np.empty, shape, dtype)


def _lifetimes(launches: list[Launch], returned: list[Block]) -> Lifetimes:
    lifetimes, numbers = Lifetimes(), dict[Launch | None, int]()
    for now, launch in enumerate(launches):
        numbers[launch] = now
        for x in launch.buffers:
            lifetimes.setdefault(x.block, [now, now])[1] = now
        if (start := numbers.get(launch.target)) is not None:  # A loop needs in each turn
            for lifetime in lifetimes.values():  # all that it uses from before it.
                lifetime[1] = now if lifetime[0] < start <= lifetime[1] else lifetime[1]
    for block in returned:
        lifetimes.setdefault(block, [0, 0])[1] = len(launches)
    return lifetimes


def _needless_copies(launches: list[Launch], lifetimes: Lifetimes) -> dict[Block, Block]:
    """A variable can stand for its snapshot, if it is not written while that is alive."""
    originals, next_write = {}, dict[Block, float]()
    for now, launch in reversed(list(enumerate(launches))):
        next_write |= {x.block: now for x in launch.written}
        if launch.snapshot:
            copy, variable = launch.snapshot
            if lifetimes[copy][1] < next_write.get(variable, math.inf):
                originals[copy] = variable
    return originals


def _lay_out(lifetimes: Lifetimes) -> tuple[dict[Block, int], int]:
    """Return the blocks' offsets and the bytes in all. The place freed last may be in the cache."""
    offsets, free, end = dict[Block, int](), defaultdict[int, list[int]](list), 0
    events = [(when, dies, x) for x, both in lifetimes.items() for dies, when in enumerate(both)]
    for _, dies, block in sorted(events, key=lambda event: event[:2]):
        size = -(-math.prod(block.shape) * block.dtype.itemsize // 64) * 64
        if dies:
            free[size].append(offsets[block])
        elif free[size]:
            offsets[block] = free[size].pop()
        else:
            offsets[block], end = end, end + size
    return offsets, end


# Which ops have builders, and how a builder's list becomes an op's kernel

Builder = Callable[..., Any]  # `build(code, *buffers, **attributes)` returns as the kernel would.

builders: dict[Op, list[Builder]] = defaultdict(list)


def joins(*ops: Op) -> Callable[[Function], Function]:
    """Register a builder for hot plans. It must give the bits of the kernel that the op has."""

    def register(builder: Function) -> Function:
        for op in ops:
            builders[op].insert(0, builder)
        return builder

    return register


def replaces(*ops: Op) -> Callable[[Function], Function]:
    """Register a builder that the op follows in every mode, if its first input is float32."""

    def register(builder: Function) -> Function:
        def for_float32(code: Launches, first: Buffer, *inputs: Buffer, **attributes: Any) -> Any:
            require(first.dtype == "float32")
            return builder(code, first, *inputs, **attributes)

        for op in ops:
            joins(op)(for_float32)
            op.kernel_for("numba")(functools.partial(choose, op))
        return builder

    return register


def build(code: Launches, op: Op, inputs: Sequence[Buffer], attributes: Attributes) -> Any:
    """Add the launches of one op, by the latest of its builders that does not decline."""
    require(all(x.size for x in inputs))
    for builder in builders.get(op, ()):
        with code.attempt():
            return builder(code, *inputs, **attributes)
    raise Declined


def choose(op: Op, /, *specs: Spec, **attributes: Any) -> Kernel | None:
    """Return the op's launches as a kernel, which leaves to NumPy what they give up on."""
    if any(x.dtype.base_dtype not in dtypes.ELEMENTS for x in specs):
        return None
    code, arguments = Launches(), [new(sizes(x), x.dtype.numpy) for x in specs]
    pairs = zip(arguments, specs, strict=True)
    inputs = [known(s.values, x.dtype).reshape(*x.shape) if s.values else x for x, s in pairs]
    code.is_late = op.uses_variable
    try:
        results = build(code, op, inputs, attributes)
    except Declined:
        return None
    return Runnable(code, arguments, sum(x.dtype.is_ref for x in specs), results, op.kernel).run
