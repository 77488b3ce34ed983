"""Today's graphcheck against what each release offered and wrote. Mend a failure in graphcheck/, not in the record."""

import json
import shutil
import tomllib
from dataclasses import asdict
from functools import cache
from pathlib import Path

import pytest

import graphcheck
from graphcheck.report import json_report
from graphcheck.report.writers import write_report
from graphcheck.workflows.baselines import read_baseline
from graphcheck.workflows.case_files import read_case
from tests.released import running
from tests.released.surface import broken

TODAY = Path(graphcheck.__file__).parents[1]
RELEASES = sorted(path.parent for path in running.HERE.glob("*/surface.json"))


def recorded(pattern):
    paths = [path for release in RELEASES for path in sorted(release.glob(pattern))]
    assert paths, f"no release has {pattern}"
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.relative_to(running.HERE).as_posix())


def read(path):
    return json.loads(path.read_text())


def leaves(value, place=()):
    if isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {leaf for key, item in items for leaf in leaves(item, (*place, key))}
    return {(place, value)}


@pytest.fixture(scope="module")
def rerun(tmp_path_factory):
    @cache
    def run(release):
        project = shutil.copytree(release, tmp_path_factory.mktemp("released") / "project")
        running.add_programs(project)
        return project, running.run_project(TODAY, project)

    return run


@recorded("surface.json")
def test_every_name_parameter_flag_and_key_is_still_offered(path, tmp_path):
    assert list(broken(read(path), json.loads(running.surface(TODAY, tmp_path)))) == []


@pytest.mark.parametrize(
    ("today", "breaks"),
    [
        ({"f": {}, "f a": {"position": 0, "default": 1}, "f b": {"position": 1}, "g": {"optional": False}}, 0),
        ({"f": {}}, 1),
        ({"f": {}, "f a": {"position": 1, "default": 1}}, 1),
        ({"f": {}, "f a": {"position": 0, "default": 2}}, 1),
        ({"f": {}, "f a": {"position": 0, "default": 1, "optional": False}}, 1),
        ({"f": {}, "f a": {"position": 0, "default": 1}, "f b": {"optional": False}}, 1),
    ],
)
def test_a_surface_may_only_gain_what_is_optional(today, breaks):
    assert len(list(broken({"f": {}, "f a": {"position": 0, "default": 1}}, today))) == breaks


@recorded("outcomes.json")
def test_programs_and_cases_end_as_they_did(path, rerun):
    _, tests = rerun(path.parent)
    changes = []
    for name, (outcome, verdict, keys) in read(path).items():
        ending, properties, message = tests.get(name, ("gone", {}, ""))
        if (ending, properties.get("graphcheck.verdict")) != (outcome, verdict) or set(keys) - properties.keys():
            changes.append(
                f"{name} was {outcome} ({verdict}) with {keys}, and is {ending} with {properties}\n{message}"
            )
    assert not changes, "\n\n".join(changes)


@recorded("typed/moved.baseline.json")
def test_a_baseline_still_names_the_layer_that_changed(path, rerun):
    _, tests = rerun(path.parents[1])
    assert "the first layer that changed is 'second'" in tests["typed.moved.graphcheck.toml::moved"][2]


@recorded("**/*.graphcheck.toml")
def test_a_case_opens_with_every_key(path):
    case, typed = read_case(path), tomllib.loads(path.read_text())
    opened = {key: value for key, value in (vars(case) | dict(case.values)).items() if value is not None}
    assert typed.keys() - {"version", "baseline"} <= opened.keys()
    assert case.has_baseline == typed.get("baseline", "known_difference" not in typed)
    numbers = {key: value for key, value in typed.items() if key in case.values and isinstance(value, int | float)}
    assert numbers.items() <= opened.items()


@recorded("**/*.baseline.json")
def test_a_baseline_opens_with_every_value(path):
    baseline, written = read_baseline(str(path)), read(path)
    del written["version"]
    outputs = [asdict(excerpt) | {"checksum": checksum and asdict(checksum)} for excerpt, checksum in baseline.outputs]
    assert leaves(written) - leaves(asdict(baseline) | {"outputs": outputs}) == set()


@recorded("reports/*.json")
def test_a_report_opens_with_every_value_and_can_be_shown(path, tmp_path):
    report = json_report.parse(path.read_text())
    assert leaves(read(path)) - leaves(json.loads(json_report.render(report))) == set()
    for suffix in ("html", "md", "txt"):
        write_report(report, tmp_path / f"report.{suffix}")


@recorded("reports")
def test_a_new_report_has_each_field_with_the_type_that_it_had(path, rerun):
    def fields(report):
        kinds = {int: float}  # JSON has one kind of number.
        return {
            (tuple(key for key in place if isinstance(key, str)), kinds.get(type(value), type(value)))
            for place, value in leaves(read(report))
            if value not in (None, "inf", "-inf", "nan") and not {"attrs", "inputs"} & set(place[-2:-1])
        }

    project, _ = rerun(path.parent)
    assert {field for each in path.iterdir() for field in fields(each)} - fields(project / "report.json") == set()
