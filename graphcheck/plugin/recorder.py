"""Carries each check's entry on pytest's own reports, so that xdist merges them, and reports them at the end."""

from collections.abc import Generator, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from graphcheck.errors import GraphcheckError
from graphcheck.plugin.options import Request
from graphcheck.plugin.run_log import Attachment, RunLog
from graphcheck.report.plain import file_name, printable
from graphcheck.report.stale import remove_reports

if TYPE_CHECKING:
    from graphcheck.report.entries import Entry
    from graphcheck.workflows.settings import Settings
    from graphcheck.workflows.sources import Sources

OWN_TEST = pytest.StashKey[str]()
"""On each test that graphcheck collected: the node of its model if it is part of a sweep, and otherwise empty."""


class Recorder:
    NAME = "graphcheck-recorder"

    def __init__(self, config: pytest.Config, request: Request) -> None:
        self.request = request
        self.log = RunLog()
        self._config = config
        self._running = ""
        self._noted: dict[tuple[str, str], Entry] = {}
        self._read: set[str] = set()
        self._last_words: list[str] = []

    @staticmethod
    def of(config: pytest.Config) -> "Recorder":
        recorder = config.pluginmanager.get_plugin(Recorder.NAME)
        assert isinstance(recorder, Recorder)
        return recorder

    @property
    def failure_folder(self) -> Path:
        """Of the test that is running."""
        return self.request.failures / file_name(self._running)

    def fixture_settings(self, options: Mapping[str, Any]) -> "Settings":
        """A test may expect its check to fail, so the fixture writes a reproducer only on request."""
        from graphcheck.workflows.settings import Settings

        defaults = {name: value for name, value in self.request.defaults.items() if name not in options}
        if "reproducer" in defaults:
            defaults["reproducer"] = str(self.failure_folder)
        return Settings.of(**options).with_defaults(**defaults)

    def note(self, entry: "Entry") -> None:
        """Of the many checks of one pair that a property test makes, the last is kept: that is the shrunk one."""
        self._noted[entry.model, entry.name] = entry

    @cached_property
    def named_sources(self) -> "Sources":
        """Those of the command line."""
        from graphcheck.workflows.sources import Sources

        request = self.request
        return Sources((*request.models, *request.against), (), request.transforms, request.values)

    def protect(self, sources: "Sources") -> None:
        """Refuse a check that reads a file which is to be a report. That report is then not written."""
        self._read.update(str(path) for path in self.request.reports if sources.include(path))
        for path in self.request.reports:
            sources.protect(path)

    @property
    def _concludes(self) -> bool:
        """Not on a worker, and not if the tests are only listed."""
        listing = ("collectonly", "setuponly", "showfixtures", "show_fixtures_per_test", "cacheshow")
        return not (hasattr(self._config, "workerinput") or any(self._config.getoption(n, None) for n in listing))

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        if self._concludes and self.request.reports:
            remove_reports(self.request.reports)
            try:
                self.protect(self.named_sources)
            except GraphcheckError as error:
                raise pytest.UsageError(printable(error)) from None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._running = item.nodeid

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """In each phase, since fixtures make checks too. It is outermost, to see what xfail made of the test."""
        report = yield
        if not (self._noted or self._read):
            return report
        from graphcheck.report.entries import Status

        entries, self._noted = list(self._noted.values()), {}
        read, self._read = tuple(self._read), set()
        own, sweep = OWN_TEST in item.stash, item.stash.get(OWN_TEST, "")
        if not own:
            kept = (entry for entry in entries if not (report.passed and entry.status.failed))
            entries = [replace(entry, name=f"{item.name}: {entry.name}") for entry in kept]
        elif report.skipped and isinstance(report.longrepr, tuple):
            report.longrepr = (str(item.path), 1, report.longrepr[2])
        properties = [(f"graphcheck.{name}", value) for entry in entries for name, value in _figures(entry)]
        item.user_properties += properties
        report.user_properties += properties
        if hasattr(report, "wasxfail"):
            entries = [replace(each, status=Status.KNOWN) if each.status.failed else each for each in entries]
        Attachment.of(entries, own=own, sweep=sweep, read=read).put_on(report)
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        """Most of a sweep's passes have nothing to do. They are skipped without a letter, which would bury the rest."""
        attachment = Attachment.on(report)
        if report.skipped and attachment.sweep and all(entry.is_idle for entry in attachment.parsed()):
            return "skipped", "s" if self._is_selection else "", "SKIPPED"
        return None

    @property
    def _is_selection(self) -> bool:
        return bool(self._config.getoption("keyword"))

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        """Whether a sweep showed anything is known only when all of it has run, on whichever workers."""
        result = yield
        for node, entry in self.log.empty_sweeps() if self._concludes else ():
            from graphcheck.report.text import describe

            failure = pytest.TestReport(
                node, (node, None, f"{node}: {entry.name}"), {}, "failed", describe(entry), "call"
            )
            Attachment.of([entry], own=True).put_on(failure)
            ending = pytest.TestReport(node, failure.location, {}, "passed", None, "teardown")
            session.testscollected += 1
            for report in (failure, ending):
                self._config.hook.pytest_runtest_logreport(report=report)
        return result

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not (self._concludes and (self.request.models or self.request.reports)):
            return
        if not session.exitstatus and (shortfalls := self.log.shortfalls(session)):
            self._last_words += shortfalls
            session.exitstatus = pytest.ExitCode.INTERRUPTED
        if self.request.models and session.exitstatus == pytest.ExitCode.TESTS_FAILED:
            unusable = sum(entry.status == "error" for entry in self.log.own_entries())
            if unusable == session.testsfailed:
                session.exitstatus = pytest.ExitCode.INTERRUPTED  # 2, as the command gives for unusable input.
        if self.request.reports:
            self._write_reports(session)

    def _write_reports(self, session: pytest.Session) -> None:
        from graphcheck import files
        from graphcheck.report.writers import write_report

        report = self.log.report(session)
        inputs = self._read.union(*(each.read for each in self.log.attachments))
        for path in self.request.reports:
            try:
                if str(path) in inputs:
                    raise GraphcheckError(f"{path}: not written, since a test reads it")
                files.make_folder(path.parent)
                write_report(report, path)
                self._last_words.append(f"Report: {path}")
            except GraphcheckError as error:
                self._last_words.append(str(error))
                session.exitstatus = session.exitstatus or pytest.ExitCode.INTERRUPTED

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        lines = []
        if entries := self.log.own_entries():
            from graphcheck.report.entries import Report
            from graphcheck.report.text import closing_table
            from graphcheck.workflows.shortfalls import warnings_for

            lines = closing_table(Report(tuple(entries)), is_selection=self._is_selection)
            lines += [f"Note: {printable(warning)}" for entry in entries for warning in warnings_for(entry)]
            if any(entry.reproducer for entry in entries):
                lines.append(f"Reproducers: {printable(self.request.failures)}")
        lines += map(printable, self._last_words)
        if lines:
            terminalreporter.section("graphcheck")
            terminalreporter.line("\n".join(lines))


def _figures(entry: "Entry") -> Iterator[tuple[str, object]]:
    """For JUnit XML."""
    yield "verdict", entry.status.value
    for side, size in (("before", entry.before), ("after", entry.after)):
        if size:
            yield from ((f"nodes_{side}", size.nodes), (f"bytes_{side}", size.bytes))
    if entry.result and (worst := entry.result.worst):
        yield from (("error", float(worst.error)), ("tolerance", float(worst.tolerance)))
    for figure in ("snr_db", "cosine", "top1", "top5"):
        values = [getattr(each, figure) for each in entry.result.accuracy] if entry.result else []
        if known := [float(value) for value in values if value is not None]:
            yield figure, min(known)
    for found in entry.result.label_accuracy[:1] if entry.result else ():
        yield from (("accuracy_before", found.before), ("accuracy_after", found.after))
