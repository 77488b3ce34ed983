"""A run's report and its exit status agree, however the run ends."""

import json
import signal
from pathlib import Path

import pytest

import graphcheck
from graphcheck.report.entries import Entry, Status

REPORT = "--graphcheck-report=r.json"
FIRST = """
import os, signal, pytest

def test_first(graph_equivalence):
    graph_equivalence("model.pb", "model.pb", samples=2)
"""
WRONG = "graph_equivalence('model.pb', 'wrong.pb', samples=2)"
TEST = "def test_second(graph_equivalence):"


def with_fixture(body):
    return f"@pytest.fixture\ndef own(graph_equivalence): {body}\ndef test_second(own): pass"


def written():
    return json.loads(Path("r.json").read_text())


@pytest.fixture
def passed_before(project):
    project.makepyfile(test_it=FIRST)
    assert project.runpytest(REPORT).ret == 0
    assert written()["status"] == "equivalent"


@pytest.mark.parametrize(
    ("second", "status", "words"),
    [
        (f"{TEST} graph_equivalence('model.pb', 'absent.pb')", "error", "absent.pb: cannot be read"),
        (f"{TEST} assert not graph_equivalence('model.pb', 'model.pb', samples=2).equivalent", "error", "test failed"),
        (with_fixture("raise OSError('no export')"), "error", "its setup failed: OSError: no export"),
        (with_fixture("yield; raise OSError('no export')"), "error", "its teardown failed"),
        (with_fixture(WRONG), "different", "'dense2'"),
        (with_fixture(f"yield; {WRONG}"), "different", "'dense2'"),
        (f"{TEST} raise KeyboardInterrupt", "error", "interrupted"),
        (f"{TEST} pytest.exit('enough', returncode=0)", "error", "interrupted: enough"),
        (f"{TEST} {WRONG}\ndef test_third(): pass", "different", "1 test did not run"),
        ("import absent_module", "error", "could not be collected: ModuleNotFoundError"),
    ],
)
def test_a_run_that_fails_has_a_report_that_says_why(project, second, status, words):
    project.makepyfile(test_a=FIRST, test_b=f"import pytest\n{second}")
    assert project.inline_run(REPORT, "-x", no_reraise_ctrlc=True).ret != 0
    assert written()["status"] == status
    assert any(words in entry["reason"] for entry in written()["entries"])


@pytest.mark.parametrize(
    ("second", "status"),
    [
        (f"{TEST}\n with pytest.raises(AssertionError): {WRONG}", "equivalent"),
        (f"@pytest.mark.xfail\n{TEST} {WRONG}", "known difference"),
    ],
)
def test_an_expected_failure_fails_neither(project, second, status):
    project.makepyfile(test_it=f"{FIRST}\n{second}")
    assert (project.runpytest(REPORT).ret, written()["status"]) == (0, status)


def test_a_run_of_no_tests_is_no_pass(project, passed_before):
    assert project.runpytest(REPORT, "-k", "nothing").ret != 0
    assert written()["status"] == "error"


def test_a_worker_that_dies_is_in_the_report(project):
    pytest.importorskip("xdist")
    project.makepyfile(test_it=f"{FIRST}\n{TEST} os._exit(1)")
    assert project.runpytest_subprocess(REPORT, "-n", "1").ret == 1
    assert [entry["status"] for entry in written()["entries"]] == ["equivalent", "error", "error"]


def test_a_run_that_is_killed_leaves_no_earlier_report(project, passed_before):
    project.makepyfile(test_it=f"{FIRST}\n{TEST} os.kill(os.getpid(), signal.SIGKILL)")
    assert project.runpytest_subprocess(REPORT).ret == -signal.SIGKILL
    assert not Path("r.json").exists()


@pytest.mark.parametrize("mistake", ["--graphcheck-seed=x", "--graphcheck-seed", "--no-such-flag"])
@pytest.mark.parametrize("in_ini", [False, True])
def test_a_wrong_option_leaves_no_earlier_report(project, passed_before, mistake, in_ini):
    project.makeini(f"[pytest]\naddopts = {REPORT * in_ini}")
    assert project.runpytest(*[REPORT] * (not in_ini), mistake).ret == pytest.ExitCode.USAGE_ERROR
    assert not Path("r.json").exists()


@pytest.mark.parametrize("flag", ["--collect-only", "--setup-plan", "--setup-only", "--fixtures-per-test"])
def test_listing_the_tests_leaves_the_report(project, passed_before, flag):
    assert project.runpytest(REPORT, flag).ret == 0
    assert written()["status"] == "equivalent"


def test_a_report_that_cannot_be_written_fails_the_run_and_keeps_the_verdict(project):
    result = project.runpytest("--graphcheck=model.pb", "-k", "deploy", "--graphcheck-report=model.pb/r.json")
    assert result.ret == 2
    result.stdout.fnmatch_lines(["  deploy *equivalent", "*cannot be made a folder*"])


@pytest.fixture
def never_finite(project):
    g = graphcheck.GraphBuilder()
    graphcheck.save(g.build(y=g.Sqrt(g.Sub(-1.0, g.Square(g.Identity(g.input("x", (2, 4))))))), "nan.pb")


@pytest.mark.parametrize("arguments", ["constant.pb", "nan.pb -k deploy", "constant.pb -k deploy -n 2"])
def test_a_sweep_that_showed_nothing_fails_and_says_what_it_needs(project, never_finite, arguments):
    run = project.runpytest_subprocess if "-n" in arguments and pytest.importorskip("xdist") else project.runpytest
    result = run(REPORT, "--junitxml=junit.xml", "--graphcheck", *arguments.split())
    assert (result.ret, result.parseoutcomes()["failed"], written()["status"]) == (1, 1, "inconclusive")
    result.stdout.fnmatch_lines(["INCONCLUSIVE: the sweep showed nothing*", "*--graphcheck-data*"])
    assert 'failures="1"' in Path("junit.xml").read_text()


def test_each_model_must_show_something(project):
    result = project.runpytest("--graphcheck=model.pb", "--graphcheck=constant.pb", "-k", "deploy")
    result.assert_outcomes(passed=1, skipped=1, failed=1)
    result.stdout.fnmatch_lines(["FAILED constant.pb*"])


@pytest.mark.parametrize(("check", "status"), [("rename_op", 1), ("fold_old_batch_norms", 0)])
def test_a_pass_that_could_not_be_tried_shows_less_than_one_that_changed_nothing(project, check, status):
    assert project.runpytest("--graphcheck=model.pb", "-k", check).ret == status


def test_an_inconclusive_check_beside_one_that_holds_fails_neither(project, monkeypatch):
    def unjudged(sweep):
        return Entry("model", "", Status.INCONCLUSIVE, "no signal")

    monkeypatch.setattr("graphcheck.workflows.sweep.Sweep.check_model", unjudged)
    assert project.runpytest(REPORT, "--graphcheck=model.pb", "--graphcheck-samples=3").ret == 0
    assert (written()["status"], written()["entries"][0]["status"]) == ("equivalent", "inconclusive")


@pytest.mark.parametrize("checks", ["-k model.pb", "--graphcheck-transforms=deploy"])
def test_a_budget_that_does_not_apply_fails_a_run_whose_other_checks_hold(project, checks):
    arguments = ["--graphcheck=model.pb", "--graphcheck-samples=3", "--graphcheck-min-top5=0.9", *checks.split()]
    result = project.runpytest(REPORT, *arguments)
    assert (result.ret, written()["status"]) == (1, "inconclusive")
    assert result.parseoutcomes()["passed"]
