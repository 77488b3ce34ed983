"""`onnx.reference`, as a second opinion that shares no code with ONNX Runtime."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
import onnx.version_converter

from graphcheck.engines.model import Values
from graphcheck.formats.onnx_reader import nested_nodes
from graphcheck.fuzz.onnx_graphs.draft import INVALID, inlined, needed_by, opset_of

_FIRST_RELIABLE_OPSET = 19
"""It gives an earlier Softmax, BatchNormalization or RoiAlign its later meaning, and has no DequantizeLinear."""
_UNRELIABLE = frozenset({"ConvTranspose", "MaxPool", "LSTM", "GRU", "RNN"})
"""It is wrong about groups, padding or `clip` in these."""
_FLATTENING, _LAST_FLATTENING_OPSET = frozenset({"Softmax", "LogSoftmax", "Hardmax"}), 12
"""The version converter does not always keep what these meant."""


def is_reliable_on(model: onnx.ModelProto, output: str) -> bool:
    doubtful = _UNRELIABLE | _FLATTENING if opset_of(model) <= _LAST_FLATTENING_OPSET else _UNRELIABLE
    return doubtful.isdisjoint(node.op_type for node in nested_nodes(needed_by([output], inlined(model).graph.node)))


def evaluator(model: onnx.ModelProto) -> Callable[[list[str], Values], list[Any]]:
    from onnx.reference import ReferenceEvaluator

    model = inlined(model)
    if opset_of(model) < _FIRST_RELIABLE_OPSET:
        with suppress(RuntimeError, onnx.version_converter.ConvertError, *INVALID):
            model = onnx.version_converter.convert_version(model, _FIRST_RELIABLE_OPSET)
    reference = ReferenceEvaluator(model)

    def run(outputs: list[str], feeds: Values) -> list[Any]:
        with warnings.catch_warnings(action="ignore"):
            return [np.asarray(each) for each in reference.run(outputs, dict(feeds))]

    return run
