"""The weights of ONNX Runtime's MatMulNBits, which are stored as bytes but shown as a matrix of codes."""

from dataclasses import dataclass

import numpy as np

from graphcheck.formats import bit_fields
from graphcheck.formats.onnx_reader import OnnxFile, Step
from graphcheck.ir import Array, Quantization

_BYTE = np.dtype(np.uint8)


@dataclass(frozen=True)
class PackedWeights:
    codes: Array
    """A row for each output."""
    bits: int
    block: int
    stored_shape: tuple[int, ...]
    scales: Array
    zero_points: Array

    @property
    def quantization(self) -> Quantization:
        block_of = np.arange(self.codes.shape[1]) // self.block
        return Quantization(self.scales[:, block_of], self.zero_points[:, block_of], 0, 2**self.bits - 1)

    def pack(self, codes: Array) -> Array:
        row_bytes = self.scales.shape[1] * self.block * self.bits // 8
        return bit_fields.pack(codes, self.bits, row_bytes).reshape(self.stored_shape)


def packed_weights(file: OnnxFile) -> dict[str, PackedWeights]:
    found = {step.operand(1): _read(file, step) for step in file.steps if step.op == "MatMulNBits"}
    return {name: weights for name, weights in found.items() if weights}


def _read(file: OnnxFile, step: Step) -> PackedWeights | None:
    data, scales, zeros = (file.value(step.operand(position)) for position in (1, 2, 3))
    rows, columns, block, bits = (step.attrs.get(name, 4) for name in ("N", "K", "block_size", "bits"))
    if data is None or scales is None or (step.operand(3) and zeros is None) or step.operand(4):
        return None
    if data.dtype != _BYTE or bits not in (2, 4, 8) or min(rows, columns, block) < 1:
        return None
    blocks = -(-columns // block)
    if (
        scales.size != rows * blocks
        or data.size * 8 != scales.size * block * bits
        or (zeros is not None and zeros.size % rows)
    ):
        return None
    if zeros is None:
        zeros = np.full(scales.shape, 2 ** (bits - 1))
    elif zeros.dtype == _BYTE:
        zeros = bit_fields.unpack(zeros.reshape(rows, -1), bits, _BYTE)
    codes = bit_fields.unpack(data.reshape(rows, -1), bits, _BYTE)[:, :columns]
    return PackedWeights(codes, bits, block, data.shape, scales.reshape(rows, -1), zeros.reshape(rows, -1))
