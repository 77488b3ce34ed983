"""Transforms that rename nodes."""

import itertools
import string
from collections.abc import Iterator, Mapping

from graphcheck.errors import GraphcheckError
from graphcheck.fidelity import EXACT
from graphcheck.ir import PLACEHOLDERS, Graph, Node, Origin, node_of
from graphcheck.ir.names import renamed_tensor
from graphcheck.passes.job import Job
from graphcheck.passes.registry import graph_pass

_DIGITS = string.digits + string.ascii_lowercase + string.ascii_uppercase
_NAME_CHARACTERS = frozenset(_DIGITS + "_.-/>")


def rewired(node: Node, names: Mapping[str, str]) -> Node:
    """The node with its edges following `names`, which maps old node names to new."""
    if names.keys().isdisjoint(node.predecessors()):
        return node
    return node.but(
        inputs=tuple(renamed_tensor(tensor, names) for tensor in node.inputs),
        controls=tuple(dict.fromkeys(names.get(name, name) for name in node.controls)),
    )


def recolocated(node: Node, names: Mapping[str, str]) -> Node:
    if not node.colocated_with:
        return node
    return node.with_attrs(_class=tuple(f"loc:@{names.get(name, name)}" for name in node.colocated_with))


def _renamed(graph: Graph, names: Mapping[str, str], job: Job) -> Graph:
    def rename(node: Node) -> Node:
        node = recolocated(rewired(node, names), names)
        if node.name not in names:
            return node
        job.fired(node.name, f"it is now {names[node.name]}")
        return node.but(name=names[node.name], origin=node.origin or Origin(job.pass_name, (node.name,)))

    job.renamed.update(names)
    return graph.but(
        nodes={node.name: node for node in map(rename, graph)},
        inputs=tuple(renamed_tensor(tensor, names) for tensor in graph.inputs),
        outputs=tuple(renamed_tensor(tensor, names) for tensor in graph.outputs),
        variables={names.get(name, name): value for name, value in graph.variables.items()},
        initializers=tuple(names.get(name, name) for name in graph.initializers),
        annotations={renamed_tensor(tensor, names): note for tensor, note in graph.annotations.items()},
    )


def _interface(graph: Graph, job: Job) -> set[str]:
    placeholders = () if job.inputs else (node.name for node in graph if node.op in PLACEHOLDERS)
    return {*job.protected(graph), *placeholders}


def _short_names() -> Iterator[str]:
    for length in itertools.count(1):
        for digits in itertools.product(_DIGITS, repeat=length):
            if length == 1 or digits[0] != "0":
                yield "".join(digits)


@graph_pass(fidelity=EXACT, once=True)
def obfuscate_names(graph: Graph, job: Job) -> Graph:
    """Give every node but the inputs and outputs a short name that says nothing."""
    kept = _interface(graph, job)
    unused = (name for name in _short_names() if name not in kept)
    names = {name: next(unused) for name in graph.nodes if name not in kept}
    return _renamed(graph, {old: new for old, new in names.items() if old != new}, job)


@graph_pass(fidelity=EXACT, once=True)
def rename_node(graph: Graph, job: Job, *, old_node_name: str, new_node_name: str) -> Graph:
    """Rename one node, and every reference to it."""
    old = node_of(graph.resolve(old_node_name, "node"))
    if new_node_name == old:
        return graph
    if new_node_name in graph.nodes:
        raise GraphcheckError(f"rename_node: {graph.label} already has a node named {new_node_name!r}")
    if not new_node_name or new_node_name[0] not in _DIGITS + "." or not _NAME_CHARACTERS.issuperset(new_node_name):
        raise GraphcheckError(f"rename_node: {new_node_name!r} is not a node name; use letters, digits and _ . - /")
    if old in _interface(graph, job):
        job.changes_meaning(f"callers must now use {new_node_name} for {old}")
    return _renamed(graph, {old: new_node_name}, job)
