"""Pairs of QuantizeLinear and DequantizeLinear, and ops on integer codes."""

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from graphcheck.fuzz.onnx_graphs.draft import Tensor
from graphcheck.fuzz.onnx_graphs.motifs import moves
from graphcheck.fuzz.onnx_graphs.motifs.chains import any_step
from graphcheck.fuzz.onnx_graphs.motifs.layers import biased
from graphcheck.fuzz.onnx_graphs.motifs.pointwise import cast_to, clip
from graphcheck.fuzz.onnx_graphs.motifs.windows import window
from graphcheck.fuzz.onnx_graphs.registry import motif
from graphcheck.fuzz.onnx_graphs.sketch import FLOAT32, Sketch, fixed, require


class Grid(NamedTuple):
    scale: Any
    zero: Any
    """Its type is that of the codes. Without one they are unsigned bytes."""
    axis: int | None = None


def drawn_grid(g: Sketch, dtype: Any = None) -> Grid:
    dtype = dtype or g.dice.usually(np.uint8, np.int8, np.int8, np.int8, np.int16 if g.opset > 20 else np.int8, odds=2)
    lowest = int(np.iinfo(dtype).min)
    middle = 128 if lowest == 0 else 0
    zero = g.dice.choice(middle, lowest, middle, middle - 20, lowest + 5)
    scale = np.float32(g.dice.choice(0.05, 0.02, 0.1, 6 / 255, 1 / 256, 0.5))
    return Grid(scale, None if zero == lowest == 0 and g.dice.one_in(3) else dtype(zero))


def near(g: Sketch, grid: Grid) -> Grid:
    """The same grid, or one that differs in one respect."""
    other = drawn_grid(g, np.uint8 if grid.zero is None else grid.zero.dtype.type)
    return g.dice.usually(grid, grid._replace(scale=other.scale), grid._replace(zero=other.zero), other, odds=2)


def quantize(g: Sketch, x: Tensor, grid: Grid) -> Tensor:
    require(x.dtype == FLOAT32)
    return g.QuantizeLinear(x, grid.scale, grid.zero, axis=grid.axis)


def dequantize(g: Sketch, codes: Tensor, grid: Grid) -> Tensor:
    return g.DequantizeLinear(codes, grid.scale, grid.zero, axis=grid.axis)


def rounded(g: Sketch, x: Tensor, grid: Grid) -> Tensor:
    return dequantize(g, quantize(g, x, grid), grid)


def _by_axis(g: Sketch, x: Tensor, grid: Grid, odds: int = 4) -> Grid:
    if g.opset < 13 or not x.rank or grid.zero is None or not g.dice.one_in(odds):
        return grid
    axis = g.dice.axis(x.rank)
    count = fixed([x.shape[axis]])
    scales = g.dice.values(count, np.float32, 0.02, 0.1)
    return Grid(scales, np.full(count, grid.zero), None if axis == 1 and g.dice.flag() else axis)


def quantized_pair(g: Sketch, x: Tensor) -> Tensor:
    return rounded(g, x, _by_axis(g, x, drawn_grid(g)))


def _floats(g: Sketch) -> Tensor:
    x = g.operand(1, 4, "f")
    return x if x.dtype == FLOAT32 else g.input(x.shape, FLOAT32)


@motif(4)
def pairs(g: Sketch) -> Tensor:
    x, first = _floats(g), drawn_grid(g)
    second, way = near(g, first), g.dice.pick(4)
    if way == 0:
        return dequantize(g, quantize(g, x, first), second)
    if way == 1:
        codes = g.input(x.shape, np.uint8 if first.zero is None else first.zero.dtype)
        return quantize(g, dequantize(g, codes, first), g.dice.usually(second, drawn_grid(g)))
    y = rounded(g, x, _by_axis(g, x, first))
    if way == 3:
        y = g.dice.choice(moves.transpose, moves.reshape, moves.unsqueeze, moves.slice_, any_step)(g, y)
    return rounded(g, y, second) if way == 2 or g.dice.flag() else y


@motif(3)
def before_quantizing(g: Sketch) -> Tensor:
    x, way = _floats(g), g.dice.pick(6)
    x = g.Relu(x) if way < 2 else (clip, clip, moves.transpose, _filled)[way - 2](g, x)
    grid = _by_axis(g, x, drawn_grid(g))
    return quantize(g, x, grid) if g.dice.one_in(4) else rounded(g, x, grid)


