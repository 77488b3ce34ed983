"""Graphs from and to paths, whatever the file is called."""

import io
import os
from pathlib import Path

from graphcheck import files
from graphcheck.errors import GraphcheckError, UnsupportedError
from graphcheck.formats import file_kinds, graphdef, saved_model
from graphcheck.formats.file_kinds import Format
from graphcheck.ir import Graph

_META_GRAPH_FIELDS = (b"meta_info_def", b"graph_def")
_OTHER_FORMATS = {"onnx": "an ONNX", "tflite": "a TFLite"}


def detect_format(path: files.PathLike) -> Format:
    """By content, reading only a little. Raises with the cause if the path plainly holds no model."""
    file = _model_file(path)
    if not file.is_file():
        # A pipe can be read only once.
        return "graphdef"
    try:
        with file.open("rb") as stream:
            return _identify(stream, file, path)
    except OSError as error:
        raise GraphcheckError(f"{path}: cannot be read: {error.strerror}") from None


def load_graph(path: files.PathLike, *, signature: str | None = None) -> Graph:
    """A GraphDef, a MetaGraph, or a SavedModel by its folder or its saved_model.pb. Each may be binary or text."""
    file, label = _model_file(path), str(path)
    data = files.read_bytes(path if file == files.expand(path) else file)
    kind = _identify(io.BytesIO(data), file, path)
    if kind in _OTHER_FORMATS:
        raise UnsupportedError(
            f"{label} is {_OTHER_FORMATS[kind]} model, but this needs a TensorFlow graph; it can only be compared"
        )
    if kind == "saved_model":
        return saved_model.read_saved_model(data, file.parent, label, signature)
    if file_kinds.first_text_field(data) in _META_GRAPH_FIELDS or file_kinds.may_be_meta_graph(io.BytesIO(data)):
        graph = saved_model.read_meta_graph(data, file, label, signature)
        if graph is not None:
            return graph
    message = graphdef.parse(data, label)
    del data  # Or the weights would be held three times: here, in the message and in the graph.
    return graphdef.from_message(message, label)


def _model_file(path: files.PathLike) -> Path:
    file = files.expand(path)
    if os.path.isdir(file):
        return file_kinds.saved_model_file(file, str(path))
    if not os.path.exists(file):
        raise GraphcheckError(f"{path}: cannot be read: No such file or directory{file_kinds.missing_file_hint(file)}")
    return file


def _identify(stream: io.BufferedReader | io.BytesIO, file: Path, path: files.PathLike) -> Format:
    return file_kinds.identify(stream, str(path if file == files.expand(path) else file))


def save_graph(graph: Graph, path: files.PathLike, *, text: bool = False) -> None:
    """Refuses what a GraphDef would silently lose, or TensorFlow would not load."""
    bodies = (graph, *(function.body for function in graph.functions.values()))
    if lite := next((node for body in bodies for node in body if node.op.startswith("lite.")), None):
        raise GraphcheckError(
            f"{path}: not written, because node {lite.name!r} has the op {lite.op}, which TensorFlow lacks; "
            "leave out the passes that make lite ops, or write a .tflite file with `graphcheck convert`"
        )
    if graph.variables:
        raise GraphcheckError(
            f"{path}: not written, because a GraphDef cannot hold the value of the variable "
            f"{next(iter(graph.variables))!r}; freeze_variables makes it a constant, unless the model writes to it"
        )
    files.write_file(path, graphdef.to_bytes(graph, text=text))
