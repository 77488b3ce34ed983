"""Carries the content of a model's large tensors around protobuf, which would copy it three times each way.

Protobuf sees a short random token in the content's place, so it still decides what everything else in the file means.
"""

import io
import os
from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np

from graphcheck.ir import Array

Part: TypeAlias = bytes | Array
"""A stretch of a file. An array stands for its elements in row-major order."""

LARGE = 2**16

_SIZED = 2


def _tags(fields: Iterable[int]) -> tuple[bytes, ...]:
    return tuple(bytes([field << 3 | _SIZED]) for field in fields)


_TAGS = _tags((1, 5, 2, 8, 4))
"""The way to the content: GraphDef.node, NodeDef.attr, the entry's value, AttrValue.tensor, tensor_content."""


def new_token() -> bytes:
    return os.urandom(16)


def size_of(parts: Iterable[Part]) -> int:
    return sum(len(part) if isinstance(part, bytes) else part.nbytes for part in parts)


def as_buffer(part: Part) -> bytes | memoryview:
    return part if isinstance(part, bytes) else np.ascontiguousarray(part).reshape(-1).view(np.uint8).data


def set_aside(stream: io.BufferedIOBase) -> tuple[bytes, dict[bytes, Array]]:
    """The file with a token for each large content, and by token each content, read straight into an array."""
    contents: dict[bytes, Array] = {}

    def taken(size: int) -> Part:
        token, content = new_token(), np.empty(size, np.uint8)
        contents[token] = content[: stream.readinto(content.data)]
        contents[token].flags.writeable = False
        return token

    end = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    return b"".join(map(as_buffer, _replaced(stream, end, _TAGS, LARGE, taken))), contents


def left_in(stream: io.BufferedIOBase, file: Array, way: Iterable[int]) -> tuple[bytes, dict[bytes, Array]]:
    """Like `set_aside`, for the contents at the end of that way of fields. Each is a view of the `file`."""
    contents: dict[bytes, Array] = {}

    def taken(size: int) -> Part:
        contents[token := new_token()] = file[stream.tell() :][:size]
        return token

    end = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    return b"".join(map(as_buffer, _replaced(stream, end, _tags(way), LARGE, taken))), contents


def put_back(data: bytes, token: bytes, content: Array) -> list[Part]:
    stream = io.BytesIO(data)
    return _replaced(stream, len(data), _TAGS, 0, lambda size: content if (own := stream.read(size)) == token else own)


def _replaced(
    stream: io.BufferedIOBase, end: int, tags: tuple[bytes, ...], least: int, replace: Callable[[int], Part]
) -> list[Part]:
    """A message's bytes up to `end`, with each content of at least `least` bytes replaced, and the lengths to match.

    From the first thing that is not understood, the rest is left as it is.
    """
    parts: list[Part] = []
    unchanged = position = stream.tell()
    while position < end:
        tag, size = stream.read(1), _read_varint(stream)
        start = stream.tell()
        if not tag or tag[0] & 0x85 or size is None:  # Only a varint or a sized field, with a tag of one byte.
            break
        stop = start + (size if tag[0] & _SIZED else 0)
        if stop > end:
            break
        if tag == tags[0] and size >= least:
            inner = _replaced(stream, stop, tags[1:], least, replace) if tags[1:] else [replace(size)]
            stream.seek(unchanged)
            parts += [stream.read(position - unchanged) + tag + _varint(size_of(inner)), *inner]
            unchanged = stop
        position = stream.seek(stop)
    stream.seek(unchanged)
    return [*parts, stream.read(end - unchanged)]


def _read_varint(stream: io.BufferedIOBase) -> int | None:
    value = 0
    for shift in range(0, 35, 7):
        if not (byte := stream.read(1)):
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    return None


def _varint(value: int) -> bytes:
    groups = [value >> shift & 0x7F for shift in range(0, value.bit_length() or 1, 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])
