"""An array in a few short lines, for a box in a picture."""

from typing import Any

import numpy as np

from minigraph.debug.export import TIMES

_MOST_ROWS = _MOST_COLUMNS = 4


def lines_for(array: Any) -> list[str]:
    """Return all the elements of a small array, and the shape and range of any other."""
    if not isinstance(array, (np.ndarray, np.generic)):
        return ["a list"]  # Of a `TensorArray`, or a loop's history.
    if array.ndim == 0:
        return [_number(array)]
    if array.ndim <= 2 and array.size:
        rows = np.atleast_2d(array)
        if len(rows) <= _MOST_ROWS and rows.shape[1] <= _MOST_COLUMNS:
            lines = [f"[{', '.join(map(_number, row))}]" for row in rows]
            return [f"[{lines[0]}]"] if array.ndim == 2 and len(rows) == 1 else lines
    shape = TIMES.join(map(str, array.shape))
    if not array.size:
        return [f"{shape}, empty"]
    numbers = array[array == array]  # All but the NaNs.
    lines = [f"{shape} values"]
    lines += [f"{_number(numbers.min())} to {_number(numbers.max())}"] if numbers.size else []
    return lines + [f"{array.size - numbers.size} nan"] * (numbers.size < array.size)


def _number(value: Any) -> str:
    return f"{value.item() + 0:.4g}" if value.dtype.kind == "f" else str(value.item())
