"""The table in an `.index` file: records of a key and a value, sorted by key.

The layout is LevelDB's. Records come in *blocks*, each with a checksum. One more block lists where
the others are, and the footer says where that one is:

    block, block, ..., list of blocks, footer

Whatever is wrong with a file raises `ValueError`.
"""

from collections.abc import Iterator

from minigraph.compat.checkpoints.encodings import Checksum, Cursor, decompress
from minigraph.train.checkpoints.formats import TENSORFLOW_ENDING

_FOOTER_SIZE = 48
_PLAIN, _SNAPPY = 0, 1
_RESTART_INTERVAL = 16  # At least one key in so many is written in full.


def read_table(data: bytes) -> dict[bytes, bytes]:
    """Return all the records, after verifying their checksums."""
    if len(data) < _FOOTER_SIZE or not data.endswith(TENSORFLOW_ENDING):
        raise ValueError("it does not end as an index does")
    footer = Cursor(data[-_FOOTER_SIZE:])
    _extent(footer)  # Of a block that checkpoints leave empty.
    records, previous_end = {}, 0
    for _, pointer in _records(_block(data, *_extent(footer))):
        start, size = _extent(Cursor(pointer))
        if start < previous_end:
            raise ValueError("two blocks overlap")
        previous_end = start + size
        for key, value in _records(_block(data, start, size)):
            if key in records:
                raise ValueError("two records have the same key")
            records[key] = value
    return records


def _extent(cursor: Cursor) -> tuple[int, int]:
    """Read the start and the size of a block."""
    return cursor.varint(), cursor.varint()


def _block(data: bytes, start: int, size: int) -> bytes:
    """A block is followed by a byte that tells its compression, and by the checksum of both."""
    cursor = Cursor(data[start : start + size + 5])
    block, compression = cursor.take(size), cursor.integer(1)
    Checksum(block + bytes([compression])).require(cursor.integer(4))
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
    while not cursor.at_end:
        shared, own, value_size = cursor.varint(), cursor.varint(), cursor.varint()
        room_for_keys -= shared + own
        if shared > len(key) or room_for_keys < 0:
            raise ValueError("a key has an impossible length")
        key = key[:shared] + cursor.take(own)
        yield key, cursor.take(value_size)
