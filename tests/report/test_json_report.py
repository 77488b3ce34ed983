import json
import math
from pathlib import Path

from graphcheck.report import json_report, text
from graphcheck.report.entries import Report, Status
from graphcheck.workflows.api import check
from graphcheck.workflows.settings import Settings
from tests.small_models import scaled, two_layers

SAMPLE = Path(__file__).with_name("report_version_1.json")


def fresh_report():
    return Report(
        tuple(check(two_layers(), after, Settings.of(samples=3)) for after in (scaled, "fold_constants deploy"))
    )


def paths(value, prefix=""):
    if isinstance(value, list):
        return {path for item in value for path in paths(item, prefix)}
    if isinstance(value, dict):
        return {path for key, item in value.items() for path in paths(item, f"{prefix}.{key}")}
    return {prefix}


def test_a_report_survives_strict_json():
    report = fresh_report()
    written = json_report.render(report)
    json.loads(written, parse_constant=lambda word: 1 / 0)
    again = json_report.parse(written)
    assert again == report
    assert again.entries[1].steps[0].result.accuracy[0].snr_db == math.inf


def test_no_field_of_version_1_is_lost():
    kept = SAMPLE.read_text()
    assert paths(json.loads(kept)) <= paths(json.loads(json_report.render(fresh_report())))
    assert json_report.parse(kept).status is Status.DIFFERENT
    assert "a constant factor of 1.001" in text.render(json_report.parse(kept))
