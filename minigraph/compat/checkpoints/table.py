"""An `.index` file: a table of records, each a key and a value, sorted by key.

The layout is LevelDB's. Records come in *blocks*, each with a checksum. One more block lists where
the others are, and the footer says where that one is:

    block, block, ..., list of blocks, footer

Whatever is wrong with a file raises `ValueError`.
"""

import functools
import io
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from minigraph.core.errors import import_extra
from minigraph.train.checkpoints.folder import TENSORFLOW_ENDING

_FOOTER_SIZE = 48
_PLAIN, _SNAPPY = 0, 1
_RESTART_INTERVAL = 16  # At least one key in so many is written in full.


def read_table(data: bytes) -> dict[bytes, bytes]:
    """Return all the records, after verifying their checksums."""
    if len(data) < _FOOTER_SIZE or not data.endswith(TENSORFLOW_ENDING):
        raise ValueError("it does not end as an index does")
    footer = Cursor(data[-_FOOTER_SIZE:])
    footer.extent()  # Of a block that checkpoints leave empty.
    records, previous_end = {}, 0
    for _, pointer in _records(_block(data, *footer.extent())):
        start, size = Cursor(pointer).extent()
        if start < previous_end:
            raise ValueError("two blocks overlap")
        previous_end = start + size
        for key, value in _records(_block(data, start, size)):
            if key in records:
                raise ValueError("two records have the same key")
            records[key] = value
    return records


def _block(data: bytes, start: int, size: int) -> bytes:
    """A block is followed by a byte that tells its compression, and by the checksum of both."""
    cursor = Cursor(data[start : start + size + 5])
    block, compression = cursor.take(size), cursor.integer(1)
    require_checksum(cursor.integer(4), [block, bytes([compression])])
    if compression not in (_PLAIN, _SNAPPY):
        raise ValueError(f"a block has the unknown compression {compression}")
    return decompress(block) if compression == _SNAPPY else block


