"""TFLite's int8 scheme: asymmetric activations, symmetric weights with a scale for each channel, and int32 biases."""

import numpy as np

from graphcheck.ir import Array, DType, Node
from graphcheck.ops.lite.quantized import CHANNEL_AXIS, KEEP_THE_GRID, bias_scales
from graphcheck.passes.converter.grids import (
    CODES,
    KERNEL_RANGES,
    Grid,
    Operand,
    as_codes,
    coded,
    integer_op,
    recorded_grid,
)
from graphcheck.passes.rewriter import Rewriter

ONE_GRID = KEEP_THE_GRID | {"ReverseV2", "Relu6"}
"""In int8 these give their result on their operand's grid. TFLite Micro's Relu6 cannot rescale."""
JOINING = frozenset({"ConcatV2", "Pack", "Minimum", "Maximum"})
"""These need all their operands on the grid of their result."""

_HIGHEST_CODE, _LARGEST_BIAS = 127, 2**30
_FINEST_CHANNEL = 2**-20
"""Of the coarsest. Kernels refuse a channel whose sums they would have to scale by next to nothing."""


def by_channel(weights: Array, layer: Node) -> Array:
    """A row for each output channel."""
    axis = CHANNEL_AXIS[layer.op]
    return np.moveaxis(weights, axis, 0).reshape(weights.shape[axis], -1)


def weight_grid(layer: Node, weights: Array, bias: Array | float, input_scale: float) -> Grid:
    """A channel whose weights are tiny gets a coarser scale, so that its bias still fits."""
    scales = np.abs(by_channel(weights, layer)).max(1).astype(np.float64) / _HIGHEST_CODE
    scales = np.maximum(scales, np.abs(bias) / (input_scale * _LARGEST_BIAS))
    return Grid.by_channel(np.maximum(scales, scales.max() * _FINEST_CHANNEL or 1), CHANNEL_AXIS[layer.op])


def layer_input(layer: Node) -> str:
    return layer.inputs[2 if layer.op == "lite.TransposeConv" else 0]


def on_int8_kernel(node: Node, rw: Rewriter) -> list[str]:
    if node.op in JOINING:
        grid = recorded_grid(node.name, rw, DType.int8)
        if (kept := _beside_an_idle_bound(node, grid, rw)) is not None:
            return [grid.convert("lite.Dequantize", as_codes(kept, rw, grid).tensor, rw)]
        made = {tensor: as_codes(tensor, rw, grid) for tensor in dict.fromkeys(node.inputs)}
    elif node.op in CHANNEL_AXIS:
        made = _layer_operands(node, rw)
    else:
        made = {tensor: int8_codes(tensor, rw) for tensor in dict.fromkeys(node.inputs)}
    operands = [made[tensor] for tensor in node.inputs]
    if node.op in KERNEL_RANGES:
        grid = Grid.covering(KERNEL_RANGES[node.op], DType.int8)
    elif node.op in ONE_GRID:
        grid = next(each.grid for each in operands if each.grid.scale)
    else:
        grid = recorded_grid(node.name, rw, DType.int8)
    return [grid.convert("lite.Dequantize", codes, rw) for codes in integer_op(node, operands, grid, rw)]


def int8_codes(tensor: str, rw: Rewriter) -> Operand:
    if rw.dtype(tensor) is not DType.float32:
        return Operand(tensor)
    held = rw.find_producer(tensor, "lite.Dequantize")
    is_usable = held and held["T"] is DType.int8 and not held["channel_scales"]
    return as_codes(tensor, rw, None if is_usable else recorded_grid(tensor, rw, DType.int8))


def _beside_an_idle_bound(node: Node, grid: Grid, rw: Rewriter) -> str | None:
    """The operand of a Minimum whose ceilings, one or one for each channel, all lie at the top of the grid or above."""
    ceilings = rw.find_constant(node.inputs[-1]) if node.op == "Minimum" else None
    if ceilings is None or ceilings.shape not in ((), (rw.static(node.inputs[0]).shape or ())[-1:]):
        return None
    return node.inputs[0] if (grid.quantization.encode(ceilings, grid.dtype) == _HIGHEST_CODE).all() else None


def _layer_operands(layer: Node, rw: Rewriter) -> dict[str, Operand]:
    weights, biases = layer.inputs[1], layer.inputs[2:] if layer.get("N") else ()
    made = {tensor: int8_codes(tensor, rw) for tensor in layer.inputs if tensor not in (weights, *biases)}
    x = made[layer_input(layer)].grid if layer_input(layer) != weights else rw.decline("its input is its weights")
    bias = rw.constant(biases[0]).astype(np.float64) if biases else np.zeros(())
    rw.require(np.isfinite(bias).all(), "the bias is not finite")
    made[weights] = _weight_codes(layer, bias, x, rw)
    return made | {tensor: bias_codes(tensor, x, made[weights].grid, rw, most=1.9 * _LARGEST_BIAS) for tensor in biases}


def bias_codes(tensor: str, x: Grid, weights: Grid, rw: Rewriter, *, most: float = _LARGEST_BIAS) -> Operand:
    """On the grid of the layer's sums. No code may be as large as `most`."""
    grid = Grid(float(np.float32(x.scale * weights.scale)), 0, DType.int32)
    if weights.channels:
        grid = Grid.by_channel(bias_scales(x.scale, weights.channels), 0, DType.int32)
    bias = rw.constant(tensor).astype(np.float64)
    rw.require(
        (np.abs(bias) < grid.quantization.spacing(1) * most).all(), "the bias does not fit in int32 at this scale"
    )
    return coded(rw.const(grid.quantization.encode(bias, grid.dtype), name=f"{tensor}{CODES}"), grid, rw)


def _weight_codes(layer: Node, bias: Array, x: Grid, rw: Rewriter) -> Operand:
    tensor = layer.inputs[1]
    held = rw.find_producer(tensor, "lite.Dequantize")
    if held and held["channel_scales"] and held["axis"] == CHANNEL_AXIS[layer.op]:
        return as_codes(tensor, rw)
    if (weights := rw.find_constant(tensor)) is not None:
        rw.require(weights.size and np.isfinite(weights).all(), "the weights are empty or not finite")
        return as_codes(tensor, rw, weight_grid(layer, weights, bias, x.scale))
    rw.require(layer.op == "lite.FullyConnected", "its weights are computed")
    low, high = recorded_grid(tensor, rw, DType.int8).quantization.limits(0)
    return as_codes(tensor, rw, Grid(float(np.float32(max(-low, high) / _HIGHEST_CODE)), 0, DType.int8))
