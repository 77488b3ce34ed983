"""Any model that a user can name or hand over, as a `Model`. A runtime is imported only once it is needed."""

import importlib.util
import io
import os
from functools import partial

from google.protobuf.message import Message

from graphcheck import files
from graphcheck.engines.graph_model import GraphModel
from graphcheck.engines.model import Model
from graphcheck.errors import GraphcheckError, UnsupportedError, suggestion
from graphcheck.formats import file_kinds, graphdef
from graphcheck.formats.loading import detect_format, load_graph
from graphcheck.ir import Graph

ENGINES = ("reference", "onnxruntime")


def open_model(source: object, *, engine: str | None = None, signature: str | None = None) -> Model:
    """`source` is a path, a Graph, a Model, a GraphDef or ONNX message, or the bytes of a model's file.

    `engine` chooses how a graph is run. ONNX and TFLite models always run on their own runtimes.
    """
    if engine is not None and engine not in ENGINES:
        raise GraphcheckError(
            f"there is no engine {engine!r}, only {' and '.join(ENGINES)}{suggestion(engine, ENGINES)}"
        )
    opened = _read(source, signature)
    model = opened if isinstance(opened, Model) else _on_engine(opened, engine)
    # A graph in memory may have been rewritten since it was read, and is only what it now declares.
    if signature is None and not isinstance(source, Graph | Model):
        model.signatures = {
            name: partial(open_model, source, engine=engine, signature=name) for name in model.signature_names
        }
    return model


def open_tflite(content: bytes, label: str) -> Model:
    """A file that is not written yet, with all its signatures."""
    model = _tflite(content, label, None)
    model.signatures = {name: partial(_tflite, content, label, name) for name in model.signature_names}
    return model


def _on_engine(graph: Graph, engine: str | None) -> Model:
    if engine == "onnxruntime":
        _start_early("onnxruntime")
        from graphcheck.engines.lowered_model import LoweredModel

        return LoweredModel(graph)
    return GraphModel(graph)


def _read(source: object, signature: str | None) -> Graph | Model:
    if isinstance(source, Graph | Model):
        return source
    if isinstance(source, str | os.PathLike):
        return _from_path(source, signature)
    if isinstance(source, bytes | bytearray | memoryview):
        return _from_bytes(bytes(source), signature)
    if isinstance(source, Message) and source.DESCRIPTOR.name == "GraphDef":
        return graphdef.from_bytes(source.SerializeToString())
    if isinstance(source, Message) and source.DESCRIPTOR.name == "ModelProto":
        return _onnx(source.SerializeToString())
    raise GraphcheckError(
        f"an object of the type {type(source).__name__} is not a model; "
        "give a path, a Graph, a GraphDef, an ONNX ModelProto or bytes"
    )


def _from_path(path: files.PathLike, signature: str | None) -> Graph | Model:
    kind = detect_format(path)
    if kind == "onnx":
        return _onnx(path)
    if kind == "tflite":
        return _tflite(files.read_bytes(path), str(path), signature)
    return load_graph(path, signature=signature)


def _from_bytes(data: bytes, signature: str | None) -> Graph | Model:
    kind = file_kinds.identify(io.BytesIO(data), "the model")
    if kind == "onnx":
        return _onnx(data)
    return _tflite(data, "the TFLite model", signature) if kind == "tflite" else graphdef.from_bytes(data)


def _start_early(runtime: str) -> None:
    """The worker imports the runtime while this process imports the reader and parses the model."""
    from graphcheck.engines import worker

    worker.current(preload=runtime)


def _onnx(source: bytes | files.PathLike) -> Model:
    _start_early("onnxruntime")
    from graphcheck.engines.onnx_model import OnnxModel
    from graphcheck.formats import onnx_files

    return OnnxModel(
        onnx_files.from_bytes(source, "the ONNX model") if isinstance(source, bytes) else onnx_files.read(source)
    )


def _tflite(data: bytes, label: str, signature: str | None) -> Model:
    if importlib.util.find_spec("ai_edge_litert") is None:
        raise UnsupportedError(f"{label}: a TFLite model needs LiteRT; run: pip install ai-edge-litert")
    _start_early("ai_edge_litert.interpreter")
    from graphcheck.engines.tflite_model import TfliteModel
    from graphcheck.formats.tflite_reader import TfliteFile

    return TfliteModel(TfliteFile(data, label, signature))
