"""Reading .npy and .npz files without pickle, and without holding their arrays in memory."""

import io
import math
import os
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from tokenize import TokenError
from typing import IO, Any, cast

import numpy as np

from graphcheck import files, limits
from graphcheck.errors import GraphcheckError
from graphcheck.verify.samples.data import ONLY_INPUT, Key
from graphcheck.verify.samples.stored import Spool, Stored

_DAMAGE = (ValueError, EOFError, RuntimeError, SyntaxError, TokenError, OverflowError, zipfile.BadZipFile, zlib.error)
_BLOCK_BYTES = 2**20


def read_arrays(path: files.PathLike, spool: Spool) -> dict[Key, Stored]:
    """Those of an .npz by name, or that of an .npy with none."""
    with files.reading(path, any_size=True) as opened:
        stream = cast(IO[bytes], opened)
        try:
            is_single = stream.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX
            stream.seek(0)
            arrays = {ONLY_INPUT: _single(stream, path, spool)} if is_single else dict(_members(stream, path, spool))
        except (*_DAMAGE, OSError):
            raise GraphcheckError(
                f"{path}: not an .npz or .npy file, or a damaged one; write it with np.savez"
            ) from None
    if not arrays:
        raise GraphcheckError(f"{path}: holds no arrays; write it with np.savez(file, input_name=array)")
    return dict(arrays.items())


def _single(stream: IO[bytes], path: files.PathLike, spool: Spool) -> Stored:
    """It is read where it lies, unless it came through a pipe."""
    shape, by_column, dtype = header = _header(stream, str(path))
    if by_column or isinstance(stream, io.BytesIO):
        return _copied(stream, header, str(path), spool)
    if os.fstat(stream.fileno()).st_size < stream.tell() + math.prod(shape) * dtype.itemsize:
        raise EOFError
    return Stored.raw(shape, dtype, partial(_stretch, os.path.abspath(files.expand(path))), stream.tell())


def _stretch(path: str, position: int, count: int) -> bytes:
    with files.reading(path, any_size=True) as stream:
        stream.seek(position)
        if len(content := stream.read(count)) < count:
            raise GraphcheckError(f"{path}: changed while it was being read; run the check again")
        return content


def _members(stream: IO[bytes], path: files.PathLike, spool: Spool) -> Iterator[tuple[str, Stored]]:
    with zipfile.ZipFile(stream) as archive:
        for name in archive.namelist():
            key = name.removesuffix(".npy")
            with archive.open(name) as member:
                yield key, _copied(member, _header(member, f"{path}: {key!r}"), f"{path}: {key!r}", spool)


_Header = tuple[tuple[int, ...], bool, np.dtype[Any]]


def _header(stream: IO[bytes], where: str) -> _Header:
    npy = np.lib.format
    read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, by_column, dtype = read(stream)
    if dtype.hasobject:
        raise GraphcheckError(
            f"{where} holds pickled objects, which are not read; save numbers or byte strings, "
            "with a file for each sample if their sizes differ"
        )
    if min(shape, default=0) < 0 or dtype.shape:
        raise ValueError
    return shape, by_column, dtype


def _copied(stream: IO[bytes], header: _Header, where: str, spool: Spool) -> Stored:
    shape, by_column, dtype = header
    if not by_column:
        return spool.keep_bytes(shape, dtype, iter(partial(stream.read, _BLOCK_BYTES), b""))
    # Each row of an array in Fortran's order is spread over the whole file.
    limits.check_tensor(shape, dtype.itemsize, where)
    return spool.keep(np.frombuffer(stream.read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape, order="F"))
