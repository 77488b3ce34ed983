"""Taking the part of a graph that lies between chosen tensors."""

from collections.abc import Collection, Iterable, Mapping

from graphcheck.ir.attributes import Shape, ShapeAttr
from graphcheck.ir.dtypes import DType
from graphcheck.ir.graph import Graph, Node
from graphcheck.ir.names import NameSupply, node_of, renamed_tensor, split_name, tensor_name
from graphcheck.ir.traversal import execution_order, initializers_for


def without_lost_colocation(node: Node, kept: Collection[str]) -> Node:
    """TensorFlow refuses a graph in which `_class` names a node that is gone."""
    lost = {f"loc:@{name}" for name in node.colocated_with if name not in kept}
    return node.with_attrs(_class=tuple(each for each in node["_class"] if each not in lost) or None) if lost else node


def prune(graph: Graph, wanted: Iterable[str]) -> Graph:
    """Only the nodes that the `wanted` tensors need, table initialisers included, in their old order."""
    needed = {node.name for node in execution_order(graph, wanted)}
    needed |= {node.name for node in execution_order(graph, initializers_for(graph, needed))}
    return graph.with_nodes(without_lost_colocation(node, needed) for node in graph if node.name in needed)


def cut(graph: Graph, inputs: Mapping[str, tuple[DType, Shape]], outputs: Iterable[str]) -> Graph:
    """The part from `inputs` to `outputs`. Each input is made a Placeholder, and can be fed under its old name."""
    outputs = list(outputs)
    running = {node.name for node in execution_order(graph, outputs, inputs)}
    ports: dict[str, dict[int, tuple[DType, Shape]]] = {}
    for tensor, spec in inputs.items():
        name, port = split_name(tensor)
        ports.setdefault(name, {})[port] = spec
    names, replaced = NameSupply(graph.nodes), ports.keys() - running
    nodes = [
        new
        for node in graph
        for new in (_stand_ins(node, ports[node.name], names) if node.name in replaced else [node])
    ]
    kept = prune(graph.with_nodes(nodes), [*outputs, *map(node_of, inputs)])
    return kept.but(inputs=tuple(inputs), outputs=tuple(outputs))


def _stand_ins(node: Node, ports: Mapping[int, tuple[DType, Shape]], names: NameSupply) -> list[Node]:
    def placeholder(name: str, port: int) -> Node:
        dtype, shape = ports.get(port) or next(iter(ports.values()))
        return Node(name, "Placeholder", (), {"dtype": dtype, "shape": ShapeAttr(shape)}, device=node.device)

    if list(ports) == [0]:
        return [placeholder(node.name, 0)]
    # A Placeholder has one output. An IdentityN in front of several keeps `node:1` a name that can be fed.
    sources = {port: placeholder(names.fresh(tensor_name(node.name, port).replace(":", "_")), port) for port in ports}
    listed = [sources.get(port) or next(iter(sources.values())) for port in range(max(ports) + 1)]
    joined = Node(node.name, "IdentityN", tuple(n.name for n in listed), {"T": tuple(n["dtype"] for n in listed)})
    return [*sources.values(), joined]


def with_interface_names(graph: Graph, names: Mapping[str, str]) -> Graph:
    """The graph with some tensors that are output 0 of their nodes renamed. A node with such a name steps aside."""
    wanted = {old: new for old, new in names.items() if old in graph.nodes and new == node_of(new)}
    supply = NameSupply(graph.nodes)
    renames = {new: supply.fresh(new) for new in wanted.values() if new in graph.nodes} | wanted
    return graph.with_nodes(
        node.with_attrs(_class=None).but(
            name=renames.get(node.name, node.name),
            inputs=tuple(renamed_tensor(tensor, renames) for tensor in node.inputs),
            controls=tuple(renames.get(name, name) for name in node.controls),
        )
        for node in graph
    )
