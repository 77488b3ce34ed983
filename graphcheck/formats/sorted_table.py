"""The LevelDB table that a checkpoint's index is stored in. Damage raises ValueError."""

from collections.abc import Iterator

MAGIC = bytes.fromhex("57fb808b247547db")
_FOOTER_BYTES = 48


class Cursor:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.position = 0

    def __bool__(self) -> bool:
        return self.position < len(self.data)

    def take(self, count: int) -> bytes:
        if self.position + count > len(self.data):
            raise ValueError("it ends too early")
        self.position += count
        return self.data[self.position - count : self.position]

    def fixed(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def varint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self.fixed(1)
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise ValueError("a number is too long")


def checksum(data: bytes) -> int:
    """CRC-32C, rotated and offset as LevelDB stores it."""
    import google_crc32c

    crc: int = google_crc32c.value(data)
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def read_table(data: bytes) -> dict[bytes, bytes]:
    if len(data) < _FOOTER_BYTES or not data.endswith(MAGIC):
        raise ValueError("it does not end as an index does")
    footer = Cursor(data[-_FOOTER_BYTES:])
    footer.varint(), footer.varint()  # the place of the metadata block, which is empty
    handles = dict.fromkeys(handle for _, handle in _entries(_block(data, footer)))
    return {key: value for handle in handles for key, value in _entries(_block(data, Cursor(handle)))}


def _block(data: bytes, handle: Cursor) -> bytes:
    cursor = Cursor(data)
    cursor.position = handle.varint()
    block = cursor.take(handle.varint() + 1)
    if cursor.fixed(4) != checksum(block):
        raise ValueError("a checksum does not match")
    return unsnappy(block[:-1]) if block[-1] else block[:-1]


def _entries(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    """A key is stored as what it adds to the one before. The restart points at the end only serve searching."""
    restarts = int.from_bytes(block[-4:], "little")
    cursor, key = Cursor(block[: -4 * (restarts + 1)]), b""
    while cursor:
        shared, added, size = cursor.varint(), cursor.varint(), cursor.varint()
        key = key[:shared] + cursor.take(added)
        yield key, cursor.take(size)


def unsnappy(data: bytes) -> bytes:
    """Early versions of TensorFlow compressed the index."""
    cursor, out = Cursor(data), bytearray()
    size = cursor.varint()
    while cursor:
        rest, kind = divmod(cursor.fixed(1), 4)
        if kind == 0:
            out += cursor.take(1 + (rest if rest < 60 else cursor.fixed(rest - 59)))
            continue
        if kind == 1:
            length, distance = 4 + rest % 8, rest // 8 * 256 + cursor.fixed(1)
        else:
            length, distance = 1 + rest, cursor.fixed(2 if kind == 2 else 4)
        if not 0 < distance <= len(out):
            raise ValueError("a compressed block refers to bytes before its start")
        # A copy that is longer than its distance repeats itself.
        start = len(out) - distance
        out += (out[start : start + length] * (length // distance + 1))[:length]
    if len(out) != size:
        raise ValueError("a compressed block has the wrong length")
    return bytes(out)
