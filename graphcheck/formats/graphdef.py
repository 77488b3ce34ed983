"""GraphDef, binary and text. Reading and writing back loses nothing."""

from google.protobuf import text_format
from google.protobuf.message import EncodeError

from graphcheck.errors import GraphcheckError, LimitError
from graphcheck.formats.function_defs import read_function, write_function
from graphcheck.formats.messages import GraphDef, Message, parse_binary, parse_text, serialize
from graphcheck.formats.node_defs import NodeReader, write_node
from graphcheck.ir import Graph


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
    message = to_message(graph)
    try:
        return text_format.MessageToString(message, as_utf8=False).encode() if text else serialize(message)
    except EncodeError:
        raise LimitError(f"{graph.label} is larger than the 2 GB that a GraphDef can hold") from None
