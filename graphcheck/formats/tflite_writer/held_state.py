"""Finding the variables that a recurrent op can keep for itself, as TFLite's kernels do."""

from collections.abc import Mapping

from graphcheck.ir import Graph, Node, ShapeAttr, execution_order, split_name
from graphcheck.ir.names import NameSupply
from graphcheck.ir.variables import ASSIGNS, VARIABLES, shared_key
from graphcheck.ops.inference import infer
from graphcheck.ops.layouts import LAYOUT_OPS, comes_out_as, numbered
from graphcheck.ops.lite.recurrent import StatePorts, state_ports
from graphcheck.ops.static import Static

HELD = "_held_by_its_reader"
"""Marks a variable that stands for a variable tensor."""


def with_held_state(graph: Graph) -> Graph:
    """An op whose state comes from a variable and goes back to it on every run reads a marked variable instead."""
    if not graph.variables or not any(map(state_ports, graph)):
        return graph
    running = graph.with_nodes(execution_order(graph, graph.outputs, graph.inputs))
    statics, names, nodes = infer(graph, fed=graph.inputs), NameSupply(graph.nodes), dict(graph.nodes)
    for node in running:
        inputs = list(node.inputs)
        for ports in state_ports(node):
            if variable := _own_variable(node, ports, running, statics):
                static = statics[inputs[ports.operand]]
                held = Node(names.fresh(variable.name), "VariableV2", attrs=variable.attrs)
                nodes[held.name] = held.with_attrs(shape=ShapeAttr(static.shape), **{HELD: True})
                inputs[ports.operand] = held.name
        nodes[node.name] = node.but(inputs=tuple(inputs))
    return graph.with_nodes(nodes.values())


def _source(tensor: str, graph: Graph) -> tuple[str, list[Node]]:
    """The tensor that this one is another layout of, and the nodes between them in running order."""
    chain: list[Node] = []
    while tensor not in graph.inputs and graph[tensor].op in (*LAYOUT_OPS, "ReadVariableOp"):
        chain.insert(0, graph[tensor])
        tensor = chain[0].inputs[0]
    return tensor, chain


def _own_variable(node: Node, ports: StatePorts, graph: Graph, statics: Mapping[str, Static]) -> Node | None:
    """It starts at zero, nothing else sees it, and the way back into it undoes the way out."""
    name, reading = _source(node.inputs[ports.operand], graph)
    if name not in graph.variables or graph.variables[name].any() or name in graph.outputs:
        return None
    variable, route = graph[name], [*reading, node]
    writes = [each for each in graph.readers[name] if each.op in ASSIGNS]
    sharing = [each for each in graph if each.op in VARIABLES and shared_key(each) == shared_key(variable)]
    if len(writes) != 1 or len(sharing) != 1 or len(graph.readers[name]) != 2 or writes[0].inputs[0] != name:
        return None
    if any(len(graph.readers[each.name]) > 1 or each.name in graph.outputs for each in route[:-1]):
        return None
    written, writing = _source(writes[0].inputs[1], graph)
    start = numbered(graph.variables[name].shape)
    moves = [each for each in (*reading, *writing) if each.op != "ReadVariableOp"]
    returns = split_name(written) == (node.name, ports.result)
    return variable if returns and comes_out_as(start, start, moves, lambda tensor: statics[tensor].value) else None
