"""Removing an earlier run's reports before anything can go wrong, which is before the options are even parsed."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from graphcheck import files

_OPENING = re.compile(
    rb"""\s*\{\s*("version":\s*\d+,\s*)?"status":\s*"(?i:%(status)b)"
    | \#\#\ graphcheck:
    | \s*<!doctype\ html>.*<title>graphcheck:
    | ==\ [^\n]*:\ [^\n]*\n(?i:%(status)b):\ """
    % {b"status": rb"different|error|inconclusive|known\ difference|unverified|equivalent|unchanged|skipped|advised"},
    re.VERBOSE | re.DOTALL,
)
_OPENING_BYTES = 8192


def values_of(flag: str, words: Sequence[str]) -> Iterator[str]:
    """From a command line that may not parse."""
    for previous, word in zip(("", *words), words, strict=False):
        if previous == flag or word.startswith(f"{flag}="):
            yield word.removeprefix(f"{flag}=")


def remove_reports(paths: Iterable[files.PathLike]) -> None:
    """Any other file stays, since it may yet turn out to be an input."""
    for path in paths:
        with suppress(OSError, ValueError):
            target = os.path.realpath(files.expand(path))
            if os.path.isfile(target) and _is_report(target):
                try:
                    os.unlink(target)
                except PermissionError:  # Of the folder.
                    os.truncate(target, 0)


def _is_report(path: str) -> bool:
    with open(path, "rb") as stream:
        return _OPENING.match(stream.read(_OPENING_BYTES)) is not None
