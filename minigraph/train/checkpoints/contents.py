"""What an open checkpoint offers, whether minigraph or TensorFlow wrote it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from minigraph.core.dtypes import DType
from minigraph.core.spec import Array
from minigraph.variables.variable import Variable

Region = tuple[slice, ...]  # A range for each axis of an array.
Request = tuple[str, Variable]  # A name to look for, and the variable that is to get its value.


class Entry(NamedTuple):
    """What a checkpoint says of an array, before it is read."""

    dtype: DType
    shape: tuple[int, ...]


class Place(NamedTuple):
    """Where a variable's value is: in the array `name` or, for a part, in a region of it."""

    name: str
    entry: Entry | None  # Of that value. None if the checkpoint lacks it.
    region: Region = ()
    misfit: str = ""  # Why it will not do, if its entry does not show that.

    def fits(self, variable: Variable) -> bool:
        return not self.misfit and self.entry == (variable.dtype, variable.spec.shape)

    def cut_from(self, array: Array) -> Array:
        return array[self.region] if self.region else array


class Checkpoint(ABC):
    """Named arrays, which are read one at a time."""

    subject: str  # What an error calls it.
    entries: dict[str, Entry]
    streams: "dict[str, np.random.Generator] | None" = None  # TensorFlow saves none.

    @abstractmethod
    def read(self, name: str) -> Array:
        """Return one array, after checking it against its checksum."""

    def locate(self, requests: Sequence[Request], names_are_chosen: bool) -> list[Place]:
        """Return a place for each request. Its name is the variable's key, or the user's choice."""
        return [Place(name, self.entries.get(name)) for name, _ in requests]

    def read_places(self, places: Sequence[Place]) -> list[Array]:
        """Return the values. An array that several parts share is read once."""
        arrays = {name: self.read(name) for name in dict.fromkeys(place.name for place in places)}
        return [place.cut_from(arrays[place.name]) for place in places]

    def close(self) -> None:  # noqa: B027
        """Let go of any open file."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
