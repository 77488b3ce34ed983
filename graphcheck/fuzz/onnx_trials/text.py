"""A counterexample in ONNX's text syntax, which `onnx.parser.parse_model` reads back."""

from collections.abc import Mapping

import onnx

from graphcheck.ir import Array

_MOST_ELEMENTS = 256


def as_text(model: onnx.ModelProto, witness: Mapping[str, Array] | None = None) -> str:
    """The inputs that show the fault follow as comments."""
    lines = [line.rstrip() for line in onnx.printer.to_text(model).splitlines()]
    return "\n".join([*lines, *(f"# {name} = {listed(value)}" for name, value in (witness or {}).items())])


def listed(value: Array, most: int = _MOST_ELEMENTS) -> str:
    items = ", ".join(map(str, value.ravel()[:most])) + ", ..." * (value.size > most)
    return f"{value.dtype}{list(value.shape)} {{{items}}}"