def _filled(g: Sketch, x: Tensor) -> Tensor:
    return g.Where(g.input(x.shape, bool), rounded(g, x, drawn_grid(g)), g.dice.choice(0.0, 0.33, -20.0))


def _codes(g: Sketch, shape: list[int], dtype: Any) -> Tensor:
    """Of seven bits, since sums of two products of full bytes saturate on some processors."""
    return g.const(g.dice.values(shape, dtype, -63 * (dtype != np.uint8), 63))


@motif(2)
def integer_product(g: Sketch) -> Tensor:
    """What dynamic quantization writes, and the ops that take codes."""
    is_convolution = g.dice.one_in(3)
    x = g.image(4, 4) if is_convolution else g.operand(2, 3, "f")
    require(x.dtype == FLOAT32)
    (depth,), width = fixed([x.shape[1 if is_convolution else -1]]), g.dice.size(1, 4)
    attributes = window(g, x) if is_convolution else {}
    dtype = np.uint8 if is_convolution else g.dice.choice(np.int8, np.uint8)
    weights = _codes(g, [width, depth, *attributes["kernel_shape"]] if is_convolution else [depth, width], dtype)
    middle = dtype(g.dice.choice(0, 5))
    if g.dice.one_in(3):
        into, out_of = (Grid(each.scale, each.zero or np.uint8(0)) for each in (drawn_grid(g, np.uint8) for _ in "io"))
        operands = quantize(g, x, into), *into[:2], weights, np.float32(0.02), middle, *out_of[:2]
        return dequantize(
            g, g.op("QLinearConv" if is_convolution else "QLinearMatMul", *operands, **attributes), out_of
        )
    codes, scale, zero = g.ops("DynamicQuantizeLinear", 3, x)
    op = "ConvInteger" if is_convolution else "MatMulInteger"
    y = g.op(op, codes, weights, g.dice.usually(zero, None), g.dice.usually(middle, None), **attributes)
    y = cast_to(g, y, np.float32)
    y = g.either_way("Mul", y, g.Mul(scale, g.weights(g.beside(y, ()), y, 0.01, 0.05)))
    return biased(g, y) if g.dice.flag() else y


@motif(2)
def dequantized_constant(g: Sketch) -> Tensor:
    x, grid = _floats(g), drawn_grid(g, g.dice.choice(np.int8, np.uint8))
    is_product = g.dice.flag()
    shape = fixed([x.shape[-1], g.dice.usually(x.shape[-1], 3)] if is_product else x.shape[-2:])
    codes = _codes(g, shape, np.uint8 if grid.zero is None else grid.zero.dtype.type)
    weights = dequantize(g, codes, _by_axis(g, codes, grid, odds=2))
    weights = moves.transpose(g, weights) if g.dice.one_in(4) else weights
    return g.MatMul(x, weights) if is_product else g.either_way(g.dice.choice("Add", "Mul"), x, weights)


@motif()
def quantized_weights(g: Sketch) -> Tensor:
    """A float product whose weights alone are codes: of a whole tensor, by rows or columns, or in blocks."""
    depth, width = 32, g.dice.choice(2, 4, 16)
    x = g.input([g.dice.size(1, 2), depth], FLOAT32)
    dtype = g.dice.choice(np.int8, np.uint8, *[ml_dtypes.int4, ml_dtypes.uint4] * (g.opset > 20))
    axis, block = g.dice.choice((1, None), (None, None), (0, None), *[(0, 16), (0, 16), (1, 16)] * (g.opset > 20))
    shape = [] if axis is None or g.opset < 13 else [(depth, width)[axis]]
    shape = shape if block is None else [2, width] if axis == 0 else [depth, 1]
    codes = g.const(g.dice.values([depth, width], np.int8, 0, 7), dtype)
    zero = g.const(g.dice.values(shape, np.int8, 0, 7), dtype) if g.dice.flag() else None
    scale = g.dice.values(shape, np.float32, 0.02, 0.2)
    y = g.MatMul(x, g.DequantizeLinear(codes, scale, zero, axis=axis, block_size=block))
    return biased(g, y) if g.dice.flag() else y
