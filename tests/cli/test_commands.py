import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import graphcheck
from graphcheck.passes.registry import PASSES
from tests.small_models import scaled, two_layers

TRANSFORM = "transform --in_graph model.pb --out_graph out.pb"


@pytest.mark.parametrize(
    ("arguments", "status", "verdict"),
    [
        ("model.pb model.pb", 0, "EQUIVALENT"),
        ("model.pb wrong.pb", 1, "DIFFERENT"),
        ("constant.pb constant.pb", 3, "INCONCLUSIVE"),
        ("model.pb wrong.pb --rtol 0.01 --atol 0.1 --data data.npz", 0, "EQUIVALENT"),
        ("model.pb --transforms deploy", 0, "EQUIVALENT"),
        ("model.pb --transforms deploy --fidelity exact", 1, "DIFFERENT"),
        ("model.pb --transforms deploy --max-nodes 3", 1, "DIFFERENT"),
        ("model.pb --transforms deploy --max-error 0", 1, "DIFFERENT"),
    ],
)
def test_compare_gives_the_verdict_first_and_as_its_status(command, arguments, status, verdict):
    done = command(f"compare {arguments} --samples 4")
    assert (done.status, done.out.partition(":")[0]) == (status, verdict)


def test_a_difference_names_the_layer_and_a_command_that_repeats_it(command):
    done = command("compare model.pb wrong.pb --seed 7 --range x=-1,1 --shape x=2,4")
    assert "'dense2'" in done.out
    assert "a constant factor of 1.001" in done.out
    assert command(done.out.rpartition("Repeat with:  graphcheck")[2]).out == done.out


def test_the_reproducer_holds_one_layer_and_still_fails(command):
    command("compare model.pb wrong.pb --reproducer deep/down")
    assert graphcheck.load("deep/down/after.pb").compute_ops() == ["MatMul"]
    assert command("compare deep/down/before.pb deep/down/after.pb --data deep/down/data.npz").status == 1


def test_compare_writes_a_report(command):
    command("compare model.pb wrong.pb --report r.JSON")
    (entry,) = json.loads(Path("r.JSON").read_text())["entries"]
    assert entry["result"]["divergence"]["before"]["name"] == "dense2"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("compare model.pb absent.pb", "absent.pb"),
        ("compare model.pb data.npz", "data.npz"),
        ("compare model.pb", "either a second model or --transforms"),
        ("compare model.pb wrong.pb --outputs dense22", "did you mean 'dense2'"),
        ("compare model.pb wrong.pb --output y", "did you mean '--outputs'"),
        ("compare model.pb wrong.pb --shape 2,4", "x=1,224,224,3"),
        ("compare model.pb wrong.pb --range x=1,0", "--range must be"),
        ("compare model.pb wrong.pb --samples 0", "at least 1"),
        ("compare model.pb wrong.pb --rtol nan", "--rtol must be"),
        ("compare model.pb wrong.pb --min-top1 99", "from 0 to 1"),
        ("compare model.pb wrong.pb --report r.doc", ".json"),
        ("run model.pb --outputs yy", "no output 'yy'"),
        ("run model.pb --out absent/out.npz", "there is no folder"),
        ("run model.pb --out .", "not a regular file"),
        (f"{TRANSFORM} --transforms fold_constant", "did you mean 'fold_constants'"),
        (f"{TRANSFORM} --transforms ''", "at least one pass"),
        (f"{TRANSFORM} --transforms deploy --outputs yy --no-verify", "no output 'yy'"),
        (f"{TRANSFORM} --transforms deploy --min-top1 1 --no-verify", "needs verification"),
        (f"{TRANSFORM} --transforms deploy --output_as_text=maybe", "true or false"),
        ("convert model.pb out.h5", ".tflite or .onnx"),
        ("convert model.pb out.onnx --quantize", "only for .tflite"),
        ("convert model.pb out.tflite --input_shapes 2,4", "--input_arrays"),
        ("convert model.pb out.tflite --default_ranges_min 0", "go together"),
        ("passes fold_constant", "did you mean"),
        ("summarise model.pb", "summarize"),
    ],
)
def test_unusable_input_is_one_line_and_status_2(command, line, words):
    done = command(line)
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)
    assert words in done.err
    assert not list(Path().glob("out.*"))


@pytest.mark.parametrize(
    ("error", "words"),
    [(KeyboardInterrupt, "interrupted"), (MemoryError, "out of memory"), (ZeroDivisionError, "internal error")],
)
def test_a_crash_is_never_taken_for_a_verdict(command, monkeypatch, error, words):
    def crash(*arguments, **keywords):
        raise error

    monkeypatch.setattr("graphcheck.verify.comparison.compare_models", crash)
    done = command("compare model.pb wrong.pb")
    assert (done.status, done.err.count("\n")) == (2, 1)
    assert words in done.err


@pytest.mark.parametrize("name", ["", "compare", "transform", "convert", "run", "summarize", "passes"])
def test_every_help_has_an_example(command, name):
    done = command(f"{name} --help")
    assert done.status == 0
    assert f"examples:\n  graphcheck {name}" in done.out


