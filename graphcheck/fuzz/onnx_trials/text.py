"""A counterexample in ONNX's text syntax, which `onnx.parser.parse_model` reads back."""

import re
from collections.abc import Mapping

import onnx

from graphcheck.fuzz.onnx_graphs.draft import all_nodes
from graphcheck.ir import Array

_IN_A_REMARK, _IN_AN_INPUT = 12, 256
"""The most elements that are shown."""
_FOUR_BITS: dict[int, str] = {onnx.TensorProto.INT4: "int4", onnx.TensorProto.UINT4: "uint4"}


def as_text(model: onnx.ModelProto, witness: Mapping[str, Array] | None = None) -> str:
    """The inputs that show the fault follow as comments."""
    text = _printed(model)
    for function in (each for each in model.functions if each.attribute_proto):
        # The printer leaves out the defaults of a function's attributes, though the parser reads them.
        defaults = onnx.printer.to_text(onnx.NodeProto(attribute=function.attribute_proto))
        attributes = ", ".join([*function.attribute, defaults[defaults.index("<") + 1 : defaults.rindex(">")]])
        head = re.compile(rf"^{re.escape(function.name)} (<[^>]*>)?\(", re.MULTILINE)
        text = head.sub(f"{function.name} <{attributes}> (".replace("\\", "\\\\"), text, count=1)
    lines = [line.rstrip() for line in text.splitlines()]
    return "\n".join(
        [*lines, *(f"# {name} = {listed(value, _IN_AN_INPUT)}" for name, value in (witness or {}).items())]
    )


def _printed(model: onnx.ModelProto) -> str:
    """The printer gives `...` for four-bit codes, though the parser reads them, two to a number."""
    copy, types = onnx.ModelProto.FromString(model.SerializeToString()), dict[str, str]()
    for tensor in (*copy.graph.initializer, *(each.t for node in all_nodes(copy) for each in node.attribute)):
        if tensor.data_type in _FOUR_BITS and tensor.raw_data:
            tensor.name = tensor.name or f"codes_{len(types)}"
            types[tensor.name] = _FOUR_BITS[tensor.data_type]
            tensor.data_type, tensor.int32_data[:] = onnx.TensorProto.INT32, list(tensor.raw_data)
            tensor.ClearField("raw_data")
    text: str = onnx.printer.to_text(copy)
    for name, kind in types.items():
        text = re.sub(rf"\bint32(?=(\[[\d,]*\])? {re.escape(name)} +[={{])", kind, text)
    return text


def listed(value: Array, most: int = _IN_A_REMARK) -> str:
    items = ", ".join(map(str, value.ravel()[:most])) + ", ..." * (value.size > most)
    return f"{value.dtype}{list(value.shape)} {{{items}}}"
