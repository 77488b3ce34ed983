"""A counterexample in ONNX's text syntax, which `onnx.parser.parse_model` reads back."""

import re
from collections.abc import Mapping

import onnx

from graphcheck.ir import Array

_MOST_ELEMENTS = 256


def as_text(model: onnx.ModelProto, witness: Mapping[str, Array] | None = None) -> str:
    """The inputs that show the fault follow as comments."""
    text = onnx.printer.to_text(model)
    for function in (each for each in model.functions if each.attribute_proto):
        # The printer leaves out the defaults of a function's attributes, though the parser reads them.
        defaults = onnx.printer.to_text(onnx.NodeProto(attribute=function.attribute_proto))
        attributes = ", ".join([*function.attribute, defaults[defaults.index("<") + 1 : defaults.rindex(">")]])
        head = re.compile(rf"^{re.escape(function.name)} (<[^>]*>)?\(", re.MULTILINE)
        text = head.sub(f"{function.name} <{attributes}> (".replace("\\", "\\\\"), text, count=1)
    lines = [line.rstrip() for line in text.splitlines()]
    return "\n".join([*lines, *(f"# {name} = {listed(value)}" for name, value in (witness or {}).items())])


def listed(value: Array, most: int = _MOST_ELEMENTS) -> str:
    items = ", ".join(map(str, value.ravel()[:most])) + ", ..." * (value.size > most)
    return f"{value.dtype}{list(value.shape)} {{{items}}}"
