"""Arrays that are views of a file. They cost no memory of their own, and another process can map the same pages."""

import mmap
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from itertools import chain
from typing import IO, Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary, finalize

import numpy as np
import numpy.typing as npt

from graphcheck.errors import GraphcheckError, LimitError

_Array = npt.NDArray[Any]
_Key = TypeVar("_Key")

SMALLEST_FILE = 2**22
"""Less than this is simply held in memory."""
SMALLEST_ARRAY = 2**16
_ALIGNMENT = 64
_DESCRIPTORS = "/proc/{}/fd"
"""Where another process can open a file that has no name, and so is never left behind."""


class _Version(NamedTuple):
    path: str
    inode: int
    size: int
    written: int

    @staticmethod
    def of(path: str, found: os.stat_result) -> "_Version":
        return _Version(path, found.st_ino, found.st_size, found.st_mtime_ns)


class _Mapping(mmap.mmap):
    version: _Version
    address: int
    descriptor: int | None = None
    """Of a temporary file."""


_OPEN = WeakValueDictionary[_Version, _Mapping]()
_COPYING = ContextVar("copying", default=False)


def _mapping(stream: IO[bytes], path: str) -> _Mapping:
    version = _Version.of(path, os.fstat(stream.fileno()))
    if (found := _OPEN.get(version)) is None:
        found = _OPEN[version] = _Mapping(stream.fileno(), 0, access=mmap.ACCESS_READ)
        found.version, found.address = version, np.frombuffer(found, np.uint8).ctypes.data
    return found


@cache
def can_share() -> bool:
    return os.path.isdir(_DESCRIPTORS.format(os.getpid()))


@contextmanager
def _scratch() -> Iterator[IO[bytes]]:
    import tempfile

    try:
        with tempfile.TemporaryFile() as stream:
            yield stream
    except OSError as error:
        raise LimitError(f"tensors cannot be kept in {tempfile.gettempdir()}: {error.strerror}; set TMPDIR") from None


def _nameless(stream: IO[bytes]) -> _Mapping:
    stream.flush()
    kept = os.dup(stream.fileno())
    found = _mapping(stream, f"{_DESCRIPTORS.format(os.getpid())}/{kept}")
    found.descriptor = kept
    finalize(found, os.close, kept)
    return found


class Scratch:
    """A temporary file that arrays are added to one by one."""

    def __init__(self, size: int, spare: list[Any]) -> None:
        """Once no view of it is left, it joins the `spare` ones. Writing over one is far quicker than a new file."""
        if spare and len(spare[-1]) >= size:
            self._file: _Mapping = spare.pop()
        else:
            with _scratch() as stream:
                os.posix_fallocate(stream.fileno(), 0, size)
                self._file = _nameless(stream)
        self._bytes, self._used = np.frombuffer(self._file, np.uint8), 0
        finalize(self._bytes, spare.append, self._file).atexit = False

    def has_room(self, array: _Array) -> bool:
        return self._used + array.nbytes <= len(self._file)

    def add(self, array: _Array) -> _Array:
        assert self._file.descriptor is not None
        offset, self._used = self._used, self._used + array.nbytes + -array.nbytes % _ALIGNMENT
        with open(self._file.descriptor, "wb", closefd=False) as stream:
            stream.seek(offset)
            stream.write(_bytes_of(array))
        return self._bytes[offset : offset + array.nbytes].view(array.dtype).reshape(array.shape)


def let_go() -> None:
    """Gives back the pages of the temporary files. They are read again when they are next needed."""
    for reference in _OPEN.valuerefs():
        if (found := reference()) is not None and found.descriptor is not None:
            found.madvise(mmap.MADV_DONTNEED)


def _bytes_of(array: _Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


@contextmanager
def from_copies(wanted: bool) -> Iterator[None]:
    """For files that may be overwritten while what was read from them is still needed."""
    token = _COPYING.set(wanted)
    try:
        yield
    finally:
        _COPYING.reset(token)


def contents(path: os.PathLike[str]) -> _Array:
    """The bytes of a regular file that is not empty."""
    with open(path, "rb") as stream:
        if not _COPYING.get():
            return np.frombuffer(_mapping(stream, os.path.realpath(path)), np.uint8)
        if not can_share():
            return np.frombuffer(stream.read(), np.uint8)
        import shutil

        with _scratch() as copy:
            shutil.copyfileobj(stream, copy)
            return np.frombuffer(_nameless(copy), np.uint8)


def _behind(array: _Array) -> _Mapping | None:
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return owner if isinstance(owner, _Mapping) else None


def check_unchanged(arrays: Iterable[_Array]) -> None:
    """A view of a file that has been overwritten shows other weights than the model was read with."""
    for version in {found.version for found in map(_behind, arrays) if found}:
        with suppress(OSError):
            if _Version.of(version.path, os.stat(version.path)) == version:
                continue
        raise GraphcheckError(f"{version.path}: the file changed while it was being checked; check a copy of it")


def spilled(arrays: Iterable[tuple[_Key, _Array]]) -> dict[_Key, _Array]:
    """Where they are large, as read-only views of one temporary file. Each is let go before the next is asked for."""
    pending, held, size = iter(arrays), dict[_Key, _Array](), 0
    for key, array in pending:
        held[key], size = array, size + array.nbytes * _is_worth_spilling(array)
        if size >= max(SMALLEST_FILE, 1) and can_share():
            break
    else:
        return held
    places = {}
    with _scratch() as stream:
        for key, array in chain(((key, held[key]) for key in list(held)), pending):
            held[key] = array
            if _is_worth_spilling(array):
                places[key] = array.shape, array.dtype, stream.seek(-stream.tell() % _ALIGNMENT, os.SEEK_CUR)
                stream.write(_bytes_of(array))
                held[key] = array = np.empty(0)
        file = _nameless(stream)
    return held | {key: np.ndarray(shape, dtype, file, offset) for key, (shape, dtype, offset) in places.items()}


def _is_worth_spilling(array: _Array) -> bool:
    is_shared = array.flags.c_contiguous and _behind(array) is not None
    return array.nbytes >= SMALLEST_ARRAY and not (array.dtype.hasobject or is_shared)


def by_reference(value: object) -> Any:
    """For a pickler's `reducer_override`."""
    if isinstance(value, np.ndarray) and value.flags.c_contiguous and value.size and (found := _behind(value)):
        return _view, (found.version, value.ctypes.data - found.address, value.dtype, value.shape)
    return NotImplemented


def _view(version: _Version, offset: int, dtype: np.dtype[Any], shape: tuple[int, ...]) -> _Array:
    if (found := _OPEN.get(version)) is None:
        with open(version.path, "rb") as stream:
            found = _mapping(stream, version.path)
    return np.ndarray(shape, dtype, found, offset)
