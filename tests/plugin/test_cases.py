import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import graphcheck
from graphcheck.engines import graph_ends
from graphcheck.verify.interface import choosing, lifelike
from tests.small_models import scaled, two_layers

SAMPLES = Path(__file__).parent / "version_1"
RECORDING = "*pytest gate.graphcheck.toml --graphcheck-update"


@pytest.fixture
def case(project):
    def write(text, name="gate"):
        (project.path / f"{name}.graphcheck.toml").write_text(f'model = "model.pb"\nsamples = 3\n{text}')

    return write


def fails_with(result, *lines):
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(list(lines))


def test_record_pass_then_change_a_weight(project, case):
    case('transforms = "deploy"')
    fails_with(project.runpytest(), "*does not exist yet" + RECORDING)
    project.runpytest("--graphcheck-update").assert_outcomes(passed=1)
    project.runpytest("--graphcheck-seed=5", "--graphcheck-engine=onnxruntime").assert_outcomes(passed=1)
    graphcheck.save(scaled(two_layers(), "w1"), "model.pb")
    fails_with(project.runpytest(), "*the first layer that changed is 'dense1'", "*the output 'y'*moved*", RECORDING)


def test_rounding_does_not_move_a_baseline(project, case):
    case("")
    project.runpytest("--graphcheck-update")
    graphcheck.save(graphcheck.transform("model.pb", "fold_constants fold_batch_norms", verify=False), "model.pb")
    project.runpytest().assert_outcomes(passed=1)


def save_classifier(weights):
    g = graphcheck.GraphBuilder()
    graphcheck.save(g.build(y=g.Softmax(g.MatMul(g.input("x", (1, 8)), g.const(weights), name="dense"))), "model.pb")


def test_one_dead_class_of_a_thousand_moves_a_small_baseline(project, case):
    weights = np.random.default_rng(0).normal(size=(8, 1000)).astype(np.float32)
    save_classifier(weights)
    case("")
    project.runpytest("--graphcheck-update")
    assert Path("gate.baseline.json").stat().st_size < 8000
    save_classifier(np.nextafter(weights, 0))
    project.runpytest().assert_outcomes(passed=1)
    weights[:, [5, 6]] = weights[:, [6, 5]]
    save_classifier(weights)
    fails_with(project.runpytest(), "*the first layer that changed is 'dense'", "*sums moved*")
    weights[:, [5, 6]] = weights[:, [6, 5]] * np.float32([0, 1])
    save_classifier(weights)
    fails_with(project.runpytest(), "*the output 'y'*moved*")


def test_an_output_too_noisy_for_its_sums_is_held_to_its_layers(project, case):
    def save(offsets):
        g = graphcheck.GraphBuilder()
        y = g.AddV2(g.Cast(g.input("x", offsets.shape), DstT="float16"), g.const(offsets, "float16"))
        graphcheck.save(g.build(y=y), "model.pb")

    offsets = np.zeros((600, 600), np.float16)
    save(offsets)
    case("")
    project.runpytest("--graphcheck-update")
    project.runpytest().assert_outcomes(passed=1)
    offsets[7, 7] = 0.1
    save(offsets)
    fails_with(project.runpytest(), "*too large and too noisy*")


def test_a_figure_that_gets_worse_fails(project, case):
    case('transforms = "deploy"')
    project.runpytest("--graphcheck-update")
    case('transforms = "fold_constants"')
    fails_with(project.runpytest(), "*'nodes' got worse: it was 7 and is 9*")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda case: case('data = "data.npz"\noutputs = ["relu"]'), "the case has changed"),
        (lambda case: np.savez("data.npz", x=np.float32([[1, 2, 3, 4], [-4, 3, -2, 1]])), "other inputs"),
        (lambda case: Path("gate.baseline.json").write_text("<<<<<<< HEAD"), "damaged"),
        (lambda case: Path("gate.baseline.json").write_text('{"version": 3}'), "of version 3"),
    ],
)
def test_a_stale_baseline_fails_with_the_command_that_makes_it(project, case, spoil, words):
    case('data = "data.npz"')
    project.runpytest("--graphcheck-update")
    spoil(case)
    fails_with(project.runpytest(), f"*{words}{RECORDING}")


@pytest.mark.parametrize(("content", "replaced"), [('{"version": 1, "accuracy": 0.9}', False), ("<<<<<<< HEAD", True)])
def test_recording_replaces_only_a_baseline(project, case, content, replaced):
    case("")
    Path("gate.baseline.json").write_text(content)
    for _ in range(2):
        assert (project.runpytest("--graphcheck-update").ret == 0) == replaced
    assert (Path("gate.baseline.json").read_text() != content) == replaced


def test_a_case_that_fails_records_no_baseline(project, case):
    case('against = "wrong.pb"')
    fails_with(project.runpytest("--graphcheck-update"), "DIFFERENT: 'dense2'*")
    assert not list(project.path.glob("*.json"))


def test_a_fixed_case_takes_its_reproducer_away(project, case):
    case('against = "wrong.pb"\nbaseline = false')
    project.runpytest()
    assert list(project.path.glob("graphcheck-failures/*/data.npz"))
    shutil.copy("model.pb", "wrong.pb")
    project.runpytest().assert_outcomes(passed=1)
    assert not (project.path / "graphcheck-failures").exists()


