"""The plugin's hooks and its fixture. PYTEST_DONT_REWRITE: pytest would warn that this was imported before it."""

from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import pytest

from graphcheck.errors import GraphcheckError
from graphcheck.plugin.options import Request, add_options, misled_arguments, reports_named
from graphcheck.plugin.recorder import Recorder
from graphcheck.report.stale import remove_reports
from graphcheck.workflows.keys import CASE_SUFFIX

if TYPE_CHECKING:
    from graphcheck.verify.result import Result


class GraphEquivalence(Protocol):
    """The type of the `graph_equivalence` fixture."""

    def __call__(self, before: object, after: object, **options: Any) -> "Result": ...


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    add_options(parser)
    # No later hook is called if an option is wrong or a conftest.py does not load.
    if isinstance(config := pluginmanager.get_plugin("pytestconfig"), pytest.Config):
        remove_reports(reports_named(config))


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    if arguments := misled_arguments(config):
        return pytest.main(arguments, list(config.invocation_params.plugins or ()))
    return None


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "graphcheck: a check of a model, or a case file, collected by graphcheck")
    recorder = Recorder(config, Request.of(config))
    config.pluginmanager.register(recorder, Recorder.NAME)
    config.pluginmanager.register(recorder.log)
    if recorder.request.models and config.args_source is not pytest.Config.ArgsSource.ARGS:
        config.args = []


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    if isinstance(collector, pytest.Session) and (models := Recorder.of(collector.config).request.models):
        from graphcheck.plugin.collection import ModelChecks

        report.result += [ModelChecks.of(collector, model) for model in models]
    return report


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if not file_path.name.lower().endswith(CASE_SUFFIX):
        return None
    from graphcheck.plugin.collection import CaseFile

    return CaseFile.from_parent(parent, path=file_path)


def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    """The cases that failures leave behind run only when they are named."""
    return collection_path == Recorder.of(config).request.failures or None


# Its scope is the session because Hypothesis refuses function-scoped fixtures, and it holds no state.
@pytest.fixture(scope="session")
def graph_equivalence(pytestconfig: pytest.Config) -> GraphEquivalence:
    """`graph_equivalence(before, after, **options)` fails the test unless the two are equivalent.

    `after` is a model, a pipeline string, a pass, or a function from model to model. The options are those of
    `graphcheck.compare`, and so is the result.
    """
    from graphcheck.workflows import api

    recorder = Recorder.of(pytestconfig)

    def check(before: object, after: object, **options: Any) -> "Result":
        __tracebackhide__ = True
        try:
            settings = recorder.fixture_settings(options)
            recorder.protect(settings.sources(before, after))
            entry = api.check(before, after, settings)
        except GraphcheckError as error:
            raise error.with_traceback(None) from None  # The message says it all.
        recorder.note(entry)
        return api.equivalent_result(entry)

    return check
