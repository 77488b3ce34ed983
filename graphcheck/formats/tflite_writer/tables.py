"""What the subgraphs of a TFLite file share: its buffers, its operator codes and its signatures."""

from collections.abc import Mapping
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from graphcheck.ir import Array
from graphcheck.ir.graph import EntryPoint

_SCHEMA_VERSION = 3
_ALIGNMENT = 16


class _AlignedBuffer(schema.BufferT):  # type: ignore[misc]
    """Kernels read weights in place, so they have to start on a boundary."""

    def Pack(self, builder: Any) -> Any:
        builder.Prep(_ALIGNMENT, 0 if self.data is None else len(self.data))
        return super().Pack(builder)


class _Quantization(schema.QuantizationParametersT):  # type: ignore[misc]
    """A zero point takes eight bytes for each channel, so tensors with the same ones share them."""

    packed: dict[bytes, int]

    def Pack(self, builder: Any) -> Any:
        scales = builder.CreateNumpyVector(self.scale)
        if (key := self.zeroPoint.tobytes()) not in self.packed:
            self.packed[key] = builder.CreateNumpyVector(self.zeroPoint)
        schema.QuantizationParametersStart(builder)
        schema.QuantizationParametersAddScale(builder, scales)
        schema.QuantizationParametersAddZeroPoint(builder, self.packed[key])
        schema.QuantizationParametersAddQuantizedDimension(builder, self.quantizedDimension)
        return schema.QuantizationParametersEnd(builder)


class File:
    def __init__(self) -> None:
        self.subgraphs: list[Any] = []
        self._signatures: list[Any] = []
        self._codes: dict[tuple[str, str, int], int] = {}
        self._buffers: dict[bytes, int] = {b"": 0}
        self._zero_points: dict[bytes, int] = {}

    def quantization(self, scales: Array, zero_points: Array, axis: int) -> Any:
        made = _Quantization()
        made.scale, made.zeroPoint, made.quantizedDimension, made.packed = scales, zero_points, axis, self._zero_points
        return made

    def buffer(self, content: bytes) -> int:
        return self._buffers.setdefault(content, len(self._buffers))

    def code(self, builtin: str, custom: str, version: int) -> int:
        return self._codes.setdefault((builtin, custom, version), len(self._codes))

    def add_signature(self, entry: EntryPoint, indices: Mapping[str, int]) -> None:
        """For the subgraph that was added last, in which its tensors have these indices."""
        maps = {
            side: [table("TensorMap", name=key, tensorIndex=indices[tensor]) for key, tensor in keys.items()]
            for side, keys in (("inputs", entry.inputs), ("outputs", entry.outputs))
        }
        last = len(self.subgraphs) - 1
        self._signatures.append(table("SignatureDef", signatureKey=entry.name, subgraphIndex=last, **maps))

    def to_bytes(self) -> bytes:
        self._zero_points.clear()
        model = table(
            "Model",
            version=_SCHEMA_VERSION,
            description="graphcheck",
            subgraphs=self.subgraphs,
            operatorCodes=[_operator_code(*code) for code in self._codes],
            buffers=[_buffer(content) for content in self._buffers],
            signatureDefs=self._signatures,
        )
        builder = flatbuffers.Builder(sum(map(len, self._buffers)) + 1024)
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


def table(kind: str, /, **fields: Any) -> Any:
    made = getattr(schema, f"{kind}T")()
    if unknown := fields.keys() - vars(made).keys():
        raise LookupError(f"the table {kind} has no field {min(unknown)}")
    vars(made).update(fields)
    return made


def _buffer(content: bytes) -> Any:
    buffer = _AlignedBuffer()
    buffer.data = np.frombuffer(content, np.uint8) if content else None
    return buffer


def _operator_code(builtin: str, custom: str, version: int) -> Any:
    number = getattr(schema.BuiltinOperator, builtin)
    legacy = min(number, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
    return table(
        "OperatorCode", builtinCode=number, deprecatedBuiltinCode=legacy, customCode=custom or None, version=version
    )
