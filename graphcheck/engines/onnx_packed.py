"""The weights that ONNX Runtime's own ops store as bytes, shown as a tensor of codes."""

from collections.abc import Callable

import numpy as np
from onnx import TensorProto

from graphcheck.formats import bit_fields
from graphcheck.formats.onnx_reader import OnnxFile, Step
from graphcheck.ir import Array, Quantization
from graphcheck.ir.quantization import nearest_level
from graphcheck.records import record

_BYTE = np.dtype(np.uint8)
_FLOAT4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3], np.float32) / 12
_NORMAL_FLOAT4 = (
    *(-1, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
)
_CODE_BOOKS = {0: np.concatenate([_FLOAT4, -_FLOAT4]), 1: np.array(_NORMAL_FLOAT4, np.float32)}
"""What the 16 codes of MatMulBnb4 stand for, by its `quant_type`."""


@record
class PackedWeights:
    codes: Array
    quantization: Callable[[], Quantization]
    pack: Callable[[Array], Array]
    """Gives other codes as the op reads them."""


def packed_weights(file: OnnxFile) -> dict[str, PackedWeights]:
    found = {}
    for step in (step for step in file.steps if step.op in _READERS):
        position, read = _READERS[step.op]
        data, scales = file.value(step.operand(position)), file.value(step.operand(2))
        is_bytes = data is not None and file.constants[step.operand(position)].data_type == TensorProto.UINT8
        if data is not None and is_bytes and scales is not None and (weights := read(file, step, data, scales)):
            found[step.operand(position)] = weights
    return found


def _in_blocks(scales: Array, zeros: Array | None, bits: int, block: int, axis: int, length: int) -> Quantization:
    """Zero points of bytes are packed like the codes, and without any the middle code stands for zero."""
    block_of = np.arange(length) // block
    if zeros is None:
        return Quantization(scales.take(block_of, axis), 2.0 ** (bits - 1), 0, 2**bits - 1)
    zeros = zeros.reshape(*scales.shape[:-1], -1)
    zeros = bit_fields.unpack(zeros, bits, _BYTE)[..., : scales.shape[-1]] if zeros.dtype == _BYTE else zeros
    return Quantization(scales.take(block_of, axis), zeros.take(block_of, axis), 0, 2**bits - 1)


def _have_a_zero_each(scales: Array, zeros: Array | None, bits: int) -> bool:
    if zeros is None:
        return True
    in_a_row = -(-scales.shape[-1] * bits // 8) if zeros.dtype == _BYTE else scales.shape[-1]
    return bool(zeros.size * scales.shape[-1] == scales.size * in_a_row)


def _of_a_product(file: OnnxFile, step: Step, data: Array, scales: Array) -> PackedWeights | None:
    """A row for each output."""
    zeros = file.value(step.operand(3))
    rows, columns, block, bits = (step.attrs.get(name, 4) for name in ("N", "K", "block_size", "bits"))
    if (step.operand(3) and zeros is None) or step.operand(4) or bits not in (2, 4, 8) or min(rows, columns, block) < 1:
        return None
    if scales.size != rows * -(-columns // block) or data.size * 8 != scales.size * block * bits:
        return None
    scales = scales.reshape(rows, -1)
    if not _have_a_zero_each(scales, zeros, bits):
        return None
    return PackedWeights(
        bit_fields.unpack(data.reshape(rows, -1), bits, _BYTE)[:, :columns],
        lambda: _in_blocks(scales, zeros, bits, block, 1, columns),
        lambda codes: bit_fields.pack(codes, bits, data.size // rows).reshape(data.shape),
    )


def _of_a_table(file: OnnxFile, step: Step, data: Array, scales: Array) -> PackedWeights | None:
    """In bytes, a table's blocks run along its last axis."""
    zeros, bits, block = file.value(step.operand(3)), step.attrs.get("bits", 4), step.attrs.get("block_size", 128)
    if (step.operand(3) and zeros is None) or bits not in (2, 4, 8) or block < 1 or not (data.ndim and data.size):
        return None
    codes = bit_fields.unpack(data, bits, _BYTE)
    if scales.shape != (*codes.shape[:-1], -(-codes.shape[-1] // block)) or not _have_a_zero_each(scales, zeros, bits):
        return None
    return PackedWeights(
        codes,
        lambda: _in_blocks(scales, zeros, bits, block, -1, codes.shape[-1]),
        lambda codes: bit_fields.pack(codes, bits, data.shape[-1]),
    )


def _of_a_code_book(file: OnnxFile, step: Step, data: Array, scales: Array) -> PackedWeights | None:
    """Its blocks run on from one row into the next, and the first code of a byte is in the high bits."""
    rows, columns, block = (step.attrs.get(name, 0) for name in ("N", "K", "block_size"))
    book, size = _CODE_BOOKS.get(step.attrs.get("quant_type", -1)), rows * columns
    if book is None or min(rows, columns, block) < 1 or (data.size, scales.size) != (-(-size // 2), -(-size // block)):
        return None
    levels, code_of_level = np.unique(book, return_index=True)

    def swapped(pairs: Array) -> Array:
        return np.asarray(pairs << 4 | pairs >> 4)

    def quantization() -> Quantization:
        return Quantization(scales.ravel().repeat(block)[:size].reshape(rows, columns), 0.0, -1, 1, levels=levels)

    def pack(values: Array) -> Array:
        return swapped(bit_fields.pack(code_of_level[nearest_level(levels, values.ravel())], 4, data.size))

    codes = book[bit_fields.unpack(swapped(data.ravel()), 4, _BYTE)[:size]].reshape(rows, columns)
    return PackedWeights(codes, quantization, lambda values: pack(values).reshape(data.shape))


_READERS = {
    "MatMulNBits": (1, _of_a_product),
    "GatherBlockQuantized": (0, _of_a_table),
    "MatMulBnb4": (1, _of_a_code_book),
}
"""Where each op has its weights, and how they are read."""
