"""NodeDef messages to and from nodes. What a node has no field for travels in `Node.wire`."""

import sys
from collections.abc import Callable
from typing import Any

from google.protobuf.unknown_fields import UnknownFieldSet

from graphcheck.errors import InvalidModelError, LimitError
from graphcheck.formats.attr_values import attr_bytes, read_attr, read_dtype, read_tensor, write_attr
from graphcheck.formats.messages import Message, NodeDef, serialize
from graphcheck.ir import Array, Node, canonical
from graphcheck.ir.dtypes import OBJECTS

_ANNOTATIONS = ("experimental_debug_info", "experimental_type")


class NodeReader:
    def __init__(self, label: str, contents: dict[bytes, Array]) -> None:
        """`contents` has the large tensors that were set aside, and loses each as it is read."""
        self._label, self._contents = label, contents
        # Most attributes of a graph repeat. Each is decoded, and checked to encode back the same, only once.
        self._decoded: dict[bytes, tuple[Any, bool]] = {}

    def read(self, message: Message) -> Node:
        spelt = list(map(sys.intern, message.input))  # One object for each name keeps large graphs in the cache.
        inputs, controls = _split_inputs(spelt)
        attrs, respelt = {}, []
        for name in sorted(message.attr):
            try:
                attrs[sys.intern(name)], faithful = self._attr(message.attr[name])
            except (ValueError, LimitError) as error:
                kind = LimitError if isinstance(error, LimitError) else InvalidModelError
                raise kind(f"{self._label}: node {message.name!r}: {error}") from None
            if not faithful:
                respelt.append(name)
        odd_inputs = spelt != _join_inputs(inputs, controls)
        wire = b""
        if odd_inputs or respelt or any(map(message.HasField, _ANNOTATIONS)) or len(UnknownFieldSet(message)):
            wire = _remainder(message, respelt, odd_inputs)
        return Node(
            sys.intern(message.name), sys.intern(message.op), inputs, attrs, controls, message.device, None, wire
        )

    def _attr(self, message: Message) -> tuple[Any, bool]:
        if message.HasField("tensor"):
            tensor = message.tensor
            plain = not (tensor.version_number or len(UnknownFieldSet(tensor)) or len(UnknownFieldSet(message)))
            if self._contents and (content := self._contents.pop(tensor.tensor_content, None)) is not None:
                if plain and read_dtype(tensor.dtype) not in (None, *OBJECTS):
                    return read_tensor(tensor, content.data), True
                tensor.tensor_content = content.tobytes()
            return read_attr(message), plain
        wire = serialize(message)
        if wire not in self._decoded:
            value = read_attr(message)
            self._decoded[wire] = value, attr_bytes(value) == wire
        return self._decoded[wire]


def _split_inputs(spelt: list[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    inputs = tuple(canonical(name) if ":" in name else name for name in spelt if not name.startswith("^"))
    return inputs, tuple(name[1:] for name in spelt if name.startswith("^"))


def _join_inputs(inputs: tuple[str, ...], controls: tuple[str, ...]) -> list[str]:
    return [*inputs, *(f"^{name}" for name in controls)]


def _remainder(message: Message, attrs: list[str], keep_inputs: bool) -> bytes:
    rest = NodeDef()
    rest.CopyFrom(message)
    for field in ("name", "op", "device", *(() if keep_inputs else ("input",))):
        rest.ClearField(field)
    for name in set(rest.attr) - set(attrs):
        del rest.attr[name]
    return serialize(rest)


def write_node(node: Node, message: Message, spell: Callable[[str], str] | None = None) -> None:
    """A file's own spelling of inputs and attributes is kept for as long as it still means the same."""
    if node.wire:
        message.MergeFromString(node.wire)
        for name in list(message.attr):
            if name not in node.attrs or read_attr(message.attr[name]) != node.attrs[name]:
                del message.attr[name]
    message.name, message.op, message.device = node.name, node.op, node.device
    if spell or _split_inputs(list(message.input)) != (node.inputs, node.controls):
        message.input[:] = _join_inputs(tuple(map(spell, node.inputs)) if spell else node.inputs, node.controls)
    for name, value in node.attrs.items():
        if name not in message.attr:
            try:
                write_attr(value, message.attr[name])
            except ValueError as error:
                raise InvalidModelError(f"node {node.name!r}, attribute {name!r}: {error}") from None
