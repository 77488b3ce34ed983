"""The protobuf classes of protos/. They live in a pool of their own, so they never clash with TensorFlow's."""

import base64
from typing import Any, TypeAlias

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from graphcheck.formats._descriptors import FILE_DESCRIPTORS

Message: TypeAlias = Any

_pool = descriptor_pool.DescriptorPool()
for _file in FILE_DESCRIPTORS.split():
    _pool.AddSerializedFile(base64.b64decode(_file))


def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(f"graphcheck.{name}"))


GraphDef = message_class("GraphDef")
NodeDef = message_class("NodeDef")
FunctionDef = message_class("FunctionDef")
AttrValue = message_class("AttrValue")
TensorProto = message_class("TensorProto")


def serialize(message: Message) -> bytes:
    data: bytes = message.SerializeToString(deterministic=True)
    return data


def parse_binary(kind: Any, data: bytes) -> Message | None:
    try:
        return kind.FromString(data)
    except DecodeError:
        return None


def parse_text(kind: Any, text: str, *, skip_unknown: bool = False) -> Message:
    """Raises ValueError with the place and the reason."""
    from google.protobuf import text_format

    try:
        return text_format.Parse(text, kind(), allow_unknown_field=skip_unknown)
    except text_format.ParseError as error:
        # The parser quotes the whole line, which may be megabytes of weights.
        reason = str(error).rpartition("': ")[2].splitlines()[0][:160]
        raise ValueError(f"line {error.GetLine()}: {reason}" if error.GetLine() else reason) from None
    except RecursionError:
        raise ValueError("its messages are nested too deeply") from None
