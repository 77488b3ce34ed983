"""Op signatures: TensorFlow's, from signatures.json, and those declared for lite ops and users' ops.

An argument is written `name:type`, or `name:N*type` for a list of N. The type is a dtype, or the name of an
attribute that holds one type or a list of them.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphcheck import limits
from graphcheck.ir.attributes import Attrs, FunctionRef, Literal, ShapeAttr
from graphcheck.ir.dtypes import DType
from graphcheck.records import record


@record
class Argument:
    name: str
    type: str
    count: str = ""

    def dtypes(self, attrs: Attrs) -> list[DType | None]:
        """The type of each tensor that the argument stands for, or None where the attributes do not say."""
        given = attrs[self.type] if self.type in attrs else DType.__members__.get(self.type)
        if isinstance(given, tuple):
            return [dtype if isinstance(dtype, DType) else None for dtype in given]
        dtype = given if isinstance(given, DType) else None
        if not self.count:
            return [dtype]
        count = attrs.get(self.count)
        if not isinstance(count, int):
            return []
        limits.NODE_PORTS.check(count, f"the attribute {self.count}")
        return [dtype] * count


class Attribute(NamedTuple):
    type: str
    """int, float, bool, string, type, shape, tensor or func, or list(...) of one."""
    allowed: tuple[Any, ...] | None = None
    minimum: int | None = None


@record
class Signature:
    op: str
    inputs: tuple[Argument, ...]
    outputs: tuple[Argument, ...]
    attrs: Mapping[str, Attribute] = field(default_factory=dict)
    defaults: Attrs = field(default_factory=dict)
    stateful: bool = False

    def is_list(self, argument: Argument) -> bool:
        return bool(argument.count) or (argument.type in self.attrs and self.attrs[argument.type].type != "type")


def coerce(kind: str, value: Any) -> Any:
    """A value written in plain Python, in the form that an attribute of this kind holds."""
    if kind.startswith("list("):
        return tuple(coerce(kind[5:-1], item) for item in value)
    if value is None and kind != "shape":
        return None
    match kind:
        case "int":
            return int(value)
        case "float":
            return float(np.float32(value))
        case "bool":
            return bool(value)
        case "type":
            return DType.of(value)
        case "shape" if not isinstance(value, ShapeAttr):
            return ShapeAttr(None if value is None else tuple(None if n is None or n < 0 else int(n) for n in value))
        case "tensor" if not isinstance(value, Literal):
            return Literal.of(value)
        case "func" if isinstance(value, str):
            return FunctionRef(value)
    return value


def _arguments(text: str) -> Iterator[Argument]:
    for word in text.split():
        name, _, rest = word.partition(":")
        count, _, dtype = rest.rpartition("*")
        yield Argument(name, dtype, count)


def _build(op: str, entry: Mapping[str, Any]) -> Signature:
    attrs, defaults = {}, {}
    for name, spec in entry.get("attrs", {}).items():
        kind = spec["type"]
        element = kind.removeprefix("list(").removesuffix(")")
        allowed = tuple(coerce(element, item) for item in spec["allowed"]) if "allowed" in spec else None
        attrs[name] = Attribute(kind, allowed, spec.get("minimum"))
        if "default" in spec:
            defaults[name] = coerce(kind, spec["default"])
    inputs, outputs = (tuple(_arguments(entry.get(side, ""))) for side in ("inputs", "outputs"))
    return Signature(op, inputs, outputs, attrs, defaults, entry.get("stateful", False))


@cache
def _tensorflow_table() -> dict[str, str]:
    """The file has a line for each op. Few are ever needed, so each is left as text until it is."""
    lines = Path(__file__).with_name("signatures.json").read_text(encoding="utf-8").splitlines()[1:-1]
    return {op.strip('"'): entry.rstrip(",") for op, _, entry in (line.partition(":") for line in lines)}


_built: dict[str, Signature] = {}
_declarers: list[Callable[[str], object]] = []


def declare_on_demand(declarer: Callable[[str], object]) -> None:
    """It is called with the name of an op that has no signature yet, and may declare one."""
    _declarers.append(declarer)


def signature_of(op: str) -> Signature | None:
    if (signature := _built.get(op)) is not None:
        return signature
    if op in _tensorflow_table():
        _built[op] = _build(op, json.loads(_tensorflow_table()[op]))
    else:
        for declarer in _declarers:
            declarer(op)
    return _built.get(op)


def is_tensorflow_op(op: str) -> bool:
    return op in _tensorflow_table()


def known_ops() -> set[str]:
    return {*_tensorflow_table(), *_built}


def declare(op: str, inputs: str, outputs: str, /, **attrs: str | tuple[str, Any]) -> None:
    """Give a signature to an op that TensorFlow lacks. An attribute is its kind, or its kind and its default.

    declare("lite.Relu1", "x:T", "y:T", T="type")
    """
    specs = {
        name: {"type": spec} if isinstance(spec, str) else {"type": spec[0], "default": spec[1]}
        for name, spec in attrs.items()
    }
    _built[op] = _build(op, {"inputs": inputs, "outputs": outputs, "attrs": specs})
