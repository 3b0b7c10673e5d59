"""Batches of elements whose sizes differ, such as sentences: each is filled up to one shape."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigraph.core import dtypes
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.spec import Array, Size, Spec
from minigraph.core.tensor import Operand, Tensor
from minigraph.core.tensor_shape import as_shape
from minigraph.data.layout import Layout, parts_of
from minigraph.data.stages import Elements, Run

Sizes = tuple[Size, ...]  # None stands for the largest size in the batch.


class Padding:
    """The shape that each part of an element is given, and the value that fills it."""

    def __init__(self, layout: Layout, shapes: Any, values: Any) -> None:
        specs, nesting = layout.specs, layout.nesting
        fills = [None] * len(specs)
        if values is not None:
            fills = parts_of(values, nesting, "padding_values")
        self.shapes = list(map(_read_shape, parts_of(shapes, nesting, "padded_shapes"), specs))
        self.fills = list(map(_read_fill, fills, specs))

    def batched(self, elements: Elements, size: int, drop_remainder: bool, run: Run) -> Elements:
        fills = [run.values[fill] for fill in self.fills]
        while batch := list(itertools.islice(elements, size)):
            if len(batch) == size or not drop_remainder:
                yield list(map(_padded, zip(*batch, strict=True), self.shapes, fills))


def _read_shape(shape: Any, spec: Spec) -> Sizes:
    if isinstance(shape, Operand) and (shape := shape.as_tensor().static_value()) is None:
        raise ValueError("a padded shape must be known now; write None for a size that varies")
    if isinstance(shape, (int, np.integer, np.ndarray)):
        shape = np.ravel(shape).tolist()
    if isinstance(shape, (list, tuple)):
        shape = [None if size == -1 else size for size in shape]
    if (sizes := as_shape(shape)) is None:
        raise ValueError("a padded shape needs a rank; write [None] for a vector of any length")
    if spec.shape is not None:
        _require_room(spec.shape, sizes)
    return sizes


def _read_fill(value: Any, spec: Spec) -> Tensor:
    if value is None:
        value = b"" if spec.dtype is dtypes.string else np.zeros((), spec.dtype.numpy)
    fill = convert_to_tensor(value, spec.dtype)
    _require_scalar(fill.spec.shape)
    return fill


def _require_scalar(shape: Sizes | None) -> None:
    if shape:
        raise ValueError(f"a padding value must be a scalar, but has the shape {shape}")


def _require_room(shape: Sizes, padded: Sizes) -> None:
    if len(shape) != len(padded) or any(
        size is not None and room is not None and size > room
        for size, room in zip(shape, padded, strict=True)
    ):
        raise ValueError(f"cannot pad an element of the shape {shape} to {padded}")


def _padded(rows: Sequence[Array], sizes: Sizes, fill: Array) -> Array:
    _require_scalar(fill.shape)
    for row in rows:
        _require_room(row.shape, sizes)
    largest = map(max, zip(*[row.shape for row in rows], strict=True))
    shape = [most if size is None else size for size, most in zip(sizes, largest, strict=True)]
    batch = np.full((len(rows), *shape), fill)
    for number, row in enumerate(rows):
        corner: Any = (number, *map(slice, row.shape), ...)
        batch[corner] = row
    return batch
