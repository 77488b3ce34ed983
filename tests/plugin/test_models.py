import json
import re
import shutil
from xml.etree import ElementTree

import pytest

import graphcheck
from graphcheck.cli import main
from graphcheck.engines.lowered_model import LoweredModel
from graphcheck.passes.pipeline import PIPELINES
from graphcheck.passes.registry import PASSES


def outcomes(result):
    found = (re.match(r"\S+::(\S+) (PASSED|FAILED|SKIPPED)", line) for line in result.outlines)
    return {match[1]: match[2] for match in found if match}


def test_the_sweep_has_a_test_for_the_model_each_pass_and_each_pipeline(project):
    project.makeini("[pytest]\ntestpaths = tests")
    project.makepyfile(**{"tests/test_other": "def test_other(): assert False"})
    result = project.runpytest("--graphcheck", "model.pb", "--graphcheck-samples=3", "-v", "-rs")
    found = outcomes(result)
    assert result.ret == 0
    assert found.keys() == {"model", *PASSES, *PIPELINES}
    assert {found[name] for name in ("model", "fold_constants", "deploy")} == {"PASSED"}
    assert {found[name] for name in ("fold_old_batch_norms", "rename_op")} == {"SKIPPED"}
    result.stdout.fnmatch_lines(
        ["*= graphcheck =*", "model.pb", "  deploy * 10 -> 7 *equivalent", "*needs old_op_name*"]
    )
    named = (re.match(r"SKIPPED \[1\] model.pb:1: (?:inconclusive: )?(\w+): ", line) for line in result.outlines)
    assert {each[1] for each in named if each} == {name for name in found if found[name] == "SKIPPED"}


def test_passes_with_nothing_to_do_take_no_room_but_are_still_reported(project):
    result = project.runpytest("--graphcheck=model.pb", "--graphcheck-samples=2", "--junitxml=junit.xml")
    counts = result.parseoutcomes()
    result.stdout.re_match_lines(
        [rf"model\.pb \.{{{counts['passed']}}} +\[100%\]", r"  \d+ changed nothing, \d+ did not"]
    )
    assert counts["skipped"] == len(list(ElementTree.parse("junit.xml").iter("skipped"))) > len(PASSES) / 2


def test_a_selected_pass_says_why_it_was_skipped(project):
    result = project.runpytest("--graphcheck=model.pb", "-k", "rename_op or fold_old_batch_norms")
    result.stdout.fnmatch_lines(["  fold_old_batch_norms: changed nothing", "  rename_op: needs old_op_name*"])


def test_named_paths_run_beside_the_model(project):
    project.makepyfile(test_other="def test_other(): pass")
    project.runpytest("--graphcheck=model.pb", "test_other.py", "-k", "other or deploy").assert_outcomes(passed=2)


def test_a_failure_reads_like_an_assertion_and_leaves_a_reproducer_that_fails(project):
    result = project.runpytest("--graphcheck=model.pb", "--graphcheck-against=wrong.pb", "--junitxml=junit.xml")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["DIFFERENT: 'dense2'*", "*factor of 1.001", "Repeat with:*compare model.pb wrong.pb*"])
    result.stdout.no_fnmatch_line("*.py:*")
    properties = {each.get("name"): each.get("value") for each in ElementTree.parse("junit.xml").iter("property")}
    assert (properties["graphcheck.verdict"], properties["graphcheck.nodes_after"]) == ("different", "10")
    assert project.runpytest().ret == pytest.ExitCode.NO_TESTS_COLLECTED
    project.runpytest("graphcheck-failures").assert_outcomes(failed=1)


def test_last_failed_runs_only_the_step_that_failed(project):
    arguments = "--graphcheck=model.pb", "--graphcheck-transforms=fold_constants remove_nodes(op=Relu) remove_device"
    assert outcomes(project.runpytest(*arguments, "-v")) == {
        "1-fold_constants": "PASSED",
        "2-remove_nodes": "FAILED",
        "3-remove_device": "SKIPPED",
    }
    assert outcomes(project.runpytest(*arguments, "-v", "--lf")) == {"2-remove_nodes": "FAILED"}


def test_a_budget_is_held_against_the_whole_pipeline(project):
    project.makeini("[pytest]\ngraphcheck_max_nodes = 3")
    result = project.runpytest("--graphcheck=model.pb", "--graphcheck-transforms=fold_constants", "-v")
    assert outcomes(result) == {"1-fold_constants": "PASSED", "budget": "FAILED"}


def test_a_model_outside_the_project_is_held_to_the_projects_ini(project, tmp_path):
    project.makeini("[pytest]\ngraphcheck_max_nodes = 3")
    model = shutil.copy("model.pb", tmp_path)
    project.runpytest_subprocess("--graphcheck", model, "--graphcheck-against", model).assert_outcomes(failed=1)
    assert (project.path / ".pytest_cache").exists()


