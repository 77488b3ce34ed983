"""Whether a tool has left an ONNX model as it was, and whether one has fewer bits already."""

import re
from collections import Counter
from collections.abc import Hashable

from onnx import NodeProto, TensorProto

from graphcheck.errors import InvalidModelError
from graphcheck.formats.onnx_reader import OnnxFile, attributes, nested_nodes
from graphcheck.ir import Array

_QUANTIZED_OP = re.compile(r"[Qq]uantize|^Q(?:Linear|Ordered|Gemm|Attention|Embed|MoE)|Integer|NBits|Bnb4|FpQ4")
_HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)


def narrowing(file: OnnxFile) -> str:
    """How its numbers have been narrowed, if they have."""
    nodes = list(nested_nodes(file.inlined.graph.node))
    if any(_QUANTIZED_OP.search(node.op_type) for node in nodes):
        return "quantized"
    types = {
        *(each.data_type for each in file.inlined.graph.initializer),
        *(each.data_type for each in file.constants.values()),
        *(each.type.tensor_type.elem_type for each in file.inputs.values()),
        *(attributes(node).get("to") for node in nodes if node.op_type == "Cast"),
    }
    return "" if types.isdisjoint(_HALVES) else "in half precision"


def is_unchanged(before: OnnxFile, after: OnnxFile) -> bool:
    """Tools also name and sort the nodes, note shapes and sign the file, even when they find nothing to do."""
    if _structure(before) != _structure(after):
        return False
    try:
        return all(_stored(before, name) == _stored(after, name) for name in (*before.constants, *before.defaults))
    except InvalidModelError:
        return False


def _structure(file: OnnxFile) -> tuple[object, ...]:
    graph = file.model.graph
    domains = {node.domain for node in nested_nodes(file.inlined.graph.node)}
    return (
        Counter(map(_wiring, graph.node)),
        [(name, each.type) for name, each in file.inputs.items()],
        [(each.name, each.type.WhichOneof("value"), each.type.tensor_type.elem_type) for each in graph.output],
        (set(file.constants), set(file.defaults), file.sparse),
        list(file.model.functions),
        (file.opset, {each.domain: each.version for each in file.model.opset_import if each.domain in domains}),
    )


def _wiring(node: NodeProto) -> Hashable:
    settings = frozenset(each.SerializeToString() for each in node.attribute)
    return node.domain, node.op_type, node.overload, tuple(node.input), tuple(node.output), settings


def _stored(file: OnnxFile, name: str) -> Hashable:
    tensor = file.constants[name] if name in file.constants else file.defaults[name]
    value: Array | None = file.value(name) if name in file.constants else file.default(name)
    assert value is not None
    return tensor.data_type, value.shape, tuple(value.flat) if value.dtype.kind == "O" else value.tobytes()
