"""Reading and writing files, with errors that name them and no half-written results."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from graphcheck import limits
from graphcheck.errors import GraphcheckError

PathLike = str | os.PathLike[str]


def expand(path: PathLike) -> Path:
    return Path(os.path.expanduser(path))


@contextmanager
def reading(path: PathLike, *, any_size: bool = False) -> Iterator[io.BufferedIOBase]:
    """A stream that can seek, even for a pipe. `any_size` is for a reader that holds only a part at a time."""
    try:
        stream = expand(path).open("rb")
    except (OSError, ValueError) as error:
        raise _unreadable(path, error) from None
    try:
        with stream:
            limits.FILE_BYTES.check(0 if any_size else os.fstat(stream.fileno()).st_size, f"{path}: the file")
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


def identity(path: PathLike) -> tuple[int, int] | None:
    """The same for every spelling of a file and every link to it. None if it is not there."""
    try:
        found = os.stat(expand(path))
    except (OSError, ValueError):
        return None
    return found.st_dev, found.st_ino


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
        with suppress(OSError):  # There may be no earlier file, or a file system without modes.
            scratch.chmod(target.stat().st_mode & 0o777)
        scratch.replace(target)
    except OSError as error:
        raise GraphcheckError(f"{path}: cannot be written: {error.strerror}") from None
    finally:
        if scratch.exists():
            scratch.unlink()


def write_file(path: PathLike, content: bytes | str) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content.encode(errors="backslashreplace") if isinstance(content, str) else content)


@contextmanager
def scratch_folder(folder: PathLike) -> Iterator[Path]:
    """A hidden one inside `folder`, for files whose final place depends on what is there already."""
    import tempfile

    try:
        with tempfile.TemporaryDirectory(prefix=".graphcheck-", dir=make_folder(folder)) as scratch:
            yield Path(scratch)
    except OSError as error:
        raise GraphcheckError(f"{folder}: cannot be written: {error.strerror}") from None


def move_files(scratch: Path, folder: PathLike, *, over_copies: bool) -> bool:
    """All of them, or none if a name is taken. With `over_copies`, a file of the same content is not in the way."""
    target = expand(folder)
    if os.path.lexists(target) and not target.is_dir():
        return False
    made = list(scratch.iterdir())
    new = [file for file in made if not os.path.lexists(target / file.name)]
    for file in set(made).difference(new):
        there = target / file.name
        if not (over_copies and there.is_file() and there.read_bytes() == file.read_bytes()):
            return False
    target.mkdir(exist_ok=True)
    for file in new:
        file.rename(target / file.name)
    return True
