"""Writing variables so that Ctrl-C cannot leave them half written.

Python runs a signal's handler, which may raise, between any two of its own instructions, but not
inside a call of C code such as NumPy's. So a write is either one such call, or a series of them
that can go on from where it was stopped.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from minigraph.core.op import Attributes
from minigraph.core.resources import Cell
from minigraph.core.spec import Array
from minigraph.ops.summation import widen

Arrays = Sequence[Array]
Formula = Callable[..., Arrays]  # From the variables, a gradient and settings to their new values.

_dtype_of = operator.attrgetter("dtype")
_BLOCK = 1 << 16  # Elements. A formula makes many passes, which are fastest within the cache.
_ATTEMPTS = 1000  # An error that comes back this often is no interrupt.


def run_to_the_end(resume: Callable[[], None]) -> None:
    """Call `resume`, which does what is left of some work, until it returns. Then raise what
    interrupted it, if anything did.
    """
    interrupts = []
    for _ in range(_ATTEMPTS):
        try:
            resume()
            break
        except BaseException as interrupt:
            interrupts.append(interrupt)
    if interrupts:
        del interrupts[1:]
        raise interrupts.pop()  # If this frame kept it, a cycle would keep the work's arrays.


@functools.lru_cache(4)  # All the variables of a step have the same.
def _scalars(dtype: Any, *settings: float) -> list[Any]:
    return [dtype.type(setting) for setting in settings]


def _evaluate(formula: Formula, arrays: Arrays, settings: Arrays, options: Attributes) -> Arrays:
    if arrays[0].itemsize == 2:  # float16 would lose small rates and squares, and large products.
        arrays = list(map(widen, arrays))
    return formula(*arrays, *_scalars(arrays[0].dtype, *map(float, settings)), **options)


def update_parts(
    formula: Formula,
    arrays: Arrays,
    parts: Sequence[tuple[slice | Array, Array]],
    settings: Arrays,
    options: Attributes,
) -> None:
    """Update the arrays part by part, to the end. A part is an index and the gradient there."""
    written: list[None] = []

    def resume() -> None:
        for index, grad in parts[len(written) // len(arrays) :]:
            old = [x[index] if isinstance(index, slice) else x.take(index, 0) for x in arrays]
            new = _evaluate(formula, [*old, grad], settings, options)
            # One call of C code writes to all the arrays and counts the writes.
            written.extend(map(np.ndarray.__setitem__, arrays, repeat(index), new))

    run_to_the_end(resume)


def update_all(
    formula: Formula, cells: Sequence[Cell], grad: Array, settings: Arrays, options: Attributes
) -> None:
    """Give the cells the values that `formula` finds for them."""
    if grad.size <= _BLOCK:  # New arrays replace the old ones, again in one call of C code.
        old = [*map(Cell.read, cells), grad]
        new = _evaluate(formula, old, settings, options)
        list(map(setattr, cells, repeat("array"), map(np.asarray, new, map(_dtype_of, old))))
    else:
        blocks = [slice(start, start + _BLOCK) for start in range(0, grad.size, _BLOCK)]
        parts = [(block, grad.ravel()[block]) for block in blocks]
        update_parts(formula, [cell.writable().ravel() for cell in cells], parts, settings, options)
