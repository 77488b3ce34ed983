"""Pivots: the Identity nodes on the ports of a Switch, whose control edges tie other nodes to one branch."""

from collections.abc import Collection

from graphcheck.ir import Graph, Node, execution_order, node_of
from graphcheck.ir.traversal import MERGES, SWITCHES, gate_of, gates_by_node
from graphcheck.ops.inference import is_pure


def needless_pivots(graph: Graph, wanted: Collection[str]) -> dict[str, set[str]]:
    """The pivots whose control edges could start from the Switch instead, each with the nodes that wait for it.

    Those nodes would then run on either branch. That harms nothing if they only make constants, for readers that
    another input ties to the branch anyway.
    """
    pivots = {node.name: gate_of(node.inputs[0], graph.nodes) for node in graph if _is_pivot(node, graph)}
    firm = gates_by_node(graph, ignoring=pivots)
    needless: dict[str, set[str]] = {name: set() for name in pivots}
    needed: set[str] = set()
    floating: dict[str, set[str]] = {}
    for node in execution_order(graph):
        awaited = {name for name in node.controls if name in pivots}
        for name in awaited:
            needless[name].add(node.name)
        awaited.update(*(floating.get(name, ()) for name in node.predecessors()))
        if is_pure(node) and node.name not in wanted and all(node_of(each) in floating for each in node.inputs):
            floating[node.name] = awaited
        else:
            needed |= {name for name in awaited if node.op in MERGES or pivots[name] not in firm[node.name]}
    return {name: waiters for name, waiters in needless.items() if name not in needed}


def _is_pivot(node: Node, graph: Graph) -> bool:
    return node.op == "Identity" and len(node.inputs) == 1 and graph[node.inputs[0]].op in SWITCHES
