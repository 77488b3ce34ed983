"""ONNX Runtime's quantizers and its float16 converter, each with its default options. Only the worker imports this."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import onnx

_SOURCE, _TARGET = Path("source.onnx"), Path("target.onnx")
"""In the folder of the call."""


def int8_dynamic(content: bytes) -> bytes:
    from onnxruntime.quantization import quantize_dynamic

    _SOURCE.write_bytes(content)
    quantize_dynamic(_SOURCE, _TARGET)
    return _TARGET.read_bytes()


def int8_static(content: bytes, samples: Sequence[Mapping[str, Any]]) -> bytes:
    from onnxruntime.quantization import quantize_static

    _SOURCE.write_bytes(content)
    remaining = map(dict, samples)
    quantize_static(_SOURCE, _TARGET, SimpleNamespace(get_next=lambda: next(remaining, None)))
    return _TARGET.read_bytes()


def int4_weights(content: bytes) -> bytes:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.ModelProto.FromString(content))
    quantizer.process()
    quantizer.model.save_model_to_file(str(_TARGET))
    return _TARGET.read_bytes()


def float16(content: bytes) -> bytes:
    """The inputs and outputs keep their types."""
    from onnxruntime.transformers.float16 import convert_float_to_float16

    return bytes(convert_float_to_float16(onnx.ModelProto.FromString(content), keep_io_types=True).SerializeToString())
