"""NumPy routines for adding up without drift, which the kernels of several families share.

Some have a twin for the GPU's arrays, in `backends/cuda/`.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from minigraph.core.spec import Array, is_on_gpu, library_of
from minigraph.ops import buffers

_FEW = 512  # Elements, which can be added up in any way without drift or delay.
_SHORT = 32  # Elements. NumPy's loops take longer to start than to pass over so short a row.
_MOST_ROWS = 128  # That are added one after another. Each addition rounds, and the errors pile up.
_FOLDS = 32
_FLOAT64 = np.dtype(np.float64)
_add_reduce: Callable[..., Array] = np.add.reduce  # It starts sooner than `sum`.
_dot_rows: Callable[..., Array] = np.vecdot  # BLAS, for one row at a time.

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
    kind = x.dtype.char
    if kind in "fd" and x.ndim > 1 and axes in ((-1,), (x.ndim - 1,)) and x.shape[-1] <= _FEW:
        return _dot_rows(x, _ones(x.shape[-1], x.dtype), keepdims=keepdims)
    # Only along the last axis does NumPy add in pairs, then pairs of pairs, and so on.
    if kind == "f" and axes in (None, (-1,), (x.ndim - 1,)):
        return _add_reduce(x, axes, None, None, keepdims)
    if not axes or x.size <= _FEW or x.shape[-1] >= _SHORT or kind not in "ef":
        return _add_reduce(x, axes, for_sums(x.dtype), None, keepdims)
    # With short rows, it is quicker to take one axis at a time, the longest first.
    for axis in sorted((axis % x.ndim for axis in axes), key=x.shape.__getitem__, reverse=True):
        before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        if length > 1 and math.prod(after) < _SHORT:
            x = (np.ones(length) @ x.reshape(*before, length, -1)).reshape(*before, 1, *after)
        elif length > 1:
            x = _add_reduce(x, axis, _FLOAT64, None, True)
    return (x if keepdims else x.squeeze(axes)).astype(_FLOAT64, copy=False)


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


def _sum_of_rows(rows: Array) -> Array:
    """BLAS is several times faster at this than `sum`. Many rows are first folded into a few."""
    if len(rows) <= _MOST_ROWS and rows.size <= _FEW:
        return _add_reduce(rows, 0, rows.dtype)
    while len(rows) > _MOST_ROWS:
        count = len(rows) - len(rows) % _FOLDS
        even, rest = rows[:count], rows[count:]
        rows = _ones(_FOLDS, rows.dtype).dot(even.reshape(_FOLDS, -1)).reshape(-1, rows.shape[1])
        if len(rest):
            rows[0] += rest.sum(0, rows.dtype)
    return _ones(len(rows), rows.dtype).dot(rows)


def sum_to(x: Array, shape: tuple[int, ...]) -> Array:
    """Undo broadcasting: add up `x` along the axes on which `shape` would be stretched."""
    if (given := x.shape) == shape:
        return x
    extra = len(given) - len(shape)
    if not (shape and given[extra:] == shape and x.size and type(x) is np.ndarray):
        axes = [extra + axis for axis, size in enumerate(shape) if size == 1]
        sums = add_up(x, (*range(extra), *axes) if shape else None)
        return sums.reshape(shape).astype(x.dtype, copy=False)
    if len(given) > 2 or x.dtype.char == "e":
        rows = widen(x).reshape(-1, math.prod(shape))
        return _sum_of_rows(rows).reshape(shape).astype(x.dtype, copy=False)
    return _sum_of_rows(x)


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
    if rows.shape != indices.shape + target.shape[1:]:
        rows = np.broadcast_to(rows, indices.shape + target.shape[1:])
    width, indices = math.prod(target.shape[1:]), indices.astype(np.intp, copy=False).ravel()
    table, rows = target.reshape(len(target), width), rows.reshape(len(indices), width)
    if _is_worth_sorting(indices, rows.size):
        for distinct, positions in _by_frequency(indices):
            terms = rows.take(positions, 0)
            terms[0] += table.take(distinct, 0)
            table[distinct] = _add_reduce(terms, 0, terms.dtype, initial=None)
    else:  # `add.at` takes one element at a time, and is bearable only on flat arrays.
        places = indices if width == 1 else indices[:, None] * width + np.arange(width)
        np.add.at(table.reshape(-1), places.ravel(), rows.ravel())


def sum_by_index(x: Array, indices: Array, shape: tuple[int, ...], axis: int = 0) -> Array:
    """Undo `take`: add up the slices of `x` that share an index, as an array of `shape`.

    Unlike `add_rows`, this rounds only once, at the end.
    """
    before, after = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    x, indices = x.reshape(before, indices.size, after), indices.reshape(-1)
    if is_on_gpu(x) or not _is_worth_sorting(indices, x.size + math.prod(shape)):
        sums = library_of(x).zeros((shape[axis], before, after), for_sums(x.dtype))
        add_rows(sums, indices, x.swapaxes(0, 1).astype(sums.dtype, order="C"))
        return sums.swapaxes(0, 1).astype(x.dtype, order="C").reshape(shape)
    sums = buffers.full((before, shape[axis], after), 0, x.dtype)
    for distinct, positions in _by_frequency(indices):
        terms = x.take(positions, 1)
        if len(positions) > 2:
            sums[:, distinct] = _add_reduce(terms, 1, for_sums(x.dtype))
        else:  # One addition rounds once in any dtype.
            sums[:, distinct] = terms[:, 0] + terms[:, 1] if len(positions) == 2 else terms[:, 0]
    return sums.reshape(shape)


def _is_worth_sorting(indices: Array, elements: int) -> bool:
    """Sorting costs as much as adding 16 elements for each index, and takes a while to start."""
    return len(indices) > 0 and elements > 16 * len(indices) + (1 << 14)


def _by_frequency(indices: Array) -> Iterator[tuple[Array, Array]]:
    """Yield the indices that occur once, those that occur twice, and so on, with their positions.

    Those are a matrix, with a column for each index. So whole slices are added in a few calls.
    """
    count = len(indices)  # Sorting the pairs as one number is far quicker than a stable `argsort`.
    ordered, order = np.divmod(np.sort(indices.astype(np.int64) * count + np.arange(count)), count)
    edges = np.concatenate(([True], ordered[1:] != ordered[:-1], [True])).nonzero()[0]
    starts, frequencies = edges[:-1], edges[1:] - edges[:-1]
    for frequency in np.bincount(frequencies).nonzero()[0]:
        firsts = starts[frequencies == frequency]
        yield ordered[firsts], order[firsts + np.arange(frequency)[:, None]]
