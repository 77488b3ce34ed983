"""Reading and writing files, with errors that name them and no half-written results."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from graphcheck import limits
from graphcheck.errors import GraphcheckError

PathLike = str | os.PathLike[str]


def expand(path: PathLike) -> Path:
    return Path(os.path.expanduser(path))


@contextmanager
def reading(path: PathLike) -> Iterator[io.BufferedIOBase]:
    """A stream that can seek, even for a pipe."""
    try:
        stream = expand(path).open("rb")
    except (OSError, ValueError) as error:
        raise _unreadable(path, error) from None
    try:
        with stream:
            limits.FILE_BYTES.check(os.fstat(stream.fileno()).st_size, f"{path}: the file")
            yield stream if stream.seekable() else io.BytesIO(stream.read())
    except OSError as error:
        raise _unreadable(path, error) from None


def _unreadable(path: PathLike, error: Exception) -> GraphcheckError:
    return GraphcheckError(f"{path}: cannot be read: {getattr(error, 'strerror', error)}")


def read_bytes(path: PathLike) -> bytes:
    with reading(path) as stream:
        return stream.read()


def read_text(path: PathLike, errors: str = "strict") -> str:
    try:
        return read_bytes(path).decode("utf-8-sig", errors)
    except UnicodeDecodeError:
        raise GraphcheckError(f"{path}: not UTF-8 text; save it as UTF-8") from None


def make_folder(path: PathLike) -> Path:
    try:
        expand(path).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise GraphcheckError(f"{path}: cannot be made a folder: {error.strerror}") from None
    return expand(path)


def check_writable(path: PathLike) -> None:
    """Catches the usual mistakes before long work. Replacing a device or a pipe would destroy it."""
    target = expand(path)
    if os.path.exists(target) and not os.path.isfile(target):
        raise GraphcheckError(f"{path}: cannot be written: it is not a regular file")
    if not os.path.isdir(target.parent):
        raise GraphcheckError(f"{path}: cannot be written: there is no folder {target.parent}")


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A scratch file beside `path` that takes its place only if the block ends normally."""
    check_writable(path)
    target = expand(path).resolve()
    scratch = target.parent / f".{os.urandom(6).hex()}{target.suffix}"
    try:
        yield scratch
        scratch.replace(target)
    except OSError as error:
        raise GraphcheckError(f"{path}: cannot be written: {error.strerror}") from None
    finally:
        if scratch.exists():
            scratch.unlink()


def write_file(path: PathLike, content: bytes | str) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
