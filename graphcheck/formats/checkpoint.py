"""Checkpoints: PREFIX.index says where each tensor lies in the files PREFIX.data-00000-of-0000N."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
from google.protobuf.message import DecodeError

from graphcheck import files, limits
from graphcheck.errors import GraphcheckError, UnsupportedError
from graphcheck.formats.attr_values import read_dtype
from graphcheck.formats.file_kinds import refuse_lfs_pointer
from graphcheck.formats.messages import Message, message_class
from graphcheck.formats.sorted_table import Cursor, checksum, read_table
from graphcheck.ir import Array, DType

_Header = message_class("BundleHeaderProto")
_Entry = message_class("BundleEntryProto")
_SLICE_MARK = b"\0"


def read_checkpoint(prefix: files.PathLike) -> Mapping[str, Array]:
    """The tensors by name. Each is read, and checked against its checksum, when it is asked for."""
    return _Checkpoint(str(prefix).removesuffix(".index"))


class _Checkpoint(Mapping[str, Array]):
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        index = files.read_bytes(f"{prefix}.index")
        refuse_lfs_pointer(index, f"{prefix}.index")
        try:
            records = read_table(index)
            self._header = _Header.FromString(records.pop(b"", b""))
            self._entries = {key: _Entry.FromString(record) for key, record in records.items()}
        except (ValueError, DecodeError) as error:
            raise _damaged(f"{prefix}.index", error) from None
        if self._header.big_endian:
            raise UnsupportedError(f"{prefix}: the checkpoint is big-endian; save it on a little-endian machine")
        self._keys = {key.decode(errors="surrogateescape"): key for key in records if not key.startswith(_SLICE_MARK)}

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __contains__(self, name: object) -> bool:
        return name in self._keys

    def __getitem__(self, name: str) -> Array:
        try:
            array = self._tensor(self._keys[name])
        except ValueError as error:
            raise _damaged(self._prefix, f"in {name!r}, {error}") from None
        array.flags.writeable = False
        return array

    def _tensor(self, key: bytes) -> Array:
        entry = self._entries[key]
        dtype, shape = read_dtype(entry.dtype), [dim.size for dim in entry.shape.dim]
        what = f"{self._prefix}: the tensor {key.decode(errors='replace')!r}"
        if dtype is None or dtype in (DType.resource, DType.variant):
            raise UnsupportedError(f"{what} has a type that graphcheck cannot read")
        limits.check_tensor(shape, dtype.numpy.itemsize, what)
        if not entry.slices:
            return self._elements(entry, dtype, math.prod(shape)).reshape(shape)
        whole, filled = np.empty(shape, dtype.numpy), np.zeros(shape, bool)
        for part in entry.slices:
            extents = [(each.start, each.length if each.HasField("length") else -1) for each in part.extent]
            stored = self._entries.get(_slice_key(key, extents))
            if stored is None or len(extents) != len(shape):
                raise ValueError("a slice is missing")
            place = tuple(slice(start, None if length < 0 else start + length) for start, length in extents)
            whole[place] = self._elements(stored, dtype, np.size(whole[place])).reshape(np.shape(whole[place]))
            filled[place] = True
        if not filled.all():
            raise ValueError("the slices do not cover the tensor")
        return whole

    def _elements(self, entry: Message, dtype: DType, count: int) -> Array:
        data = self._bytes(entry)
        if dtype is DType.string:
            elements, data = _strings(data, count)
        else:
            elements = np.frombuffer(data, dtype.numpy)
        if checksum(data) != entry.crc32c:
            raise ValueError("the checksum does not match")
        return elements

    def _bytes(self, entry: Message) -> bytes:
        path = f"{self._prefix}.data-{entry.shard_id:05}-of-{self._header.num_shards:05}"
        try:
            with files.expand(path).open("rb") as shard:
                refuse_lfs_pointer(shard.read(64), path)
                if min(entry.offset, entry.size) < 0 or entry.offset + entry.size > shard.seek(0, 2):
                    raise _damaged(path, "it ends too early")
                shard.seek(entry.offset)
                return shard.read(entry.size)
        except OSError as error:
            raise GraphcheckError(f"{path}: cannot be read: {error.strerror}; copy the whole checkpoint") from None


def _damaged(path: str, reason: object) -> GraphcheckError:
    return GraphcheckError(f"{path}: the checkpoint is truncated or damaged ({reason}); copy or export it again")


def _strings(data: bytes, count: int) -> tuple[Array, bytes]:
    """The elements, and the bytes that the checksum is of: those hold the lengths as uint32, not as varints."""
    cursor = Cursor(data)
    lengths = [cursor.varint() for _ in range(count)]
    rest = data[cursor.position :]
    cursor.take(4)  # a checksum of the lengths alone
    elements = np.array([cursor.take(length) for length in lengths], object)
    return elements, np.array(lengths, "<u4").tobytes() + rest


def _slice_key(name: bytes, extents: list[tuple[int, int]]) -> bytes:
    """The name, the rank, and each start and length, in an encoding whose bytes sort as the values do."""
    rank = bytes([1, len(extents)]) if extents else b"\0"
    return _SLICE_MARK + name + b"\0\1" + rank + b"".join(_ordered(number) for pair in extents for number in pair)


def _ordered(number: int) -> bytes:
    """Two's complement, with as many leading bits flipped as it has bytes."""
    size = max(number, ~number).bit_length() // 7 + 1
    return ((number % (1 << 8 * size)) ^ (((1 << size) - 1) << 7 * size)).to_bytes(size, "big")
