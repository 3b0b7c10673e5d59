"""The stages of a pipeline as they run: plain Python generators of arrays."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from minigraph.core.resources import Resources
from minigraph.core.spec import Array
from minigraph.core.tensor import Tensor
from minigraph.data.layout import Layout

Element = Sequence[Array | Any]  # At rank 0, a part may be a NumPy scalar.
Elements = Iterator[Element]


@dataclass
class Run:
    """One walk through a dataset, from the moment that an iterator is initialized."""

    values: dict[Tensor, Array]  # Of the tensors that the dataset was made from.
    resources: Resources
    kept: dict[Any, Any] = field(default_factory=dict)
    view: tuple[int, ...] = ()  # The side taken at each `zip`: one stage may be on several.

    def keep(self, key: Any, create: Callable[[], Any]) -> Any:
        """Return something that a stage needs again each time that `repeat` restarts it."""
        if key not in self.kept:
            self.kept[key] = create()
        return self.kept[key]


class Recipe(Protocol):
    """What an iterator needs of a dataset."""

    layout: Layout
    tensors: list[Tensor]
    elements: Callable[[Run], Elements]


def slices(arrays: Sequence[Array]) -> Elements:
    require_same_length([np.shape(array) for array in arrays])
    return zip(*map(_rows, arrays), strict=True)


def _rows(array: Array) -> Iterator[Any]:
    if array.dtype == object:  # A loop over strings would give bare `bytes`, which have no shape.
        return (array[number, ...] for number in range(len(array)))
    return iter(array)


def require_same_length(shapes: Sequence[Any]) -> None:
    if not shapes or () in shapes:
        raise ValueError("needs tensors with rows to slice, but got a scalar or nothing")
    lengths = [shape[0] for shape in shapes if shape and shape[0] is not None]
    if len(set(lengths)) > 1:
        raise ValueError(f"the tensors must have the same number of rows, but have {lengths}")


def zipped(sources: Sequence[Recipe], run: Run) -> Elements:
    sides = [x.elements(replace(run, view=(*run.view, side))) for side, x in enumerate(sources)]
    return ([part for element in group for part in element] for group in zip(*sides, strict=False))


def batched(elements: Elements, size: int, drop_remainder: bool) -> Elements:
    while batch := list(itertools.islice(elements, size)):
        if len(batch) == size or not drop_remainder:
            yield [_stack(rows) for rows in zip(*batch, strict=True)]


def _stack(rows: Sequence[Array]) -> Array:
    if len(shapes := {row.shape for row in rows}) > 1:
        raise ValueError(f"cannot batch elements of different shapes: {sorted(shapes)}")
    return np.stack(rows) if rows[0].dtype == object else np.array(rows)


def repeated(restart: Callable[[], Elements], count: int) -> Elements:
    for _ in itertools.count() if count < 0 else range(count):
        element = None
        for element in restart():
            yield element
        if element is None:  # Repeating an empty dataset for ever would never return.
            return
