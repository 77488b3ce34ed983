"""GraphDef, binary and text. Reading and writing back loses nothing."""

from contextlib import suppress

from google.protobuf import text_format
from google.protobuf.message import EncodeError

from graphcheck.errors import GraphcheckError, LimitError
from graphcheck.formats.attr_values import write_shape
from graphcheck.formats.function_defs import read_function, write_function
from graphcheck.formats.messages import GraphDef, Message, NodeDef, TensorProto, parse_binary, parse_text, serialize
from graphcheck.formats.node_defs import NodeReader, write_node
from graphcheck.ir import DType, Graph, Literal, Node

_MESSAGE_BYTES = 2**31


def from_message(message: Message, label: str = "the graph") -> Graph:
    """Takes the nodes and functions out of `message`."""
    reader = NodeReader(label)
    nodes = [reader.read(node) for node in message.node]
    library = message.library.function
    results_of = {each.signature.name: [result.name for result in each.signature.output_arg] for each in library}
    functions = {each.signature.name: read_function(each, reader, results_of, label) for each in library}
    message.ClearField("node")
    if functions:
        message.library.ClearField("function")
    producer = message.versions.producer
    return Graph.of(nodes, functions=functions, producer=producer, label=label, wire=serialize(message))


def to_message(graph: Graph) -> Message:
    message = GraphDef.FromString(graph.wire)
    if message.versions.producer != graph.producer:
        message.versions.producer = graph.producer
    for node in graph:
        write_node(node, message.node.add())
    for function in graph.functions.values():
        message.library.function.append(write_function(function))
    return message


def byte_size(graph: Graph) -> int:
    """The length of the binary file. Protobuf would copy every weight three times to count it."""
    light, total = [], 0
    for node in graph:
        literal = node.literal
        if literal and literal.wire is None and not node.wire and literal.array.size and literal.dtype != DType.string:
            total += _constant_size(node, literal)
        else:
            light.append(node)
    size: int = to_message(graph.but(nodes={node.name: node for node in light})).ByteSize()
    return total + size


def _constant_size(node: Node, literal: Literal) -> int:
    rest, header = NodeDef(), TensorProto(dtype=literal.dtype.value)
    write_node(node.but(attrs={name: value for name, value in node.attrs.items() if name != "value"}), rest)
    write_shape(literal.array.shape, header.tensor_shape)
    tensor = header.ByteSize() + _field_size(literal.array.nbytes)
    entry = _field_size(len("value")) + _field_size(_field_size(tensor))
    return _field_size(rest.ByteSize() + _field_size(entry))


def _field_size(length: int) -> int:
    """A tag of one byte, the length in groups of seven bits, and the content."""
    return 1 + (length.bit_length() + 6) // 7 + length


def parse(data: bytes, label: str) -> Message:
    """Binary or text, whichever it is."""
    message = parse_binary(GraphDef, data)
    if message is not None and any(node.name and node.op for node in message.node):
        return message
    try:
        message = parse_text(GraphDef, data.decode("utf-8-sig"))
    except ValueError as error:
        # A small binary graph can be valid UTF-8, but text has no use for the tag of a node's op.
        if isinstance(error, UnicodeDecodeError) or b"\x12" in data:
            raise GraphcheckError(f"{label}: not a GraphDef, or a truncated or damaged one; export it again") from None
        raise GraphcheckError(f"{label}: neither a binary nor a text GraphDef (as text, {error})") from None
    if not message.node:
        raise GraphcheckError(f"{label}: the file is empty or holds no nodes; export the model again")
    return message


def from_bytes(data: bytes, label: str = "the graph") -> Graph:
    return from_message(parse(data, label), label)


def to_bytes(graph: Graph, *, text: bool = False) -> bytes:
    if text:
        return text_format.MessageToString(to_message(graph), as_utf8=False).encode()
    # Messages that are joined read as one. Node by node, protobuf's copies of the weights stay small.
    with suppress(EncodeError):
        parts = [*map(_node_bytes, graph), serialize(to_message(graph.but(nodes={})))]
        if sum(map(len, parts)) < _MESSAGE_BYTES:
            return b"".join(parts)
    raise LimitError(f"{graph.label} is larger than the 2 GB that a GraphDef can hold")


def _node_bytes(node: Node) -> bytes:
    message = GraphDef()
    write_node(node, message.node.add())
    return serialize(message)
