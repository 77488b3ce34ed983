"""Where in a user's own model a node comes from, as far as an exporter has written that down."""

import re
from collections.abc import Mapping

from graphcheck.engines.model import Place

_FRAME = re.compile(r'File "(.+?)", line (\d+)|^(.+?\.py)\((\d+)\): ', re.MULTILINE)
_OF_PYTORCH = re.compile(r"[/\\]torch[/\\]|^<")


def place_in_trace(layer: str, trace: str) -> Place:
    """With the innermost frame outside PyTorch. Python lists that one last, and TorchScript first."""
    frames = _FRAME.findall(trace)
    inward = [each[:2] for each in frames if each[0]] or [each[2:] for each in reversed(frames)]
    own = [f"{file}:{line}" for file, line in inward if not _OF_PYTORCH.search(file)]
    return Place("" if layer.startswith("_empty_nn_module_stack") else layer, own[-1] if own else "")


def place_in_onnx(name: str, notes: Mapping[str, str], doc: str) -> Place:
    """One of PyTorch's exporters has notes on each node. The other names a node `/blocks.2/up/Gemm`."""
    if scopes := re.findall(r"'([^']*)'", notes.get("pkg.torch.onnx.name_scopes", "")):
        return place_in_trace("".join(scopes[-2:-1]), notes.get("pkg.torch.onnx.stack_trace", ""))
    parts = name.split("/")[1:-1] if name.startswith("/") else []
    # A member of a Sequential repeats its name.
    kept = [each for each, inner in zip(parts, [*parts[1:], ""], strict=False) if not inner.startswith(f"{each}.")]
    return place_in_trace(".".join(kept), doc)
