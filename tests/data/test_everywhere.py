"""The command, the plugin, case files and calibration take the same forms of data."""

from pathlib import Path

import numpy as np
import pytest

import graphcheck
from graphcheck.cli import main
from tests.data.models import WEIGHTS, classifier, rows, sequences, tagger
from tests.plugin.conftest import project  # noqa: F401

SCRIPT = """
from tests.data.models import sequences

def once():
    with open("reads.txt", "a") as log:
        log.write("read")
    yield from ([each] for each in sequences())

dataset = once()
"""
LABELS = np.concatenate([(each[0] @ WEIGHTS).argmax(1) for each in sequences()])


@pytest.fixture(autouse=True)
def folder(project):  # noqa: F811
    graphcheck.save(tagger(), "sound.pb"), graphcheck.save(tagger(faulty=True), "faulty.pb")
    Path("samples").mkdir()
    for at, each in enumerate(sequences()):
        np.save(f"samples/{at}.npy", each)
    np.save("labels.npy", LABELS)
    Path("calibration.py").write_text(SCRIPT)
    return project


@pytest.mark.parametrize("data", ["samples", "calibration.py:dataset"])
@pytest.mark.parametrize(("after", "status"), [("sound.pb", 0), ("faulty.pb", 1)])
def test_the_command_and_the_plugin(folder, data, after, status):
    assert main(["compare", "sound.pb", after, "--data", data]) == status
    flags = [f"--graphcheck-against={after}", f"--graphcheck-data={data}", "--graphcheck-labels=labels.npy"]
    assert folder.runpytest("--graphcheck=sound.pb", *flags, "--junitxml=junit.xml").ret == status
    assert 'name="graphcheck.accuracy_before" value="1.0"' in Path("junit.xml").read_text()


def test_a_sweep_reads_a_generator_once_for_all_its_checks(folder):
    flags = ["--graphcheck-data=calibration.py:dataset", "--graphcheck-labels=labels.npy", "--graphcheck-report=r.txt"]
    done = folder.runpytest("--graphcheck=sound.pb", *flags, "-k", "model or remove_nodes or obfuscate or deploy")
    assert done.ret == 0
    assert Path("r.txt").read_text().count("given data (5)") == done.parseoutcomes()["passed"] > 2
    assert Path("reads.txt").read_text() == "read"


@pytest.mark.parametrize(("after", "status"), [("sound.pb", 0), ("faulty.pb", 1)])
def test_the_fixture(folder, after, status):
    folder.makepyfile(
        f"""
        from tests.data.models import sequences

        def test_it(graph_equivalence):
            result = graph_equivalence("sound.pb", {after!r}, data=iter(sequences()), labels={LABELS.tolist()})
            assert result.label_accuracy[0].after == 1
        """
    )
    assert folder.runpytest().ret == status


@pytest.mark.parametrize("data", ["samples", "calibration.py:dataset"])
def test_a_case_and_its_baseline(folder, data):
    Path("cases").mkdir()
    Path("cases/it.graphcheck.toml").write_text(f'model = "../sound.pb"\ndata = "../{data}"\nlabels = "../labels.npy"')
    assert folder.runpytest("cases", "--graphcheck-update").ret == 0
    held = folder.runpytest("cases")
    assert (held.ret, "100.00%" in held.stdout.str()) == (0, True)
    graph = tagger()
    graphcheck.save(graph.with_node(graph["Tanh" if "Tanh" in graph.nodes else "y"].but(op="Sigmoid")), "sound.pb")
    folder.runpytest("cases").stdout.fnmatch_lines(["*the outputs moved from the baseline*"])


def test_run_writes_outputs_of_different_sizes_one_by_one():
    assert main(["run", "sound.pb", "--data", "samples", "--out", "out.npz"]) == 0
    with np.load("out.npz") as out:
        assert [out[f"y/{at}"].shape[1] for at in range(5)] == [3, 7, 5, 11, 2]


@pytest.mark.parametrize("out", ["samples/3.npy", "labels.npy"])
def test_no_output_replaces_a_file_of_the_data(capsys, out):
    line = f"transform --in_graph sound.pb --out_graph {out} --transforms deploy --data samples --labels labels.npy"
    assert main(line.split()) == 2
    assert "it is an input" in capsys.readouterr().err


@pytest.mark.parametrize("verify", [False, True])
def test_calibration_covers_every_sample_of_a_generator(verify):
    batches = [rows(count, 4, seed=count) * scale for count, scale in ((30, 0.2), (20, 0.3), (40, 1))]

    def error(data):
        graph = graphcheck.transform(classifier(), "obfuscate_names calibrated", data=iter(data), verify=verify)
        return np.abs(graphcheck.run(graph, batches[2])["y"] - graphcheck.run(classifier(), batches[2])["y"]).max()

    assert error(batches) < 0.05 < error(batches[:2])


@pytest.mark.parametrize("out", ["out.onnx", "out.tflite"])
def test_convert(out, capsys):
    pytest.importorskip("ai_edge_litert")
    graphcheck.save(classifier(), "dense.pb")
    Path("batches").mkdir()
    for count in (20, 31):
        np.save(f"batches/{count}.npy", rows(count, 4, seed=count))
    assert main(["convert", "dense.pb", out, "--data=batches", *["--quantize"] * out.endswith("tflite")]) == 0
    assert "given data (2)" in capsys.readouterr().out
