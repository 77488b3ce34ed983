"""The plugin's options, from the command line and from pytest's ini."""

import os
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from graphcheck.errors import GraphcheckError
from graphcheck.report.plain import printable
from graphcheck.report.stale import values_of
from graphcheck.workflows.keys import KEYS, read_values

FAILURES = "graphcheck-failures"

_UPDATE, _REPORT = "--graphcheck-update", "--graphcheck-report"
_MODEL_SUFFIXES = (".pb", ".pbtxt", ".onnx", ".tflite")
_ONLY_LOOKING = {
    "-h",
    "--help",
    "-V",
    "--version",
    "--markers",
    "--fixtures",
    "--co",
    "--collect-only",
    "--collectonly",
    "--setup-only",
    "--setup-plan",
    "--fixtures-per-test",
    "--cache-show",
}
_GENERAL = {name: key for name, key in KEYS.items() if key.group != "model"}
_SWITCHES = {_UPDATE, *(f"--graphcheck-{key.flag}" for key in KEYS.values() if not key.metavar)}
_LISTS = (
    ("--graphcheck", "MODEL", "check this model, and every pass and pipeline on it"),
    ("--graphcheck-against", "AFTER", "instead, compare each model with this one"),
    (_REPORT, "FILE", "write a .json, .md, .html or .txt report"),
)


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup(
        "graphcheck", "graphcheck: did this rewrite change my model? (pytest --graphcheck=model.pb)"
    )
    for flag, metavar, text in _LISTS:
        group.addoption(flag, metavar=metavar, action="append", default=[], help=f"{text}; repeatable")
    group.addoption("--graphcheck-transforms", metavar="SPEC", help="instead, check this pipeline step by step")
    group.addoption(_UPDATE, action="store_true", help="record the baselines of the cases that run")
    for name, key in KEYS.items():
        group.addoption(f"--graphcheck-{key.flag}", dest=f"graphcheck_{name}", **key.how_parsed)
    for name in _GENERAL:
        parser.addini(f"graphcheck_{name}", f"the default for --graphcheck-{KEYS[name].flag}", default=None)


def reports_named(config: pytest.Config) -> list[Path]:
    """Those that this run is to write, as far as can be told before pytest has parsed its arguments."""
    words = list(config.invocation_params.args)
    with suppress(ValueError, TypeError):  # pytest itself says what is wrong with them.
        words = [*shlex.split(os.environ.get("PYTEST_ADDOPTS", "")), *words]
        words = [*config.getini("addopts"), *words]
    if _ONLY_LOOKING.intersection(words):
        return []
    return [config.invocation_params.dir / os.path.expanduser(path) for path in values_of(_REPORT, words)]


def misled_arguments(config: pytest.Config) -> list[str] | None:
    """The arguments to start again with, if a model's path has led pytest away from the project.

    pytest chooses its root before it knows our options, so in `--graphcheck /models/a.pb` it sees a test's path. It
    would miss the project's ini, and write its cache beside the model. `--graphcheck=/models/a.pb` cannot mislead it.
    """
    here, given = config.invocation_params.dir, list(config.invocation_params.args)
    if config.rootpath == here or (config.inipath and config.rootpath in here.parents):
        return None
    joined: list[str] = []
    for word in given:
        if joined and re.fullmatch(r"--graphcheck[\w-]*", joined[-1]) and joined[-1] not in _SWITCHES:
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined if joined != given else None


class Request(NamedTuple):
    models: tuple[str, ...]
    against: tuple[str, ...]
    transforms: str | None
    update: bool
    reports: tuple[Path, ...]
    values: Mapping[str, Any]
    """For the models named on the command line."""
    failures: Path
    """The folder in which each failure gets a folder of its own."""

    @property
    def defaults(self) -> dict[str, Any]:
        """For cases and the fixture, which name their own models."""
        return _for_any_model({name: value for name, value in self.values.items() if name in _GENERAL})

    @staticmethod
    def of(config: pytest.Config) -> "Request":
        try:
            return _request(config)
        except GraphcheckError as error:
            raise pytest.UsageError(printable(error)) from None


def _request(config: pytest.Config) -> Request:
    option, here = config.option, config.invocation_params.dir
    from_ini = read_values({name: _ini(config, name) for name in _GENERAL}, lambda key: f"graphcheck_{key.name}")
    flags = {name: getattr(option, f"graphcheck_{name}") for name in KEYS}
    given = read_values(flags, lambda key: f"--graphcheck-{key.flag}")
    if not option.graphcheck:
        for name in ("against", "transforms", *(KEYS.keys() - _GENERAL)):
            if getattr(option, f"graphcheck_{name}"):
                flag = KEYS[name].flag if name in KEYS else name
                raise GraphcheckError(f"--graphcheck-{flag} needs --graphcheck MODEL; a case file states its own")
    for path in option.file_or_dir if option.graphcheck else ():
        if path.lower().endswith(_MODEL_SUFFIXES):
            raise GraphcheckError(
                f"pytest takes {path} for a test; put --graphcheck-against before it to compare the two models, or "
                "--graphcheck to check each"
            )
    for path in option.graphcheck_report:
        from graphcheck.report.writers import writer_for

        writer_for(path)
    values = _for_any_model(from_ini) | given
    base = config.rootpath if "reproducer" in from_ini.keys() - given.keys() else here
    return Request(
        tuple(dict.fromkeys(option.graphcheck)),
        tuple(dict.fromkeys(option.graphcheck_against)),
        option.graphcheck_transforms,
        option.graphcheck_update,
        tuple(here / os.path.expanduser(path) for path in option.graphcheck_report),
        values,
        base / os.path.expanduser(values.get("reproducer", FAILURES)),
    )


def _for_any_model(values: dict[str, Any]) -> dict[str, Any]:
    """Not every model of a project has classes."""
    if on_classes := [name for name in ("min_top1", "min_top5") if isinstance(values.get(name), float)]:
        from graphcheck.verify.options import ProjectLimit

        return values | {name: ProjectLimit(values[name]) for name in on_classes}
    return values


def _ini(config: pytest.Config, name: str) -> object:
    try:
        return config.getini(f"graphcheck_{name}")
    except TypeError:
        raise GraphcheckError(f'graphcheck_{name} must be in quotes, as in graphcheck_{name} = "1"') from None
