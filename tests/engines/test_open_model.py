import sys

import pytest

from graphcheck.engines.loading import open_model
from graphcheck.errors import GraphcheckError, UnsupportedError
from graphcheck.formats import graphdef
from graphcheck.formats.onnx_lowering import lower
from graphcheck.ir import GraphBuilder


def relu():
    g = GraphBuilder()
    return g.build(y=g.Relu(g.input("x", (2,))))


@pytest.mark.parametrize(
    ("message", "kind"), [(graphdef.to_message(relu()), "graphdef"), (lower(relu(), ["x"], ["y"]), "onnx")]
)
def test_a_message_its_bytes_and_its_file_open_alike_whatever_the_name(tmp_path, message, kind):
    data, path = message.SerializeToString(), tmp_path / "model.tflite"
    path.write_bytes(data)
    assert [open_model(source).format for source in (message, data, path, str(path))] == [kind] * 4
    assert message.SerializeToString() == data


def test_tensorflows_own_graphdef(tf):
    assert open_model(tf.compat.v1.GraphDef.FromString(graphdef.to_bytes(relu()))).find("y:0") == "y"


def test_an_unknown_engine_gets_a_suggestion():
    with pytest.raises(GraphcheckError, match="did you mean 'onnxruntime'"):
        open_model(relu(), engine="onnx-runtime")


def test_something_else_is_no_model():
    with pytest.raises(GraphcheckError, match="int is not a model"):
        open_model(3)


def test_tflite_without_litert_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    with pytest.raises(UnsupportedError, match="pip install ai-edge-litert"):
        open_model(b"\x1c\0\0\0TFL3" + bytes(32))
