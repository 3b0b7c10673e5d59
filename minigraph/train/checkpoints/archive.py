"""The checkpoint file: a NumPy `.npz` with one array for each variable, and a JSON description."""

import io
import json
import math
import os
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.lib import format as npy

from minigraph.core.context import renewed_lock
from minigraph.core.dtypes import ELEMENTS, FLOATS, DType
from minigraph.core.errors import DataLossError, NotFoundError, blame
from minigraph.core.files import replacing
from minigraph.core.resources import Resources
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


class Description(NamedTuple):
    """What a checkpoint holds besides its arrays. `docs/checkpoints.md` explains each field."""

    random_streams: Mapping[str, Mapping[str, Any]] = {}
    seed: int | str | None = "unknown"
    twins: Sequence[Sequence[str]] = ()
    has_later_variables: bool = False
    objects: Mapping[str, dict[str, Any]] = {}
    save_counter: int = 0

    @classmethod
    def of(cls, resources: Resources, seed: int | None) -> Self:
        streams = dict(resources.streams)
        return cls({name: stream.bit_generator.state for name, stream in streams.items()}, seed)

    def streams(self) -> "dict[str, np.random.Generator]":
        streams = {name: np.random.Generator(np.random.PCG64()) for name in self.random_streams}
        for name, state in self.random_streams.items():
            streams[name].bit_generator.state = state
        return streams

    def restore_streams(self, resources: Resources, seed: int | None) -> None:
        """A program with no seed, or with another, has asked for other numbers than the file's."""
        if self.seed in (seed, "unknown"):
            streams, saved = resources.streams, self.streams()
            for name in {*streams, *saved}:
                if seed is not None or not name.endswith(":None"):  # The op may have a seed.
                    streams.pop(name, None)
                    if name in saved:
                        streams[name] = saved[name]


class SavedArrays(ABC):
    """The arrays of a checkpoint, by name. Each is read when it is asked for."""

    subject: str  # What an error calls it.
    entries: dict[str, Entry]
    description = Description(seed="none saved")  # TensorFlow's have none.

    @abstractmethod
    def read(self, name: str) -> Array:
        """Return one array, which may be read-only, after checking it against its checksum."""

    def locate(self, requests: Sequence[Request], names_are_chosen: bool) -> list[Place]:
        """Return a place for each request. Its name is the variable's key, or the user's choice."""
        return [Place(name, self.entries.get(name)) for name, _ in requests]

    def read_places(self, places: Sequence[Place]) -> list[Array]:
        """Return the values. An array that several parts share is read once."""
        arrays = {name: self.read(name) for name in dict.fromkeys(place.name for place in places)}
        return [place.cut_from(arrays[place.name]) for place in places]

    def close(self) -> None:  # noqa: B027
        """Let go of any open file. A later `read` opens it again, for that moment."""

    # For users, who get it from `load_checkpoint` to look into a checkpoint with no model.

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        """Return the shape of each array."""
        return {name: list(entry.shape) for name, entry in sorted(self.entries.items())}

    def get_variable_to_dtype_map(self) -> dict[str, DType]:
        """Return the dtype of each array."""
        return {name: entry.dtype for name, entry in sorted(self.entries.items())}

    def has_tensor(self, tensor_str: str | bytes) -> bool:
        """Tell whether there is an array of this name."""
        return os.fsdecode(tensor_str) in self.entries

    def get_tensor(self, tensor_str: str | bytes) -> Array:
        """Return one array."""
        if (name := os.fsdecode(tensor_str)) not in self.entries:
            raise blame(self.subject, NotFoundError(f"it has no {name!r}; see list_variables"))
        return np.require(self.read(name), requirements="W")[()]

    def debug_string(self) -> bytes:
        """Return a line for each array, with its name, dtype and shape."""
        spellings = {"float16": "half", "float32": "float", "float64": "double"}
        return "".join(
            f"{name} (DT_{spellings.get(dtype.name, dtype.name).upper()}) "
            f"[{','.join(map(str, shape))}]\n"
            for name, (dtype, shape) in sorted(self.entries.items())
        ).encode()


# minigraph's own format.

FORMAT = 1
DESCRIPTION = "__minigraph__"
_LARGEST_DESCRIPTION = 1 << 24  # Bytes, unless the file itself is larger.
_LARGEST_HEADER = 1 << 14
_DTYPES = {each.numpy: each for each in ELEMENTS}
# The most that a member can grow by. zipfile would unpack other methods without a limit.
_GROWTH = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}
_ZIP_LISTING = b"PK\x01\x02"  # Starts each record of a zip file's table of contents.
PathLike = str | os.PathLike[str]


def file_of(path: PathLike) -> Path:
    """A checkpoint's path is that of its file, usually without the suffix."""
    return Path(os.fspath(path).removesuffix(".npz") + ".npz")


def is_archive(file: Path) -> bool:
    """Tell whether the file has a description, which its start names even if it is truncated."""
    with file.open("rb") as data, suppress(zipfile.BadZipFile):
        member = f"{DESCRIPTION}.npy"
        return member.encode() in data.read(100) or member in zipfile.ZipFile(data).namelist()
    return False


def write_archive(path: PathLike, arrays: Mapping[str, Array], description: Description) -> None:
    text = np.array(json.dumps({"format": FORMAT, **description._asdict()}))
    # Not `np.savez`: it takes the names as keywords, and a variable may be called "file".
    with replacing(file_of(path)) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in {DESCRIPTION: text, **arrays}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, array, allow_pickle=False)


