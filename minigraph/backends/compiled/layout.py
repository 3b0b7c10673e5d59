"""Seeing arrays that broadcast to one shape as rows, and running a loop over those rows."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigraph.backends.compiled.loops import Place
from minigraph.backends.compiled.threads import over_tasks
from minigraph.core.spec import Array
from minigraph.ops.buffers import LARGE, empty

Shape = tuple[int, ...]

_RUN = 1 << 12  # Elements, in a row where nothing broadcasts.
_STEPS_PER_ELEMENT_OF_WORK = 4


class Layout:
    """A row takes in as many last axes as it can: each input must span them all, or none."""

    def __init__(self, shape: Shape, inputs: Sequence[Shape], along_last_axis: bool) -> None:
        self.shape, self.size = shape, math.prod(shape)
        padded = list(map(self._padded, inputs))
        self._split = len(shape) - 1 if along_last_axis else 0
        while not all(self._spans(x) or math.prod(x[self._split :]) == 1 for x in padded):
            self._split += 1
        self.width = math.prod(shape[self._split :]) if self._split else _RUN
        self.rows = -(-self.size // self.width)

    def _padded(self, shape: Shape) -> Shape:
        return (1,) * (len(self.shape) - len(shape)) + shape

    def _spans(self, padded: Shape) -> bool:
        return padded[self._split :] == self.shape[self._split :]

    def input_place(self, array: int, shape: Shape) -> Place:
        padded, whole = self._padded(shape), self.shape[: self._split]
        if padded == self.shape or (whole and padded[: self._split] == whole):
            return Place(array, self._spans(padded))
        terms = [
            (math.prod(whole[axis + 1 :]), size, math.prod(padded[axis + 1 : self._split]))
            for axis, size in enumerate(padded[: self._split])
            if size > 1
        ]
        return Place(array, self._spans(padded), tuple(terms))

    def output_place(self, array: int, shape: Shape, is_total: bool) -> Place:
        """A total is stored as one float64 for each row, until `finished` adds those up."""
        return Place(array, math.prod(shape) == self.size and not is_total)

    def allocator(self, shape: Shape, dtype: Any, is_total: bool) -> Callable[[], Array]:
        shape, dtype = ((self.rows,), np.dtype(np.float64)) if is_total else (shape, dtype)
        is_large = math.prod(shape) * dtype.itemsize >= LARGE
        return functools.partial(empty if is_large else np.empty, shape, dtype)

    def finished(self, sums: Array, shape: Shape, is_mean: bool) -> Array:
        total = functools.reduce(float.__add__, sums.tolist())
        return np.array(total / self.size if is_mean else total, np.float32, ndmin=len(shape))

    def over_rows(self, loop: Callable[..., None], steps: int) -> Callable[..., None]:
        """Return a function of the arrays, which runs a loop of so many steps over all rows."""
        work = self.size * (1 + steps // _STEPS_PER_ELEMENT_OF_WORK)
        return functools.partial(over_tasks(loop, self.rows, work), self.width, self.size)
