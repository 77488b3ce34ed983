"""Where a reproducer goes. It replaces an earlier one that nobody has touched, and no other file."""

import hashlib
import itertools
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from graphcheck import files
from graphcheck.errors import GraphcheckError
from graphcheck.report.entries import Entry, Status
from graphcheck.workflows.keys import REPRODUCER_CASE
from graphcheck.workflows.sources import Sources

_SEAL = "# graphcheck replaces this reproducer only while its files are as it wrote them:"
_SEALED_CASE = re.compile(rf"(?P<body>.*\n){_SEAL}(?P<digests>(?: [\w.]+=\w+)+)\n", re.DOTALL)
_UNSEALED_CASE = re.compile(
    r'(?:# .*\n)+version = 1\nmodel = "(before\.\w+)"\nagainst = "(after\.\w+)"\ndata = "(data\.npz)"\n'
    r"(?:(?:layout|fidelity|seed|rtol|atol) = .*\n)+baseline = false\n"
)
"""Just as graphcheck 0.1 wrote it, which was after the other files."""


def with_reproducer(entry: Entry, folder: str | None, sources: Sources) -> Entry:
    """Writes one if there is a folder for it and an input that shows a difference."""
    if not (folder and entry.reproduce and entry.status is Status.DIFFERENT):
        return entry
    try:
        with files.scratch_folder(folder) as scratch:
            entry.reproduce(scratch)
            _seal(scratch)
            clear_reproducers(files.expand(folder), sources)
            place = next(each for each in _places(folder) if files.move_files(scratch, each, over_copies=False))
    except GraphcheckError as error:
        return replace(entry, remarks=(*entry.remarks, f"no reproducer was written: {error}"))
    return replace(entry, reproducer=os.path.join(place, REPRODUCER_CASE))


def _places(folder: str) -> Iterator[str]:
    yield folder
    yield from (os.path.join(folder, f"reproducer-{count}") for count in itertools.count(1))


def clear_reproducers(folder: Path, sources: Sources) -> bool:
    """Remove those that graphcheck left here, unless they are being read. Says whether there was one."""
    cleared = False
    for place in (folder, *folder.glob("reproducer-[0-9]*")):
        with suppress(OSError, GraphcheckError):
            own = _own_files(place)
            if own and not any(path.is_symlink() or sources.include(path) for path in own):
                for path in own:
                    path.unlink()
                cleared = True
                if place != folder:
                    place.rmdir()
    return cleared


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def _seal(folder: Path) -> None:
    digests = "".join(f" {path.name}={_digest(path.read_bytes())}" for path in sorted(folder.iterdir()))
    files.write_file(folder / REPRODUCER_CASE, f"{files.read_text(folder / REPRODUCER_CASE)}{_SEAL}{digests}\n")


def _own_files(folder: Path) -> list[Path]:
    """Those that remain of a reproducer, with its case last. None if any has been changed."""
    case = folder / REPRODUCER_CASE
    text = files.read_text(case) if case.is_file() else ""
    if sealed := _SEALED_CASE.fullmatch(text):
        digests = dict(each.split("=") for each in sealed["digests"].split())
        untouched = digests.pop(REPRODUCER_CASE, None) == _digest(sealed["body"].encode())
        own = [folder / name for name in digests if os.path.lexists(folder / name)]
        untouched = untouched and all(_digest(path.read_bytes()) == digests[path.name] for path in own)
    elif unsealed := _UNSEALED_CASE.fullmatch(text):
        own = [folder / name for name in unsealed.groups() if os.path.lexists(folder / name)]
        untouched = all(path.stat().st_mtime <= case.stat().st_mtime for path in own)
    else:
        return []
    return [*own, case] if untouched else []
