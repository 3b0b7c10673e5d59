"""What the records of an index say. Their values are protocol buffers.

The record with the empty key is a `Header`. An array has an `Entry` under its name. If it was saved
in slices, that entry only lists them, and each slice has an `Entry` under a `slice_key`.
"""

import functools
from typing import Any

from minigraph.extras import import_extra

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