def test_inconclusive_skips_in_the_sweep_but_fails_what_was_asked_for(project):
    result = project.runpytest("--graphcheck=constant.pb", "-k", "deploy", "-rs")
    result.stdout.fnmatch_lines(["SKIPPED*inconclusive*do not vary*"])
    project.runpytest("--graphcheck=constant.pb", "--graphcheck-against=constant.pb").assert_outcomes(failed=1)


def test_engines_that_disagree_are_an_engine_fault(project, monkeypatch):
    run = LoweredModel.run
    monkeypatch.setattr(LoweredModel, "run", lambda *a, **k: {name: 2 * v for name, v in run(*a, **k).items()})
    result = project.runpytest("--graphcheck=model.pb", "-v", "-x")
    assert outcomes(result) == {"model": "FAILED"}
    result.stdout.fnmatch_lines(["*an engine fault*"])


def test_an_onnx_model_is_checked_at_each_optimisation_level(project):
    assert main(["convert", "model.pb", "net.onnx"]) == 0
    selected = "model or onnxruntime"
    found = outcomes(project.runpytest("--graphcheck=net.onnx", "--graphcheck-samples=4", "-v", "-k", selected))
    assert found == dict.fromkeys(["model", "onnxruntime_basic", "onnxruntime_extended", "onnxruntime_all"], "PASSED")


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("--graphcheck=absent.pb", 2, "absent.pb: cannot be read*"),
        ("--graphcheck=model.pb --graphcheck-outputs=dense22", 2, "*did you mean 'dense2'?"),
        ("--graphcheck=model.pb --graphcheck-transforms=deplo", 2, "*did you mean 'deploy'?"),
        ("--graphcheck=model.pb --graphcheck-against=absent.pb", 2, "*absent.pb: cannot be read*"),
        ("--graphcheck=model.pb --graphcheck-seed=x", 4, "*--graphcheck-seed must be*"),
        ("--graphcheck-against=model.pb", 4, "*needs --graphcheck MODEL*"),
        ("--graphcheck model.pb wrong.pb", 4, "*put --graphcheck-against before it*"),
        ("--graphcheck-report=report.doc", 4, "*must end in*"),
    ],
)
def test_unusable_input_is_one_clear_line(project, arguments, status, words):
    result = project.runpytest(*arguments.split())
    assert result.ret == status
    pytest.LineMatcher(result.outlines + result.errlines).fnmatch_lines([words])
    result.stdout.no_fnmatch_line("*.py:*")


def test_a_model_that_does_not_run_fails_once(project):
    g = graphcheck.GraphBuilder()
    graphcheck.save(g.build(y=g.MatrixSquareRoot(g.Identity(g.input("x", (2, 2))))), "model.pb")
    result = project.runpytest("--graphcheck=model.pb", "-k", "deploy or shrink")
    result.assert_outcomes(failed=1, skipped=1)
    assert result.ret == 2


def test_xdist_gives_the_same_report(project):
    pytest.importorskip("xdist")
    arguments = "--graphcheck=model.pb", "--graphcheck=wrong.pb", "--graphcheck-against=wrong.pb"
    project.runpytest(*arguments, "--graphcheck-report=one.json")
    project.runpytest_subprocess(*arguments, "--graphcheck-report=new/two.json", "-n", "2").assert_outcomes(1, failed=1)
    one, two = (json.loads((project.path / name).read_text())["entries"] for name in ("one.json", "new/two.json"))
    assert [entry["status"] for entry in one] == ["different", "equivalent"]
    assert [entry["reason"] for entry in one] == [entry["reason"] for entry in two]


def test_the_fixture_works_inside_given_and_hides_its_own_frames(project):
    project.makepyfile(
        """
        from hypothesis import given, settings, strategies as st
        from tests.small_models import scaled

        @settings(max_examples=2, deadline=None, suppress_health_check=[])
        @given(seed=st.integers(0, 9))
        def test_right(graph_equivalence, seed):
            assert graph_equivalence("model.pb", "deploy", seed=seed, samples=3).equivalent

        def test_wrong(graph_equivalence):
            graph_equivalence("model.pb", scaled)
        """
    )
    result = project.runpytest("--graphcheck-report=r.json")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["E * DIFFERENT: 'dense2'*"])
    result.stdout.no_fnmatch_line("*workflows/api.py*")
    entries = json.loads((project.path / "r.json").read_text())["entries"]
    assert [entry["name"] for entry in entries] == ["test_right: deploy", "test_wrong: the result of scaled"]


def test_pytest_does_not_compile_the_package_again(pytester):
    pytester.makeconftest("import pytest; pytest.register_assert_rewrite('graphcheck.cores')")
    pytester.makepyfile(
        """
        from importlib.machinery import SourceFileLoader

        def test_loader():
            from graphcheck import cores
            assert isinstance(cores.__loader__, SourceFileLoader)
        """
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=1)
