"""Transforms that take nodes and edges away, or put them in order."""

import zlib
from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from graphcheck.errors import GraphcheckError, suggestion
from graphcheck.fidelity import EXACT
from graphcheck.ir import (
    PLACEHOLDERS,
    DType,
    Graph,
    Literal,
    Node,
    Quantization,
    Shape,
    execution_order,
    node_of,
    shape_text,
)
from graphcheck.ir.cutting import cut, prune, without_lost_colocation
from graphcheck.ir.traversal import CONTROL_FLOW, SWITCHES, gated_nodes
from graphcheck.ops.inference import infer, is_pure
from graphcheck.ops.lite.quantized import FLOAT_OP, conversion_grid, operand_grids
from graphcheck.ops.registry import PASSES_THROUGH, RANDOM, Refusal, has_trait
from graphcheck.ops.static import Static, merge_shapes
from graphcheck.passes.effects import writes_state
from graphcheck.passes.job import Job
from graphcheck.passes.registry import graph_pass, rule
from graphcheck.passes.rewriter import Replacement, Rewriter
from graphcheck.passes.transforms.naming import rewired

_TYPE_NAMES = {"float": DType.float32, "double": DType.float64, "half": DType.float16, **DType.__members__}
_HINTS = ("_class", "_output_shapes")
_SAMPLED_ELEMENTS = 4096
_REFERENCES = ("Variable", "VariableV2", "TemporaryVariable")


@graph_pass(fidelity=EXACT)
def strip_unused_nodes(
    graph: Graph,
    job: Job,
    *,
    type: str | None = None,
    shape: str | None = None,
    name: Sequence[str] = (),
    type_for_name: Sequence[str] = (),
    shape_for_name: Sequence[str] = (),
) -> Graph:
    """Keep what lies between the inputs and the outputs, with a Placeholder for each input."""
    if not len(name) == len(type_for_name) == len(shape_for_name):
        raise GraphcheckError("strip_unused_nodes needs one type_for_name and one shape_for_name for each name")
    default = _stated(type, shape)
    stated = dict(zip(map(graph.resolve, name), map(_stated, type_for_name, shape_for_name), strict=True))
    for tensor in stated.keys() - set(job.inputs):
        raise GraphcheckError(f"strip_unused_nodes: {tensor!r} is given a type and shape, so list it as an input")
    statics = infer(graph, wanted=job.inputs)
    cuts, kept = {}, []
    for tensor in job.inputs:
        actual, asked = statics.get(tensor, Static()), stated.get(tensor, default)
        if graph[tensor].op == "Placeholder":
            kept.append(tensor)
            if asked.dtype not in (None, actual.dtype) or asked.shape not in (None, actual.shape):
                job.remarks.append(f"{tensor} is a Placeholder already, and stays {actual}")
        else:
            cuts[tensor] = _placeholder_spec(tensor, actual, asked, job)
    return graph.with_nodes(cut(graph, cuts, [*job.wanted(graph), *kept]))


def _stated(dtype: str | None, shape: str | None) -> Static:
    if dtype is not None and dtype.lower() not in _TYPE_NAMES:
        raise GraphcheckError(f"strip_unused_nodes: there is no type {dtype!r}{suggestion(dtype, _TYPE_NAMES)}")
    try:
        sizes = None if shape is None else [int(size) for size in shape.split(",") if size.strip()]
    except ValueError:
        raise GraphcheckError(f'strip_unused_nodes: a shape is written like "-1,224,224,3", not {shape!r}') from None
    dims = None if sizes is None else tuple(None if size < 0 else size for size in sizes)
    return Static(None if dtype is None else _TYPE_NAMES[dtype.lower()], dims)


def _placeholder_spec(tensor: str, actual: Static, asked: Static, job: Job) -> tuple[DType, Shape]:
    dtype = actual.dtype or asked.dtype or DType.float32
    if asked.dtype not in (None, dtype):
        job.remarks.append(f"{tensor} stays {dtype}, since its readers cannot take {asked.dtype}")
    try:
        merge_shapes(actual.shape, asked.shape)
    except Refusal:
        job.changes_meaning(f"{tensor} was {shape_text(actual.shape)} and becomes {shape_text(asked.shape)}")
    return dtype, actual.shape if asked.shape is None else asked.shape


@rule(fidelity=EXACT)
def remove_nodes(node: Node, rw: Rewriter, *, op: Sequence[str], max_inputs: int = 1) -> Replacement:
    """op(x, ...) -> x, for the listed ops."""
    rw.match(node.op in op and node.inputs)
    rw.require(
        len(node.inputs) <= max_inputs or node.op == "Assert", f"it has {len(node.inputs)} inputs, more than max_inputs"
    )
    rw.require(not any(map(rw.is_fetched, node.outputs)), f"{node.name} is an output")
    if node.op == "IdentityN":
        return node.inputs
    if node.op == "Assert":
        return []
    if not has_trait(node.op, PASSES_THROUGH) and node.op != "EnsureShape":
        rw.changes_meaning(f"{node.op} is no identity, so removing it changes what the graph computes")
    return [node.inputs[0]] * (2 if node.op in SWITCHES else 1)


