"""Arrays that are read a stretch at a time, so that data need not fit in memory."""

import math
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import IO, Any

import numpy as np

from graphcheck import deadline, limits
from graphcheck.errors import GraphcheckError
from graphcheck.ir import Array
from graphcheck.ir.dtypes import as_array

_SPOOLED_IN_MEMORY = 4 * 2**20


@dataclass(frozen=True, slots=True)
class Stored:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[int, int], Array]
    """The elements from one position up to another, in row-major order."""

    @staticmethod
    def of(array: Array) -> "Stored":
        flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
        return Stored(array.shape, array.dtype, lambda start, stop: np.asarray(flat[start:stop]))

    @staticmethod
    def raw(shape: tuple[int, ...], dtype: np.dtype[Any], read: Callable[[int, int], bytes], offset: int) -> "Stored":
        """`read` gives a number of bytes from a position on."""
        return Stored(shape, dtype, partial(_elements, read, offset, dtype))

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def _elements(read: Callable[[int, int], bytes], offset: int, dtype: np.dtype[Any], start: int, stop: int) -> Array:
    content = read(offset + start * dtype.itemsize, (stop - start) * dtype.itemsize)
    return np.ndarray(stop - start, dtype, bytearray(content))


class Spool:
    """A temporary file, for data that cannot be read again from any position where it is."""

    def __init__(self) -> None:
        self._end = 0

    @cached_property
    def _scratch(self) -> IO[bytes]:
        import tempfile

        scratch = tempfile.SpooledTemporaryFile(_SPOOLED_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, scratch.close)
        return scratch

    def keep(self, array: Array) -> Stored:
        """A copy, since a generator may fill the same buffer again."""
        if not array.dtype.hasobject:
            return self.keep_bytes(array.shape, array.dtype, [array.tobytes()])
        ends = np.cumsum([self._end, *map(len, array.flat)])
        self._write(b"".join(array.flat))
        return Stored(array.shape, array.dtype, partial(self._texts, self.keep(ends)))

    def keep_bytes(self, shape: tuple[int, ...], dtype: np.dtype[Any], blocks: Iterable[bytes]) -> Stored:
        """Raises EOFError if the blocks hold too little."""
        start, size = self._end, math.prod(shape) * dtype.itemsize
        limits.COPIED_BYTES.check(start + size, "the temporary copy of the data")
        for block in blocks:
            self._write(block)
        if self._end < start + size:
            raise EOFError
        return Stored.raw(shape, dtype, self._read, start)

    def _write(self, block: bytes) -> None:
        deadline.check("the reader of the data")
        limits.COPIED_BYTES.check(self._end + len(block), "the temporary copy of the data")
        try:
            self._scratch.seek(self._end)
            self._end += self._scratch.write(block)
            self._scratch.flush()
        except OSError as error:
            raise GraphcheckError(
                f"the data cannot be copied to a temporary file: {error.strerror}; set TMPDIR to a folder with room"
            ) from None

    def _read(self, position: int, count: int) -> bytes:
        self._scratch.seek(position)
        return self._scratch.read(count)

    def _texts(self, ends: Stored, start: int, stop: int) -> Array:
        spans = pairwise(ends.read(start, stop + 1).tolist())
        return np.array([self._read(first, last - first) for first, last in spans], object)


class Stream:
    """The elements of several arrays, one after another."""

    def __init__(self, arrays: Iterable[Stored]) -> None:
        self._left = [each for each in arrays if each.size][::-1]
        self._at = 0
        self.remaining = sum(each.size for each in self._left)

    def take(self, count: int) -> Array | None:
        """None if there are fewer."""
        if count > self.remaining:
            return None
        parts, self.remaining = [], self.remaining - count
        while count:
            stop = min(self._at + count, self._left[-1].size)
            parts.append(as_array(self._left[-1].read(self._at, stop)))
            count, self._at = count - (stop - self._at), stop
            if stop == self._left[-1].size:
                self._left.pop()
                self._at = 0
        return np.concatenate(parts) if parts else np.zeros(0)
