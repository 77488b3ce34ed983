"""What a whole run came to. It reads only pytest's own reports, so it is the same with and without xdist."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import pytest

from graphcheck.report.plain import counted

if TYPE_CHECKING:
    from graphcheck.report.entries import Entry, Report

_ADVICE = (
    "give it typical inputs with --graphcheck-data FILE.npz or --graphcheck-range NAME=LOW,HIGH, "
    "or name outputs that are finite and depend on them with --graphcheck-outputs"
)
_PHASES = {"collect": "it could not be collected", "setup": "its setup failed", "teardown": "its teardown failed"}


class Attachment(NamedTuple):
    """What travels from a worker on the report of one phase of a test. xdist can carry only plain values."""

    entries: str
    """As a JSON report."""
    own: bool = False
    """Whether graphcheck collected the test."""
    sweep: str = ""
    """The node of the model, if the test is part of a sweep."""
    read: tuple[str, ...] = ()
    """The reports asked for that turned out to be its inputs."""

    @staticmethod
    def of(entries: Sequence["Entry"], *, own: bool, sweep: str = "", read: tuple[str, ...] = ()) -> "Attachment":
        from graphcheck.report import json_report
        from graphcheck.report.entries import Report

        return Attachment(json_report.render(Report(tuple(entries))), own, sweep, read)

    def put_on(self, report: pytest.TestReport) -> None:
        vars(report)["graphcheck"] = tuple(self)

    @staticmethod
    def on(report: pytest.TestReport | pytest.CollectReport) -> "Attachment":
        return Attachment(*vars(report).get("graphcheck", [""]))

    def parsed(self) -> tuple["Entry", ...]:
        from graphcheck.report import json_report

        return json_report.parse(self.entries).entries if self.entries else ()


class RunLog:
    def __init__(self) -> None:
        self._mishaps: list[str] = []
        self._kept: list[pytest.TestReport | pytest.CollectReport] = []
        self._ended = 0
        self._order: dict[str, int] = {}

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._kept.append(report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._ended += report.when not in ("setup", "call")
        if report.failed or hasattr(report, "graphcheck"):
            self._kept.append(report)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._mishaps.append(f"the run was interrupted: {excinfo.value}".removesuffix(": "))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, error: object) -> None:
        if error:
            self._mishaps.append("a worker died")

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        self._order = {nodeid: index for index, nodeid in enumerate(ids)}

    @property
    def _in_order(self) -> list[pytest.TestReport | pytest.CollectReport]:
        return sorted(self._kept, key=lambda test: self._order.get(test.nodeid, len(self._order)))

    @property
    def attachments(self) -> list[Attachment]:
        return list(map(Attachment.on, self._in_order))

    def own_entries(self) -> list["Entry"]:
        return [entry for each in self.attachments if each.own for entry in each.parsed()]

    def empty_sweeps(self) -> Iterator[tuple[str, "Entry"]]:
        """The node of each model of which the checks that ran showed nothing, and an entry that says so."""
        sweeps: dict[str, list[Entry]] = {}
        for each in self.attachments:
            if each.sweep:
                sweeps.setdefault(each.sweep, []).extend(each.parsed())
        return ((node, entry) for node, entries in sweeps.items() if (entry := _nothing_shown(entries)))

    def shortfalls(self, session: pytest.Session) -> list[str]:
        """Why the run is not whole, whatever its tests said."""
        unrun = session.testscollected - self._ended
        return [*dict.fromkeys(self._mishaps), *[f"{counted(unrun, 'test')} did not run to the end"] * (unrun > 0)]

    def report(self, session: pytest.Session) -> "Report":
        """It fails whenever the run does."""
        from graphcheck.report.entries import Entry, Report, Status

        entries: list[Entry] = []
        for test in self._in_order:
            own = Report(Attachment.on(test).parsed())
            entries += own.entries
            if test.failed and not own.status.failed:
                path, _, name = test.nodeid.partition("::")
                entries.append(Entry(name or path, path, Status.ERROR, _why_it_failed(test)))
        reasons = self.shortfalls(session)
        if session.exitstatus and not reasons and not Report(tuple(entries)).status.failed:
            ran = "" if session.testscollected else "no test ran, and "
            reasons = [f"{ran}pytest ended with status {int(session.exitstatus)}"]
        if reasons:
            entries.append(Entry("the run", "pytest", Status.ERROR, "; ".join(reasons)))
        return Report(tuple(entries))


def _nothing_shown(entries: Sequence["Entry"]) -> "Entry | None":
    """That a pass leaves the model alone counts for something, but not beside checks that could not be judged."""
    from graphcheck.report.entries import Entry, Status

    statuses = {entry.status for entry in entries}
    if not entries or not statuses <= {Status.INCONCLUSIVE, Status.UNCHANGED, Status.SKIPPED}:
        return None
    if unjudged := [entry for entry in entries if entry.status is Status.INCONCLUSIVE]:
        first, need = unjudged[0], (_ADVICE,)
    elif Status.UNCHANGED not in statuses:
        first, need = entries[0], ("select a check that applies to this model",)
    else:
        return None
    reason = f"the sweep showed nothing, since no check was judged; {first.name}: {first.reason}"
    return Entry("the sweep", first.model, Status.INCONCLUSIVE, reason, remarks=need)


def _why_it_failed(test: pytest.TestReport | pytest.CollectReport) -> str:
    crash = getattr(test.longrepr, "reprcrash", None)
    lines = (crash.message.splitlines()[:1] if crash else test.longreprtext.strip().splitlines()[-1:]) or ["no message"]
    return f"{_PHASES.get(test.when or '', 'the test failed')}: {lines[0].removeprefix('E ').strip()}"