class Archive(SavedArrays):
    """An open checkpoint. Opening it checks the format and the headers, and reads no variable."""

    def __init__(self, file: Path) -> None:
        self._file, self._size, self._lock = file.absolute(), file.stat().st_size, renewed_lock()
        self.subject = f"The checkpoint {str(file)!r}"
        with self._reading(), ExitStack() as on_failure:
            self._handle = on_failure.enter_context(file.open("rb"))
            self._zip = zipfile.ZipFile(self._handle)
            self.description = self._read_description()
            self._headers = {name: self._read_header(name) for name in self._variable_names()}
            self.entries = {
                name: Entry(_DTYPES[dtype.newbyteorder("=")], shape)
                for name, (shape, _, dtype, _) in self._headers.items()
            }
            on_failure.pop_all()

    def read(self, name: str) -> Array:
        with self._lock, self._reading(), ExitStack() as stack:
            if self._handle.closed:  # The old table of contents has the checksums to be met.
                self._zip.fp = stack.enter_context(self._file.open("rb"))
            shape, is_fortran, dtype, start = self._headers[name]
            stored = np.frombuffer(self._content(name), dtype, offset=start)
            stored = stored.reshape(shape, order="F" if is_fortran else "C")
        return np.asarray(stored, self.entries[name].dtype.numpy, order="C")

    def close(self) -> None:
        self._handle.close()

    def _content(self, name: str) -> bytes:
        with self._zip.open(member := self._zip.getinfo(f"{name}.npy")) as data:
            return data.read(member.file_size)  # Whatever follows is never unpacked.

    def _read_description(self) -> Description:
        if (member := f"{DESCRIPTION}.npy") not in self._zip.namelist():
            raise DataLossError(
                f"it has no {DESCRIPTION!r} entry, so it is damaged or no Saver wrote it; read a "
                "plain .npz file with numpy.load, and give its arrays to Variable.load"
            )
        self._read_header(DESCRIPTION)
        if self._zip.getinfo(member).file_size > max(_LARGEST_DESCRIPTION, self._size):
            raise ValueError("its description is too large")
        fields = json.loads(npy.read_array(io.BytesIO(self._content(DESCRIPTION))).item())
        if fields["format"] > FORMAT:
            raise DataLossError(f"it has the newer format {fields['format']}; upgrade minigraph")
        known = Description(**{key: x for key, x in fields.items() if key in Description._fields})
        known.streams()  # Damage must show now, and not halfway through a restore.
        twins = [(str(earlier), str(later), str(stem)) for earlier, later, stem in known.twins]
        return known._replace(twins=twins, objects={k: dict(x) for k, x in known.objects.items()})

    def _variable_names(self) -> list[str]:
        """The table of contents has no checksum, so look for signs that it has lost a name."""
        members = self._zip.infolist()
        for member in (each for each in members if not each.filename.endswith(".npy")):
            self._zip.open(member).close()  # This compares the name with its second copy.
        # A wrong length makes a comment swallow the next record.
        if any(_ZIP_LISTING in member.comment for member in members):
            raise ValueError("its table of contents is broken")
        if sum(member.compress_size for member in members) > self._size:
            raise ValueError("its members claim more bytes than it has")
        names = [name[:-4] for name in self._zip.namelist() if name.endswith(".npy")]
        if len(set(names)) < len(names):
            raise ValueError("two entries have the same name")
        return [name for name in names if name != DESCRIPTION]

    def _read_header(self, name: str) -> tuple[tuple[int, ...], bool, np.dtype[np.generic], int]:
        """Return an array's shape, order and dtype, and where it starts, if it is all there."""
        member = self._zip.getinfo(f"{name}.npy")
        if member.compress_type not in _GROWTH:
            raise DataLossError(f"{name!r} is compressed otherwise than NumPy does it")
        with self._zip.open(member) as data:  # NumPy would read a header of any claimed length.
            start = io.BytesIO(data.read(_LARGEST_HEADER))
        is_first = npy.read_magic(start) == (1, 0)
        read = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
        shape, is_fortran, dtype = read(start)
        if dtype.hasobject:
            raise DataLossError(f"{name!r} holds pickled objects, which are never loaded")
        if name != DESCRIPTION and dtype.newbyteorder("=") not in _DTYPES:
            raise DataLossError(f"{name!r} has the dtype {dtype}, which no variable has")
        size = member.file_size - start.tell()
        room = min(member.compress_size, self._size) * _GROWTH[member.compress_type]
        is_possible = min(shape, default=0) >= 0 and math.prod(filter(None, shape)) < 2**58
        if not is_possible or math.prod(shape) * dtype.itemsize != size or size > room:
            raise ValueError(f"{name!r} claims the shape {shape}, which is not what it holds")
        return shape, is_fortran, dtype, start.tell()

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (MemoryError, PermissionError, FileNotFoundError):
            raise
        except DataLossError as error:
            raise blame(self.subject, error) from None
        except Exception as error:  # Damaged bytes make zipfile and NumPy raise almost anything.
            cause = f"{type(error).__name__}: {error}"
            problem = f"it is truncated or damaged, or changed while in use ({cause})"
            raise blame(self.subject, DataLossError(problem)) from error
