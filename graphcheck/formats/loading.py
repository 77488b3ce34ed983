"""Graphs from and to paths, whatever the file is called."""

import io
import os

from graphcheck import files
from graphcheck.errors import GraphcheckError, UnsupportedError
from graphcheck.formats import file_kinds, graphdef
from graphcheck.formats.file_kinds import Format
from graphcheck.ir import Graph

_OTHER_FORMATS = {"onnx": "an ONNX", "tflite": "a TFLite"}


def detect_format(path: files.PathLike) -> Format:
    """By content, reading only a little. Raises with the cause if the path plainly holds no model."""
    file = _model_file(path)
    if not files.expand(file).is_file():
        # A pipe can be read only once.
        return "graphdef"
    with files.reading(file) as stream:
        return file_kinds.identify(stream, str(file))


def load_graph(path: files.PathLike, *, signature: str | None = None) -> Graph:
    """A GraphDef, a MetaGraph, or a SavedModel by its folder or its saved_model.pb. Each may be binary or text."""
    file, label = _model_file(path), str(path)
    with files.reading(file) as stream:
        kind = file_kinds.identify(stream, str(file))
        if kind in _OTHER_FORMATS:
            raise UnsupportedError(
                f"{label} is {_OTHER_FORMATS[kind]} model, but this needs a TensorFlow graph; it can only be compared"
            )
        if kind == "saved_model" or file_kinds.may_be_meta_graph(stream):
            from graphcheck.formats import saved_model

            if kind == "saved_model":
                return saved_model.read_saved_model(_whole(stream), files.expand(file).parent, label, signature)
            if (graph := saved_model.read_meta_graph(_whole(stream), files.expand(file), label, signature)) is not None:
                return graph
        return graphdef.from_stream(stream, label)


def _whole(stream: io.BufferedIOBase) -> bytes:
    stream.seek(0)
    return stream.read()


def _model_file(path: files.PathLike) -> files.PathLike:
    """As the user spelt it, unless it is inside the folder that they named."""
    file = files.expand(path)
    if os.path.isdir(file):
        return file_kinds.saved_model_file(file, str(path))
    if not os.path.exists(file):
        raise GraphcheckError(f"{path}: cannot be read: No such file or directory{file_kinds.missing_file_hint(file)}")
    return path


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
    buffers = graphdef.to_buffers(graph, text=text)
    with files.replacing(path) as scratch, scratch.open("wb") as stream:
        stream.writelines(buffers)
