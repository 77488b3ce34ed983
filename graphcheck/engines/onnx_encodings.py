"""How the integer tensors of an ONNX model stand for reals. In ONNX the operations say so, not the tensors."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, partial

import numpy as np
from onnx import TensorProto, helper

from graphcheck.engines.dynamic_ranges import quantized_in_blocks, quantized_when_read
from graphcheck.engines.model import Encoding, Held, Values
from graphcheck.formats.onnx_parts import CODES
from graphcheck.formats.onnx_reader import CARRIERS, OnnxFile, Step
from graphcheck.ir import Array, Quantization
from graphcheck.records import record

_RESULT = -1
_Positions = tuple[int, int, int]
_UNARY = ((0, 1, 2), (_RESULT, 3, 4))
_BINARY = ((0, 1, 2), (3, 4, 5), (_RESULT, 6, 7))
_OPERANDS: dict[str, tuple[_Positions, ...]] = {
    "QuantizeLinear": ((_RESULT, 1, 2),),
    "DequantizeLinear": ((0, 1, 2),),
    "GatherBlockQuantized": ((0, 2, 3),),
    **dict.fromkeys(("QLinearConv", "QLinearConvTranspose", "QLinearMatMul", "QLinearAdd", "QLinearMul"), _BINARY),
    **dict.fromkeys(("QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax", "QLinearReduceMean"), _UNARY),
    **dict.fromkeys(("QLinearAveragePool", "QLinearGlobalAveragePool"), _UNARY),
    "QGemm": ((0, 1, 2), (3, 4, 5), (_RESULT, 7, 8)),
    "QLinearWhere": ((1, 2, 3), (4, 5, 6), (_RESULT, 7, 8)),
    "MatMulIntegerToFloat": ((0, 2, 4), (1, 3, 5)),
    "DynamicQuantizeMatMul": ((1, 2, 3),),
    "DynamicQuantizeLSTM": ((1, 8, 9), (2, 10, 11)),
    "QAttention": ((0, 3, 6), (1, 4, 7)),
    "QEmbedLayerNormalization": ((2, 8, 13), (3, 9, 14), (4, 10, 15), (5, 11, 16), (6, 12, 17)),
}
"""For each tensor of codes that an op reads or makes: where it, its scale and its zero point are among the operands."""
_BIASES = {"QLinearConv": 8, "QLinearConvTranspose": 8, "QGemm": 6}
_QUANTIZE_INSIDE = {"DynamicQuantizeMatMul": (0,), "DynamicQuantizeLSTM": (0, 5)}
"""The float operands that an op quantizes itself: its input, and an LSTM's first state."""
_COMPUTES_IN_INT8 = 4
_MOVES_OF_CODES = (
    "Identity Reshape Flatten Squeeze Unsqueeze Transpose Slice Split Gather GatherElements GatherND Expand Tile Pad "
    "MaxPool NhwcMaxPool GlobalMaxPool ReduceMax ReduceMin Resize DepthToSpace SpaceToDepth Relu Clip Concat"
)
_KEEP_CODES = frozenset(_MOVES_OF_CODES.split())


@record
class _Grid:
    """The tensors whose product is the scale, and the one that holds the zero point."""

    scales: tuple[str, ...]
    zero_point: str = ""
    axis: int = -1
    block: int = 0
    factor: float = 1.0


@cache
def _levels(element_type: int) -> Array | None:
    """Every finite number of a float8 type."""
    if CARRIERS.get(element_type) != TensorProto.FLOAT:
        return None
    values = np.arange(256, dtype=np.uint8).view(helper.tensor_dtype_to_np_dtype(element_type)).astype(np.float32)
    return np.unique(values[np.isfinite(values)])


def _block(step: Step) -> int:
    return int(step.attrs.get("block_size", 128 if step.op == "GatherBlockQuantized" else 0))


def _channel_axis(step: Step) -> int:
    if step.op == "GatherBlockQuantized":
        return int(step.attrs.get("quantize_axis", 1))
    if step.op in ("QuantizeLinear", "DequantizeLinear", "QLinearConvTranspose"):
        return int(step.attrs.get("axis", 1))
    return 0 if step.op in ("QLinearConv", "ConvInteger") or step.attrs.get("transB") else -1


