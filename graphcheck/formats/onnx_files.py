"""Reading an ONNX model's file with its external data. Large weights stay in their files, and are mapped."""

import io
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from graphcheck import files, limits, mapping
from graphcheck.errors import GraphcheckError
from graphcheck.formats import large_tensors
from graphcheck.formats.neighbours import neighbour
from graphcheck.formats.onnx_reader import CARRIERS, OnnxFile, dtype_of, nested_nodes, subgraphs
from graphcheck.ir import FLOATS, INTEGERS, Array, DType

_WAY_TO_WEIGHTS = (7, 5, 9)
"""ModelProto.graph, GraphProto.initializer, TensorProto.raw_data."""
_MAPPED_TYPES = (FLOATS | INTEGERS) - {DType.bfloat16}


def read(path: files.PathLike) -> OnnxFile:
    """External data is looked for in the folder of `path`, and nowhere else."""
    with files.reading(path) as stream:
        size = stream.seek(0, io.SEEK_END)
        stream.seek(0)
        if size < mapping.SMALLEST_FILE or not files.expand(path).is_file():
            data, contents = stream.read(), dict[bytes, Array]()
        else:
            data, contents = large_tensors.left_in(stream, mapping.contents(files.expand(path)), _WAY_TO_WEIGHTS)
    return _Loader(data, str(path), files.expand(path)).load(size, contents)


def from_bytes(data: bytes, label: str) -> OnnxFile:
    return _Loader(data, label, None).load(len(data), {})


def external_locations(path: files.PathLike) -> set[str]:
    """The files that a model names for its weights. A damaged one names none."""
    with files.reading(path) as stream:
        data, _ = large_tensors.left_in(stream, np.empty(0, np.uint8), _WAY_TO_WEIGHTS)
    try:
        tensors = _stored_tensors(ModelProto.FromString(data))
    except DecodeError:
        return set()
    return {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}


def _stored_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """The main graph's initializers come first."""
    nodes = list(nested_nodes([*model.graph.node, *(node for each in model.functions for node in each.node)]))
    graphs = [model.graph, *(graph for node in nodes for graph in subgraphs(node))]
    sparse = [tensor for graph in graphs for tensor in graph.sparse_initializer]
    for graph in graphs:
        yield from graph.initializer
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        yield from (attribute.t, *attribute.tensors)
        sparse += [attribute.sparse_tensor, *attribute.sparse_tensors]
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)


def _as_weights(tensor: TensorProto, content: Array) -> Array | None:
    """If NumPy and the runtime can both take the bytes as they are."""
    dtype = None if tensor.data_type in CARRIERS else dtype_of(tensor.data_type)
    if dtype is None or dtype not in _MAPPED_TYPES or content.size < mapping.SMALLEST_ARRAY:
        return None
    fits = min(tensor.dims, default=0) > 0 and math.prod(tensor.dims) * dtype.numpy.itemsize == content.size
    return content.view(dtype.numpy).reshape(tuple(tensor.dims)) if fits else None


class _Loader:
    def __init__(self, data: bytes, label: str, path: Path | None) -> None:
        self._data, self._label, self._path = data, label, path
        self._files: dict[Path, Array] = {}

    def _parsed(self) -> ModelProto:
        try:
            model = ModelProto.FromString(self._data)
        except DecodeError:
            problem = "not an ONNX model, or a truncated or damaged one"
            raise GraphcheckError(f"{self._label}: {problem}; export it again") from None
        if not model.graph.output:
            raise GraphcheckError(f"{self._label}: the ONNX model has no graph or no outputs; export it again")
        return model

    def load(self, size: int, contents: dict[bytes, Array]) -> OnnxFile:
        """`contents` are what the tokens in the initializers stand for."""
        model, mapped, held, is_whole = self._parsed(), dict[str, Array](), len(self._data), not contents
        names = [each.name for each in model.graph.initializer]
        are_distinct = len(set(names)) == len(names)
        for position, tensor in enumerate(_stored_tensors(model)):
            content = contents.get(tensor.raw_data) if contents else None
            if tensor.data_location == TensorProto.EXTERNAL:
                content, is_whole = self._external(tensor), False
                size += content.size
                limits.EXTERNAL_BYTES.check(size, f"{self._label}: the model with its external data")
                tensor.ClearField("external_data")
                tensor.ClearField("data_location")
            if content is None:
                continue
            if position < len(names) and are_distinct and (weights := _as_weights(tensor, content)) is not None:
                mapped[tensor.name], weights.flags.writeable = weights, False
                tensor.ClearField("raw_data")
            else:
                held += content.size
                limits.FILE_BYTES.check(held, f"{self._label}: the part of the model that cannot be mapped")
                tensor.raw_data = content.tobytes()
        return OnnxFile(model, self._label, size, mapped, self._data if is_whole else None)

    def _external(self, tensor: TensorProto) -> Array:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        where = f"{self._label}: the data of {tensor.name!r}"
        if self._path is None:
            raise GraphcheckError(
                f"{where} is in the file {location!r}; give the model's path, or load its external data"
            )
        try:
            if (path := neighbour(self._path, location)) is None:
                raise GraphcheckError(
                    f"{where} is in {location!r}, outside the model's folder; copy it beside the model"
                )
            if not path.is_file():
                raise GraphcheckError(f"{where} is in {location!r}, which is missing; put that file beside the model")
            offset, size = int(entries.get("offset", 0)), path.stat().st_size
            # ONNX Runtime takes a length of 0 for none, so the rest of the file is meant unless the tensor is empty.
            length = int(entries.get("length", 0)) or (size - offset) * all(tensor.dims)
            if not 0 <= offset <= offset + length <= size:
                raise GraphcheckError(f"{where} lies past the end of {location!r}; export the model again")
            limits.TENSOR_BYTES.check(length, where)
            if size < max(mapping.SMALLEST_FILE, 1):
                return np.fromfile(path, np.uint8, length, offset=offset)
            if path not in self._files:
                self._files[path] = mapping.contents(path)
            return self._files[path][offset : offset + length]
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise GraphcheckError(f"{where} cannot be read from {location!r}: {error}") from None
