"""The examples of docs/fuzzing.md and docs/onnx-fuzzing.md, run in order."""

import re

import onnx
import pytest

from graphcheck.cli import main
from graphcheck.passes import registry
from tests.manual.pages import DOCS, ROOT, blocks, text_of
from tests.manual.test_examples import first_missing

PAGE = text_of(DOCS / "fuzzing.md")
ONNX_BLOCKS = [block for block in blocks(text_of(DOCS / "onnx-fuzzing.md")) if not block.why_not_run]


@pytest.fixture
def namespace():
    yield {"__name__": "reader"}
    registry._passes.pop("relu_first", None)


@pytest.fixture
def run(namespace, tmp_path):
    def run(code, name):
        # Hypothesis reads the source of a test.
        tmp_path.joinpath(name).write_text(code, encoding="utf-8")
        exec(compile(code, tmp_path / name, "exec"), namespace)

    return run


def test_from_a_pass_to_a_counterexample(namespace, run):
    wrong, test, guarded, own_property = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    (shown,) = re.findall(r"```text\n(.*?)```", PAGE, re.DOTALL)
    run(wrong + test, "wrong.py")
    with pytest.raises(AssertionError, match="wrong result, on 4 nodes") as failure:
        namespace["test_relu_first"]()
    for report in (shown, str(failure.value)):
        with pytest.raises(AssertionError, match="DIFFERENT"):
            exec(report[report.index("import graphcheck") :], {})
    run(guarded + own_property, "guarded.py")
    namespace["test_relu_first"]()
    namespace["test_deploy_adds_no_ops"]()


def test_from_an_onnx_rewrite_to_a_counterexample(namespace, run, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    shown, test, _, own_property = ONNX_BLOCKS
    (command,) = shown.commands
    assert main(command.words[1:]) == 1
    printed = capsys.readouterr().out
    # Which of the two attributes it shows depends on the release of onnx.
    assert first_missing(command.shown[:8], printed.splitlines()) is None
    for text in ("\n".join(command.shown), printed.rpartition("1 of 1 failed")[0]):
        (gemm,) = onnx.parser.parse_model(text[text.index("<\n") :]).graph.node
        assert {each.name for each in gemm.attribute} in ({"alpha"}, {"beta"})
    run(test.text + own_property.text, "reader.py")
    with pytest.raises(AssertionError, match="wrong result, on 1 node"):
        namespace["test_split_gemms"]()
    namespace["test_the_result_has_the_same_outputs"]()


def test_a_rule_of_onnxscript(namespace, run):
    pytest.importorskip("onnxscript")
    run(f"import graphcheck\n{ONNX_BLOCKS[2].text}", "reader.py")
    namespace["test_a_second_relu_can_go"]()
