"""Telling files apart, and refusing those that hold no graph or would lose part of one."""

import gzip
import io
import zipfile

import numpy as np
import onnx
import pytest

import graphcheck.ops  # noqa: F401
from graphcheck.errors import GraphcheckError
from graphcheck.formats import graphdef
from graphcheck.formats.loading import detect_format, load_graph, save_graph
from graphcheck.ir import GraphBuilder
from tests.formats.exports import SAVED_MODELS


def small_graph(op="Relu"):
    g = GraphBuilder()
    return g.build(y=g.op(op, g.input("x", (2,))))


def zipped(name):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(name, "{}")
    return stream.getvalue()


BINARY, TEXT = (graphdef.to_bytes(small_graph(), text=text) for text in (False, True))
ONNX = onnx.helper.make_model(onnx.helper.make_graph([], "g", [], []), producer_name="p").SerializeToString()
GRAPHS = {
    "binary": BINARY,
    "text": TEXT,
    "windows": b"\xef\xbb\xbf# saved by hand\r\n" + TEXT.replace(b"\n", b"\r\n"),
    "blank line": b"\n" + TEXT,
    "meta graph": b"\x0a\x00\x12" + bytes([len(BINARY)]) + BINARY,
    "text meta graph": b'meta_info_def { tensorflow_version: "1.4" } graph_def {' + TEXT + b"}",
}
NOT_GRAPHS = {
    "is empty": b"",
    "truncated or damaged": BINARY[:-9],
    "neither a binary nor a text GraphDef": b"Dear reader,\n",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\n",
    "Keras or HDF5": b"\x89HDF\r\n\x1a\n",
    ".keras archive": zipped("metadata.json"),
    "zip archive": zipped("model.pb"),
    "PyTorch": zipped("model/data.pkl"),
    "NumPy arrays": zipped("x.npy"),
    "gzip": gzip.compress(BINARY),
    "UTF-16": TEXT.decode().encode("utf-16"),
    "web page": b"\n<!DOCTYPE html>",
    "a checkpoint": b'model_checkpoint_path: "model.ckpt-1"\n',
    "an ONNX model": ONNX,
    "a TFLite model": b"\x1c\0\0\0TFL3",
}


@pytest.mark.parametrize("kind", GRAPHS)
def test_a_graph_loads_whatever_it_is_called(tmp_path, kind):
    (file := tmp_path / "model.bytes").write_bytes(GRAPHS[kind])
    assert detect_format(file) == "graphdef"
    assert list(load_graph(file)) == list(small_graph())


@pytest.mark.parametrize(("content", "kind"), [(ONNX, "onnx"), (b"\x1c\0\0\0TFL3", "tflite"), (BINARY, "graphdef")])
@pytest.mark.parametrize("name", ["model.pb", "model.onnx"])
def test_content_outweighs_the_name(tmp_path, name, content, kind):
    (tmp_path / name).write_bytes(content)
    assert detect_format(tmp_path / name) == kind


def test_one_node_and_a_library_are_not_taken_for_a_meta_graph(tmp_path):
    g = GraphBuilder()
    g.function("f", small_graph())
    save_graph(g.build(g.input("only", ())), tmp_path / "model.pb")
    assert list(load_graph(tmp_path / "model.pb").nodes) == ["only"]


@pytest.mark.parametrize("cause", NOT_GRAPHS)
def test_another_kind_of_file_has_its_cause_named(tmp_path, cause):
    (file := tmp_path / "model.pb").write_bytes(NOT_GRAPHS[cause])
    with pytest.raises(GraphcheckError, match=cause) as refusal:
        load_graph(file)
    assert str(refusal.value).startswith(str(file))
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize("name", ["", "variables", "variables.index", "variables.data-00000-of-00001"])
def test_any_part_of_a_checkpoint_is_called_one(name):
    with pytest.raises(GraphcheckError, match="a checkpoint, which holds weights but no graph"):
        detect_format(SAVED_MODELS / "functions/variables" / name)


def test_a_folder_of_versions_lists_them():
    with pytest.raises(GraphcheckError, match="name one of the models in it: functions, session"):
        load_graph(SAVED_MODELS)


def test_a_folder_with_one_model_suggests_it(tmp_path):
    (tmp_path / "frozen.pb").touch()
    with pytest.raises(GraphcheckError, match=r"did you mean .*frozen.pb"):
        load_graph(tmp_path)


def test_what_a_graphdef_cannot_hold_is_not_written(tmp_path):
    g = GraphBuilder()
    with pytest.raises(GraphcheckError, match="freeze_variables"):
        save_graph(g.build(g.variable("w", np.ones(2))), tmp_path / "model.pb")
    with pytest.raises(GraphcheckError, match="graphcheck convert"):
        save_graph(small_graph("lite.Relu1"), tmp_path / "model.pb")
    assert list(tmp_path.iterdir()) == []
