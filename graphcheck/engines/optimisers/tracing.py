"""Ways to find which of a tool's passes changed something."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from graphcheck.records import record

_STANDARD_STREAMS = (1, 2)


@record
class Optimised:
    content: bytes
    fired: tuple[str, ...] = ()
    """If traced, the passes that changed something, each once and in order.

    A tool also changes a model outside its passes, so the model may differ though none fired.
    """


def once_each(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def intercepted(owner: object, name: str, interceptor: Callable[..., Any]) -> Iterator[None]:
    """Calls of a function or method go to `interceptor`, with the original first. A release may have no such name."""
    if (original := getattr(owner, name, None)) is None:
        yield
        return
    with replaced(owner, name, lambda *arguments, **keywords: interceptor(original, *arguments, **keywords)):
        yield


def with_native_output(action: Callable[[], bytes]) -> tuple[bytes, str]:
    """What the action gives, and what native code printed meanwhile."""
    originals = {stream: os.dup(stream) for stream in _STANDARD_STREAMS}
    with tempfile.TemporaryFile() as log:
        try:
            for stream in originals:
                os.dup2(log.fileno(), stream)
            result = action()
        finally:
            for stream, original in originals.items():
                os.dup2(original, stream)
                os.close(original)
        log.seek(0)
        return result, log.read().decode(errors="replace")


def missed(candidates: Iterable[str], is_same_without: Callable[[str], bool]) -> list[str]:
    """The passes without which the result is another, or there is none."""

    def matters(name: str) -> bool:
        try:
            return not is_same_without(name)
        except Exception:  # The tools' exceptions have no base class of their own.
            return True

    return list(filter(matters, candidates))