@graph_pass(fidelity=EXACT)
def merge_duplicate_nodes(graph: Graph, job: Job) -> Graph:
    """Of the nodes with the same op, inputs and attributes, keep one. Codes on different grids stay apart."""
    protected, fed = job.protected(graph), set(map(node_of, job.inputs))
    # One sweep finds everything, unless merging at the end of a loop's body makes duplicates at its start.
    while True:
        first: dict[Hashable, str] = {}
        merged: dict[str, str] = {}
        order = execution_order(graph)
        grids = _grids_read(order)
        for node in order:
            if node.name in fed or node.op in PLACEHOLDERS or not _is_repeatable(node):
                continue
            meaning = tuple(frozenset(grids.get(tensor, ())) for tensor in node.outputs)
            twin = first.setdefault((_identity_of(rewired(node, merged), graph), meaning), node.name)
            if twin != node.name and node.name not in protected:
                merged[node.name] = twin
                job.fired(node.name, f"it repeats {twin}")
        if not merged:
            return graph
        kept = graph.nodes.keys() - merged.keys()
        graph = graph.with_nodes(
            without_lost_colocation(rewired(node, merged), kept) for node in graph if node.name in kept
        )


def _is_repeatable(node: Node) -> bool:
    return not (node.stateful or has_trait(node.op, RANDOM) or writes_state(node))


def _identity_of(node: Node, graph: Graph) -> Hashable:
    attrs = frozenset((name, value) for name, value in node.all_attrs.items() if name not in _HINTS)
    notes = tuple(_Compared(graph.annotations.get(tensor)) for tensor in node.outputs) if graph.annotations else ()
    return node.op, node.inputs, frozenset(node.controls), node.device, attrs, notes, _digest(node.literal)


def _grids_read(order: Sequence[Node]) -> dict[str, set[Hashable]]:
    """The grids on which lite ops read each tensor of codes.

    A constant's own node does not say what its codes mean, and an annotation may be missing. Equal codes are common:
    every positive scalar is the highest code of its own grid.
    """
    grids = defaultdict[str, set[Hashable]](set)
    for node in reversed(order):
        for tensor, grid in zip(node.inputs, _operand_keys(node), strict=False):
            if grid:
                grids[tensor].add(grid)
        if has_trait(node.op, PASSES_THROUGH) or node.op == "IdentityN":
            for source, tensor in zip(node.inputs, node.outputs, strict=False):
                grids[source] |= grids[tensor]
    return grids


def _operand_keys(node: Node) -> Sequence[Hashable]:
    if node.op in FLOAT_OP:
        return [grid and _key_of(grid) for grid in operand_grids(FLOAT_OP[node.op], node.all_attrs)]
    if node.op == "lite.Dequantize":
        return [_key_of(conversion_grid(node.all_attrs))]
    if node.op.startswith("lite.") and node.get("scales"):
        # The integer recurrent ops.
        pairs = zip(node["scales"], node["zero_points"], strict=True)
        return [(np.float32(scale).tobytes(), zero_point, None) for scale, zero_point in pairs]
    return ()


def _key_of(grid: Quantization) -> Hashable:
    return np.asarray(grid.scale, np.float32).tobytes(), int(grid.zero_point), grid.axis


def _digest(literal: Literal | None) -> int:
    """Tells apart constants that begin alike, which would otherwise all be compared with each other."""
    if literal is None or literal.array.dtype.kind == "O":
        return 0
    return zlib.crc32(literal.array.flat[:: 1 + literal.array.size // _SAMPLED_ELEMENTS].tobytes())


class _Compared:
    """Puts a value that has no hash into a key."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Compared) and self.value == other.value

    def __hash__(self) -> int:
        return 0


@graph_pass(fidelity=EXACT)
def sort_by_execution_order(graph: Graph, job: Job) -> Graph:
    """List each node after those that it reads."""
    return graph.with_nodes(execution_order(graph))


@graph_pass(fidelity=EXACT)
def remove_control_dependencies(graph: Graph, job: Job) -> Graph:
    """Delete control edges, except those that tie a node to its branch or loop."""
    gated, after_write = gated_nodes(graph), set[str]()
    for node in execution_order(graph):
        if writes_state(node) or not after_write.isdisjoint(node.predecessors()):
            after_write.add(node.name)

    def freed(node: Node) -> Node:
        kept = tuple(name for name in node.controls if name in gated)
        if kept == node.controls:
            if kept:
                job.declined(node.name, "its control edges tie it to a branch or loop")
            return node
        if not after_write.isdisjoint(set(node.controls) - gated):
            job.changes_meaning("some of the control edges made nodes wait for a change of state")
        job.fired(node.name)
        return node.but(controls=kept)

    return graph.with_nodes(map(freed, graph))


@graph_pass(fidelity=EXACT)
def shorten_control_dependencies(graph: Graph, job: Job) -> Graph:
    """A control edge from plain arithmetic starts instead from the effects that lead to it, if there are any.

    Inlined calls leave such edges, and they would keep a layer running after it has been folded into a new one.
    """
    gated, fed = gated_nodes(graph), set(map(node_of, job.inputs))
    # Reading a reference variable is no op of its own, so whatever follows from one may be what a write waits for.
    from_reference: set[str] = set()
    effects: dict[str, dict[str, None]] = {}
    for node in execution_order(graph):
        if node.op in _REFERENCES or not from_reference.isdisjoint(node.predecessors()):
            from_reference.add(node.name)
        is_plain = node.op in ("NoOp", "Placeholder") or (is_pure(node) and node.name not in fed)
        if is_plain and node.op not in CONTROL_FLOW and node.name not in gated and node.name not in from_reference:
            effects[node.name] = {each: None for name in node.predecessors() for each in effects.get(name, [name])}

    def shortened(node: Node) -> Node:
        controls = tuple({each: None for name in node.controls for each in effects.get(name, [name])})
        if controls == node.controls:
            if controls:
                job.declined(node.name, "it waits for an effect, a branch or a loop")
            return node
        job.fired(node.name)
        return node.but(controls=controls)

    result = graph.with_nodes(map(shortened, graph))
    return prune(result, [*job.wanted(graph), *fed]) if list(result) != list(graph) else graph
