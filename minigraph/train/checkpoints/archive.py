"""The checkpoint file: a NumPy `.npz` with one array for each variable, and a JSON description."""

import json
import math
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from minigraph.core.dtypes import DType, as_dtype
from minigraph.core.errors import DataLossError, NotFoundError, blame
from minigraph.core.spec import Array
from minigraph.train.checkpoints.files import replacing

FORMAT = 1
DESCRIPTION = "__minigraph__"
_LARGEST_DESCRIPTION = 1 << 24  # Bytes.
PathLike = str | os.PathLike[str]


class Entry(NamedTuple):
    """What an array's header says."""

    dtype: DType
    shape: tuple[int, ...]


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


class Archive:
    """An open checkpoint. Opening it checks the format and the headers, and reads no variable."""

    def __init__(self, path: PathLike) -> None:
        self.file = file_of(path)
        self.subject = f"The checkpoint {str(self.file)!r}"
        _require_ours(os.fspath(path), self.file)
        with self._reading():
            self._zip = zipfile.ZipFile(self.file)
        try:
            with self._reading():
                self.streams = self._read_description()
                names = [name.removesuffix(".npy") for name in self._zip.namelist()]
                headers = {name: self._header(name) for name in names if name != DESCRIPTION}
                self.entries = {
                    name: Entry(as_dtype(dtype), shape)
                    for name, (dtype, shape, _) in headers.items()
                }
        except BaseException:
            self._zip.close()
            raise

    def _read_description(self) -> "dict[str, np.random.Generator]":
        if f"{DESCRIPTION}.npy" not in self._zip.namelist():
            raise blame(
                self.subject, DataLossError("it is an archive, but not one that a Saver wrote")
            )
        if self._header(DESCRIPTION)[2] > _LARGEST_DESCRIPTION:
            raise ValueError("its description is too large")
        description = json.loads(self._read(DESCRIPTION).item())
        if description["format"] > FORMAT:
            problem = f"it has the newer format {description['format']}; upgrade minigraph"
            raise blame(self.subject, DataLossError(problem))
        streams = {}
        for name, state in description["random_streams"].items():
            streams[name] = np.random.Generator(np.random.PCG64())
            streams[name].bit_generator.state = state
        return streams

    def _header(self, name: str) -> tuple[Any, tuple[int, ...], int]:
        """Return an array's dtype and shape, and how many bytes of data follow its header."""
        with self._zip.open(f"{name}.npy") as member:
            first = np.lib.format.read_magic(member) == (1, 0)
            read = (
                np.lib.format.read_array_header_1_0
                if first
                else np.lib.format.read_array_header_2_0
            )
            shape, _, dtype = read(member)
            return dtype, shape, self._zip.getinfo(f"{name}.npy").file_size - member.tell()

    def _read(self, name: str) -> Array:
        dtype, shape, size = self._header(name)
        if math.prod(shape) * dtype.itemsize != size:  # Before any memory is set aside for it.
            raise ValueError(f"{name!r} claims the shape {shape}, but holds {size} bytes")
        with self._zip.open(f"{name}.npy") as member:
            return np.lib.format.read_array(member, allow_pickle=False)

    def read(self, name: str) -> Array:
        """Return one variable's value, after checking it against the archive's checksum."""
        with self._reading():
            return np.asarray(self._read(name), self.entries[name].dtype.numpy, order="C")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (DataLossError, MemoryError, PermissionError):
            raise
        except Exception as error:  # Damaged bytes make zipfile and NumPy raise almost anything.
            problem = f"it is truncated or damaged ({type(error).__name__}: {error})"
            raise blame(self.subject, DataLossError(problem)) from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._zip.close()


def _require_ours(given: str, file: Path) -> None:
    if file.is_file():
        return
    subject = f"The checkpoint {given!r}"
    theirs = given.endswith((".index", ".meta")) or ".data-0" in Path(given).name
    if Path(f"{given}.index").is_file() or (theirs and Path(given).is_file()):
        problem = (
            "it is in TensorFlow's format, which minigraph does not read; export its arrays with "
            "TensorFlow's train.load_variable, and give them to Variable.load"
        )
        raise blame(subject, DataLossError(problem))
    hint = "; it is a folder, so pass latest_checkpoint(folder)" if Path(given).is_dir() else ""
    raise blame(subject, NotFoundError(f"there is no file {str(file)!r}{hint}"))
