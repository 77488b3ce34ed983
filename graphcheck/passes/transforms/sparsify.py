"""sparsify_gather: a table that is mostly zeros becomes a hash table of the rest."""

from collections.abc import Iterator, Mapping

import numpy as np

from graphcheck.errors import GraphcheckError, suggestion
from graphcheck.fidelity import APPROXIMATE
from graphcheck.formats.checkpoint import read_checkpoint
from graphcheck.ir import Array, DType, Graph, GraphBuilder, Node, Origin, node_of, split_name
from graphcheck.ir.names import NameSupply
from graphcheck.passes.editor import Editor
from graphcheck.passes.job import Job
from graphcheck.passes.registry import graph_pass
from graphcheck.passes.rewriter import Declined, Rewriter

_NEGLIGIBLE = 1e-5
_VARIABLES = ("Variable", "VariableV2")


@graph_pass(fidelity=APPROXIMATE, bound=_NEGLIGIBLE, assumption="every index is inside its table")
def sparsify_gather(
    graph: Graph, job: Job, *, input_checkpoint: str | None = None, group_init_node: str = "group_deps"
) -> Graph:
    """Gather from a float [N, 1] table -> a lookup of its entries that are not negligible, and 0 for the rest.

    The node `group_init_node` must run once before the graph is used.
    """
    group = graph.nodes.get(group_init_node, Node(group_init_node, "NoOp"))
    if group.op != "NoOp":
        raise GraphcheckError(f"sparsify_gather: group_init_node must be a NoOp, but {group.name!r} is {group.op}")
    saved = read_checkpoint(input_checkpoint) if input_checkpoint else None
    editor, initializers = Editor(graph, job), []
    for gather in (node for node in graph if node.op in ("Gather", "GatherV2")):
        try:
            column = _column(gather, Rewriter(editor, job, gather), saved)
        except Declined as declined:
            if declined.args:
                job.declined(gather.name, str(declined))
            continue
        for node in _lookup(gather, column, editor.names):
            editor.put(node.but(device=gather.device, origin=Origin(job.pass_name, (gather.name,))), before=gather.name)
            initializers += [node.name] if node.op == "InitializeTable" else []
        _drop_unused(gather, editor)
        job.fired(gather.name)
    if not initializers:
        return graph
    result = editor.finish().with_node(group.but(controls=(*group.controls, *initializers)))
    # A group that was there already may also reset variables, so only a new one is run as a whole.
    return result.but(initializers=(*graph.initializers, *(initializers if group.controls else [group.name])))


def _column(gather: Node, rw: Rewriter, saved: Mapping[str, Array] | None) -> Array:
    source = rw.producer(gather.inputs[0])
    while source.op == "Identity":
        source = rw.producer(source.inputs[0])
    rw.match(source.op in ("Const", *_VARIABLES) and not rw.is_fed(gather.name))
    axis = rw.constant(gather.inputs[2]).item() if gather.op == "GatherV2" else 0
    rw.require(axis in (0, -2) and not gather.get("batch_dims"), "it does not gather rows")
    rw.require(not rw.is_gated(gather.name), "it is inside a branch or a loop")
    rw.require(gather["Tparams"] is DType.float32, "the table is not float32")
    rw.require(gather["Tindices"] in (DType.int32, DType.int64), "the indices are neither int32 nor int64")
    table = source.literal.array if source.literal else _variable_value(source, rw, saved)
    rw.require(table.ndim == 2 and table.shape[1] == 1 and table.size, "the table's shape is not [N, 1]")
    return table[:, 0]


def _variable_value(variable: Node, rw: Rewriter, saved: Mapping[str, Array] | None) -> Array:
    if saved is None:
        rw.require(variable.name in rw.graph.variables, f"{variable.name} is a variable; give input_checkpoint")
        return rw.graph.variables[variable.name]
    key, rows = next(_restored_from(variable, rw), (variable.name, slice(None)))
    if key not in saved:
        raise GraphcheckError(f"sparsify_gather: the checkpoint has no tensor {key!r}{suggestion(key, saved)}")
    return saved[key][rows]


def _restored_from(variable: Node, rw: Rewriter) -> Iterator[tuple[str, slice]]:
    """The graph's own saver knows the variable's key, and which rows of it a partition holds."""
    for assign in (reader for reader in rw.readers(variable.name) if reader.op == "Assign"):
        if restore := rw.find_producer(assign.inputs[1], "RestoreV2"):
            port = split_name(assign.inputs[1])[1]
            key, part = (rw.constant(tensor)[port].decode() for tensor in restore.inputs[1:])
            # A part is written "rows columns start,length:start,length", with "-" for a whole axis.
            start, _, length = part.rpartition(" ")[2].partition(":")[0].partition(",")
            yield key, slice(int(start), int(start) + int(length)) if length else slice(None)


def _lookup(gather: Node, column: Array, names: NameSupply) -> list[Node]:
    sizes = np.abs(column)
    kept = ~(sizes < _NEGLIGIBLE * min(1, sizes.max())) & (sizes != 0)
    # TensorFlow refuses to fill a table with nothing.
    keys = np.flatnonzero(kept) if kept.any() else np.array([0])

    def named(role: str) -> str:
        return names.fresh(f"{gather.name}/{role}")

    g, table, key_type = GraphBuilder(), named("HashTable"), gather["Tindices"]
    g.HashTable(name=table, shared_name=table, key_dtype=key_type, value_dtype=DType.float32)
    entries = g.const(keys, key_type, name=named("indices")), g.const(column[keys], name=named("values"))
    g.InitializeTable(table, *entries, name=named("InitializeTable"))
    default = g.const(0.0, name=named("default"))
    found = g.LookupTableFind(table, gather.inputs[1], default, Tin=key_type, name=named("LookupTableFind"))
    g.ExpandDims(found, g.const(-1, name=named("dim")), name=gather.name, controls=gather.controls)
    return list(g.nodes.values())


def _drop_unused(gather: Node, editor: Editor) -> None:
    pending = [node_of(tensor) for tensor in (gather.inputs[0], *gather.inputs[2:])]
    while pending:
        name = pending.pop()
        if name in editor and not editor.is_used(name) and editor.op_of(name) in ("Identity", "Const", *_VARIABLES):
            pending += editor.delete(name).predecessors()
