"""The file formats of a report, by suffix."""

import importlib

from graphcheck import files
from graphcheck.errors import GraphcheckError
from graphcheck.report.entries import Report

WRITERS = {
    ".html": "graphcheck.report.html",
    ".json": "graphcheck.report.json_report",
    ".md": "graphcheck.report.markdown",
    ".txt": "graphcheck.report.text",
}
"""Each module has `render(report: Report) -> str`, and is imported only when it is used."""


def writer_for(path: files.PathLike) -> str:
    suffix = files.expand(path).suffix.lower()
    if suffix not in WRITERS:
        raise GraphcheckError(f"{path}: a report's name must end in one of {', '.join(WRITERS)}")
    return WRITERS[suffix]


def write_report(report: Report, path: files.PathLike) -> None:
    files.write_file(path, importlib.import_module(writer_for(path)).render(report))
