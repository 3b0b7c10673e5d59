"""A *bundle*, as TensorFlow calls a checkpoint: an index, and *shards* that hold the arrays' bytes.

No length in the index is trusted. Memory is taken only for bytes that a shard really has.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from minigraph.compat.checkpoints import table
from minigraph.compat.checkpoints.names import Locator
from minigraph.core import dtypes
from minigraph.core.dtypes import DType
from minigraph.core.errors import DataLossError, NotFoundError, blame
from minigraph.core.spec import Array
from minigraph.train.checkpoints.archive import Entry, Place, Region

_VERSION = 1
_LARGEST_RANK = 64  # NumPy's.
_CHUNK_SIZE = 1 << 20  # So many bytes are copied at a time, for their checksum.

# By TensorFlow's numbers. NumPy can hold those of the last group, though no variable can.
_DTYPES = {1: dtypes.float32, 2: dtypes.float64, 3: dtypes.int32, 4: dtypes.uint8, 5: dtypes.int16}
_DTYPES |= {6: dtypes.int8, 7: dtypes.string, 9: dtypes.int64, 10: dtypes.bool}
_DTYPES |= {17: dtypes.uint16, 19: dtypes.float16}
_DTYPES |= {
    number: DType(name, name)
    for number, name in {8: "complex64", 18: "complex128", 22: "uint32", 23: "uint64"}.items()
}
_UNREADABLE = {11: "qint8", 12: "quint8", 13: "qint32", 14: "bfloat16", 21: "variant"}


class Bundle(Locator):
    """An open checkpoint of TensorFlow's. Opening it checks the index, and touches no shard."""

    def __init__(self, index: Path) -> None:
        self.subject, self.entries = f"The checkpoint {str(index)!r}", {}
        self._prefix = str(index.absolute()).removesuffix(".index")
        self._pieces: dict[str, list[tuple[Region, Any]]] = {}  # One for each slice of an array.
        with _blaming(index):
            records = table.read_table(index.read_bytes())
            self._shards = self._read_header(records.pop(b"", b""))
            messages = {key: table.parse("Entry", value) for key, value in records.items()}
            _require_apart([message for message in messages.values() if not message.slices])
            for key in messages:
                if not key.startswith(b"\0"):
                    self._add_entry(key, messages)
        self.regions = {name: [each for each, _ in pairs] for name, pairs in self._pieces.items()}

    def read(self, name: str) -> Array:
        (dtype, shape), pieces = self.entries[name], self._pieces[name]
        if dtype not in _DTYPES.values():
            problem = f"{name!r} has the dtype {dtype}, which minigraph does not read"
            raise blame(self.subject, DataLossError(problem))
        if not _tile(self.regions[name], shape):
            problem = f"the slices of {name!r} do not make a whole; save all its parts together"
            raise blame(self.subject, DataLossError(problem))
        if len(pieces) == 1:
            return self._read_piece(name, pieces[0][1])
        for _, message in pieces:
            self._shard_with(name, message)
        whole = np.empty(shape, dtype.numpy)
        for region, message in pieces:
            whole[region] = self._read_piece(name, message)
        return whole

    def read_places(self, places: Sequence[Place]) -> list[Array]:
        """A part that was saved as one slice is read alone. The array's others may be elsewhere."""
        slices = [
            next((m for region, m in self._pieces[p.name] if region and region == p.region), None)
            for p in places
        ]
        pairs = list(zip(places, slices, strict=True))
        rest = iter(super().read_places([place for place, message in pairs if message is None]))
        return [next(rest) if m is None else self._read_piece(p.name, m) for p, m in pairs]

    # The index

    def _read_header(self, record: bytes) -> int:
        """Return the number of shards."""
        header = table.parse("Header", record)
        if header.shards < 1:
            raise ValueError("it has no header")
        if header.big_endian or header.version.oldest_reader > _VERSION:
            kind = "big-endian" if header.big_endian else "newer"
            problem = f"it is in a {kind} form of TensorFlow's format, which is not supported"
            raise blame(self.subject, DataLossError(problem))
        return header.shards

    def _add_entry(self, key: bytes, messages: dict[bytes, Any]) -> None:
        name, whole = key.decode(), messages[key]
        shape = _shape_of(whole)
        pieces = [] if whole.slices else [(tuple(slice(0, size) for size in shape), whole)]
        for extents in (each.extents for each in whole.slices):
            region = tuple(
                slice(extent.start, extent.start + extent.length)
                if extent.HasField("length")
                else slice(0, size)
                for extent, size in zip(extents, shape, strict=True)
            )
            pieces.append((region, messages.get(table.slice_key(key, extents))))
        dtype = _DTYPES.get(whole.dtype)
        for region, message in pieces:
            sizes = tuple(axis.stop - axis.start for axis in region)
            if message is None or (message.dtype, _shape_of(message)) != (whole.dtype, sizes):
                raise ValueError(f"a slice of {name!r} is missing or does not fit")
            if message.slices or not 0 <= message.shard < self._shards:
                raise ValueError(f"{name!r} is in no shard")
            if dtype and not _can_hold(message.size, dtype, math.prod(sizes)):
                raise ValueError(f"{name!r} claims the shape {sizes}, which is not what it holds")
        dtype = dtype or DType(_UNREADABLE.get(whole.dtype, f"number {whole.dtype}"), np.void)
        self.entries[name], self._pieces[name] = Entry(dtype, shape), pieces

    # The shards

    def _shard_with(self, name: str, message: Any) -> Path:
        """Return a piece's file, if that has room for it. This comes before any memory is taken."""
        shard = Path(f"{self._prefix}.data-{message.shard:05d}-of-{self._shards:05d}")
        with _blaming(shard, name):
            if shard.stat().st_size < message.offset + message.size:
                raise ValueError("the file ends too soon")
        return shard

    def _read_piece(self, name: str, message: Any) -> Array:
        shard = self._shard_with(name, message)
        shape, dtype = _shape_of(message), _DTYPES[message.dtype]
        with _blaming(shard, name), shard.open("rb") as file:
            file.seek(message.offset)
            if dtype is dtypes.string:
                strings = _strings(file.read(message.size), math.prod(shape), message.checksum)
                return np.array(strings, object).reshape(shape)
            data = np.fromfile(file, np.uint8, message.size)
            chunks = np.split(data, range(_CHUNK_SIZE, data.size, _CHUNK_SIZE))
            table.require_checksum(message.checksum, map(np.ndarray.tobytes, chunks))
            array = data.view(dtype.numpy.newbyteorder("<")).reshape(shape)
            return array.astype(dtype.numpy, copy=False)


