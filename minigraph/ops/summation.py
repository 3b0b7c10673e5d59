"""NumPy routines for adding up without drift, which the kernels of several families share.

Some have a twin for the GPU's arrays, in `backends/cuda/`.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from minigraph.core.spec import Array, is_on_gpu

_FEW = 512  # Elements, for which calling BLAS costs more than it saves.
_MOST_ROWS = 128  # That are added one after another. Each addition rounds, and the errors pile up.
_FOLDS = 32
_FLOAT64 = np.dtype(np.float64)
_add_reduce: Callable[..., Array] = np.add.reduce  # It starts sooner than `sum`.


twins: dict[Callable[..., object], Callable[..., Any]] = {}  # `backends/cuda/` enters them.


def widen(x: Array) -> Array:
    """Return float16 as float32, in which long sums keep their digits, and the rest unchanged."""
    return x.astype(np.float32) if x.dtype.char == "e" else x


def for_sums(dtype: np.dtype) -> np.dtype:
    """Return a dtype in which numbers can be added one by one. float32 would stall at 2 ** 24."""
    return _FLOAT64 if dtype.kind == "f" else dtype


def add_up(x: Array, axes: tuple[int, ...] | None, keepdims: bool = False) -> Array:
    """Like `x.sum`, but without drift. Floats may come back in a wider dtype."""
    if type(x) is not np.ndarray and is_on_gpu(x):
        return twins[add_up](x, axes, keepdims)
    # Only along the last axis does NumPy add in pairs, then pairs of pairs, and so on.
    in_pairs = x.dtype.char == "f" and axes in (None, (-1,), (x.ndim - 1,))
    return _add_reduce(x, axes, None if in_pairs else for_sums(x.dtype), None, keepdims)


def log_sum_exp(shifted: Array, axes: tuple[int, ...] | None) -> Array:
    """Return `log(sum(exp(shifted)))`, with the axes kept, for numbers whose largest is zero.

    That one's power is 1. It stays out of the sum, in which it would round the others away.
    """
    powers = np.exp(shifted)
    powers -= (ones := np.floor(powers))
    return np.log1p(add_up(powers, axes, True) + (add_up(ones, axes, True) - 1))


def extreme(x: Array, largest: bool, axes: tuple[int, ...] | None, keepdims: bool) -> Array:
    """Return the maximum or the minimum. That of no elements is the dtype's opposite end."""
    if x.size:
        return (x.max if largest else x.min)(axes, keepdims=keepdims)
    if x.dtype.kind == "f":
        end = -np.inf if largest else np.inf
    else:
        end = np.iinfo(x.dtype).min if largest else np.iinfo(x.dtype).max
    return np.full_like(x.sum(axes, x.dtype, keepdims=keepdims), end)


@functools.lru_cache(32)
def _ones(count: int, dtype: np.dtype) -> Array:
    return np.ones(count, dtype)


def _folded(rows: Array) -> Array:
    """Return a matrix with the same sums of columns, and only a few rows."""
    while len(rows) > _MOST_ROWS:
        count = len(rows) - len(rows) % _FOLDS
        even, rest = rows[:count], rows[count:]
        rows = _ones(_FOLDS, rows.dtype).dot(even.reshape(_FOLDS, -1)).reshape(-1, rows.shape[1])
        if len(rest):
            rows[0] += rest.sum(0, rows.dtype)
    return rows


def sum_to(x: Array, shape: tuple[int, ...]) -> Array:
    """Undo broadcasting: add up `x` along the axes on which `shape` would be stretched."""
    if type(x) is not np.ndarray and is_on_gpu(x):
        return twins[sum_to](x, shape)
    if (given := x.shape) == shape:
        return x
    extra = len(given) - len(shape)
    if shape and given[extra:] == shape and x.size:
        rows = widen(x) if len(given) == 2 else widen(x).reshape(-1, math.prod(shape))
        if len(rows) > _MOST_ROWS:
            rows = _folded(rows)
        if rows.size > _FEW:  # BLAS adds up columns several times faster than `sum` does.
            sums = _ones(len(rows), rows.dtype).dot(rows)
        else:
            sums = _add_reduce(rows, 0, rows.dtype)
    else:
        axes = [extra + axis for axis, size in enumerate(shape) if size == 1]
        sums = add_up(x, (*range(extra), *axes) if shape else None)
    return (sums if sums.shape == shape else sums.reshape(shape)).astype(x.dtype, copy=False)


# Rows by index


def require_in_range(indices: Array, size: int, what: str = "index") -> None:
    """Raise unless every index is in [0, size). NumPy would count negative ones from the end."""
    if type(indices) is not np.ndarray and is_on_gpu(indices):
        return twins[require_in_range](indices, size, what)
    # As an unsigned number, a negative index is huge.
    if indices.size and np.maximum.reduce(indices.astype(np.uint64), None) >= size:
        wrong = next(index for index in np.ravel(indices) if not 0 <= index < size)
        fix = "; number the classes from 0, and give the model an output for each"
        raise ValueError(f"{what} {wrong} is not in [0, {size})" + fix * (what == "label"))


def repeats(indices: Array) -> Array:
    """Return, in order, the positions in a vector whose value has come before."""
    ordered = np.sort(indices)
    if not (ordered[1:] == ordered[:-1]).any():  # The usual case, for rows of a large table.
        return np.zeros(0, np.intp)
    return np.sort(indices.argsort(kind="stable")[1:][ordered[1:] == ordered[:-1]])


def add_rows(target: Array, indices: Array, rows: Array) -> None:
    """Do `target[i] += row` for each index and row in turn, repeated indices included."""
    if type(target) is not np.ndarray and is_on_gpu(target):
        return twins[add_rows](target, indices, rows)
    width = math.prod(target.shape[1:])
    if rows.shape != indices.shape + target.shape[1:]:
        rows = np.broadcast_to(rows, indices.shape + target.shape[1:])
    table, indices = target.reshape(len(target), width), indices.astype(np.intp).reshape(-1)
    rows, later = rows.reshape(len(indices), width), repeats(indices)
    first = np.delete(np.arange(len(indices)), later) if later.size else slice(None)
    table[indices[first]] = table.take(indices[first], 0) + rows[first]
    if later.size:  # `add.at` takes one element at a time, and is bearable only on flat arrays.
        places = indices[later, None] * width + np.arange(width)
        np.add.at(table.reshape(-1), places.reshape(-1), rows[later].reshape(-1))
