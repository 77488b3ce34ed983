"""Reports as terminal text: the verdict first, then where and by how much, then what the run showed."""

from collections import Counter
from collections.abc import Sequence

from graphcheck.advice.result import Advice
from graphcheck.report import advice, tables
from graphcheck.report.entries import Entry, Report, Status
from graphcheck.report.plain import printable, table

_IDLE_WORDS = {Status.UNCHANGED: "changed nothing", Status.SKIPPED: "did not apply"}
_MOST_REASONS = 10


def render(report: Report) -> str:
    return "\n\n".join(f"== {printable(e.model)}: {printable(e.name)}\n{describe(e)}" for e in report.entries) + "\n"


def describe(entry: Entry) -> str:
    blocks = [
        [headline(entry), *_lines(tables.sides(entry))],
        entry_table(entry.steps, "step", indent="  "),
        *([printable(each.title), *_lines(each)] for each in tables.findings(entry)),
        *(_advice(entry.advice) if entry.advice else ()),
        [f"Note: {printable(note)}" for note in tables.notes(entry)],
        table(tables.commands(entry)),
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _advice(found: Advice) -> list[list[str]]:
    blocks = [[printable(each.title), *_lines(each)] for each in advice.tables(found)]
    listed = ["Keep in float", f"  {advice.to_paste(found)}"] * bool(found.kept)
    return [*blocks, listed, [advice.effort(found)] * bool(found.ranking)]


def headline(entry: Entry) -> str:
    return f"{entry.status.upper()}: {printable(entry.reason)}"


def entry_table(entries: Sequence[Entry], title: str, *, indent: str = "") -> list[str]:
    return _lines(tables.checks(entries, title), indent)


def _lines(found: tables.Table, indent: str = "  ") -> list[str]:
    lines = table([found.header, *found.rows] if found.header else found.rows, right=found.right, indent=indent)
    return [*lines, f"{indent}and {found.left_out:,} more"] if found.left_out else lines


def closing_table(report: Report, *, is_selection: bool = False) -> list[str]:
    """For each model, a row for each check that did something, and a count of the others.

    A user who selected a few checks is told why each of them did nothing.
    """
    by_model: dict[str, list[Entry]] = {}
    for entry in report.entries:
        by_model.setdefault(entry.model, []).append(entry)
    lines = []
    for model, entries in by_model.items():
        unjudged = [each for each in entries if each.status in _IDLE_WORDS]
        tells_all = is_selection and len(unjudged) <= _MOST_REASONS
        lines += [
            printable(model),
            *entry_table([e for e in entries if e.status not in _IDLE_WORDS], "check", indent="  "),
        ]
        lines += [printable(f"  {each.name}: {each.reason}") for each in unjudged if each.notable or tells_all]
        idle = Counter(each.status for each in entries if each.is_idle and not tells_all)
        if counts := [f"{idle[status]} {words}" for status, words in _IDLE_WORDS.items() if idle[status]]:
            lines.append(f"  {', '.join(counts)} (-rs says why)")
    return lines
