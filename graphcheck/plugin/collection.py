"""The tests that graphcheck collects: the checks of a model, and case files."""

import contextlib
import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import pytest

from graphcheck import files
from graphcheck.errors import GraphcheckError
from graphcheck.plugin.recorder import OWN_TEST, Recorder
from graphcheck.report.entries import Entry, Status
from graphcheck.report.plain import printable, shell_command
from graphcheck.report.text import describe
from graphcheck.workflows.case_files import nearby, read_case
from graphcheck.workflows.cases import run_case
from graphcheck.workflows.keys import CASE_SUFFIX, Key, as_flags, spelling_note
from graphcheck.workflows.reproducers import clear_reproducers, with_reproducer
from graphcheck.workflows.settings import Settings
from graphcheck.workflows.sources import Sources
from graphcheck.workflows.sweep import Check, Sweep, pipeline_checks, sweep_checks


class CheckItem(pytest.Item):
    """Turns an entry into a test's outcome."""

    asked_for, budgeted = True, False

    def __init__(self, **keywords: Any) -> None:
        super().__init__(**keywords)
        self.add_marker("graphcheck")
        self.recorder = Recorder.of(self.config)
        self.stash[OWN_TEST] = ""

    def sources(self) -> Sources:
        raise NotImplementedError

    def check(self) -> Entry:
        raise NotImplementedError

    def spell(self, key: Key) -> str:
        raise NotImplementedError

    def runtest(self) -> None:
        folder, sources = self.recorder.failure_folder, Sources()
        # An earlier test may have left the working directory somewhere else.
        with contextlib.chdir(self.config.invocation_params.dir):
            try:
                sources = self.sources()
                self.recorder.protect(sources)
                _clear(folder, sources)
                entry = replace(self.check(), name=self.name)
            except GraphcheckError as error:
                entry = Entry(self.name, nearby(self.path), Status.ERROR, str(error))
            entry = with_reproducer(entry, nearby(folder), sources)
        entry = replace(entry, gating=self.asked_for or self.budgeted or entry.status is not Status.INCONCLUSIVE)
        self.recorder.note(entry)
        self._conclude(entry)

    def _conclude(self, entry: Entry) -> None:
        reason = printable(entry.reason)
        if entry.status is Status.KNOWN:
            pytest.xfail(reason)
        if not entry.gating:
            pytest.skip(f"inconclusive: {printable(self.name)}: {reason}")
        if entry.status.failed:
            pytest.fail(describe(entry) + spelling_note(entry.reason, self.spell), pytrace=False)
        if entry.status is not Status.EQUIVALENT:
            # pytest lists equal reasons once. Only -rs gets a line for each pass that had nothing to do.
            is_folded = entry.status is Status.UNCHANGED and "s" not in self.config.option.reportchars
            pytest.skip(reason if is_folded else f"{printable(self.name)}: {reason}")

    def reportinfo(self) -> tuple[Path, None, str]:
        return self.path, None, printable(f"{self.path.name}: {self.name}")


def _clear(folder: Path, sources: Sources) -> None:
    """Remove what an earlier failure of this test left, and the folder of failures too if that empties it."""
    if clear_reproducers(folder, sources):
        with contextlib.suppress(OSError):
            folder.rmdir()
            folder.parent.rmdir()


def _refuse(error: GraphcheckError) -> NoReturn:
    raise pytest.Collector.CollectError(printable(error)) from None


class ModelChecks(pytest.Collector):
    """Holds its model only while its tests run."""

    def __init__(self, *, source: str, **keywords: Any) -> None:
        super().__init__(**keywords)
        self.source, self.request = source, Recorder.of(self.config).request
        self.obstacle_told = False
        self._sweep: Sweep | None = None

    @staticmethod
    def of(session: pytest.Session, source: str) -> "ModelChecks":
        path = Path(os.path.abspath(session.config.invocation_params.dir / files.expand(source)))
        root = session.config.rootpath
        shown = path.relative_to(root) if root in path.parents else path
        nodeid = printable(shown.as_posix())
        return ModelChecks.from_parent(session, name=printable(path.name), path=path, nodeid=nodeid, source=source)

    def sweep(self) -> Sweep:
        self._sweep = self._sweep or Sweep(self.source, Settings(self.request.values))
        return self._sweep

    def collect(self) -> list["ModelItem"]:
        try:
            checks = self._checks(self.sweep())
        except GraphcheckError as error:
            _refuse(error)
        if len(self.request.models) > 1:
            self.teardown()
        return [ModelItem.from_parent(self, name=printable(check.name), check=check) for check in checks]

    def _checks(self, sweep: Sweep) -> list[Check]:
        checks = [
            Check(f"against[{after}]", partial(Sweep.check_against, after=after), asked_for=True)
            for after in self.request.against
        ]
        if self.request.transforms is not None:
            checks += pipeline_checks(self.request.transforms, sweep.settings)
        return checks or sweep_checks(sweep.model, sweep.settings)

    def teardown(self) -> None:
        self._sweep = None


class ModelItem(CheckItem):
    parent: ModelChecks

    def __init__(self, *, check: Check, **keywords: Any) -> None:
        super().__init__(**keywords)
        self._check, self.asked_for, self.budgeted = check, check.asked_for, check.budgeted
        self.stash[OWN_TEST] = "" if check.asked_for else self.parent.nodeid

    def sources(self) -> Sources:
        return self.recorder.named_sources

    def spell(self, key: Key) -> str:
        return f"--graphcheck-{key.flag}"

    def check(self) -> Entry:
        model, sweep = self.parent, self.parent.sweep()
        if sweep.obstacle:
            told, model.obstacle_told = model.obstacle_told, True
            status, reason = (Status.SKIPPED, "the model does not run") if told else (Status.ERROR, sweep.obstacle)
            return Entry(self.name, model.source, status, reason)
        try:
            with sweep.settings.time_limit():
                entry = self._check.run(sweep)
        except GraphcheckError as error:
            entry = Entry(self.name, model.source, Status.ERROR, str(error))
        return replace(entry, model=model.source, command=entry.command or self._pytest_command())

    def _pytest_command(self) -> str:
        flags = as_flags(self.parent.sweep().settings.without("reproducer").values, "--graphcheck-")
        return shell_command(["pytest", f"--graphcheck={self.parent.source}", *flags, "-k", self.name])


class CaseFile(pytest.File):
    def collect(self) -> list["CaseItem"]:
        return [CaseItem.from_parent(self, name=printable(self.path.name[: -len(CASE_SUFFIX)]))]


class CaseItem(CheckItem):
    """A case that cannot be read fails alone, rather than stopping the whole run as a collection error would."""

    def sources(self) -> Sources:
        return read_case(self.path).sources

    def spell(self, key: Key) -> str:
        return f"the key `{key.name}`"

    def check(self) -> Entry:
        request = self.recorder.request
        return run_case(read_case(self.path), request.defaults, update=request.update)
