"""The walk over a graph, and the table that says how each op is written. Nothing here rewrites the graph."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field

from graphcheck import limits
from graphcheck.errors import UnsupportedError
from graphcheck.formats.tflite_writer.held_state import with_held_state
from graphcheck.formats.tflite_writer.subgraph import Subgraph
from graphcheck.formats.tflite_writer.tables import File
from graphcheck.ir import Graph, Node, execution_order
from graphcheck.ir.graph import EntryPoint
from graphcheck.ops.inference import infer
from graphcheck.ops.lite.quantized import FLOAT_OP, operand_grids
from graphcheck.ops.static import Static
from graphcheck.records import record

Entry = Callable[[Node, Subgraph], None]
"""Emits a node's operators, or raises UnsupportedError with a few words on the form that TFLite lacks."""

_ENTRIES: dict[str, Entry] = {}


def writes(*ops: str) -> Callable[[Entry], Entry]:
    def register(entry: Entry) -> Entry:
        _ENTRIES.update(dict.fromkeys(ops, entry))
        return entry

    return register


@record
class Part:
    """What lies between a graph's inputs and outputs, to be written as one subgraph."""

    graph: Graph
    sizes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """The shapes that inputs with free sizes start with. Any other free size starts as 1."""
    signatures: Sequence[EntryPoint] = ()
    """With none, it is `serving_default`, with the tensors' names as its keys."""
    names: Mapping[str, str] = field(default_factory=dict)
    """What the file calls an input or an output, if not what the graph does."""


def to_bytes(graph: Graph, sizes: Mapping[str, tuple[int, ...]] | None = None) -> bytes:
    return parts_to_bytes([Part(graph, sizes or {})])


def parts_to_bytes(parts: Sequence[Part]) -> bytes:
    file = File()
    for part in parts:
        _add(part, file)
    content = file.to_bytes()
    limits.FILE_BYTES.check(len(content), f"{parts[0].graph.label}: the TFLite model")
    return content


def _add(part: Part, file: File) -> None:
    """TFLite has no control edges, so a node that only they refer to is left out."""
    graph = part.graph.with_nodes(node.but(controls=()) for node in with_held_state(part.graph))
    statics = infer(graph, fed=graph.inputs)
    given = {name: Static(statics[name].dtype, size) for name, size in part.sizes.items()}
    out = Subgraph(graph, statics, infer(graph, given, fed=graph.inputs) if given else {}, file)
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
    inputs, outputs = ({each: part.names.get(each, each) for each in side} for side in (graph.inputs, graph.outputs))
    try:
        indices = out.finish(part.signatures[0].name if file.subgraphs else "main", inputs, outputs)
    except UnsupportedError as form:
        raise UnsupportedError(f"{graph.label}: graphcheck cannot write a TFLite input or output {form}") from None
    keys = ({name: tensor for tensor, name in side.items()} for side in (inputs, outputs))
    for entry in part.signatures or [EntryPoint("serving_default", *keys)]:
        file.add_signature(entry, indices)


def _write(node: Node, out: Subgraph) -> None:
    """An integer op is written as its float op, on tensors that have quantization parameters."""
    entry = _ENTRIES.get(node.op) or _ENTRIES.get(FLOAT_OP.get(node.op, ""))
    if entry is None:
        raise UnsupportedError("")
    entry(node, out)
    if node.op in FLOAT_OP:
        for tensor, grid in zip(node.inputs, operand_grids(FLOAT_OP[node.op], node.all_attrs), strict=True):
            if grid:
                out.quantized(tensor, grid.scale, grid.zero_point, grid.axis)
        for tensor in node.outputs:
            out.quantized(tensor, node["scales"][-1], node["zero_points"][-1])
