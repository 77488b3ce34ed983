"""Transforms that edit the op, the attributes or the device of nodes, as the user says."""

from collections.abc import Callable

from graphcheck.errors import GraphcheckError
from graphcheck.fidelity import EDITING, EXACT
from graphcheck.ir import Graph, Node
from graphcheck.passes.job import Job
from graphcheck.passes.registry import graph_pass


def _edited(graph: Graph, job: Job, edit: Callable[[Node], Node]) -> Graph:
    nodes = [edit(node) for node in graph]
    for old, new in zip(graph, nodes, strict=True):
        if new != old:
            job.fired(old.name)
    return graph.with_nodes(nodes)


def _has(node: Node, attribute: str, op_name: str) -> bool:
    return attribute in node.attrs and op_name in ("*", node.op)


def _matters(node: Node, attribute: str) -> bool:
    """Whether the op reads the attribute. Those that begin with an underscore are hints."""
    return attribute in node.signature.attrs if node.signature else not attribute.startswith("_")


def _is_default(node: Node, attribute: str) -> bool:
    return node.signature is not None and node.signature.defaults.get(attribute) == node.attrs[attribute]


@graph_pass(fidelity=EXACT)
def add_default_attributes(graph: Graph, job: Job) -> Graph:
    """Write out each attribute that a node leaves to its op's default."""
    for node in graph:
        if node.signature is None and node.op not in graph.functions:
            raise GraphcheckError(f"add_default_attributes: the op {node.op!r} of node {node.name!r} is not known")
    return _edited(graph, job, lambda node: node.but(attrs=node.all_attrs))


@graph_pass(fidelity=EXACT)
def remove_attribute(graph: Graph, job: Job, *, attribute_name: str, op_name: str = "*") -> Graph:
    """Delete an attribute. That is an edit where the op reads it and it does not hold its default."""

    def edit(node: Node) -> Node:
        if not _has(node, attribute_name, op_name):
            return node
        if _matters(node, attribute_name) and not _is_default(node, attribute_name):
            job.changes_meaning(f"{attribute_name} of {node.op} did not hold its default")
        return node.with_attrs(**{attribute_name: None})

    return _edited(graph, job, edit)


@graph_pass(fidelity=EXACT)
def rename_attribute(
    graph: Graph, job: Job, *, old_attribute_name: str, new_attribute_name: str, op_name: str = "*"
) -> Graph:
    """Move an attribute's value to another name. That is an edit where the op reads either."""

    def edit(node: Node) -> Node:
        if not _has(node, old_attribute_name, op_name) or old_attribute_name == new_attribute_name:
            return node
        value = node.attrs[old_attribute_name]
        if node.attrs.get(new_attribute_name, value) != value:
            raise GraphcheckError(
                f"rename_attribute: node {node.name!r} already has another {new_attribute_name}; "
                "use remove_attribute on the one that should go"
            )
        if _matters(node, old_attribute_name) or _matters(node, new_attribute_name):
            job.changes_meaning(f"{node.op} reads {old_attribute_name} or {new_attribute_name}")
        return node.with_attrs(**{old_attribute_name: None, new_attribute_name: value})

    return _edited(graph, job, edit)


@graph_pass(fidelity=EDITING)
def rename_op(graph: Graph, job: Job, *, old_op_name: str, new_op_name: str) -> Graph:
    """Give the nodes of one op another op, and leave their attributes."""
    return _edited(graph, job, lambda node: node.but(op=new_op_name) if node.op == old_op_name else node)


@graph_pass(fidelity=EXACT)
def set_device(graph: Graph, job: Job, *, device: str = "", if_default: bool = False) -> Graph:
    """Place every node on a device, or with `if_default` only those that have none."""
    return _edited(graph, job, lambda node: node if if_default and node.device else node.but(device=device))


@graph_pass(fidelity=EXACT)
def remove_device(graph: Graph, job: Job) -> Graph:
    """Clear every node's device."""
    return _edited(graph, job, lambda node: node.but(device=""))
