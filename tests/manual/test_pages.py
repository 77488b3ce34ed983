"""The pages are current, and what they link to or name exists."""

import pkgutil
import re

import pytest

from graphcheck import cli
from graphcheck.engines.loading import open_model
from graphcheck.engines.model import Model
from graphcheck.passes.rewriter import Rewriter
from graphcheck.workflows.keys import KEYS
from graphcheck.workflows.settings import Settings
from graphcheck.workflows.sweep import sweep_checks
from scripts.generate_docs import pages
from tests.manual.pages import DOCS, PAGES, ROOT, anchors, name_of, prose, text_of

JARGON = {
    r"(?-i:BEFORE|AFTER)": "before-and-after",
    r"main samples?": "main-sample",
    r"probes?": "probe",
    r"faithful": "faithful",
    r"fidelity": "fidelity",
    r"forc(?:e|ed|ing)": "forcing",
    r"codes": "code",
    r"spacing": "spacing",
    r"ledger": "ledger",
    r"dither(?:ed|ing)": "dithering",
    r"ceilings?": "ceiling",
    r"variation": "variation",
    r"witness": "witness",
    r"sweep": "sweep",
    r"budgets?": "budget",
    r"baselines?": "baseline",
    r"reproducers?": "reproducer",
}
"""The terms that nobody can guess, with their places in the glossary."""
WITHOUT_LINKED_TERMS = {"README.md", "glossary.md", "ops.md", "passes.md"}
LINK = r"\[[^\]]*\]\(([^)]*)\)"


def first_cells(page):
    return " ".join(re.findall(r"^\| (`.*?) \|", text_of(DOCS / page), re.MULTILINE))


def test_generated_pages_and_tables_are_current():
    assert [path.name for path, text in pages().items() if text_of(path) != text] == [], "run: make docs"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    def resolves(link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        return target.exists() and (not anchor or anchor in anchors(text_of(target)))

    links = re.findall(LINK, re.sub(r"`[^`]*`", "code", prose(text_of(page))))
    assert [link for link in links if not link.startswith("https://") and not resolves(link)] == []


def test_the_index_lists_every_page():
    listed = {DOCS / link for link in re.findall(LINK, text_of(DOCS / "README.md"))}
    assert set(DOCS.rglob("*.md")) - listed == {DOCS / "README.md"}


@pytest.mark.parametrize("page", [page for page in PAGES if page.name not in WITHOUT_LINKED_TERMS], ids=name_of)
def test_a_term_is_a_link_where_it_is_first_used(page):
    sentences = re.sub(r"^#.*|`[^`]*`", "", prose(text_of(page)), flags=re.MULTILINE)
    sentences = re.sub(r"\]\([^)]*\)", "]()", " ".join(sentences.split()))
    links = [range(*each.span()) for each in re.finditer(LINK, sentences)]
    firsts = {anchor: re.search(rf"\b(?:{term})\b", sentences, re.IGNORECASE) for term, anchor in JARGON.items()}
    bare = [anchor for anchor, use in firsts.items() if use and not any(use.start() in link for link in links)]
    assert [f"glossary.md#{anchor}" for anchor in bare] == []


def test_each_flag_exists(pytestconfig):
    (commands,) = cli._parser()._subparsers._group_actions
    known = {flag for parser in commands.choices.values() for flag in parser._option_string_actions}
    for path in (*ROOT.glob("benchmarks/**/*.py"), *ROOT.glob("scripts/*.py")):
        known.update(re.findall(r'"(--[\w-]+)"', text_of(path)))
    named = {flag for page in PAGES for flag in re.findall(r"(?<![\w!-])--[a-z][\w-]*\w\b(?!-)", text_of(page))}
    assert {flag for flag in named - known if pytestconfig.getoption(flag, "unknown") == "unknown"} == set()


def test_the_reference_lists_every_option():
    assert set(KEYS) <= set(re.findall(r"`(\w+)`", first_cells("reference.md")))


def test_what_the_architecture_names_exists():
    page = text_of(DOCS / "architecture.md")
    packages = "|".join(each.name for each in pkgutil.iter_modules([ROOT / "graphcheck"]))
    for dotted in re.findall(rf"`((?:{packages})(?:\.(?!py`)\w+)+)`", page):
        pkgutil.resolve_name(f"graphcheck.{dotted}")
    paths = re.findall(r"`(\w+/[\w/.]*)`", page)
    assert [path for path in paths if not ((ROOT / path).exists() or any(ROOT.glob(f"graphcheck/**/{path}")))] == []
    members = re.search(r"^\| Member \|.*?\n\n", page, re.MULTILINE | re.DOTALL)[0]
    listed = re.findall(r"\w+", " ".join(re.findall(r"^\| (`.*?) \|", members, re.MULTILINE)))
    assert set(listed) <= {*dir(Model), *Model.__annotations__}


def test_listed_methods_of_the_rewriter_exist():
    methods = set(re.findall(r"`(\w+)\(", first_cells("writing-a-pass.md")))
    assert "require" in methods
    assert methods <= set(dir(Rewriter))


def test_the_table_of_onnx_tools_has_the_tests_of_the_sweep(tmp_path):
    assert cli.main(["convert", str(ROOT / "cases/demo/digits.pb"), str(tmp_path / "digits.onnx")]) == 0
    checks = sweep_checks(open_model(tmp_path / "digits.onnx"), Settings())
    listed = re.findall(r"`(\w+)`", first_cells("onnx-optimisers.md"))
    assert [f"onnxruntime{name}" if name[0] == "_" else name for name in listed] == [each.name for each in checks]
