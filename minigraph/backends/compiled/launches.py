"""A list of launches: which compiled loops to call, on which parts of which arrays.

On this back end an op's kernel is described rather than written. Its *builder* gets `Buffer`s,
which have shapes but no numbers yet, and adds launches to a list. The list of one op is its kernel.
The list of many is a hot plan (`replay.py`). So both run the same loops, and give the same bits.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numba
import numpy as np
from numpy.typing import DTypeLike

from minigraph.backends.compiled.kernels import Loop, adapter
from minigraph.backends.groups import Sizes
from minigraph.core.op import Kernel
from minigraph.core.spec import Array

_SHARE = 1 << 13  # Elements of work. Less is not worth handing to a thread that is awake.


class Declined(Exception):
    """A builder has no launches for these inputs, so the work is left to Python."""


def require(condition: object) -> None:
    """Compiled code checks no bounds. So a builder requires all that the op's rule does not."""
    if not condition:
        raise Declined


@dataclass(eq=False)
class Block:
    """Memory: an argument of the list, a `constant`, or else one that its launches fill."""

    shape: Sizes
    dtype: np.dtype
    constant: Array | None = None


@dataclass(eq=False, slots=True)
class Buffer:
    """A contiguous array in a block, `start` bytes from its beginning."""

    block: Block
    shape: Sizes
    start: int = 0

    @property
    def dtype(self) -> np.dtype:
        return self.block.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def reshape(self, *shape: int) -> Buffer:
        sizes = [self.size // -math.prod(shape) if size < 0 else size for size in shape]
        return Buffer(self.block, tuple(sizes), self.start)

    def ravel(self) -> Buffer:
        return Buffer(self.block, (self.size,), self.start)

    def rows(self) -> Iterator[Buffer]:
        step = math.prod(self.shape[1:]) * self.dtype.itemsize
        for n in range(self.shape[0]):
            yield Buffer(self.block, self.shape[1:], self.start + n * step)

    def value(self) -> Array:
        """Return the numbers, or decline if only a run can tell."""
        if self.block.constant is None:
            raise Declined
        first = self.start // self.dtype.itemsize
        return self.block.constant.ravel()[first : first + self.size].reshape(self.shape)

    def __bool__(self) -> bool:
        return bool(self.value())


Word = int | Buffer | Loop  # The last two stand for their addresses.
Argument = int | Buffer | np.ndarray | tuple[Word, ...]  # An array is a constant.


@dataclass(eq=False)
class Launch:
    """One call of a loop. If that returns true, the list goes on at `target`, or gives up."""

    name: str
    loop: Loop | None = None  # Without one, this only marks a place to jump to.
    words: Sequence[Word] = ()
    tasks: int = 1
    work: int = 0
    target: Launch | None = None
    written: Sequence[Buffer] = ()  # Variables.
    snapshot: tuple[Block, Block] | None = None  # It only copies a variable, the second.

    @property
    def shares(self) -> int:
        return min(self.tasks, self.work // _SHARE)

    @property
    def buffers(self) -> list[Buffer]:
        return [word for word in self.words if isinstance(word, Buffer)]


@dataclass
class Launches:
    """A list in the making. Launches that write variables, and those that need them, go `late`.

    So all checks come before all writes, and a list that gives up has changed nothing.
    """

    early: list[Launch] = field(default_factory=list)
    late: list[Launch] = field(default_factory=list)
    is_late: bool = False
    counting: Array = field(default_factory=lambda: np.arange(0))  # Kept for `moving.py`.

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """If the block is declined, take its launches back, and go on after it."""
        early, late = len(self.early), len(self.late)
        try:
            yield
        except Declined:
            del self.early[early:], self.late[late:]

    def add(self, launch: Launch) -> Launch:
        (self.late if self.is_late else self.early).append(launch)
        return launch

    def launch(self, function: Kernel, tasks: int, work: int, *arguments: Argument) -> Launch:
        """Add a call of a `compiled` `function(tasks, *arguments)`, which gets a range of them.

        `work` is about the time that all take, in units of one element of a simple loop.
        """
        kinds, words = [], list[Word]()
        for x in arguments:
            if isinstance(x := known(x) if isinstance(x, np.ndarray) else x, Buffer):
                size = x.dtype.itemsize
                strides = [size * math.prod(x.shape[n + 1 :]) for n in range(len(x.shape))]
                words += [0, 0, x.size, size, x, *x.shape, *strides]  # As Numba passes an array.
                kinds.append(_array_type(x.dtype, len(x.shape)))
            elif isinstance(x, tuple):
                words += x
                kinds.append(numba.types.UniTuple(numba.int64, len(x)))
            else:
                words.append(int(x))
                kinds.append(numba.int64)
        loop, words = adapter(8 * count_tasks(len(words), 8)), [_address(function, *kinds), *words]
        return self.add(Launch(function.__name__.strip("_"), loop, words, tasks, work))

    def over_rows(
        self, name: str, loop: Loop, width: int, size: int, arrays: Sequence[Buffer], work: int
    ) -> Launch:
        """Add a formula's loop (`loops.py`) over `size` elements. A task is a row of `width`."""
        return self.add(Launch(name, loop, [width, size, *arrays], count_tasks(size, width), work))

    def check(self, function: Kernel, *arguments: Argument) -> None:
        """Add a call that returns true if the list must give up, and leave its work to Python."""
        require(not (self.is_late and any(x.written for x in reversed(self.late))))
        self.launch(function, 1, 0, *arguments)


def new(shape: Sizes, dtype: DTypeLike = np.float32) -> Buffer:
    return Buffer(Block(shape, np.dtype(dtype)), shape)


def known(value: Any, dtype: DTypeLike | None = None) -> Buffer:
    array = np.asarray(value, dtype, order="C")
    return Buffer(Block(array.shape, array.dtype, array), array.shape)


def count_tasks(size: int, each: int) -> int:
    return -(-size // each)


@functools.cache
def _array_type(dtype: np.dtype, rank: int) -> numba.types.Array:
    return numba.types.Array(numba.from_dtype(dtype), rank, "C")


@functools.cache
def _address(function: Any, *kinds: numba.types.Type) -> int:
    function.compile(types := (numba.types.range_state64_type, *kinds))
    result = function.overloads[types]
    return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
