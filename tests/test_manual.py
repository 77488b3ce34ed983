"""The pages under docs/ are current, their links lead somewhere, and their examples run."""

import re
import shutil
from pathlib import Path

import pytest

from graphcheck.cli import main
from graphcheck.engines.loading import open_model
from graphcheck.passes.rewriter import Rewriter
from graphcheck.workflows.settings import Settings
from graphcheck.workflows.sweep import sweep_checks
from scripts.generate_docs import pages

ROOT = Path(__file__).parent.parent
WRITING_A_PASS = (ROOT / "docs/writing-a-pass.md").read_text(encoding="utf-8")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_generated_pages_are_current():
    stale = [path.name for path, text in pages().items() if path.read_text(encoding="utf-8") != text]
    assert stale == [], "run: make docs"


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_examples_of_writing_a_pass_hold(pytester):
    shutil.copytree(ROOT / "cases/demo", pytester.path / "cases/demo")
    code = "\n".join(re.findall(r"```python\n(.*?)```", WRITING_A_PASS, re.DOTALL))
    pytester.runpytest_subprocess(pytester.makepyfile(code)).assert_outcomes(passed=code.count("def test_"))


def test_listed_methods_of_the_rewriter_exist():
    cells = re.findall(r"^\| (`\w+\(.*?) \|", WRITING_A_PASS, re.MULTILINE)
    methods = set(re.findall(r"`(\w+)\(", " ".join(cells)))
    assert "require" in methods
    assert methods <= set(dir(Rewriter))


def test_the_table_of_onnx_tools_has_the_tests_of_the_sweep(pytester):
    page = (ROOT / "docs/onnx-optimisers.md").read_text(encoding="utf-8")
    assert main(["convert", str(ROOT / "cases/demo/digits.pb"), str(pytester.path / "digits.onnx")]) == 0
    checks = sweep_checks(open_model(pytester.path / "digits.onnx"), Settings())
    listed = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (`\w+`.*?) \|", page, re.MULTILINE)))
    assert [f"onnxruntime{name}" if name[0] == "_" else name for name in listed] == [each.name for each in checks]
