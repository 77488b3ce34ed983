"""The examples of docs/fuzzing.md and docs/onnx-fuzzing.md, run in order."""

import re

import onnx
import pytest

from graphcheck.cli import main
from graphcheck.passes import registry
from tests.manual.pages import ROOT, first_missing


@pytest.fixture
def namespace():
    yield {"__name__": "reader"}
    registry._passes.pop("relu_first", None)


@pytest.fixture
def execute(namespace, tmp_path):
    def execute(code, name):
        # Hypothesis reads the source of a test.
        tmp_path.joinpath(name).write_text(code, encoding="utf-8")
        exec(compile(code, tmp_path / name, "exec"), namespace)

    return execute


def test_from_a_pass_to_a_counterexample(shown, namespace, execute):
    wrong, test, output, guarded, own_property = (block.text for block in shown)
    execute(wrong + test, "wrong.py")
    with pytest.raises(AssertionError, match="wrong result, on 4 nodes") as failure:
        namespace["test_relu_first"]()
    for report in (output, str(failure.value)):
        with pytest.raises(AssertionError, match="DIFFERENT"):
            exec(report[report.index("import graphcheck") :], {})
    execute(guarded + own_property, "guarded.py")
    namespace["test_relu_first"]()
    namespace["test_deploy_adds_no_ops"]()


@pytest.mark.slow
def test_from_an_onnx_rewrite_to_a_counterexample(shown, namespace, execute, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    console, test, own_property = shown
    (command,) = console.commands
    assert main(command.words[1:]) == 1
    printed = capsys.readouterr().out
    # Which of the two attributes it shows depends on the release of onnx.
    assert first_missing(command.shown[:8], printed.splitlines()) is None
    for text in ("\n".join(command.shown), printed.rpartition("1 of 1 failed")[0]):
        (gemm,) = onnx.parser.parse_model(text[text.index("<\n") :]).graph.node
        assert {each.name for each in gemm.attribute} in ({"alpha"}, {"beta"})
    execute(test.text + own_property.text, "reader.py")
    with pytest.raises(AssertionError, match="wrong result, on 1 node"):
        namespace["test_split_gemms"]()
    namespace["test_the_result_has_the_same_outputs"]()


def test_a_rule_of_onnxscript(shown, namespace, execute):
    pytest.importorskip("onnxscript")
    (block,) = shown
    execute(f"import graphcheck\n{block.text}", "reader.py")
    namespace["test_a_second_relu_can_go"]()


@pytest.mark.manual
def test_the_report_on_an_optimiser(shown, run):
    """A few models like one that has the fault stand in for thousands, so other passes fire."""
    (block,) = shown
    (command,) = block.commands
    like = "cases/other_tools/onnxruntime_layer_norm_of_mean_minus_x.onnx"
    status, printed = run(*command.words, "--examples", "40", "--like", like)
    lines = [re.sub(r"(fired:|nodes:) .*", r"\1 ...", line) for line in command.shown]
    assert (status, first_missing(lines, printed)) == (1, None), "\n".join(printed)
