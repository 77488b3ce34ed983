"""How a proof, or the lack of one, reaches the user: the command, the reports, Python and pytest."""

import html
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import graphcheck
from graphcheck.cli import main
from graphcheck.engines.graph_model import GraphModel
from graphcheck.formats import graphdef
from graphcheck.ir import DType
from graphcheck.report import json_report
from tests.proof.residual import residual_net
from tests.verify.nets import one_input

MODEL = one_input(lambda g, x: g.Sigmoid(g.Mul(x, 2.0)))
PROVED = one_input(lambda g, x: g.Sigmoid(g.AddV2(x, x)))
SAMPLED = one_input(lambda g, x: g.Mul(g.AddV2(g.Tanh(x), 1.0), 0.5))
WRONG = one_input(lambda g, x: g.Sigmoid(g.Mul(x, 2.5)))
INVALID = MODEL.with_node(MODEL["y"].with_attrs(T=DType.float64))


@pytest.fixture
def folder(pytester, monkeypatch):
    for name, graph in {"model": MODEL, "proved": PROVED, "sampled": SAMPLED, "wrong": WRONG}.items():
        graphcheck.save(graph, f"{name}.pb")
    Path("invalid.pb").write_bytes(graphdef.to_bytes(INVALID))
    # pytester would forget the modules that a run imported, but extensions and registries cannot be loaded twice.
    monkeypatch.setattr("_pytest.pytester.SysModulesSnapshot.restore", lambda self: None)
    return pytester


@pytest.fixture
def command(folder, capsys):
    """Gives the exit status, and all that was printed."""
    return lambda line: (main(shlex.split(line)), "".join(capsys.readouterr()))


@pytest.mark.parametrize(
    ("line", "status", "saying"),
    [
        ("diff model.pb proved.pb", 0, "proved; the models are the same function"),
        ("diff model.pb invalid.pb", 1, "input 0 must be float64"),
        ("diff invalid.pb model.pb", 2, "invalid.pb"),
        ("diff model.pb absent.pb", 2, "absent.pb"),
        ("diff model.pb sampled.pb", 3, "not proved: the models differ in 1 region"),
        ("diff model.pb wrong.pb", 3, "not proved: the models differ in 1 region"),
        ("compare model.pb proved.pb", 0, ": proved; "),
        ("compare model.pb sampled.pb --samples 4", 0, ": sampled; "),
        ("compare model.pb proved.pb --require-proof", 0, ": proved; "),
        ("compare model.pb sampled.pb --samples 4 --require-proof", 3, "not proved"),
        ("compare --require-proof model.pb wrong.pb --samples 4", 1, "differ"),
    ],
)
def test_the_exit_status_and_the_first_line_give_the_verdict(command, line, status, saying):
    code, printed = command(line)
    assert code == status, printed
    assert saying in printed.splitlines()[0]


def test_diff_runs_neither_model(monkeypatch):
    monkeypatch.setattr(GraphModel, "run", lambda *_, **__: pytest.fail("a model was run"))
    assert graphcheck.diff(MODEL, PROVED).proved
    assert len(graphcheck.diff(MODEL, WRONG).regions) == 1


def test_diff_refuses_an_option_about_samples():
    with pytest.raises(graphcheck.GraphcheckError, match="diff runs no samples"):
        graphcheck.diff(MODEL, PROVED, samples=4)


def test_regions_are_in_every_report(command):
    graphcheck.save(residual_net(), "net.pb")
    graphcheck.save(residual_net(folded=True, gains={"block1/a": 1.0001}), "folded.pb")
    status, printed = command(
        "diff net.pb folded.pb " + " ".join(f"--report out.{suffix}" for suffix in ("json", "txt", "md", "html"))
    )
    (entry,) = json_report.parse(Path("out.json").read_text()).entries
    assert status == 3
    assert entry.result.regions == graphcheck.diff("net.pb", "folded.pb").regions != ()
    for page in (printed, *(html.unescape(Path(f"out.{suffix}").read_text()) for suffix in ("txt", "md", "html"))):
        for words in ("region 1 of 1", "block1/a/norm", "block1/a/bias", "1.0001 times what it was"):
            assert words in page
        assert "block2" not in page


@pytest.mark.parametrize(("after", "proved"), [("proved.pb", True), ("sampled.pb", False)])
def test_the_json_report_says_whether_it_was_proved(command, after, proved):
    command(f"compare model.pb {after} --samples 4 --report out.json")
    (entry,) = json_report.parse(Path("out.json").read_text()).entries
    assert (entry.result.verdict, entry.result.proved) == ("equivalent", proved)


def test_python_can_require_a_proof():
    assert graphcheck.assert_equivalent(MODEL, PROVED, require_proof=True).proved
    assert not graphcheck.assert_equivalent(MODEL, SAMPLED, samples=4).proved
    with pytest.raises(graphcheck.NotEquivalent, match="not proved") as raised:
        graphcheck.assert_equivalent(MODEL, SAMPLED, samples=4, require_proof=True)
    assert raised.value.result.verdict == "inconclusive"


@pytest.mark.parametrize(
    ("in_case", "in_ini", "flags"),
    [
        ("require_proof = true", "", []),
        ("", "graphcheck_require_proof = true", []),
        ("", "", ["--graphcheck-require-proof"]),
    ],
    ids=["case_file", "ini", "flag"],
)
def test_pytest_can_require_a_proof(folder, in_case, in_ini, flags):
    folder.makeini(f"[pytest]\n{in_ini}")
    write_cases(in_case)
    result = folder.runpytest(*flags, "proved.graphcheck.toml", "sampled.graphcheck.toml")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*not proved*", "FAILED sampled.graphcheck.toml*"])


def test_pytest_requires_no_proof_unless_it_is_asked_to(folder):
    write_cases("")
    folder.runpytest().assert_outcomes(passed=2)


def write_cases(more):
    for name in ("proved", "sampled"):
        lines = ['model = "model.pb"', f'against = "{name}.pb"', "samples = 4", "baseline = false", more]
        Path(f"{name}.graphcheck.toml").write_text("\n".join(lines))


def test_a_proved_pair_is_still_run_but_on_fewer_samples():
    def samples_run(after):
        return int(re.search(r"on (\d+) samples", graphcheck.compare(MODEL, after).reason)[1])

    assert 0 < samples_run(PROVED) < samples_run(SAMPLED)


def test_a_sample_that_overflows_overrules_the_proof():
    huge = np.float32(2.0**126)
    before, after = one_input(lambda g, x: g.Identity(x)), one_input(lambda g, x: g.RealDiv(g.Mul(x, huge), huge))
    assert graphcheck.diff(before, after).proved
    result = graphcheck.compare(before, after)
    assert (result.verdict, result.proved) == ("different", False)
    assert any("overflow" in note for note in result.notes)
