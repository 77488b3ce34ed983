"""Strings, which are arrays of `bytes` objects."""

import re
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from graphcheck.ir import Array, DType, Shape
from graphcheck.ops.operands import dims_of_rank, scalar_of, vector_of
from graphcheck.ops.registry import ELEMENTWISE, op, require
from graphcheck.ops.static import Static, merge_shapes, same_as_input


def _each(function: Callable[..., Any], *operands: Array, dtype: Any = object) -> Array:
    return np.array(np.frompyfunc(function, len(operands), 1)(*operands), dtype)


def _join_shape(*parts: Static) -> Shape:
    """Scalars are repeated. All else must have one shape."""
    shapes = [part.shape for part in parts if part.shape != ()]
    return reduce(merge_shapes, shapes) if shapes else ()


@op("StringJoin", shape=_join_shape, traits={ELEMENTWISE})
def string_join(*parts: Array, separator: str) -> Array:
    require(len({part.shape for part in parts} - {()}) <= 1, "the inputs must be scalars or have one shape")
    return _each(lambda *words: separator.encode().join(words), *parts)


@op("StringLength", shape=same_as_input, traits={ELEMENTWISE})
def string_length(x: Array, *, unit: str) -> Array:
    return _each(len if unit == "BYTE" else lambda text: sum(byte & 0xC0 != 0x80 for byte in text), x, dtype=np.int32)


@op("StringLower", shape=same_as_input, traits={ELEMENTWISE})
def string_lower(x: Array, *, encoding: str) -> Array:
    return _each((lambda text: text.decode().lower().encode()) if encoding else bytes.lower, x)


@op("StringUpper", shape=same_as_input, traits={ELEMENTWISE})
def string_upper(x: Array, *, encoding: str) -> Array:
    return _each((lambda text: text.decode().upper().encode()) if encoding else bytes.upper, x)


@op("StringStrip", shape=same_as_input, traits={ELEMENTWISE})
def string_strip(x: Array) -> Array:
    return _each(bytes.strip, x)


@op("StringToNumber", shape=same_as_input, traits={ELEMENTWISE})
def string_to_number(x: Array, *, out_type: DType) -> Array:
    require(not any(b"_" in text for text in x.flat), "a string is not a number")
    return _each(float if out_type.numpy.kind == "f" else int, x).astype(out_type.numpy)


def _split_shapes(x: Static, separator: Static) -> list[Shape]:
    dims_of_rank(x, 1)
    return [(None, 2), (None,), (2,)]


def _as_sparse(rows: list[list[bytes]]) -> list[Array]:
    cells = [(row, column) for row, words in enumerate(rows) for column in range(len(words))]
    return [
        np.array(cells, np.int64).reshape(-1, 2),
        np.array([word for words in rows for word in words], object),
        np.array([len(rows), max(map(len, rows), default=0)], np.int64),
    ]


@op("StringSplit", shape=_split_shapes)
def string_split(x: Array, delimiters: Array, *, skip_empty: bool) -> list[Array]:
    """Each byte of `delimiters` splits. With none, every byte of the text is a word."""
    marks = scalar_of(delimiters, "the delimiter")

    def words(text: bytes) -> list[bytes]:
        if not marks or not text:
            return [bytes([byte]) for byte in text]
        return [word for word in re.split(b"[%b]" % re.escape(marks), text) if word or not skip_empty]

    return _as_sparse(list(map(words, vector_of(x, "the input"))))


@op("StringSplitV2", shape=_split_shapes)
def string_split_v2(x: Array, separator: Array, *, maxsplit: int) -> list[Array]:
    mark = scalar_of(separator, "the separator") or None

    def words(text: bytes) -> list[bytes]:
        found = text.split(mark, maxsplit) if maxsplit else [text]
        # At whitespace, Python drops an empty remainder after the last split, and TensorFlow keeps it.
        return [*found, b""] if mark is None and len(found) == maxsplit else found

    return _as_sparse(list(map(words, vector_of(x, "the input"))))


@op("DecodeRaw", shape=lambda x: (*x.dims, None))
def decode_raw(x: Array, *, out_type: DType, little_endian: bool) -> Array:
    require(len(set(map(len, x.flat))) <= 1, "the strings must be equally long")
    numbers = np.frombuffer(b"".join(x.flat), out_type.numpy)
    return (numbers if little_endian else numbers.byteswap()).reshape(*x.shape, numbers.size // max(x.size, 1))
