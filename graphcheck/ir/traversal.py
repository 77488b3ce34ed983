"""Walks over a graph. All are iterative and linear."""

from collections.abc import Collection, Iterable, Mapping

from graphcheck.errors import InvalidModelError
from graphcheck.ir.graph import Graph, Node
from graphcheck.ir.names import node_of, split_name

MERGES = frozenset({"Merge", "RefMerge"})
SWITCHES = frozenset({"Switch", "RefSwitch"})
ENTERS = frozenset({"Enter", "RefEnter"})
EXITS = frozenset({"Exit", "RefExit"})
NEXT_ITERATIONS = frozenset({"NextIteration", "RefNextIteration"})
CONTROL_FLOW = MERGES | SWITCHES | ENTERS | EXITS | NEXT_ITERATIONS | {"LoopCond"}
TABLE_INITIALIZERS = frozenset({"InitializeTable", "InitializeTableV2", "LookupTableImport", "LookupTableImportV2"})
_ORDERS_KEPT = 8


def execution_order(graph: Graph, wanted: Iterable[str] | None = None, fed: Collection[str] = ()) -> list[Node]:
    """The nodes that the `wanted` tensors need (by default all), each after its inputs, stopping at `fed` tensors.

    A loop's Merge comes before the NextIteration that feeds it back. Any other cycle is an error.
    """
    key, known = (None if wanted is None else tuple(wanted), frozenset(fed)), graph._orders
    if (order := known.get(key)) is None or not _is_current(order, graph, whole=wanted is None):
        if len(known) >= _ORDERS_KEPT:
            known.clear()
        order = known[key] = _sorted(graph, *key)
    return order.copy()


def _is_current(order: list[Node], graph: Graph, *, whole: bool) -> bool:
    """Nothing stops a user from editing the nodes of a graph, or of a copy that took the known orders along."""
    nodes = graph.nodes
    return (not whole or len(order) == len(nodes)) and all(nodes.get(node.name) is node for node in order)


def _sorted(graph: Graph, wanted: Iterable[str] | None, fed: frozenset[str]) -> list[Node]:
    nodes, fed_nodes = graph.nodes, {node_of(tensor) for tensor in fed}
    roots = list(nodes) if wanted is None else [node_of(tensor) for tensor in wanted if tensor not in fed]
    order: list[Node] = []
    finished: dict[str, bool] = {}
    # A name is still to be visited. A node has been, and is finished once all above it is gone.
    stack: list[str | Node] = []
    for root in roots:
        stack.append(root)
        while stack:
            top = stack.pop()
            if not isinstance(top, str):
                finished[top.name] = True
                order.append(top)
            elif not (done := finished.get(top)):
                if done is not None or (node := nodes.get(top)) is None:
                    reader = next((each.name for each in reversed(stack) if isinstance(each, Node)), "")
                    if done is None:
                        raise InvalidModelError(f"{graph.label}: node {reader!r} reads {top!r}, which does not exist")
                    raise InvalidModelError(f"{graph.label}: the nodes {top!r} and {reader!r} are in a cycle")
                finished[top] = False
                stack.append(node)
                needs = [node_of(tensor) for tensor in node.inputs if tensor not in fed]
                if node.controls:
                    needs += [control for control in node.controls if control not in fed_nodes]
                needs.reverse()
                if node.op in MERGES:
                    roots += (back := [need for need in needs if need in nodes and nodes[need].op in NEXT_ITERATIONS])
                    needs = [need for need in needs if need not in back]
                stack += needs
    return order


def terminals(graph: Graph) -> list[str]:
    """The nodes that no other node reads or waits for."""
    used = {name for node in graph for name in node.predecessors()}
    return [name for name in graph.nodes if name not in used]


def initializers_for(graph: Graph, needed: Collection[str]) -> list[str]:
    """What must run once before the `needed` nodes: declared initialisers, and whatever fills their tables."""
    filling = (node for node in graph if node.op in TABLE_INITIALIZERS and node.inputs and node.name not in needed)
    return list(dict.fromkeys([*graph.initializers, *(n.name for n in filling if node_of(n.inputs[0]) in needed)]))


def gated_nodes(graph: Graph) -> set[str]:
    """The nodes inside a Switch's branch or a loop, which do not run exactly once."""
    if not any(node.op in SWITCHES or node.op in ENTERS for node in graph):
        return set()
    return {name for name, own in gates_by_node(graph).items() if own or graph.nodes[name].op in SWITCHES}


def gates_by_node(graph: Graph, ignoring: Collection[str] = ()) -> dict[str, frozenset[object]]:
    """The loops and the branches that each node is in, not counting control edges from the nodes in `ignoring`."""
    gates: dict[str, frozenset[object]] = {}
    for node in execution_order(graph):
        arriving = [_gates_of(tensor, graph.nodes, gates) for tensor in node.inputs if node_of(tensor) in gates]
        if node.op in MERGES and arriving:
            arriving = [frozenset.intersection(*arriving)]
        arriving += [gates[name] for name in node.controls if name in gates and name not in ignoring]
        own = frozenset().union(*arriving)
        if node.op in ENTERS:
            own |= {node.get("frame_name")}
        elif node.op in EXITS:
            own = _gates_outside_loop(node, graph.nodes, gates) if node.inputs else own
        gates[node.name] = own
    return gates


def gate_of(switch_port: str, nodes: Mapping[str, Node]) -> tuple[str, int]:
    """A branch: the predicate, seen through Identity nodes, and the port."""
    name, port = split_name(switch_port)
    predicate = nodes[name].inputs[-1]
    while nodes[node_of(predicate)].op == "Identity" and nodes[node_of(predicate)].inputs:
        predicate = nodes[node_of(predicate)].inputs[0]
    return predicate, port


def _gates_of(tensor: str, nodes: Mapping[str, Node], gates: Mapping[str, frozenset[object]]) -> frozenset[object]:
    name = node_of(tensor)
    node = nodes[name]
    if node.op not in SWITCHES or len(node.inputs) != 2:
        return gates[name]
    return gates[name] | {gate_of(tensor, nodes)}


def _gates_outside_loop(
    node: Node, nodes: Mapping[str, Node], gates: Mapping[str, frozenset[object]]
) -> frozenset[object]:
    """Follow Exit, Switch and Merge back to the loop's Enter."""
    source = node
    for kind in (SWITCHES, MERGES, ENTERS):
        found = [nodes[name] for name in map(node_of, source.inputs) if nodes[name].op in kind]
        if not found:
            return gates[node_of(node.inputs[0])]
        source = found[0]
    return gates[source.name] - {source.get("frame_name")}
