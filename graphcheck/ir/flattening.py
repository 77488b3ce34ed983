"""A graph with its calls inlined and its variables read, which leaves plain operations on constants."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from graphcheck import limits
from graphcheck.ir import DType, Function, Graph, Literal, Node, execution_order, node_of, split_name, tensor_name
from graphcheck.ir.names import NameSupply
from graphcheck.ir.traversal import ENTERS, SWITCHES, gated_nodes, initializers_for
from graphcheck.ir.variables import writes_variable

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")


def flatten(graph: Graph, fed: Collection[str], wanted: Sequence[str]) -> Graph:
    """Tensors keep their names."""
    for depth in range(limits.CALL_DEPTH.value + 2):
        limits.CALL_DEPTH.check(depth, f"{graph.label}: the nesting of functions")
        order, gated = execution_order(graph, wanted, fed), gated_nodes(graph)
        calls = [(node, callee) for node in order if node.name not in gated and (callee := _callee(graph, node))]
        if not calls:
            break
        names = NameSupply(graph.nodes)
        inlined = {new.name: new for call, callee in calls for new in _inline(call, callee, names)}
        graph = graph.but(nodes={**graph.nodes, **inlined})
        limits.NODE_PORTS.check(len(graph), f"{graph.label} with its functions inlined")
    setup = execution_order(graph, initializers_for(graph, {node.name for node in order}))
    if not graph.variables or any(writes_variables(graph, node) for node in (*order, *setup)):
        return graph
    names = NameSupply(graph.nodes)
    return graph.but(nodes={**graph.nodes, **{new.name: new for node in order for new in _read(graph, node, names)}})


def writes_variables(graph: Graph, node: Node) -> bool:
    pending, entered = [node], set[str]()
    while pending:
        node = pending.pop()
        if writes_variable(node):
            return True
        for name in {node.op, *node.function_names()} & graph.functions.keys() - entered:
            entered.add(name)
            pending += graph.functions[name].body
    return False


def _callee(graph: Graph, node: Node) -> Function | None:
    function = graph.functions.get(node["f"].name if node.op in _CALLS else node.op)
    if function is None or len(function.body.inputs) != len(node.inputs):
        return None
    # A loop's frame goes by its name, which two copies of a body would share.
    return None if any(inner.op in ENTERS | SWITCHES for inner in function.body) else function


def _inline(call: Node, function: Function, names: NameSupply) -> Iterator[Node]:
    body = function.body
    renamed = {name: names.fresh(f"{call.name}/{name}") for name in body.nodes}
    arguments = dict(zip(body.inputs, call.inputs, strict=True))

    def tensors(inner: Iterable[str]) -> tuple[str, ...]:
        return tuple(tensor_name(renamed[name], port) for name, port in map(split_name, inner))

    for node in execution_order(body, [*body.outputs, *function.effects, *body.inputs]):
        name = renamed[node.name]
        if node.name in arguments:
            yield Node(name, "Identity", (arguments[node.name],), {"T": body.dtype(node.name)}, call.controls)
        else:
            controls = tuple(renamed[each] for each in node.controls) + (() if node.inputs else call.controls)
            yield node.but(name=name, inputs=tensors(node.inputs), controls=controls)
    waits = tuple(renamed[name] for name in (*function.effects, *body.inputs))
    dtypes = call.output_dtypes or map(body.dtype, body.outputs)
    yield Node(call.name, "IdentityN", tensors(body.outputs), {"T": tuple(dtypes)}, (*waits, *call.controls))


def _variable_behind(graph: Graph, tensor: str) -> Literal | None:
    node = graph[tensor]
    while node.op in ("Identity", "IdentityN") and node.inputs:
        tensor = node.inputs[split_name(tensor)[1]]
        node = graph[tensor]
    value = graph.variables.get(node_of(tensor))
    return None if value is None else Literal.of(value)


def _constant(name: str, literal: Literal, controls: tuple[str, ...] = ()) -> Node:
    return Node(name, "Const", (), {"dtype": literal.dtype, "value": literal}, controls)


def _read(graph: Graph, node: Node, names: NameSupply) -> list[Node]:
    """What takes the place of a node that reads a variable which nothing writes."""
    if node.op in ("Variable", "VariableV2"):
        literal = _variable_behind(graph, node.name)
    else:
        literal = _variable_behind(graph, node.inputs[0]) if node.op in ("ReadVariableOp", "ResourceGather") else None
    if literal is None:
        return []
    if node.op != "ResourceGather":
        return [_constant(node.name, literal, node.controls)]
    table = _constant(names.fresh(f"{node.name}/table"), literal)
    axis = _constant(names.fresh(f"{node.name}/axis"), Literal.of(node["batch_dims"]))
    attrs = {
        "Tparams": literal.dtype,
        "Tindices": node["Tindices"],
        "Taxis": DType.int32,
        "batch_dims": node["batch_dims"],
    }
    return [table, axis, node.but(op="GatherV2", inputs=(table.name, node.inputs[1], axis.name), attrs=attrs)]