def _records(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    """A record leaves out as much of its key as it shares with the one before.

    The block ends with the positions of the full keys and their count, four bytes each. Those are
    for searching, and are skipped here.
    """
    trailer_size = 4 + 4 * int.from_bytes(block[-4:], "little")
    if trailer_size > len(block):
        raise ValueError("a block is too short")
    cursor, key, room_for_keys = Cursor(block[:-trailer_size]), b"", _RESTART_INTERVAL * len(block)
    while cursor.tell() < len(block) - trailer_size:
        shared, own, value_size = cursor.varint(), cursor.varint(), cursor.varint()
        room_for_keys -= shared + own
        if shared > len(key) or room_for_keys < 0:
            raise ValueError("a key has an impossible length")
        key = key[:shared] + cursor.take(own)
        yield key, cursor.take(value_size)


# What the records say
#
# Their values are protocol buffers. The record with the empty key is a `Header`. An array has an
# `Entry` under its name. If it was saved in slices, that entry only lists them, and each slice has
# an `Entry` under a `slice_key`.

# The fields that are needed here: a name, a number, and a type, in brackets if it is repeated.
_MESSAGES = {
    "Header": "shards 1 int32, big_endian 2 bool, version 3 Version",
    "Version": "oldest_reader 2 int32",
    "Entry": "dtype 1 int32, shape 2 Shape, shard 3 int32, offset 4 int64, size 5 int64, "
    "checksum 6 fixed32, slices 7 [Slice]",
    "Shape": "axes 2 [Axis]",
    "Axis": "size 1 int64",
    "Slice": "extents 1 [Extent]",
    "Extent": "start 1 int64, length 2 int64",  # With no length, it is the whole axis.
}


def parse(kind: str, data: bytes) -> Any:
    """Return the `Header` or the `Entry` in `data`, or raise `ValueError`."""
    try:
        return _message_classes()[kind].FromString(data)
    except import_extra("google.protobuf.message", "compat").DecodeError:
        raise ValueError("a record cannot be decoded") from None


@functools.cache
def _message_classes() -> dict[str, Any]:
    """Describe the messages to protobuf as the program runs, which suits all its versions."""
    descriptors = import_extra("google.protobuf.descriptor_pb2", "compat")
    file, field = descriptors.FileDescriptorProto(name="bundle"), descriptors.FieldDescriptorProto
    for kind, fields in _MESSAGES.items():
        message = file.message_type.add(name=kind)
        for name, number, written in map(str.split, fields.split(", ")):
            element = written.strip("[]")
            label = field.LABEL_OPTIONAL if element == written else field.LABEL_REPEATED
            added = message.field.add(name=name, number=int(number), label=label)
            if element in _MESSAGES:
                added.type, added.type_name = field.TYPE_MESSAGE, element
            else:
                added.type = getattr(field, f"TYPE_{element.upper()}")
    return import_extra("google.protobuf.message_factory", "compat").GetMessages([file])


def slice_key(name: bytes, extents: Any) -> bytes:
    """Return the key of a slice: a zero byte, the array's name, its rank, and each extent."""
    rank = bytes([1, len(extents)]) if extents else b"\0"
    numbers = [n for e in extents for n in (e.start, e.length if e.HasField("length") else -1)]
    return b"\0" + name + b"\0\1" + rank + b"".join(map(_sortable, numbers))


def _sortable(number: int) -> bytes:
    """Write a number in `size` bytes with the first `size` bits flipped: then bytes sort right."""
    size = max(number, ~number).bit_length() // 7 + 1
    return (number % 256**size ^ (2**size - 1) << 7 * size).to_bytes(size, "big")


# The encodings underneath: varints, masked checksums and Snappy


class Cursor(io.BytesIO):
    """Reads bytes from left to right. Going past their end is a `ValueError`."""

    def take(self, count: int) -> bytes:
        if count > sys.maxsize or len(data := self.read(count)) < count:
            raise ValueError("a length points past the end")
        return data

    def integer(self, size: int) -> int:
        """Read an integer of `size` bytes, lowest first."""
        return int.from_bytes(self.take(size), "little")

    def varint(self) -> int:
        """Read an integer that takes seven bits from each byte. The top bit says "go on"."""
        value = 0
        for shift in range(0, 64, 7):
            byte = self.take(1)[0]
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise ValueError("a number has more than 64 bits")

    def extent(self) -> tuple[int, int]:
        """Read the start and the size of a block."""
        return self.varint(), self.varint()


def require_checksum(stored: int, parts: Iterable[bytes]) -> None:
    """Files hold the CRC-32C of their bytes, rotated by 15 bits, plus a constant."""
    crc = functools.reduce(import_extra("google_crc32c", "compat").extend, parts, 0)
    if ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF != stored:
        raise ValueError("the checksum does not match")


def decompress(data: bytes) -> bytes:
    """Undo Snappy's compression, whose items are new bytes, or copies of earlier ones.

    Three bytes of input give at most 64, whatever size the data claims.
    """
    cursor, result = Cursor(data), bytearray()
    size = cursor.varint()
    while cursor.tell() < len(data) and len(result) <= size:
        rest, kind = divmod(cursor.integer(1), 4)
        if kind == 0:
            result += cursor.take(1 + (rest if rest < 60 else cursor.integer(rest - 59)))
            continue
        if kind == 1:
            count, distance = 4 + rest % 8, rest // 8 * 256 + cursor.integer(1)
        else:
            count, distance = 1 + rest, cursor.integer(2 if kind == 2 else 4)
        if not 0 < distance <= len(result):
            raise ValueError("a compressed block copies from before its start")
        for _ in range(count):  # One by one, since a copy may run into its own output.
            result.append(result[-distance])
    if len(result) != size:
        raise ValueError("a compressed block has the wrong size")
    return bytes(result)
