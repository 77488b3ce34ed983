import numpy as np
import onnx
import pytest

from graphcheck.engines.loading import open_model
from graphcheck.formats.loading import save_graph
from graphcheck.formats.onnx_lowering.builder import RULES
from graphcheck.ir import GraphBuilder
from graphcheck.verify.options import Options
from graphcheck.verify.result import Verdict
from graphcheck.workflows.convert_onnx import convert_to_onnx


@pytest.fixture
def source(tmp_path):
    g = GraphBuilder()
    filters = np.random.default_rng(0).standard_normal((3, 3, 2, 4)).astype(np.float32)
    features = g.Conv2D(g.input("x", (None, 6, 6, 2)), filters, strides=[1, 2, 2, 1], padding="SAME")
    save_graph(g.build(y=g.Relu(features)), tmp_path / "model.pb")
    return tmp_path / "model.pb"


@pytest.mark.parametrize(("shapes", "batch"), [({}, None), ({"x:0": (5, 6, 6, 2)}, 5)])
def test_a_free_size_stays_free_unless_it_is_stated(source, shapes, batch):
    out = source.with_suffix(".onnx")
    assert convert_to_onnx(source, out, Options(shapes=shapes)).equivalent
    onnx.checker.check_model(out, full_check=True)
    assert open_model(out).static("y").shape == (batch, 3, 3, 4)


def test_a_wrong_lowering_is_not_written(source, monkeypatch):
    monkeypatch.setitem(RULES, "Relu", RULES["Elu"])
    out = source.with_suffix(".onnx")
    assert convert_to_onnx(source, out, Options()).verdict is Verdict.DIFFERENT
    assert not out.exists()
