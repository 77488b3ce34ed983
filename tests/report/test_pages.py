import os
import re
import shutil
import subprocess
from dataclasses import replace

import pytest

import graphcheck
from graphcheck.cli import main
from graphcheck.report import figures, html, markdown
from graphcheck.report.entries import Entry, Report, Status
from graphcheck.verify.result import Deviation
from tests.small_models import scaled, two_layers, write_models

HOSTILE = "<script>document.title='run'</script>\"><img src=x> | `a` [bold]\x1b[31m ../up"
FLAGS = "--headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update"


@pytest.fixture(scope="module")
def failure():
    result = graphcheck.compare(two_layers(), scaled(two_layers()))
    return Entry("wrong.pb", "model.pb", Status.DIFFERENT, result.reason, result)


@pytest.fixture
def hostile(failure):
    where = failure.result.divergence
    where = replace(where, before=replace(where.before, name=HOSTILE, op=HOSTILE))
    result = replace(failure.result, divergence=where, layers=(Deviation(HOSTILE, HOSTILE, 0, 1),))
    return Report((replace(failure, name=HOSTILE, model=HOSTILE, reason=HOSTILE, result=result),) * 2)


def test_the_command_writes_both_with_the_verdict_first(tmp_path, monkeypatch):
    write_models(tmp_path)
    monkeypatch.chdir(tmp_path)
    assert main(["compare", "model.pb", "--transforms=deploy", "--report=r.html", "--report=r.md"]) == 0
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert page.index("<h1>EQUIVALENT") < page.index("<h2>Passes") < page.index("fold_constants")
    assert (tmp_path / "r.md").read_text().startswith("## graphcheck: EQUIVALENT")


def test_a_long_model_keeps_the_page_small_and_its_bad_layer_marked(failure):
    layers = [Deviation(f"n{index}", f"n{index}", 1e-7, 1e-6) for index in range(5000)]
    layers[3751] = failure.result.divergence.deviation
    result = replace(failure.result, layers=tuple(layers))
    [mark] = [each for each in figures.depth_plot(result).marks if each.blamed]
    assert mark.x == pytest.approx(0.75, abs=0.01)
    assert mark.error > mark.tolerance
    assert len(html.render(Report((replace(failure, result=result),)))) < 100_000


@pytest.mark.parametrize("value", [0.0, float("inf"), float("nan"), 1e-300])
def test_extreme_errors_stay_on_the_plot(failure, value):
    result = replace(failure.result, divergence=None, layers=(Deviation("a", "a", value, 0.0),))
    assert 0 <= figures.depth_plot(result).marks[0].error <= 1


def test_markdown_of_many_failures_fits_in_a_comment(failure):
    text = markdown.render(Report((failure,) * 3000))
    assert "3,000 different" in text
    assert len(text) < 65_536


def test_names_stay_in_code_in_markdown(hostile):
    text = markdown.render(hostile)
    assert "<script>" in text
    assert "\x1b" not in text
    assert "<" not in re.sub(r"(?s)(`+).*?\1", "", text)


def test_names_are_escaped_in_html(hostile):
    page = html.render(hostile)
    assert "&lt;script&gt;" in page
    assert not re.search("<script|<img|\x1b|https?:", page)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_a_browser_finds_every_figure_and_no_markup_from_names(hostile, tmp_path):
    page = tmp_path / "report.html"
    page.write_text(html.render(hostile), encoding="utf-8")
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = ["chromium", *FLAGS.split(), *as_root, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    dom = subprocess.run([*command, page.as_uri()], capture_output=True, encoding="utf-8", check=True).stdout
    assert "<title>graphcheck: different</title>" in dom
    assert re.findall(r'<svg class="(\w+)"', dom) == ["depth", "histogram", "graph", "graph"] * 2
    assert not re.search("<script|<img", dom)
