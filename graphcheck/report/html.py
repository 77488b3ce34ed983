"""Reports as one HTML page, which needs no network and no script."""

import jinja2

from graphcheck.report import advice, figures, tables
from graphcheck.report.entries import Report
from graphcheck.report.plain import printable

_MOST_CHECKS = 2000


def _as_text(value: object) -> object:
    """Spells out control characters. What a macro returns is markup already."""
    if isinstance(value, float):
        return round(value, 1)
    return value if hasattr(value, "__html__") else printable(value)


def render(report: Report) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("graphcheck.report"),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(advice=advice, figures=figures, tables=tables)
    entries = report.by_urgency
    return environment.get_template("page.html").render(
        report=report, entries=entries[:_MOST_CHECKS], overview=tables.overview(entries, _MOST_CHECKS)
    )
