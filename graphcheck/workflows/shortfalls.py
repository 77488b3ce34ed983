"""Telling the user that a pipeline's main step did not do what it is there for. The verdict stays as it is."""

from dataclasses import replace

from graphcheck.report.entries import Entry

_LEAD = "fell short: it "


def with_shortfall(entry: Entry, shortfall: str) -> Entry:
    return replace(entry, remarks=(f"{_LEAD}{shortfall}", *entry.remarks)) if shortfall else entry


def shortfalls(entry: Entry) -> list[str]:
    """Of a step or a pipeline, each as a clause with no subject, such as `quantized no weights`."""
    return [remark.partition(_LEAD)[2] for remark in entry.remarks if _LEAD in remark]


def with_shortfalls_in_reason(entry: Entry) -> Entry:
    """Without their causes, which the remarks give."""
    brief = [each.partition(" (")[0] for each in shortfalls(entry)]
    if entry.status.failed or not brief:
        return entry
    return replace(entry, reason=f"{entry.reason}; but {entry.name} {' and '.join(brief)}")


def warnings_for(entry: Entry) -> list[str]:
    return [f"{entry.model}: {entry.name} {each}" for each in shortfalls(entry)]
