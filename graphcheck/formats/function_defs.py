"""FunctionDef messages to and from functions. In a file their tensors are named `node:output_name:index`."""

from collections.abc import Iterator, Mapping

from graphcheck.formats.attr_values import read_dtype
from graphcheck.formats.messages import FunctionDef, Message, serialize
from graphcheck.formats.node_defs import NodeReader, write_node
from graphcheck.ir import Function, Graph, Node, ShapeAttr, split_name, tensor_name
from graphcheck.ir.names import NameSupply


def _ports(node: Node) -> Iterator[tuple[str, int]]:
    """The output name and the index within it, for each port in turn."""
    attrs = node.all_attrs
    for argument in node.signature.outputs if node.signature else ():
        for index in range(len(argument.dtypes(attrs))):
            yield argument.name, index


def read_function(message: Message, reader: NodeReader, results_of: Mapping[str, list[str]], label: str) -> Function:
    """`results_of` has the result names of the library's functions, which a node may use as its op."""
    name = message.signature.name
    label = f"{label}, function {name!r}"
    nodes = Graph.of(map(reader.read, message.node_def), label=label).nodes
    names = NameSupply(nodes)
    # A parameter may share its name with a node, since the two are spelt differently in a file.
    parameters = {argument.name: names.fresh(argument.name) for argument in message.signature.input_arg}

    def tensor(spelt: str) -> str:
        if spelt in parameters:
            return parameters[spelt]
        both, index = split_name(spelt)
        name, _, output = both.rpartition(":")
        if name not in nodes:
            return spelt
        ports = [*_ports(nodes[name])] or [(result, 0) for result in results_of.get(nodes[name].op, ())]
        return tensor_name(name, ports.index((output, index)) if (output, index) in ports else len(ports) + index)

    placeholders = [
        Node(
            parameters[argument.name], "Placeholder", (), {"dtype": read_dtype(argument.type), "shape": ShapeAttr(None)}
        )
        for argument in message.signature.input_arg
    ]
    body = Graph.of(
        [*placeholders, *(node.but(inputs=tuple(map(tensor, node.inputs)), wire=b"") for node in nodes.values())],
        inputs=tuple(parameters.values()),
        outputs=tuple(tensor(message.ret.get(result.name, result.name)) for result in message.signature.output_arg),
        label=label,
    )
    return Function(name, body, tuple(sorted(message.control_ret.values())), serialize(message))


def write_function(function: Function) -> Message:
    if function.wire:
        return FunctionDef.FromString(function.wire)
    body, message = function.body, FunctionDef()

    def spell(tensor: str) -> str:
        name, port = split_name(tensor)
        if name in body.inputs:
            return name
        output, index = [*_ports(body.nodes[name])][port]
        return f"{name}:{output}:{index}"

    def type_number(tensor: str) -> int:
        dtype = body.dtype(tensor)
        return dtype.value if dtype else 0

    signature = message.signature
    signature.name = function.name
    signature.is_stateful = any(node.stateful for node in body)
    for parameter in body.inputs:
        signature.input_arg.add(name=parameter, type=type_number(parameter))
    for index, result in enumerate(body.outputs):
        signature.output_arg.add(name=f"result_{index}", type=type_number(result))
        message.ret[f"result_{index}"] = spell(result)
    for effect in function.effects:
        signature.control_output.append(effect)
        message.control_ret[effect] = effect
    for node in body:
        if node.name not in body.inputs:
            write_node(node, message.node_def.add(), spell)
    return message
