"""The labels of the restaged reports, measured on each format's own runtime and without the checker."""

import numpy as np
import pytest

from tests.field.registry import reports
from tests.pairs.recipes import GRAPHDEF
from tests.pairs.runtimes import run_file

REPORTS = reports()
each_report = pytest.mark.parametrize(
    "report",
    [
        pytest.param(report, id=name, marks=[pytest.mark.oracle] * (report.format == GRAPHDEF))
        for name, report in REPORTS.items()
    ],
)


def answer(report, file, feeds):
    ((y,),) = run_file(report.format, file, [feeds], ["y"], tensorflow=True)
    return y


def error(expected, actual):
    """As a share of the largest expected value. Another shape, or a value that is not finite, is infinitely far."""
    assert expected.dtype == actual.dtype
    assert np.isfinite(expected).all()
    assert expected.any()
    if expected.shape != actual.shape or not np.isfinite(actual).all():
        return np.inf
    return np.abs(np.float64(actual) - expected).max() / np.abs(expected).max()


@each_report
def test_the_witness_shows_the_fault_and_spares_the_twin(report):
    staged = report.stage()
    before, faulty, twin = (
        answer(report, file, staged.witness) for file in (staged.before, staged.faulty, staged.twin)
    )

    assert error(before, faulty) > max(0.01, 5 * staged.tolerance)
    assert error(before, twin) <= staged.tolerance


@each_report
def test_the_twin_agrees_on_ordinary_inputs(report):
    staged = report.stage()
    for seed in range(5):
        feeds = staged.ordinary(np.random.default_rng(seed))
        assert error(answer(report, staged.before, feeds), answer(report, staged.twin, feeds)) <= staged.tolerance


def test_each_report_has_its_own_address_and_three_different_models():
    assert len({report.address for report in REPORTS.values()}) == len(REPORTS)
    for report in REPORTS.values():
        staged = report.stage()
        assert len({staged.before, staged.faulty, staged.twin}) == 3, report.name
