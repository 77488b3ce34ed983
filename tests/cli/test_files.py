"""No command loses a user's file, or leaves a report of an earlier run."""

import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis.strategies import just

import graphcheck
from graphcheck import files
from graphcheck.errors import GraphcheckError
from graphcheck.report.entries import Entry, Report, Status
from graphcheck.report.stale import remove_reports
from graphcheck.report.writers import write_report
from tests.small_models import scaled, two_layers

SAVED_MODEL = Path(__file__).parents[1] / "formats/saved_models/session"
REPRODUCER = {"before.pb", "after.pb", "data.npz", "reproducer.graphcheck.toml"}
DIFFER = "compare model.pb wrong.pb --samples 2"


def contents(folder="."):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def many_inputs(command):
    shutil.copytree(SAVED_MODEL, "saved")
    Path("link.onnx").symlink_to("model.pb")
    os.link("model.pb", "hard.txt")
    Path("log.txt").write_text(";a__print__;__requant_min_max:[-1][1]")
    weights = onnx.numpy_helper.from_array(np.ones(4, np.float32), "w")
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> m (float[4] x) => (float[4] y) {y=Mul(x,w)}'
    )
    model.graph.initializer.append(weights)
    onnx.save(model, "split.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)


@pytest.mark.parametrize(
    "line",
    [
        "run model.pb --out model.pb",
        "run model.pb --out saved/../model.pb",
        "run link.onnx --out hard.txt",
        "run model.pb --data data.npz --out data.npz",
        "run split.onnx --out weights.bin",
        "run saved --out saved/saved_model.pb",
        "run saved/saved_model.pb --out saved/variables/variables.index",
        "convert model.pb link.onnx",
        "compare wrong.pb model.pb --report hard.txt",
        "compare model.pb --transforms freeze_requantization_ranges(min_max_log_file=log.txt) --report log.txt",
        "transform --in_graph model.pb --out_graph data.npz --data data.npz --transforms deploy",
        "transform --in_graph saved --out_graph saved/saved_model.pb --transforms deploy",
        "transform --in_graph model.pb --out_graph out.txt --report out.txt --transforms deploy",
    ],
)
def test_an_output_that_is_an_input_is_refused(command, many_inputs, line):
    before = contents()
    done = command(line)
    assert (done.status, done.err.count("\n"), contents()) == (2, 1, before)
    assert "choose another name" in done.err


def test_transform_works_in_place(command):
    assert command("transform --in_graph model.pb --out_graph ./model.pb --transforms deploy --samples 2").status == 0
    assert len(graphcheck.load("model.pb")) < len(two_layers())


def test_an_output_beside_a_saved_model_can_be_written_again(command, many_inputs):
    assert [command("run saved --out saved/out.npz").status for _ in range(2)] == [0, 0]


def test_a_reproducer_steps_aside_from_the_users_files_and_replaces_only_itself(command):
    shutil.copy("model.pb", "before.pb")
    before = contents()
    for _ in range(2):
        assert "reproducer-1/reproducer.graphcheck.toml" in command(f"{DIFFER} --reproducer .").out
    assert before.items() <= contents().items()
    assert contents().keys() - before.keys() == {f"reproducer-1/{name}" for name in REPRODUCER}


def unseal(folder):
    """As graphcheck 0.1 left it."""
    case = Path(folder, "reproducer.graphcheck.toml")
    case.write_text("".join(case.read_text().splitlines(keepends=True)[:-1]))


@pytest.mark.parametrize("age", [str, unseal])
def test_a_reproducer_replaces_an_earlier_one(command, age):
    command(f"{DIFFER} --reproducer out")
    age("out")
    first = contents("out")
    graphcheck.save(scaled(two_layers(), "w1"), "wrong.pb")
    command(f"{DIFFER} --reproducer out")
    assert contents("out").keys() == REPRODUCER
    assert contents("out")["after.pb"] != first["after.pb"]


@pytest.mark.parametrize("age", [str, unseal])
@pytest.mark.parametrize("name", ["after.pb", "reproducer.graphcheck.toml"])
def test_a_reproducer_that_was_edited_is_the_users(command, age, name):
    command(f"{DIFFER} --reproducer out")
    age("out")
    edited = Path("out", name)
    edited.write_bytes(edited.read_bytes() + b"samples = 3\n")
    os.utime(edited, (edited.stat().st_mtime + 5,) * 2)
    before = contents("out")
    command(f"{DIFFER} --reproducer out")
    assert before.items() < contents("out").items()


def test_a_reproducer_that_is_being_compared_stays(command):
    command(f"{DIFFER} --reproducer out")
    before = contents("out")
    assert command("compare out/after.pb out/before.pb --reproducer out").status == 1
    assert not graphcheck.compare("out/after.pb", "out/before.pb", reproducer="out").equivalent
    assert before.items() < contents("out").items()


def test_fuzz_saves_beside_a_case_that_was_edited(command):
    def save():
        graphcheck.fuzz_rewrite(lambda graph: scaled(graph, "w1", 2), just(two_layers()), examples=1, save="out")
        return contents("out")

    first = save()
    assert save() == first
    (case,) = Path("out").glob("*.toml")
    case.write_text(case.read_text() + 'known_difference = "reported"\n')
    edited = contents("out")
    assert edited.items() < save().items()


@pytest.mark.parametrize("suffix", ["json", "md", "html", "txt"])
@pytest.mark.parametrize("mistake", ["absent.pb", "model.pb --samples 0", "model.pb --no-such-flag", "--seed"])
def test_a_failed_run_leaves_no_earlier_report(command, suffix, mistake):
    assert command(f"compare model.pb model.pb --samples 2 --report=r.{suffix}").status == 0
    assert command(f"compare --report r.{suffix} model.pb {mistake}").status == 2
    assert not Path(f"r.{suffix}").exists()


@pytest.mark.parametrize(("after", "status", "verdict"), [("model.pb", 2, "EQUIVALENT"), ("wrong.pb", 1, "DIFFERENT")])
def test_a_report_that_cannot_be_written_does_not_hide_the_verdict(command, monkeypatch, after, status, verdict):
    def full_for_html(path, content, write=files.write_file):
        if path.endswith(".html"):
            raise GraphcheckError(f"{path}: cannot be written: No space left on device")
        write(path, content)

    monkeypatch.setattr(files, "write_file", full_for_html)
    done = command(f"compare model.pb {after} --samples 2 --report r.html --report r.md")
    assert (done.status, done.out.partition(":")[0]) == (status, verdict)
    assert "No space left" in done.err
    assert verdict in Path("r.md").read_text()


@pytest.mark.parametrize(("name", "text"), [("a.json", '{"status": "draft"}'), ("a.txt", "== run: 1\nINFO: done")])
def test_a_file_that_only_resembles_a_report_outlives_a_failed_run(command, name, text):
    Path(name).write_text(text)
    assert command(f"compare model.pb absent.pb --report {name}").status == 2
    assert Path(name).read_text() == text


@pytest.mark.parametrize("suffix", ["json", "txt"])
@pytest.mark.parametrize("status", Status)
def test_a_report_of_any_status_is_known_for_one(tmp_path, suffix, status):
    path = tmp_path / f"r.{suffix}"
    write_report(Report((Entry("check", "model", status, "why"),)), path)
    remove_reports([path])
    assert not path.exists()


def test_asking_for_help_leaves_the_report(command):
    for more in ("", "--help"):
        assert command(f"compare model.pb model.pb --samples 2 --report r.json {more}").status == 0
    assert Path("r.json").exists()


def test_a_private_model_stays_private_when_it_is_replaced(command):
    os.chmod("model.pb", 0o600)
    assert command("transform --in_graph model.pb --out_graph model.pb --transforms deploy --no-verify").status == 0
    assert os.stat("model.pb").st_mode & 0o777 == 0o600
