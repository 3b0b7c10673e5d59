"""Three encodings that TensorFlow's files use: varints, masked checksums and Snappy."""

from minigraph.extras import import_extra


class Cursor:
    """Reads bytes from left to right. Going past their end is a `ValueError`."""

    def __init__(self, data: bytes) -> None:
        self.data, self.position = data, 0

    @property
    def at_end(self) -> bool:
        return self.position == len(self.data)

    def take(self, count: int) -> bytes:
        if self.position + count > len(self.data):
            raise ValueError("a length points past the end")
        self.position += count
        return self.data[self.position - count : self.position]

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


class Checksum:
    """The CRC-32C of all the bytes that it has been given."""

    def __init__(self, data: bytes = b"") -> None:
        self._extend = import_extra("google_crc32c", "compat").extend
        self._crc = self._extend(0, data)

    def add(self, data: bytes) -> None:
        self._crc = self._extend(self._crc, data)

    @property
    def masked(self) -> int:
        """The form that files hold: rotated by 15 bits, plus a constant."""
        return ((self._crc >> 15 | self._crc << 17) + 0xA282EAD8) & 0xFFFFFFFF

    def require(self, stored: int) -> None:
        if self.masked != stored:
            raise ValueError("the checksum does not match")


def decompress(data: bytes) -> bytes:
    """Undo Snappy's compression, whose items are new bytes, or copies of earlier ones.

    Three bytes of input give at most 64, whatever size the data claims.
    """
    cursor, result = Cursor(data), bytearray()
    size = cursor.varint()
    while not cursor.at_end:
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
