"""The stages of a pipeline as they run: plain Python generators of arrays."""

import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from minigraph.core.errors import UnknownError
from minigraph.core.resources import Resources, new_stream
from minigraph.core.spec import Array, compatible
from minigraph.core.tensor import Tensor
from minigraph.data.layout import Layout, parts_of

Element = Sequence[Array | Any]  # At rank 0, a part may be a NumPy scalar.
Elements = Iterator[Element]


@dataclass
class Run:
    """One walk through a dataset, from the moment that an iterator is initialized."""

    values: dict[Tensor, Array]  # Of the tensors that the dataset was made from.
    resources: Resources
    kept: dict[Any, Any] = field(default_factory=dict)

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
    return zip(*arrays, strict=True)


def require_same_length(shapes: Sequence[Any]) -> None:
    if not shapes or () in shapes:
        raise ValueError("needs tensors with rows to slice, but got a scalar or nothing")
    lengths = [shape[0] for shape in shapes if shape and shape[0] is not None]
    if len(set(lengths)) > 1:
        raise ValueError(f"the tensors must have the same number of rows, but have {lengths}")


def generated(generator: Callable[..., Any], arguments: list[Array], layout: Layout) -> Elements:
    for element in _reporting_failure(generator, arguments):
        parts = parts_of(element, layout.nesting, "what the generator yields")
        # A copy, since a generator may fill one buffer again and again.
        arrays = [
            np.array(part, spec.dtype.numpy, order="C")
            for part, spec in zip(parts, layout.specs, strict=True)
        ]
        for array, spec in zip(arrays, layout.specs, strict=True):
            if not compatible(array.shape, spec.shape):
                raise ValueError(f"the generator yielded the shape {array.shape}, not {spec.shape}")
        yield arrays


def _reporting_failure(generator: Callable[..., Any], arguments: list[Array]) -> Iterable[Any]:
    try:
        yield from generator(*[np.array(argument)[()] for argument in arguments])
    except (TypeError, ValueError):
        raise
    except Exception as error:
        raise UnknownError(f"the generator raised {type(error).__name__}: {error}") from error


def shuffle_seeds(
    resources: Resources, graph_seed: int | None, op_seed: int | None, reshuffle: bool
) -> Iterator[int]:
    """Yield a seed for each pass. With an `op_seed`, every run gets the same ones."""
    if op_seed is None:
        stream = resources.stream("ShuffleDataset", None)
    else:
        stream = new_stream(graph_seed, f"shuffle with seed {op_seed}")
    seeds = (int(stream.integers(2**63)) for _ in itertools.count())
    return seeds if reshuffle else itertools.repeat(next(seeds))


def shuffled(elements: Elements, buffer_size: int, seed: int) -> Elements:
    """Keep a buffer full, and hand out a random one of its elements each time."""
    pick = random.Random(seed).randrange  # For single draws, several times faster than NumPy.
    buffer = list(itertools.islice(elements, buffer_size))
    while buffer:
        index = pick(len(buffer))
        buffer[index], buffer[-1] = buffer[-1], buffer[index]
        yield buffer.pop()
        buffer.extend(itertools.islice(elements, 1))


def batched(elements: Elements, size: int, drop_remainder: bool) -> Elements:
    while batch := list(itertools.islice(elements, size)):
        if len(batch) == size or not drop_remainder:
            yield [_stack(rows) for rows in zip(*batch, strict=True)]


def _stack(rows: Sequence[Array]) -> Array:
    if len(shapes := {row.shape for row in rows}) > 1:
        raise ValueError(f"cannot batch elements of different shapes: {sorted(shapes)}")
    return np.array(rows)


def repeated(restart: Callable[[], Elements], count: int) -> Elements:
    for _ in itertools.count() if count < 0 else range(count):
        element = None
        for element in restart():
            yield element
        if element is None:  # Repeating an empty dataset for ever would never return.
            return
