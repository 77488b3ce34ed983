"""Reports as Markdown, short enough for a comment on a pull request."""

import re
from collections.abc import Iterable

from graphcheck.report import tables
from graphcheck.report.entries import Entry, Report
from graphcheck.report.plain import printable
from graphcheck.report.text import describe

_MOST_CHECKS = 50
_MOST_DETAILS = 10
_MOST_CHARACTERS = 60_000
"""GitHub refuses a comment of more than 65,536."""


def render(report: Report) -> str:
    entries = report.by_urgency
    only = entries[0] if len(entries) == 1 else None
    blocks = [f"## graphcheck: {report.status.upper()}", _code(only.reason) if only else report.tally]
    if entries:
        blocks.append(_table(tables.overview(entries, _MOST_CHECKS)))
    if notable := [entry for entry in entries if entry.notable and not only][:_MOST_CHECKS]:
        blocks.append("\n".join(f"- {_code(e.model)}: {_code(e.name)}: {_code(e.reason)}" for e in notable))
    detailed = [entry for entry in entries if entry.status.failed or only]
    for shown, entry in enumerate(detailed):
        details = _details(entry)
        if shown == _MOST_DETAILS or sum(map(len, blocks)) + len(details) > _MOST_CHARACTERS:
            blocks.append(f"The details of {len(detailed) - shown:,} more are in the HTML and JSON reports.")
            break
        blocks.append(details)
    return "\n\n".join(blocks) + "\n"


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    """In a code span a name cannot become a link, a tag or a mention."""
    line = printable(text)
    fence = _fence(line, 1)
    padding = " " if "`" in line else ""
    return f"{fence}{padding}{line}{padding}{fence}" if line else ""


def _row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _table(found: tables.Table) -> str:
    rule = ["---:" if index in found.right else "---" for index in range(len(found.header))]
    rows = ([_code(model), _code(check), *figures] for model, check, *figures in found.rows)
    lines = "\n".join(map(_row, [found.header, rule, *rows]))
    return f"{lines}\n\nand {found.left_out:,} more" if found.left_out else lines


def _details(entry: Entry) -> str:
    text = describe(entry)
    fence = _fence(text, 3)
    return f"### {_code(entry.model)}: {_code(entry.name)}\n\n{fence}text\n{text}\n{fence}"
