"""Writes index files with right checksums around any contents, as a faulty writer might."""

import struct

import google_crc32c


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number // 128)


def field(number, value):
    """A field of a protocol buffer: an integer, or a message as bytes."""
    if isinstance(value, bytes):
        return varint(number * 8 + 2) + varint(len(value)) + value
    return varint(number * 8) + varint(value)


def checksum(data):
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def block_of(records):
    rows = [b"\0" + varint(len(key)) + varint(len(value)) + key + value for key, value in records]
    return b"".join(rows) + struct.pack("<II", 0, 1)


def table_of(block, compression=0, repeats=1):
    """Return a table with one block of records, which is listed `repeats` times."""
    data = bytearray()

    def append(contents, kind=0):
        pointer, contents = varint(len(data)) + varint(len(contents)), contents + bytes([kind])
        data.extend(contents + checksum(contents))
        return pointer

    listing = block_of([(b"\xff", append(block, compression))] * repeats)
    footer = append(block_of([])) + append(listing)
    return bytes(data) + footer.ljust(40, b"\0") + bytes.fromhex("57fb808b247547db")


def first_block(table):
    """Return the block of a table that has only one: it ends where the footer's first begins."""
    start = 0
    for count, byte in enumerate(table[-48:]):
        start += byte % 128 << 7 * count
        if byte < 128:
            return table[: start - 5]
