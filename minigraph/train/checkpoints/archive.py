"""The checkpoint file: a NumPy `.npz` with one array for each variable, and a JSON description."""

import json
import math
import os
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from minigraph.core.dtypes import FLOATS, DType, as_dtype
from minigraph.core.errors import DataLossError, blame
from minigraph.core.files import replacing
from minigraph.core.spec import Array
from minigraph.variables.variable import Variable

# What an open checkpoint offers, whether minigraph or TensorFlow wrote it.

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
        """An optimizer's own floats may have been saved with another precision."""
        is_lenient = variable.is_optimizer_state and variable.dtype in FLOATS
        dtypes = FLOATS if is_lenient else [variable.dtype]
        return not self.misfit and self.entry in [(each, variable.spec.shape) for each in dtypes]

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


# The checkpoint file: a NumPy `.npz` with one array for each variable, and a JSON description.

FORMAT = 1
DESCRIPTION = "__minigraph__"
_LARGEST_DESCRIPTION = 1 << 24  # Bytes.
_BEST_COMPRESSION = 1032  # No deflated member of a zip file is smaller by a larger factor.
_ZIP_LISTING = b"PK\x01\x02"  # Starts each record of a zip file's table of contents.
PathLike = str | os.PathLike[str]


def file_of(path: PathLike) -> Path:
    """A checkpoint's path is that of its file, usually without the suffix."""
    return Path(os.fspath(path).removesuffix(".npz") + ".npz")


def write_archive(path: PathLike, arrays: Mapping[str, Array], streams: Mapping[str, Any]) -> None:
    description = np.array(json.dumps({"format": FORMAT, "random_streams": streams}))
    # Not `np.savez`: it takes the names as keywords, and a variable may be called "file".
    with replacing(file_of(path)) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in {DESCRIPTION: description, **arrays}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


class Archive(Checkpoint):
    """An open checkpoint. Opening it checks the format and the headers, and reads no variable."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self._size = self.file.stat().st_size
        self.subject = f"The checkpoint {str(self.file)!r}"
        with self._reading(), ExitStack() as on_failure:
            self._zip = on_failure.enter_context(zipfile.ZipFile(self.file))
            self.streams = self._read_description()
            self.entries = {name: self._entry(name) for name in self._variable_names()}
            on_failure.pop_all()

    def read(self, name: str) -> Array:
        with self._reading():
            return np.asarray(self._read_array(name), self.entries[name].dtype.numpy, order="C")

    def _refusal(self, problem: str) -> DataLossError:
        return blame(self.subject, DataLossError(problem))

    def _read_description(self) -> "dict[str, np.random.Generator]":
        """Check the format's number, and return the random streams."""
        if f"{DESCRIPTION}.npy" not in self._zip.namelist():
            raise self._refusal(
                f"it has no {DESCRIPTION!r} entry, so it is damaged or no Saver wrote it; read a "
                "plain .npz file with numpy.load, and give its arrays to Variable.load"
            )
        self._header(DESCRIPTION)
        if self._zip.getinfo(f"{DESCRIPTION}.npy").file_size > _LARGEST_DESCRIPTION:
            raise ValueError("its description is too large")
        description = json.loads(self._read_array(DESCRIPTION).item())
        if description["format"] > FORMAT:
            raise self._refusal(
                f"it has the newer format {description['format']}, and this version reads up to "
                f"format {FORMAT}; upgrade minigraph"
            )
        streams = {}
        for name, state in description["random_streams"].items():
            streams[name] = np.random.Generator(np.random.PCG64())
            streams[name].bit_generator.state = state
        return streams

    def _variable_names(self) -> list[str]:
        """The table of contents has no checksum, so look for signs that it has lost a name."""
        for member in self._zip.infolist():
            self._zip.open(member).close()  # This compares the name with its second copy.
            if _ZIP_LISTING in member.comment:  # A wrong length has swallowed the next record.
                raise ValueError("its table of contents is broken")
        names = [name[:-4] for name in self._zip.namelist() if name.endswith(".npy")]
        if len(set(names)) < len(names):
            raise ValueError("two entries have the same name")
        return [name for name in names if name != DESCRIPTION]

    def _entry(self, name: str) -> Entry:
        dtype, shape = self._header(name)
        try:
            return Entry(as_dtype(dtype.newbyteorder("=")), shape)
        except TypeError:
            raise self._refusal(f"{name!r} has the dtype {dtype}, which no variable has") from None

    def _header(self, name: str) -> tuple[Any, tuple[int, ...]]:
        """Return an array's dtype and shape, if the file really holds that much data."""
        member = self._zip.getinfo(f"{name}.npy")
        with self._zip.open(member) as data:
            if np.lib.format.read_magic(data) == (1, 0):
                shape, _, dtype = np.lib.format.read_array_header_1_0(data)
            else:
                shape, _, dtype = np.lib.format.read_array_header_2_0(data)
            size = member.file_size - data.tell()
        if dtype.hasobject:
            raise self._refusal(f"{name!r} holds pickled objects, which are never loaded")
        factor = 1 if member.compress_type == zipfile.ZIP_STORED else _BEST_COMPRESSION
        if math.prod(shape) * dtype.itemsize != size or size > self._size * factor:
            raise ValueError(f"{name!r} claims the shape {shape}, which is not what it holds")
        return dtype, shape

    def _read_array(self, name: str) -> Array:
        with self._zip.open(f"{name}.npy") as data:
            return np.lib.format.read_array(data, allow_pickle=False)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (DataLossError, MemoryError, PermissionError, FileNotFoundError):
            raise
        except Exception as error:  # Damaged bytes make zipfile and NumPy raise almost anything.
            cause = f"{type(error).__name__}: {error}"
            raise self._refusal(f"it is truncated or damaged ({cause})") from error

    def close(self) -> None:
        self._zip.close()
