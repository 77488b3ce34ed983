"""GraphDef, binary and text. Reading and writing back loses nothing."""

import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from google.protobuf.message import EncodeError

from graphcheck.errors import GraphcheckError, LimitError
from graphcheck.formats import large_tensors
from graphcheck.formats.attr_values import write_shape
from graphcheck.formats.function_defs import read_function, write_function
from graphcheck.formats.large_tensors import Part
from graphcheck.formats.messages import GraphDef, Message, TensorProto, parse_binary, parse_text, serialize
from graphcheck.formats.node_defs import NodeReader, write_node
from graphcheck.ir import Array, Graph, Literal, Node
from graphcheck.ir.dtypes import OBJECTS

_MESSAGE_BYTES = 2**31


def from_message(message: Message, label: str = "the graph", contents: dict[bytes, Array] | None = None) -> Graph:
    """Takes the nodes and functions out of `message`, and the tensors that were set aside out of `contents`."""
    reader = NodeReader(label, contents or {})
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


def from_stream(stream: io.BufferedIOBase, label: str) -> Graph:
    light, contents = large_tensors.set_aside(stream)
    graph = from_message(parse(light, label), label, contents)
    if not contents:
        return graph
    # Protobuf put a token where no node reads it, such as among unknown fields, and those must be kept whole.
    stream.seek(0)
    return from_message(parse(stream.read(), label), label)


def from_bytes(data: bytes, label: str = "the graph") -> Graph:
    return from_stream(io.BytesIO(data), label)


def byte_size(graph: Graph) -> int:
    """The length of the binary file."""
    return large_tensors.size_of(_parts(graph))


def to_buffers(graph: Graph, *, text: bool = False) -> Iterator[bytes | memoryview]:
    """The file, piece by piece. Large tensors are not copied."""
    if text:
        from google.protobuf import text_format

        return iter([text_format.MessageToString(to_message(graph), as_utf8=False).encode()])
    with suppress(EncodeError):
        parts = list(_parts(graph))
        if large_tensors.size_of(parts) < _MESSAGE_BYTES:
            return map(large_tensors.as_buffer, parts)
    raise LimitError(f"{graph.label} is larger than the 2 GB that a GraphDef can hold")


def to_bytes(graph: Graph, *, text: bool = False) -> bytes:
    return b"".join(to_buffers(graph, text=text))


def _parts(graph: Graph) -> Iterator[Part]:
    """Messages that are joined read as one."""
    light: list[Node] = []
    for node in graph:
        literal = node.literal
        if (
            literal
            and literal.array.nbytes >= large_tensors.LARGE
            and not literal.wire
            and literal.dtype not in OBJECTS
        ):
            yield from (_node_bytes(light), *_large_constant(node, literal))
            light.clear()
        else:
            light.append(node)
    yield from (_node_bytes(light), serialize(to_message(graph.but(nodes={}))))


def _large_constant(node: Node, literal: Literal) -> list[Part]:
    tensor = TensorProto(dtype=literal.dtype.value, tensor_content=large_tensors.new_token())
    write_shape(literal.array.shape, tensor.tensor_shape)
    data = _node_bytes([node.with_attrs(value=replace(literal, wire=serialize(tensor)))])
    return large_tensors.put_back(data, tensor.tensor_content, literal.array)


def _node_bytes(nodes: Iterable[Node]) -> bytes:
    message = GraphDef()
    for node in nodes:
        write_node(node, message.node.add())
    return serialize(message)
