"""Each page's fenced blocks, run in order as a reader would run them. docs/contributing.md has the conventions."""

import ast
import os
import re
import shutil
import subprocess
import sys

import pytest

from graphcheck import cli
from tests.manual.pages import PAGES, ROOT, blocks, name_of, prose, text_of

WITH_TESTS_OF_THEIR_OWN = {"docs/fuzzing.md", "docs/onnx-fuzzing.md"}
"""Their examples are meant to fail, or need other tools. tests/fuzz/ runs them, and here they are only parsed."""
STATUSES = {"DIFFERENT": 1, "INCONCLUSIVE": 3}


def runnable(page):
    own = name_of(page) in WITH_TESTS_OF_THEIR_OWN
    return [] if own else [block for block in blocks(text_of(page)) if not block.why_not_run]


def without_figures(line):
    """Figures vary with the CPU, and the width of a column with what was left out. Digits in a name stay."""
    return " ".join(re.sub(r"(?<![\w.])-?\d[\d.,]*(e[-+]\d+)?", "0", line).split())


def first_missing(shown, printed):
    """The first shown line that does not follow the earlier ones in the output."""
    rest = map(without_figures, printed)
    for line in filter(None, map(without_figures, shown)):
        start = line.removesuffix("...").rstrip()
        if start and not any(each.startswith(start) if start != line else each == line for each in rest):
            return line
    return None


def is_covered(block, later):
    if block.file_name:
        return any(each.commands for each in later)
    return block.language == "python" or bool(block.commands)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    subprocess.run([sys.executable, ROOT / "examples/make_models.py"], cwd=folder, check=True)
    return folder / "models"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Without pytester, which unloads what a test has imported: onnx cannot be loaded twice."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("PYTEST_")]:
        monkeypatch.delenv(name)

    def run(program, *arguments):
        if program == "graphcheck":
            return cli.main(arguments), "".join(capsys.readouterr()).splitlines()
        options = {"python": [], "pytest": ["-m", "pytest"]}[program]
        done = subprocess.run([sys.executable, *options, *arguments], capture_output=True, encoding="utf-8")
        return done.returncode, (done.stdout + done.stderr).splitlines()

    return run


@pytest.mark.parametrize("page", list(filter(runnable, PAGES)), ids=name_of)
def test_the_examples_of_a_page_do_what_it_shows(page, models, run, tmp_path):
    # The README has to make its own models, as a newcomer would.
    for folder in (ROOT / "cases", ROOT / "examples", *[models] * (page.parent != ROOT)):
        shutil.copytree(folder, tmp_path / folder.name)
    code = ""
    for block in runnable(page):
        if block.file_name:
            (tmp_path / block.file_name).write_text(block.text, encoding="utf-8")
        elif block.language == "python":
            code += block.text
        for command in block.commands:
            status, printed = run(*command.words)
            verdict = "".join(command.shown[:1]).partition(":")[0]
            assert (status, first_missing(command.shown, printed)) == (STATUSES.get(verdict, 0), None), "\n".join(
                [" ".join(command.words), *printed]
            )
    if code:
        (tmp_path / "test_page.py").write_text(code, encoding="utf-8")
        status, printed = run("pytest" if "def test_" in code else "python", "test_page.py")
        assert status == 0, "\n".join(printed)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_each_block_is_run_or_says_why_not(page):
    assert not re.search("```|~~~", prose(text_of(page))), "a fence was not recognised"
    found = runnable(page)
    assert [block.text for at, block in enumerate(found) if not is_covered(block, found[at + 1 :])] == []
    if name_of(page) in WITH_TESTS_OF_THEIR_OWN:
        assert any(name_of(page) in text_of(test) for test in ROOT.glob("tests/fuzz/**/*.py"))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_what_is_not_run_is_still_parsed(page):
    for block in (each for each in blocks(text_of(page)) if each not in runnable(page)):
        if block.language == "python":
            ast.parse(block.text)
        for command in block.commands:
            match command.words:
                case ["graphcheck", *arguments]:
                    cli._parser().parse_args(arguments)
                case ["make", target, *_]:
                    assert f"\n{target}:" in text_of(ROOT / "Makefile")
                case ["python", "-m", module, *arguments]:
                    path = ROOT.joinpath(*module.split("."))
                    source = text_of(path / "__main__.py" if path.is_dir() else path.with_suffix(".py"))
                    assert [word for word in arguments if word.startswith("--") and f'"{word}"' not in source] == []


@pytest.mark.parametrize(
    ("shown", "missing"),
    [
        (["conv1  2.0e-03", "...", "Wrote ..."], None),
        (["conv2 0.5"], "conv2 0"),
        (["Wrote a.pb", "conv1 1"], "conv1 0"),
        (["Wrote"], "Wrote"),
    ],
)
def test_output_may_differ_only_in_figures_and_omissions(shown, missing):
    assert first_missing(shown, ["conv1 -1.5e-02", "more", "Wrote a.pb"]) == missing


@pytest.mark.parametrize("text", ["```text\nEQUIVALENT\n```", "```\ngraphcheck passes\n```", "```toml\n# a.toml\n```"])
def test_a_block_that_nothing_runs_is_noticed(text):
    (block,) = blocks(text)
    assert not is_covered(block, [])
