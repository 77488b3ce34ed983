"""Plain-text building blocks. Names come from users' files, so nothing here lets one act on a terminal or a path."""

import re
import shlex
import zlib
from collections.abc import Iterable, Sequence

_LONGEST_FILE_NAME = 80


def printable(text: object) -> str:
    """One line, with control characters spelt out."""
    line = str(text)
    return line if line.isprintable() else "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)


def shell_command(words: Iterable[object]) -> str:
    return " ".join(_shell_word(str(word)) for word in words)


def _shell_word(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + printable(word.replace("\\", "\\\\").replace("'", "\\'")) + "'"


def file_name(text: str) -> str:
    """A single harmless path component, which differs for different texts."""
    stem = re.sub(r"[^A-Za-z0-9_]+", "-", text)[-_LONGEST_FILE_NAME:].strip("-")
    return f"{stem}-{zlib.crc32(text.encode(errors='backslashreplace')):08x}".lstrip("-")


def table(rows: Iterable[Sequence[object]], *, right: Sequence[int] = (), indent: str = "") -> list[str]:
    """Aligned columns. Those listed in `right` hold numbers."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    justify = [str.rjust if index in right else str.ljust for index in range(len(widths))]
    return [
        (indent + "  ".join(how(cell, width) for how, cell, width in zip(justify, row, widths, strict=True))).rstrip()
        for row in cells
    ]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(items: Sequence[str], most: int = 5) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def byte_count(count: int) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} B"
