"""Large data is held a sample at a time."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import graphcheck
from graphcheck import Verdict
from graphcheck.verify.samples import cutting, stored
from graphcheck.workflows import array_files
from graphcheck.workflows.case_files import read_case, write_case
from graphcheck.workflows.cases import run_case
from tests.data.models import WEIGHTS, classifier, onnx_model, rows

pytestmark = pytest.mark.slow

WIDTH = 2**14


@pytest.fixture(autouse=True)
def _small_is_large(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cutting, "LARGE_BYTES", 2**18)
    monkeypatch.setattr(cutting, "_PART_BYTES", 2**17)
    monkeypatch.setattr(stored, "_SPOOLED_IN_MEMORY", 2**16)
    monkeypatch.setattr(array_files, "_BLOCK_BYTES", 2**16)


def as_generator(count):
    return (rows(1, WIDTH, seed=at) for at in range(count))


def as_npy(count):
    np.save("data.npy", rows(count, WIDTH))
    return "data.npy"


def as_npz(count):
    np.savez("data.npz", x=rows(count, 1, WIDTH), y=rows(count, 1, 6))
    return "data.npz"


def as_folder(count):
    for at, each in enumerate(as_generator(count)):
        np.save(f"{at}.npy", each)
    return "."


@pytest.mark.parametrize("form", [as_generator, as_npy, as_npz, as_folder])
def test_memory_does_not_follow_the_size_of_the_data(form):
    def peak(count):
        model, data = classifier((None, WIDTH), rows(WIDTH, 6) / 100), form(count)
        tracemalloc.start()
        try:
            assert graphcheck.compare(model, "deploy", data=data, labels=[0] * count).equivalent
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(8)
    few, many = peak(16), peak(144)
    assert many - few < 128 * WIDTH * 4 / 8


def test_a_parted_batch_gives_the_outputs_and_the_accuracy_of_the_whole():
    x = rows(20_001, 4)
    labels = (x @ WEIGHTS).argmax(1)
    np.testing.assert_array_equal(graphcheck.run(classifier(), x)["y"].argmax(1), labels)
    result = graphcheck.compare(classifier(), classifier(), data=x, labels=labels)
    assert "the data's large batch was run 8,192 rows at a time; --shape sets another number" in result.notes
    assert (result.coverage.samples[0], result.label_accuracy[0].after) == ("given data (3)", 1)


@pytest.mark.parametrize("faulty", [False, True])
def test_the_last_row_of_a_parted_batch_is_compared(faulty):
    x = np.clip(rows(20_001, 4), -1, 1)
    x[-1] = 3
    graph = "(float[N,4] x) => (float[N,4] y) {y = Min(x, most)}"
    before, after = (onnx_model(graph, most=np.array(most, np.float32)) for most in (9, 2 if faulty else 9))
    result = graphcheck.compare(before, after, data=x)
    assert (result.divergence and result.divergence.sample) == ("sample 2 (given data)" if faulty else None)


def test_a_first_axis_that_is_time_is_not_parted():
    x = np.ones((20_001, 4), np.float32) + (rows(20_001, 4) > 0)
    graph = (
        "(float[T,4] x) => (float[T,4] y) {axis = Constant<value_int=0>() sums = CumSum(x, axis) y = Min(sums, most)}"
    )
    before, after = (onnx_model(graph, most=np.array(most, np.float32)) for most in (1e9, 25_000))
    np.testing.assert_array_equal(graphcheck.run(before, x)["y"], x.cumsum(0))
    assert graphcheck.compare(before, after, data=x).verdict is Verdict.DIFFERENT


@pytest.mark.parametrize("factor", [1, 1.5])
def test_a_baseline_that_was_recorded_on_the_whole_batch_still_guards(monkeypatch, factor):
    graphcheck.save(classifier(), "model.pb")
    np.save("data.npy", rows(20_001, 4))
    case = read_case(write_case(Path("large.graphcheck.toml").resolve(), "model.pb", data="data.npy"))
    with monkeypatch.context() as earlier:
        earlier.setattr(cutting, "LARGE_BYTES", 2**40)
        run_case(case, {}, update=True)
    graphcheck.save(classifier(weights=WEIGHTS * np.float32(factor)), "model.pb")
    assert run_case(case, {}).status == ("equivalent" if factor == 1 else "different")


def test_a_series_that_looks_far_back_is_not_parted():
    graph = "(float[T,4] x) => (float[T,4] y) {p = Pad(x, pads) earlier = Slice(p, start, end) y = Add(x, earlier)}"
    model = onnx_model(graph, pads=np.array([100, 0, 0, 0]), start=np.array([0]), end=np.array([-100]))
    x = rows(20_001, 4)
    np.testing.assert_array_equal(graphcheck.run(model, x)["y"][100:], x[100:] + x[:-100])


def test_the_first_line_says_that_a_batch_was_parted():
    def model(nodes):
        return onnx_model(f"(float[N,4] x) => (float[N,4] y) {{{nodes}}}")

    before, after = model("y = Abs(x)"), model("n = Neg(x) a = Relu(x) b = Relu(n) y = Add(a, b)")
    assert graphcheck.compare(before, after, data=rows(20_001, 4)).reason.endswith("in batches of 8,192 rows")