@contextmanager
def _blaming(file: Path, name: str | None = None) -> Iterator[None]:
    """Turn what goes wrong with a file into an error that names it."""
    subject = f"The checkpoint's file {str(file)!r}"
    try:
        yield
    except (FileNotFoundError, IsADirectoryError):
        problem = "it is missing; keep the .index file and all the .data files together"
        raise blame(subject, NotFoundError(problem)) from None
    except ValueError as error:
        where = "" if name is None else f" where {name!r} is"
        problem = f"it is truncated or damaged{where} ({error})"
        raise blame(subject, DataLossError(problem)) from error


def _shape_of(message: Any) -> tuple[int, ...]:
    shape = tuple(axis.size for axis in message.shape.axes)
    is_small = len(shape) <= _LARGEST_RANK and math.prod(filter(None, shape)) < 2**58
    if not is_small or min(shape, default=0) < 0:
        raise ValueError("an array has an impossible shape")
    return shape


def _can_hold(size: int, dtype: DType, count: int) -> bool:
    """Tell whether `count` elements may take `size` bytes."""
    return size >= count if dtype is dtypes.string else size == count * dtype.size


def _require_apart(messages: list[Any]) -> None:
    """Arrays that shared their bytes could take far more memory than the files have."""
    if any(message.offset < 0 or message.size < 0 for message in messages):
        raise ValueError("an array has a negative position or size")
    spans = sorted((m.shard, m.offset, m.offset + m.size) for m in messages if m.size)
    for (shard, _, end), (next_shard, next_start, _) in itertools.pairwise(spans):
        if shard == next_shard and next_start < end:
            raise ValueError("two arrays overlap")


def _tile(regions: list[Region], shape: tuple[int, ...]) -> bool:
    """Tell whether the regions are the cells of a grid that covers `shape`, each of them once."""
    cells = {tuple((axis.start, axis.stop) for axis in region) for region in regions}
    cuts = [sorted({cell[axis] for cell in cells}) for axis in range(len(shape))]
    return len(regions) == len(cells) == math.prod(map(len, cuts)) and all(
        [0, *(stop for _, stop in spans)] == [*(start for start, _ in spans), size]
        for spans, size in zip(cuts, shape, strict=True)
    )


def _strings(data: bytes, count: int, stored: int) -> list[bytes]:
    """All the lengths come first, then four bytes that check those, and then the strings."""
    cursor = table.Cursor(data)
    lengths = [cursor.varint() for _ in range(count)]
    if sum(lengths) > len(data):
        raise ValueError("a length points past the end")
    packed = b"".join(n.to_bytes(4 if n < 2**32 else 8, "little") for n in lengths)
    table.require_checksum(stored, [packed, data[cursor.tell() :]])
    cursor.take(4)
    return [cursor.take(length) for length in lengths]
