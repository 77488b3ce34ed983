"""The memory that a check works in. Tensors that do not fit it are kept in temporary files, and read from there."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar
from weakref import finalize

import numpy as np
import numpy.typing as npt

from graphcheck import limits, mapping

_Array = npt.NDArray[Any]
_Key = TypeVar("_Key")

_PARTS = 8
_IS_CHECKING = ContextVar("checking", default=False)


def part() -> int:
    """The bytes of a window of layers, of a temporary file, and of the pages that are left in memory once read."""
    return limits.WORKING_BYTES.value // _PARTS


class _Memory:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._held: set[int] = set()
        self._size = self._read = 0
        self._file: mapping.Scratch | None = None
        self._spare: list[Any] = []

    def keep(self, array: _Array) -> _Array:
        owner = array
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        with self._lock:
            if id(owner) in self._held:
                return array
            # Sums depend on the order in memory, so an array in another order stays as it is.
            is_movable = array.flags.c_contiguous and not array.dtype.hasobject and mapping.can_share()
            if not is_movable or self._size + owner.nbytes <= limits.WORKING_BYTES.value:
                self._held.add(id(owner))
                self._size += owner.nbytes
                finalize(owner, self._free, id(owner), owner.nbytes).atexit = False
                return array
            if (file := self._file) is None or not file.has_room(array):
                file = self._file = mapping.Scratch(max(part(), array.nbytes), self._spare)
            return file.add(array)

    def _free(self, owner: int, size: int) -> None:
        with self._lock:
            self._held.remove(owner)
            self._size -= size

    def note_use(self, size: int) -> None:
        self._read += size
        if self._read > part():
            self._read = 0
            mapping.let_go()

    def forget_files(self) -> None:
        """Those that are still in use go when their last view does."""
        self._file, self._spare = None, []

    def after_fork(self) -> None:
        self._lock = threading.RLock()
        self.forget_files()


_MEMORY = _Memory()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_MEMORY.after_fork)


@contextmanager
def within_limit() -> Iterator[None]:
    """Around a whole check. Outside one, what a model gives belongs to the caller and is left as it is."""
    token = _IS_CHECKING.set(True)
    try:
        yield
    finally:
        _IS_CHECKING.reset(token)
        _MEMORY.forget_files()


def keep(array: _Array) -> _Array:
    """For a tensor that is held beside many others. What comes back may be read-only.

    One that is read-only already is a model's own, or is in a file.
    """
    if array.nbytes < mapping.SMALLEST_ARRAY or not _IS_CHECKING.get():
        return array
    _MEMORY.note_use(array.nbytes)
    return _MEMORY.keep(array) if array.flags.writeable else array


def kept(arrays: Iterable[tuple[_Key, _Array]]) -> dict[_Key, _Array]:
    return {key: keep(array) for key, array in arrays}


def note_use(array: _Array) -> None:
    """Whatever goes through many kept tensors says so, or all their pages would end up in memory."""
    if array.nbytes >= mapping.SMALLEST_ARRAY:
        _MEMORY.note_use(array.nbytes)
