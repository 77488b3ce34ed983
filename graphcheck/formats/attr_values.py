"""AttrValue and TensorProto messages to and from the graph's attribute values."""

import math
from typing import Any

import numpy as np

from graphcheck import limits
from graphcheck.formats.messages import AttrValue, Message, serialize
from graphcheck.ir.attributes import FunctionRef, Literal, Opaque, Shape, ShapeAttr, shape_text
from graphcheck.ir.dtypes import COMPLEX, Array, DType

_DTYPES = {dtype.value: dtype for dtype in DType}
_VALUE_FIELDS = {
    DType.float32: "float_val",
    DType.float64: "double_val",
    DType.float16: "half_val",
    DType.bfloat16: "half_val",
    DType.complex64: "scomplex_val",
    DType.complex128: "dcomplex_val",
    DType.int64: "int64_val",
    DType.uint32: "uint32_val",
    DType.uint64: "uint64_val",
    DType.bool: "bool_val",
    DType.string: "string_val",
}


class _NoEquivalent(Exception):
    """The graph has no form for this value."""


def read_dtype(number: int) -> DType | None:
    return _DTYPES.get(number % 100)


def read_shape(message: Message) -> Shape:
    return None if message.unknown_rank else tuple(None if dim.size < 0 else dim.size for dim in message.dim)


def write_shape(shape: Shape, message: Message) -> None:
    message.SetInParent()
    message.unknown_rank = shape is None
    for size in shape or ():
        message.dim.add(size=-1 if size is None else size)


def read_tensor(message: Message, set_aside: memoryview | None = None) -> Literal:
    """Raises ValueError if the elements do not fit the shape."""
    dtype = read_dtype(message.dtype)
    if dtype is None or dtype in (DType.resource, DType.variant):
        raise _NoEquivalent
    shape = tuple(dim.size for dim in message.tensor_shape.dim)
    if min(shape, default=0) < 0:
        raise ValueError(f"a constant cannot have the shape {list(shape)}")
    limits.check_tensor(shape, dtype.numpy.itemsize, f"a constant of shape {shape_text(shape)}")
    content = set_aside or message.tensor_content
    if not content:
        # A single float_val that fills a large shape stays as short in the next file as it was in this one.
        return Literal(_listed_elements(message, dtype, shape), dtype, serialize(message))
    if dtype is DType.string:
        raise _NoEquivalent
    wanted = math.prod(shape) * dtype.numpy.itemsize
    if len(content) != wanted:
        raise ValueError(f"a {dtype}{shape_text(shape)} constant needs {wanted} bytes, but holds {len(content)}")
    return Literal(np.frombuffer(content, dtype.numpy).reshape(shape), dtype)


def _listed_elements(message: Message, dtype: DType, shape: tuple[int, ...]) -> Array:
    field = _VALUE_FIELDS.get(dtype, "int_val")
    listed = list(getattr(message, field))
    if field == "half_val":
        values = np.array(listed, np.int64).astype(np.uint16).view(dtype.numpy)
    elif dtype in COMPLEX:
        values = np.array(listed, f"f{dtype.numpy.itemsize // 2}").view(dtype.numpy)
    else:
        values = np.array(listed, np.int64 if field == "int_val" else dtype.numpy).astype(dtype.numpy)
    size = math.prod(shape)
    if not len(values):
        values = np.full(1, b"" if dtype is DType.string else 0, dtype.numpy)
    if len(values) == 1:
        return np.broadcast_to(values.reshape(()), shape)
    array = np.pad(values[:size], (0, max(0, size - len(values))), mode="edge").reshape(shape)
    array.flags.writeable = False
    return array


def write_tensor(literal: Literal, message: Message) -> None:
    if literal.wire is not None:
        message.MergeFromString(literal.wire)
        return
    message.dtype = literal.dtype.value
    write_shape(literal.array.shape, message.tensor_shape)
    if literal.dtype is DType.string:
        message.string_val.extend(literal.array.flat)
    else:
        message.tensor_content = literal.array.tobytes()


def read_attr(message: Message) -> Any:
    field = message.WhichOneof("value")
    try:
        if field == "list":
            return tuple(_read_item(kind.name, item) for kind, items in message.list.ListFields() for item in items)
        if field not in (None, "placeholder"):
            return _read_item(field, getattr(message, field))
    except _NoEquivalent:
        pass
    return Opaque(serialize(message))


def _read_item(field: str, item: Any) -> Any:
    match field:
        case "s":
            return item.decode(errors="surrogateescape")
        case "type":
            if (dtype := read_dtype(item)) is None:
                raise _NoEquivalent
            return dtype
        case "shape":
            return ShapeAttr(read_shape(item))
        case "tensor":
            return read_tensor(item)
        case "func":
            return FunctionRef(item.name, {name: read_attr(item.attr[name]) for name in sorted(item.attr)})
    return item


def write_attr(value: Any, message: Message) -> None:
    if isinstance(value, Opaque):
        message.MergeFromString(value.wire)
    elif isinstance(value, tuple | list):
        message.list.SetInParent()
        for item in value:
            field = _field_for(item)
            items = getattr(message.list, field)
            if field in ("shape", "tensor", "func"):
                _write_message(item, items.add())
            else:
                items.append(_scalar(item))
    elif (field := _field_for(value)) in ("shape", "tensor", "func"):
        _write_message(value, getattr(message, field))
    else:
        setattr(message, field, _scalar(value))


def attr_bytes(value: Any) -> bytes:
    message = AttrValue()
    write_attr(value, message)
    return serialize(message)


_FIELDS: list[tuple[Any, str]] = [
    (bool | np.bool_, "b"),
    (int | np.integer, "i"),
    (float | np.floating, "f"),
    (str | bytes, "s"),
    (DType, "type"),
    (ShapeAttr, "shape"),
    (Literal, "tensor"),
    (FunctionRef, "func"),
]


def _field_for(value: Any) -> str:
    for kind, field in _FIELDS:
        if isinstance(value, kind):
            return field
    raise ValueError(f"an attribute cannot hold {value!r}")


def _scalar(value: Any) -> Any:
    if isinstance(value, DType):
        return value.value
    if isinstance(value, np.generic):
        return value.item()
    return value.encode(errors="surrogateescape") if isinstance(value, str) else value


def _write_message(value: ShapeAttr | Literal | FunctionRef, message: Message) -> None:
    if isinstance(value, ShapeAttr):
        write_shape(value.dims, message)
    elif isinstance(value, Literal):
        write_tensor(value, message)
    else:
        message.name = value.name
        for name, item in value.attrs.items():
            write_attr(item, message.attr[name])
