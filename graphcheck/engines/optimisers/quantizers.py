"""ONNX Runtime's tools for fewer bits, as the rest of graphcheck sees them. They run in the worker."""

from collections.abc import Mapping, Sequence

from graphcheck.engines.optimisers.calling import call
from graphcheck.ir import Array

CALIBRATED = "int8_static"
QUANTIZERS = ("int8_dynamic", CALIBRATED, "int4_weights", "float16")


def quantized(name: str, content: bytes, samples: Sequence[Mapping[str, Array]] = ()) -> bytes:
    """Raises `worker.Refusal` if the tool raises or crashes, and `UnsupportedError` if it lacks a package."""
    arguments = (content, samples) if name == CALIBRATED else (content,)
    return bytes(call(name, f"{__package__}.for_quantizers", name, *arguments))
