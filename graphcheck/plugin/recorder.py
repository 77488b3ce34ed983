"""Carries each check's entry on pytest's own reports, so that xdist merges them, and reports them at the end."""

from collections.abc import Generator, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from graphcheck.errors import GraphcheckError
from graphcheck.plugin.options import Request
from graphcheck.report.plain import file_name, printable

if TYPE_CHECKING:
    from graphcheck.report.entries import Entry, Report
    from graphcheck.workflows.settings import Settings


class Recorder:
    NAME = "graphcheck-recorder"

    def __init__(self, config: pytest.Config, request: Request) -> None:
        self.request = request
        self._config = config
        self._running = ""
        self._noted: dict[tuple[str, str], Entry] = {}
        self._finished: list[pytest.TestReport] = []
        self._order: dict[str, int] = {}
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

        defaults = self.request.defaults
        if "reproducer" in defaults:
            defaults["reproducer"] = self.failure_folder
        return Settings.of(**{**defaults, **options})

    def note(self, entry: "Entry") -> None:
        """Of the many checks of one pair that a property test makes, the last is kept: that is the shrunk one."""
        self._noted[entry.model, entry.name] = entry

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._running, self._noted = item.nodeid, {}

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when != "call" or not self._noted:
            return report
        from graphcheck.plugin.collection import CheckItem
        from graphcheck.report import json_report
        from graphcheck.report.entries import Report

        entries = list(self._noted.values())
        if not isinstance(item, CheckItem):
            kept = (entry for entry in entries if not (report.passed and entry.status.failed))
            entries = [replace(entry, name=f"{item.name}: {entry.name}") for entry in kept]
        elif report.skipped and isinstance(report.longrepr, tuple):
            report.longrepr = (str(item.path), 1, report.longrepr[2])
        for entry in entries:
            item.user_properties += [(f"graphcheck.{name}", value) for name, value in _figures(entry)]
        vars(report).update(
            graphcheck=json_report.render(Report(tuple(entries))), graphcheck_own=isinstance(item, CheckItem)
        )
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, "graphcheck"):
            self._finished.append(report)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        self._order = {nodeid: index for index, nodeid in enumerate(ids)}

    def _report(self, *, own_only: bool) -> "Report":
        from graphcheck.report import json_report
        from graphcheck.report.entries import Report

        tests = sorted(self._finished, key=lambda test: self._order.get(test.nodeid, 0))
        texts = (vars(test)["graphcheck"] for test in tests if vars(test)["graphcheck_own"] or not own_only)
        return Report(tuple(entry for text in texts for entry in json_report.parse(text).entries))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if hasattr(self._config, "workerinput") or self._config.option.collectonly:
            return
        for path in self.request.reports:
            from graphcheck import files
            from graphcheck.report.writers import write_report

            try:
                files.make_folder(path.parent)
                write_report(self._report(own_only=False), path)
                self._last_words.append(f"Report: {path}")
            except GraphcheckError as error:
                self._last_words.append(str(error))
                session.exitstatus = session.exitstatus or pytest.ExitCode.INTERRUPTED
        if self.request.models and session.exitstatus == pytest.ExitCode.TESTS_FAILED:
            unusable = sum(entry.status == "error" for entry in self._report(own_only=True).entries)
            if unusable == session.testsfailed:
                session.exitstatus = pytest.ExitCode.INTERRUPTED  # 2, as the command gives for unusable input.

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        lines = []
        if self._finished:
            from graphcheck.report.text import closing_table

            report = self._report(own_only=True)
            lines = closing_table(report)
            if any(entry.reproducer for entry in report.entries):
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
