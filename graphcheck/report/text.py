"""Reports as terminal text: the verdict first, then where and by how much, then what the run showed."""

from collections import Counter
from collections.abc import Sequence

from graphcheck.advice.result import Advice
from graphcheck.report import advice, tables
from graphcheck.report.entries import Entry, Report, Status
from graphcheck.report.plain import printable, table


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


def closing_table(report: Report) -> list[str]:
    """For each model, a row for each check that did something, and a count of the others."""
    by_model: dict[str, list[Entry]] = {}
    for entry in report.entries:
        by_model.setdefault(entry.model, []).append(entry)
    lines = []
    for model, entries in by_model.items():
        idle: Counter[Status] = Counter(
            entry.status for entry in entries if entry.status in (Status.UNCHANGED, Status.SKIPPED)
        )
        lines += [printable(model), *entry_table([e for e in entries if e.status not in idle], "check", indent="  ")]
        words = {Status.UNCHANGED: "changed nothing", Status.SKIPPED: "did not apply"}
        if idle:
            lines.append(f"  {', '.join(f'{idle[s]} {words[s]}' for s in words if idle[s])} (-rs says why)")
    return lines
