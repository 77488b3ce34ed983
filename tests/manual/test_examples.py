"""Each page's fenced blocks, run in order as a reader would run them. docs/contributing.md has the conventions."""

import re
import shutil

import pytest

from tests.manual.pages import PAGES, ROOT, blocks, first_missing, name_of, prose, text_of
from tests.manual.test_commands import RUNS


def is_run_with_its_size_cut(block):
    return block.language == "sh" and block.commands and all(str(command) in RUNS for command in block.commands)


def runnable(page):
    return [block for block in blocks(text_of(page)) if not block.test and not is_run_with_its_size_cut(block)]


def is_covered(block, later):
    if block.file_name:
        return any(each.commands for each in later)
    return block.language == "python" or bool(block.commands)


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=[pytest.mark.slow] * (page.parent != ROOT)) for page in filter(runnable, PAGES)],
    ids=name_of,
)
def test_the_examples_of_a_page_do_what_it_shows(page, models, follow, tmp_path):
    # The README has to make its own models, as a newcomer would.
    if page.parent != ROOT:
        shutil.copytree(models, tmp_path / "models")
    follow(runnable(page))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_each_block_is_run(page):
    assert not re.search("```|~~~", prose(text_of(page))), "a fence was not recognised"
    found = runnable(page)
    assert [block.text for at, block in enumerate(found) if not is_covered(block, found[at + 1 :])] == []


def test_the_test_that_a_block_names_takes_it():
    source = "".join(map(text_of, ROOT.glob("tests/manual/test_*.py")))
    takers = re.findall(r"^def (test_\w+)\([^)]*\bshown\b", source, re.MULTILINE)
    assert {block.test for page in PAGES for block in blocks(text_of(page))} - {None, *takers} == set()


@pytest.mark.parametrize(
    ("lines", "missing"),
    [
        (["conv1  2.0e-03", "...", "Wrote ..."], None),
        (["conv2 0.5"], "conv2 0"),
        (["Wrote a.pb", "conv1 1"], "conv1 0"),
        (["Wrote"], "Wrote"),
    ],
)
def test_output_may_differ_only_in_figures_and_omissions(lines, missing):
    assert first_missing(lines, ["conv1 -1.5e-02", "more", "Wrote a.pb"]) == missing


@pytest.mark.parametrize("text", ["```text\nEQUIVALENT\n```", "```\ngraphcheck passes\n```", "```toml\n# a.toml\n```"])
def test_a_block_that_nothing_runs_is_noticed(text):
    (block,) = blocks(text)
    assert not is_covered(block, [])