def test_an_old_transform_graph_command_line_works(command, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    done = command(
        "transform --in_graph=~/model.pb --out_graph=~/out.pb --inputs=x:0 --outputs=y --output_as_text=true "
        "--transforms='\n  remove_nodes(op=Identity)\n  fold_batch_norms'"
    )
    assert done.status == 0
    assert Path("out.pb").read_text().startswith("node {")
    assert sorted(graphcheck.load("out.pb").compute_ops()) == ["MatMul", "MatMul", "Relu", "Tanh"]


def test_an_edit_that_changes_the_model_leaves_the_output_as_it_was(command):
    Path("out.pb").write_text("old")
    line = f"{TRANSFORM} --transforms 'fold_constants remove_nodes(op=Relu)'"
    done = command(line)
    assert (done.status, Path("out.pb").read_text()) == (1, "old")
    assert "remove_nodes is an edit" in done.out
    assert "--no-verify" in done.out
    assert command(f"{line} --no-verify").status == 0
    assert "Relu" not in graphcheck.load("out.pb").compute_ops()


def test_an_inconclusive_transform_writes_nothing(command):
    done = command("transform --in_graph constant.pb --out_graph out.pb --transforms 'remove_nodes(op=Identity)'")
    assert (done.status, Path("out.pb").exists()) == (3, False)


def test_a_graph_with_an_op_that_cannot_run_is_transformed_only_unchecked(command):
    g = graphcheck.GraphBuilder()
    graphcheck.save(g.build(y=g.MatrixSquareRoot(g.Identity(g.input("x", (2, 2))))), "model.pb")
    done = command(f"{TRANSFORM} --transforms deploy")
    assert done.status == 2
    assert "MatrixSquareRoot" in done.err
    assert "--no-verify" in done.err
    assert command(f"{TRANSFORM} --transforms deploy --no-verify").out.startswith("UNVERIFIED")


def test_checks_follow_a_renamed_input(command):
    spec = "rename_node(old_node_name=x, new_node_name=image) remove_nodes(op=Identity)"
    assert command(f"{TRANSFORM} --inputs x --outputs y --transforms '{spec}' --no-verify").status == 0
    assert graphcheck.load("out.pb")["dense1"].inputs[0] == "image"


def test_lite_ops_are_lowered_before_a_graphdef_is_written(command):
    g = graphcheck.GraphBuilder()
    x = g.input("x", (2, 4))
    graphcheck.save(g.build(y=g.Mul(x, g.Rsqrt(g.Sum(g.Square(x), [1], keep_dims=True)))), "model.pb")
    done = command(f"{TRANSFORM} --transforms identify_l2_normalization --samples 4")
    assert "lower_lite_ops ran last" in done.out
    assert not any(op.startswith("lite.") for op in graphcheck.load("out.pb").compute_ops())


def test_transform_freezes_a_saved_model(command):
    folder = Path(__file__).parents[1] / "formats/saved_models/session"
    done = command(f"transform --in_graph {folder} --out_graph out.pb --transforms strip_unused_nodes --no-verify")
    assert "freeze_variables" in done.out
    assert not {"VariableV2", "VarHandleOp"} & set(graphcheck.load("out.pb").compute_ops())


def test_run_keeps_the_names_as_spelt_and_stacks_samples(command):
    assert command("run model.pb --data data.npz --outputs y:0,relu --out out.npz").status == 0
    with np.load("out.npz") as out:
        assert {name: out[name].shape for name in out} == {"y:0": (3, 2, 4), "relu": (3, 2, 4)}
        np.testing.assert_allclose(out["y:0"], np.tanh(out["relu"] @ two_layers()["w2"].literal.array), atol=1e-6)


def test_run_writes_the_log_of_print_nodes(command):
    command(f"{TRANSFORM} --transforms 'insert_logging(op=Relu, message=seen)' --no-verify")
    assert command("run out.pb --data data.npz").err.count("seen[") == 3


@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
def test_convert_writes_an_equivalent_file(command, suffix):
    graphcheck.save(two_layers((None, 4)), "model.pb")
    done = command(f"convert model.pb out.{suffix} --input_arrays=x --output_arrays=relu --input_shapes=5,4")
    assert done.status == 0
    assert "relu  float32[5,4]" in command(f"summarize out.{suffix}").out


@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
def test_convert_writes_nothing_over_budget(command, suffix):
    assert command(f"convert model.pb out.{suffix} --max-bytes 10").status == 1
    assert not list(Path().glob("out.*"))


def test_summarize_lists_the_interface_and_the_ops(command):
    lines = [
        " ".join(line.split()) for line in command("summarize --in_graph=model.pb --print_structure").out.split("\n")
    ]
    assert {"x float32[2,4]", "y Tanh float32[2,4]", "Constant elements 36", "2 MatMul", "dense2 MatMul relu, w2"} <= {
        *lines
    }


def test_passes_lists_every_pass(command):
    listed = json.loads(command("passes --json").out)
    assert [each["name"] for each in listed] == sorted(PASSES)
    assert all({"aliases", "fidelity", "summary"} <= each.keys() for each in listed)
    assert "max_constant_size_in_bytes=10485760" in command("passes fold_constants").out
    assert "\n  deploy " in command("passes").out


@pytest.mark.parametrize("line", ["compare a.pb b.pb --reproducer out", "summarize a.pb --print_structure", "run a.pb"])
def test_names_cannot_act_on_the_terminal_or_the_file_system(command, tmp_path, line):
    g = graphcheck.GraphBuilder()
    graph = g.build(g.Mul(g.input("x", (4,)), g.const([1.0, 2, 3, 4], name="w2"), name="../\x1b[2J'[red]\nname"))
    graphcheck.save(graph, "a.pb")
    graphcheck.save(scaled(graph), "b.pb")
    before = set(tmp_path.parent.iterdir())
    done = command(line)
    assert "\x1b" not in done.out
    assert r"\x1b[2J'[red]\nname" in done.out
    assert set(tmp_path.parent.iterdir()) == before


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("compare model.pb model.pb", 0),
        ("compare model.pb wrong.pb", 1),
        ("compare model.pb missing.pb", 2),
        ("fuzz fold_constants --examples 2", 0),
    ],
)
def test_the_status_is_the_verdict_even_if_the_reader_has_gone(command, monkeypatch, line, status):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w", encoding="utf-8") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        patch.setattr(sys, "stderr", pipe)
        assert command(line).status == status
