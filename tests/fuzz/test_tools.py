"""Functions and commands as black boxes, and the `fuzz` command."""

import importlib
import shlex
import sys
from pathlib import Path

import pytest

import graphcheck
from graphcheck.cli import main
from graphcheck.fuzz.outcomes import Kind
from graphcheck.fuzz.tools import Command, Crash
from tests.fuzz.rewrites import l2_normalization, rectified, without_ceiling

PYTHON = shlex.quote(sys.executable)


def python(code, timeout=60):
    return Command(f"{PYTHON} -S -c {shlex.quote(code)} {{before}} {{after}} {{outputs}}", timeout)


def test_wrong_results_crashes_and_refusals_are_counted_apart_and_grouped():
    def tool(graph):
        for node in graph:
            if node.op == "Tanh":
                raise NotImplementedError("no Tanh here")
            if node.op == "Sin":
                raise KeyError(node.name)
        return without_ceiling(graph)

    graphs = graphcheck.strategies.graphs(ops=["Relu6", "Tanh", "Sin", "Neg"], max_ops=2)
    campaign = graphcheck.fuzz_rewrite(tool, graphs, examples=60, keep_going=True).campaign
    found = {each.outcome.kind: each for each in campaign.findings}
    assert len(campaign.findings) == 2
    assert {kind: each.count for kind, each in found.items()} == {
        k: campaign.kinds[k] for k in (Kind.WRONG, Kind.CRASH)
    }
    assert found[Kind.WRONG].outcome.example.graph.compute_ops() == ["Relu6"]
    assert campaign.declines == {"no Tanh here": campaign.kinds[Kind.REFUSED]}


def test_a_saved_case_fails_in_pytest(pytester):
    graphcheck.fuzz_rewrite(without_ceiling, graphcheck.strategies.graphs(ops=["Relu6"]), save=pytester.path / "cases")
    pytester.runpytest_inprocess("cases").assert_outcomes(failed=1)


def test_a_function_that_returns_no_model_is_at_fault():
    (finding,) = graphcheck.fuzz_rewrite(lambda graph: None).campaign.findings
    assert finding.outcome.kind is Kind.INVALID


def test_a_command_gets_files_and_names():
    copy = "import shutil, sys; assert sys.argv[3] == 'y'; shutil.copy(sys.argv[1], sys.argv[2] + '.other')"
    assert graphcheck.compare(rectified(), python(copy)(rectified())).equivalent


@pytest.mark.parametrize(
    ("command", "error", "message"),
    [
        (python("raise SystemExit('no such op')"), NotImplementedError, "status 1: no such op"),
        (python("import signal; signal.raise_signal(signal.SIGTERM)"), Crash, "died of signal 15"),
        (python("import time; time.sleep(60)", 0.2), Crash, "more than 0.2 s"),
        (python("pass"), Crash, "did not write"),
    ],
)
def test_how_a_command_can_end(command, error, message):
    with pytest.raises(error, match=message):
        command(rectified())


def test_a_command_has_no_shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(Crash):
        Command(f"{PYTHON} -S -c pass {{before}} {{after}} > made", 60)(rectified())
    assert list(tmp_path.iterdir()) == []


def test_the_command_reports_fire_rates(capsys):
    assert main(["fuzz", "FuseActivationFunctions", "deploy", "--examples", "20"]) == 0
    assert capsys.readouterr().out.count("% of 20 examples") == 2


def test_a_tool_that_changes_nothing_fails(capsys):
    copy = f"{PYTHON} -S -c 'import shutil, sys; shutil.copy(*sys.argv[1:])' {{before}} {{after}}"
    assert main(["fuzz", "--command", copy, "--examples", "3"]) == 1
    assert "never fired" in capsys.readouterr().out


def test_the_command_takes_a_function_from_a_file(tmp_path, capsys):
    graphcheck.save(rectified(), tmp_path / "like.pb")
    rewrite = f"{Path(__file__).with_name('rewrites.py')}:without_ceiling"
    assert main(["fuzz", rewrite, "--like", str(tmp_path / "like.pb"), "--examples", "400"]) == 1
    assert "g.Relu6(" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["no_such_pass"], "there is no pass"),
        (["--examples", "many"], "--examples must be"),
        (["--command", "tool {before}"], "{before} and {after}"),
        (["--command", "no-such-tool {before} {after}"], "no program"),
        (["--command", "'tool {before} {after}"], "cannot be split"),
        (["deploy", "--command", "tool {before} {after}"], "either"),
        (["absent.py:rewrite"], "absent.py"),
    ],
)
def test_bad_usage_is_one_line(words, message, capsys):
    assert main(["fuzz", *words]) == 2
    assert message in capsys.readouterr().err


def test_graphs_are_lowered_for_a_function_that_takes_onnx():
    optimize = pytest.importorskip("onnxoptimizer").optimize
    graphs = graphcheck.strategies.graphs(ops=["Identity", "Tanh"])
    assert graphcheck.assert_sound(optimize, graphs, format="onnx", examples=10).fire_rate > 0


def test_the_grappler_example_runs(tf):
    optimize = importlib.import_module("examples.grappler").optimize
    assert graphcheck.assert_sound(optimize, graphcheck.strategies.graphs(ops=["Neg", "AddV2"]), examples=10).fire_rate


def test_the_tflite_converter_is_caught_on_a_varied_l2_normalization(tf):
    convert = importlib.import_module("examples.tflite_converter").convert
    assert graphcheck.compare(l2_normalization(), convert).equivalent
    (finding,) = graphcheck.fuzz_rewrite(convert, l2_normalization(), examples=400).campaign.findings
    assert finding.outcome.kind is Kind.WRONG
