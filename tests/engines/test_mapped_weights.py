"""The weights of a large ONNX model stay in its files."""

import pickle

import numpy as np
import onnx
import pytest

import graphcheck
from graphcheck import mapping
from graphcheck.engines.loading import open_model
from graphcheck.errors import GraphcheckError, LimitError
from tests.verify.nets import normal
from tests.verify.written import stored, written

ENDS = "(float[2,300] x) => (float[2,300] y)"
WEIGHTS, X = normal(300, 300, scale=0.05), normal(2, 300)
BRANCH = """y = If(yes) <then_branch = a () => (float[2,300] u) { u = MatMul(x, w) },
    else_branch = b () => (float[2,300] v) { v = Neg(x) }>"""


@pytest.fixture(autouse=True)
def every_file_is_large(monkeypatch):
    monkeypatch.setattr(mapping, "SMALLEST_FILE", 0)


def saved(path, model=None, *, gain=1, external=False):
    model = model or written(ENDS, "y = MatMul(x, w)", w=WEIGHTS * np.float32(gain))
    onnx.save(model, path, save_as_external_data=external, location=f"{path.name}.data")
    return path


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("level", ["none", "all"])
@pytest.mark.parametrize("nodes", ["y = MatMul(x, w)", BRANCH], ids=["plain", "in a branch"])
def test_they_are_views_of_the_file_that_the_runtime_is_given(tmp_path, nodes, level, external):
    path = saved(tmp_path / "a.onnx", written(ENDS, nodes, w=WEIGHTS, yes=True), external=external)
    model = open_model(path).optimized(level)
    assert model.file.model.ByteSize() < 1000
    assert len(pickle.dumps(mapping.by_reference(model.static("w").value))) < 1000
    assert np.array_equal(model.static("w").value, WEIGHTS)
    np.testing.assert_allclose(model.run({"x": X}, ["y"])["y"], X @ WEIGHTS, atol=1e-5)


@pytest.mark.parametrize(("gain", "verdict"), [(1, "equivalent"), (1.05, "different")])
def test_a_quantized_model_is_judged_from_spilled_weights(tmp_path, gain, verdict):
    after = written(ENDS, "w = DequantizeLinear(codes, scale)  y = MatMul(x, w)", **stored(WEIGHTS * gain))
    result = graphcheck.compare(saved(tmp_path / "a.onnx"), saved(tmp_path / "b.onnx", after), samples=4)
    assert result.verdict == verdict


def test_a_reproducer_holds_its_own_weights(tmp_path):
    paths = saved(tmp_path / "a.onnx"), saved(tmp_path / "b.onnx", gain=1.01, external=True)
    assert graphcheck.compare(*paths, reproducer=tmp_path / "out").verdict == "different"
    sizes = [onnx.load(each).graph.initializer[0].raw_data for each in (tmp_path / "out").rglob("*.onnx")]
    assert list(map(len, sizes)) == [WEIGHTS.nbytes] * 2


def test_a_rewrite_may_overwrite_the_file_that_it_is_given(tmp_path):
    assert graphcheck.compare(saved(tmp_path / "a.onnx"), lambda path: saved(path, gain=2)).verdict == "different"


def test_a_file_that_changes_otherwise_is_refused(tmp_path):
    model = open_model(saved(tmp_path / "a.onnx"))
    saved(tmp_path / "b.onnx", gain=2).replace(tmp_path / "a.onnx")
    with pytest.raises(GraphcheckError, match=r"a\.onnx: the file changed while it was being checked"):
        model.run({"x": X}, ["y"])


def test_external_data_has_a_limit_of_its_own(tmp_path, monkeypatch):
    path = saved(tmp_path / "a.onnx", external=True)
    monkeypatch.setenv("GRAPHCHECK_MAX_FILE_BYTES", "1000")
    assert graphcheck.compare(path, path).equivalent
    monkeypatch.setenv("GRAPHCHECK_MAX_EXTERNAL_BYTES", "1000")
    with pytest.raises(LimitError, match="GRAPHCHECK_MAX_EXTERNAL_BYTES"):
        open_model(path)


def test_spilled_arrays_keep_their_values_and_order():
    arrays = {"small": X, "turned": WEIGHTS.T, "odd": WEIGHTS.astype(np.float16).ravel()[1:], "last": WEIGHTS}
    spilled = mapping.spilled(arrays.items())
    assert list(spilled) == list(arrays)
    assert all(np.array_equal(spilled[name], arrays[name]) and spilled[name].flags.aligned for name in arrays)
