"""The walk over a graph, and the table that says how each op is written. Nothing here rewrites the graph."""

from collections.abc import Callable, Mapping

from graphcheck import limits
from graphcheck.errors import UnsupportedError
from graphcheck.formats.tflite_writer.held_state import with_held_state
from graphcheck.formats.tflite_writer.subgraph import Subgraph
from graphcheck.ir import Graph, Node, execution_order
from graphcheck.ops.inference import infer
from graphcheck.ops.lite.quantized import FLOAT_OP
from graphcheck.ops.static import Static

Entry = Callable[[Node, Subgraph], None]
"""Emits a node's operators, or raises UnsupportedError with a few words on the form that TFLite lacks."""

_ENTRIES: dict[str, Entry] = {}


def writes(*ops: str) -> Callable[[Entry], Entry]:
    def register(entry: Entry) -> Entry:
        _ENTRIES.update(dict.fromkeys(ops, entry))
        return entry

    return register


def to_bytes(graph: Graph, sizes: Mapping[str, tuple[int, ...]] | None = None) -> bytes:
    """The part between the graph's inputs and outputs. An input's free sizes start as in `sizes`, or else as 1.

    TFLite has no control edges, so a node that only they refer to is left out.
    """
    graph = graph.with_nodes(node.but(controls=()) for node in with_held_state(graph))
    statics = infer(graph, fed=graph.inputs)
    given = {name: Static(statics[name].dtype, size) for name, size in (sizes or {}).items()}
    out = Subgraph(graph, statics, infer(graph, given, fed=graph.inputs) if given else {})
    missing: dict[str, str] = {}
    for node in execution_order(graph, graph.outputs, graph.inputs):
        try:
            _write(node, out)
        except UnsupportedError as form:
            missing.setdefault(f"{node.op} {form}".strip(), node.name)
    if missing:
        listed = ", ".join(f"{op} (node {name!r})" for op, name in sorted(missing.items()))
        raise UnsupportedError(
            f"{graph.label}: graphcheck cannot write these ops to TFLite: {listed}; "
            "choose --inputs and --outputs that leave them out"
        )
    try:
        content = out.to_bytes(graph.inputs, graph.outputs)
    except UnsupportedError as form:
        raise UnsupportedError(f"{graph.label}: graphcheck cannot write a TFLite input or output {form}") from None
    limits.FILE_BYTES.check(len(content), f"{graph.label}: the TFLite model")
    return content


def _write(node: Node, out: Subgraph) -> None:
    """An integer op is written as its float op, on tensors that have quantization parameters."""
    entry = _ENTRIES.get(node.op) or _ENTRIES.get(FLOAT_OP.get(node.op, ""))
    if entry is None:
        raise UnsupportedError("")
    entry(node, out)
    if node.op in FLOAT_OP:
        for position, tensor in enumerate([*node.inputs, *node.outputs]):
            at = min(position, len(node.inputs))
            if node["scales"][at]:
                out.quantized(tensor, node["scales"][at], node["zero_points"][at])