class OnnxEncodings:
    def __init__(self, file: OnnxFile, element_types: Mapping[str, int]) -> None:
        self._file, self._element_types = file, element_types
        self._steps = [step for step in file.steps if step.inputs and step.outputs]
        self._readers: dict[str, list[Step]] = {}
        for step in self._steps:
            for name in step.inputs:
                self._readers.setdefault(name, []).append(step)
        stated = [(step, name, grid) for step in self._steps for name, grid in self._stated_by(step)]
        # What made a tensor knows best what its codes mean. Its readers explain the others.
        self._grids = {name: grid for step, name, grid in stated if name in step.outputs}
        self._carry_forward()
        for _, name, grid in stated:
            self._grids.setdefault(name, grid)
        self._carry_back()
        self._carry_forward()
        self._dynamic = {
            step.outputs[1] for step in self._steps if step.op == "DynamicQuantizeLinear" and step.outputs[1:]
        }
        floats = {step.operand(at) for step in self._steps for at in _QUANTIZE_INSIDE.get(step.op, ())}
        self._read_as_floats = floats - {""}
        self._read_in_blocks = {
            step.inputs[0]: _block(step)
            for step in sorted(self._steps, key=_block)
            if step.op == "MatMulNBits" and step.attrs.get("accuracy_level") == _COMPUTES_IN_INT8 and _block(step) > 0
        }
        self.reinterpreting = {step for step, name, grid in stated if not self._agrees(name, grid)}
        """The steps that take codes for other reals than their encoding says."""

    def get(self, tensor: str) -> Encoding | None:
        if tensor in self._read_as_floats:
            return quantized_when_read(tensor, lambda value: value.size, symmetric=False)
        if tensor in self._read_in_blocks:
            return quantized_in_blocks(tensor, self._read_in_blocks[tensor])
        grid = self._grids.get(tensor)
        if grid is None or not self._codes(tensor, grid):
            return None
        needs = self._needs(grid)
        dynamic = not self._dynamic.isdisjoint(needs)
        return Encoding(Held.CODES, lambda values: self._quantization(tensor, grid, values), needs, dynamic)

    def _needs(self, grid: _Grid) -> tuple[str, ...]:
        return tuple(name for name in (*grid.scales, grid.zero_point) if name and name not in self._file.constants)

    def _codes(self, tensor: str, grid: _Grid) -> tuple[int, int] | None:
        return CODES.get(self._element_type(tensor, grid))

    def _element_type(self, tensor: str, grid: _Grid) -> int:
        return self._element_types.get(tensor) or self._element_types.get(grid.zero_point, 0)

    def _agrees(self, tensor: str, grid: _Grid) -> bool:
        own = self._grids[tensor]
        if not self._codes(tensor, grid):
            return False
        if own == grid or own.block or grid.block or self._needs(own) or self._needs(grid):
            return own == grid
        return self._quantization(tensor, own, {}) == self._quantization(tensor, grid, {})

    def _quantization(self, tensor: str, grid: _Grid, values: Values) -> Quantization:
        def value(name: str) -> Array:
            stored = self._file.value(name)
            return values[name] if stored is None else stored

        scale: Array = np.asarray(grid.factor)
        for name in grid.scales:
            scale = scale * value(name).astype(np.float64)
        zero: Array = value(grid.zero_point).astype(np.float64) if grid.zero_point else np.zeros(())
        lowest, highest = self._codes(tensor, grid) or (0, 0)
        made = partial(Quantization, lowest=lowest, highest=highest, levels=_levels(self._element_type(tensor, grid)))
        if scale.size == zero.size == 1:
            return made(scale.item(), zero.item())
        if grid.block:
            block_of = np.arange(value(tensor).shape[grid.axis]) // grid.block
            scale, zero = (
                each.astype(np.float32).take(block_of, grid.axis) if each.ndim else each for each in (scale, zero)
            )
            return made(scale, zero)
        if max(scale.shape, default=1) == scale.size:
            return made(scale.ravel(), zero.ravel(), axis=grid.axis)
        # One scale for each column of each matrix in a stack.
        scale, zero = (each[:, None] if each.ndim == 2 else each for each in (scale, zero))
        return made(scale, zero)

    def _stated_by(self, step: Step) -> Iterator[tuple[str, _Grid]]:
        at, axis = step.operand, _channel_axis(step)
        layout = _OPERANDS.get(step.op, ())
        if step.op == "QLinearConcat":
            layout = ((_RESULT, 0, 1), *((n, n + 1, n + 2) for n in range(2, len(step.node.input), 3)))
        for codes, scale, zero_point in layout:
            if at(scale):
                # An LSTM's weights may have just one scale for each direction.
                along = 0 if step.op == "DynamicQuantizeLSTM" and self._rank(at(scale)) == 1 else axis
                grid = _Grid((at(scale),), at(zero_point), along, _block(step))
                yield step.outputs[0] if codes == _RESULT else at(codes), grid
        if step.op in _BIASES and at(_BIASES[step.op]):
            yield at(_BIASES[step.op]), _Grid((at(1), at(4)), factor=step.attrs.get("alpha", 1.0))
        if step.op == "DynamicQuantizeLinear" and len(step.outputs) == 3:
            yield step.outputs[0], _Grid((step.outputs[1],), step.outputs[2])
        if step.op in ("MatMulInteger", "ConvInteger") and (scales := self._stored_scales(step)):
            yield at(1), _Grid((scales[-1],), at(3), axis)
            yield from ((at(0), _Grid((name,), at(2))) for name in scales[:-1])

    def _rank(self, constant: str) -> int | None:
        return len(self._file.constants[constant].dims) if constant in self._file.constants else None

    def _stored_scales(self, step: Step) -> list[str]:
        """The sums are cast to float and multiplied by `input scale * weight scale`.

        The first is stored too if the input is not quantized as it runs, as with the rows of an embedding.
        """
        quantizer = self._file.producers.get(step.operand(0))
        for expected in ("Cast", "Mul"):
            readers = self._readers.get(step.outputs[0], [])
            if [reader.op for reader in readers] == ["Add"]:
                readers = self._readers.get(readers[0].outputs[0], [])
            if [reader.op for reader in readers] != [expected]:
                return []
            (step,) = readers
        products = [self._file.producers.get(name) for name in step.inputs]
        factors = [name for each in products if each and each.op == "Mul" for name in each.inputs]
        stored = [name for name in factors if name in self._file.constants]
        stored.sort(key=lambda name: not (quantizer and name in quantizer.inputs))
        return stored if len(stored) == 1 or len(stored) == len(factors) == 2 else []

    def _moved(self, grid: _Grid, step: Step, *, back: bool) -> _Grid | None:
        """The grid on the other side of a step that keeps codes as they are."""
        scales = [self._file.value(name) for name in grid.scales]
        if step.op == "Identity" or (not grid.block and all(each is None or each.size == 1 for each in scales)):
            return grid
        order = step.attrs.get("perm", ()) if step.op == "Transpose" and not grid.block else ()
        if not order or sorted(order) != list(range(len(order))):
            return None
        axis = grid.axis % len(order)
        return replace(grid, axis=order[axis] if back else order.index(axis))

    def _carry_forward(self) -> None:
        for step in self._steps:
            grid = self._grids.get(step.inputs[0]) if step.op in _KEEP_CODES else None
            if (
                grid
                and step.op == "Concat"
                and not all(n in self._grids and self._agrees(n, grid) for n in step.inputs)
            ):
                continue
            if grid and (moved := self._moved(grid, step, back=False)):
                for name in step.outputs if step.op == "Split" else step.outputs[:1]:
                    self._grids.setdefault(name, moved)

    def _carry_back(self) -> None:
        for step in reversed(self._steps):
            grid = self._grids.get(step.outputs[0]) if step.op in _KEEP_CODES else None
            if grid and not self._needs(grid) and (moved := self._moved(grid, step, back=True)):
                for name in step.inputs if step.op == "Concat" else step.inputs[:1]:
                    self._grids.setdefault(name, moved)
