"""The blocks that need another package or some preparation. Each names its test here, or in test_fuzzing.py."""

import importlib
import re
import shutil
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.manual.pages import DOCS, ROOT, blocks, text_of


@pytest.mark.manual
def test_a_newcomer_installs_and_runs_the_demo(shown, clone, shell):
    (block,) = shown
    script = block.text.replace("make test", "PYTEST_ADDOPTS=tests/test_import_order.py make test")
    (alternative,) = re.findall(r"pip install .*", block.text)
    printed = shell(f"{script}command -v graphcheck\n{alternative}\ncd ..\ngraphcheck passes", clone)
    expected = rf"\d passed.*\d passed.*{re.escape(str(clone))}/.venv/bin/graphcheck.*Successfully installed.*fold_"
    assert re.search(expected, printed, re.DOTALL), printed


@pytest.mark.parametrize(
    "installs", [pytest.param(False, marks=pytest.mark.slow), pytest.param(True, marks=pytest.mark.manual)]
)
def test_the_workflow_reports_on_a_project(installs, shown, models, shell, tmp_path):
    """Its `run` steps, on the project of its page. The actions that it uses need GitHub."""
    (block,), case = shown, blocks(text_of(DOCS / "ci.md"))[0]
    (job,) = pytest.importorskip("yaml").safe_load(block.text)["jobs"].values()
    install, *steps = (step["run"] for step in job["steps"] if "run" in step)
    if installs:
        commit = shell("git rev-parse HEAD", ROOT).strip()
        install = install.replace("${{ vars.GRAPHCHECK_URL }}", f"file://localhost{ROOT}@{commit}")
        steps = ["python -m venv .venv", "source .venv/bin/activate", install, *steps]
    shutil.copytree(models, tmp_path / "models")
    shutil.copytree(ROOT / "cases/demo", tmp_path / "cases/demo", ignore=shutil.ignore_patterns("*.toml"))
    (tmp_path / case.file_name).write_text(f"{case.text}baseline = false\n", encoding="utf-8")
    shell("\n".join(["export GITHUB_STEP_SUMMARY=summary PYTEST_XDIST_AUTO_NUM_WORKERS=1", *steps]), tmp_path)
    assert re.search("int8.*equivalent", text_of(tmp_path / "summary"), re.IGNORECASE)
    assert {path.name for path in (tmp_path / "reports").iterdir()} == {"junit.xml", "report.html", "summary.md"}


def test_the_kernel_is_an_excerpt_of_the_source(shown):
    (block,) = shown
    assert any(block.text in text_of(path) for path in ROOT.glob("graphcheck/ops/*.py"))


def test_a_pytorch_module_is_checked(shown, follow, graph_equivalence):
    pytest.importorskip("torch")
    pytest.importorskip("onnxscript")
    example, (test, command) = importlib.import_module("examples.pytorch_export"), shown
    example.test_export(graph_equivalence, Path.cwd())
    exec(test.text, namespace := {"model": example.build()})
    namespace["test_export"](graph_equivalence)
    follow([command])


@pytest.mark.oracle
def test_a_keras_model_is_checked(shown, follow, graph_equivalence):
    example = importlib.import_module("examples.keras_export")
    example.test_export(graph_equivalence, Path.cwd())
    example.build().save("model.keras")
    follow(shown)


@pytest.mark.slow
@pytest.mark.oracle
def test_a_keras_lstm_is_converted(shown, follow, run):
    follow(shown)
    assert "UNIDIRECTIONAL_SEQUENCE_LSTM" in "".join(run("graphcheck", "summarize", "model.tflite")[1])


@pytest.mark.slow
def test_a_tool_breaks_a_model(shown, follow):
    pytest.importorskip("onnxoptimizer")
    if f"onnxoptimizer {version('onnxoptimizer')}\n" not in shown[0].text:
        pytest.skip("the page shows a fault of another release of onnxoptimizer")
    follow(shown)