def test_clearing_a_failure_spares_what_the_user_put_beside_it(project, case):
    case('against = "wrong.pb"\nbaseline = false')
    project.runpytest()
    (folder,) = project.path.glob("graphcheck-failures/*")
    (folder / "notes.txt").write_text("mine")
    shutil.copy("model.pb", "wrong.pb")
    project.runpytest().assert_outcomes(passed=1)
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("reader", ["case", "fixture", "flag"])
def test_a_report_never_replaces_a_model(project, case, reader):
    content = Path(shutil.copy("model.pb", "graph.txt")).read_bytes()
    if reader == "case":
        case('against = "graph.txt"\nbaseline = false')
    if reader == "fixture":
        project.makepyfile("def test_it(graph_equivalence): graph_equivalence('model.pb', 'graph.txt')")
    assert project.runpytest("--graphcheck-report=graph.txt", *["--graphcheck=graph.txt"] * (reader == "flag")).ret
    assert Path("graph.txt").read_bytes() == content


def test_a_known_difference_must_keep_failing(project, case):
    case('against = "wrong.pb"\nknown_difference = "bug 12"')
    project.runpytest().assert_outcomes(xfailed=1)
    shutil.copy("model.pb", "wrong.pb")
    fails_with(project.runpytest(), "*known difference (bug 12) is gone*")


def test_a_pipeline_that_changes_nothing_is_not_shown_as_passed(project, case):
    case('transforms = "fold_old_batch_norms"\nbaseline = false')
    project.runpytest().assert_outcomes(skipped=1)


def test_a_case_overrides_the_projects_defaults(project, case):
    project.makepyprojecttoml("[tool.pytest.ini_options]\ngraphcheck_max_nodes = 3")
    case('transforms = "deploy"\nbaseline = false', "inherits")
    case('transforms = "deploy"\nbaseline = false\nmax_nodes = 7', "overrides")
    result = project.runpytest()
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["FAILED inherits*"])


def test_files_of_version_1_still_hold_from_any_working_directory(project, monkeypatch):
    folder = shutil.copytree(SAMPLES, project.path / "models")
    (folder / "sample.toml").rename(folder / "sample.graphcheck.toml")
    monkeypatch.chdir(project.mkdir("elsewhere"))
    project.runpytest("../models").assert_outcomes(passed=1)


def test_a_baseline_from_before_inputs_were_fitted_to_their_readers_still_holds(project, case, monkeypatch):
    def save(gain):
        g = graphcheck.GraphBuilder()
        graphcheck.save(g.build(y=g.Mul(g.Sub(g.input("x", (2, 4)), 500.0), gain)), "model.pb")

    save(0.01)
    case("")
    with monkeypatch.context() as earlier:
        earlier.setattr(choosing, "fitted", lambda reading, shape_of: reading.domain())
        project.runpytest("--graphcheck-update").assert_outcomes(passed=1)
    earlier_text = (project.path / "gate.baseline.json").read_text()
    project.runpytest().assert_outcomes(passed=1)
    save(0.011)
    fails_with(project.runpytest(), "*the output 'y'*moved*")
    save(0.01)
    project.runpytest("--graphcheck-update")
    assert (project.path / "gate.baseline.json").read_text() != earlier_text


def test_a_baseline_of_version_1_that_took_an_unused_shape_for_an_output_still_holds(project, case, monkeypatch):
    g = graphcheck.GraphBuilder()
    x = g.input("x", (2, 4))
    g.Shape(x), g.Tanh(x)
    graphcheck.save(g.build().but(inputs=(), outputs=()), "model.pb")
    case("")
    with monkeypatch.context() as earlier:
        earlier.setattr(graph_ends, "_is_named_on_purpose", lambda *_: True)
        project.runpytest("--graphcheck-update").assert_outcomes(passed=1)
    path = project.path / "gate.baseline.json"
    recorded = json.loads(path.read_text())
    assert {each["tensor"] for each in recorded["outputs"]} == {"Shape", "Tanh"}
    outputs = [{key: each[key] for key in each if key != "checksum"} for each in recorded["outputs"]]
    path.write_text(json.dumps(recorded | {"version": 1, "outputs": outputs}))
    project.runpytest().assert_outcomes(passed=1)


def test_the_error_in_a_baseline_of_version_1_is_held_to_the_samples_of_that_version(project, case, monkeypatch):
    g, kernel = graphcheck.GraphBuilder(), np.random.default_rng(0).standard_normal((5, 5, 3, 16), np.float32)
    layer = g.Conv2D(g.input("x", (1, 32, 32, 3)), kernel, strides=[1, 1, 1, 1], padding="VALID")
    graphcheck.save(g.build(y=layer), "model.pb")
    case('transforms = "quantize_weights"')
    with monkeypatch.context() as earlier:
        earlier.setattr(lifelike, "with_lifelike_inputs", lambda pairing, fits: pairing)
        project.runpytest("--graphcheck-update").assert_outcomes(passed=1)
    path = project.path / "gate.baseline.json"
    recorded = json.loads(path.read_text()) | {"version": 1}
    for output in recorded["outputs"]:
        del output["checksum"]
    path.write_text(json.dumps(recorded))
    project.runpytest().assert_outcomes(passed=1)
    error = recorded["figures"]["error"]
    path.write_text(json.dumps(recorded | {"figures": {"error": error / 2}}))
    fails_with(project.runpytest(), f"*'error' got worse*and is {error}*")
