"""quantize_sequence_lstm: putting a fused LSTM on TFLite's integer kernel."""

import math

import numpy as np

from graphcheck.fidelity import QUANTIZING
from graphcheck.ir import Array, DType, Node, Range
from graphcheck.ops.lite.quantized_sequences import CELL_EXPONENTS, INTEGER_LSTM, OPERANDS
from graphcheck.ops.lite.recurrent import GATES, cells_of
from graphcheck.passes.converter.grids import CODES, NO_RANGE, Grid
from graphcheck.passes.converter.known_lists import is_used
from graphcheck.passes.converter.ranges import range_of
from graphcheck.passes.registry import rule
from graphcheck.passes.rewriter import Replacement, Rewriter

_Coded = tuple[str, Grid]
_NARROWEST_CELL = 8
"""TFLite Micro's tanh takes a narrower cell state by another route than LiteRT's."""


@rule(roots={"lite.SequenceLstm"}, fidelity=QUANTIZING)
def quantize_sequence_lstm(node: Node, rw: Rewriter) -> Replacement:
    """SequenceLstm(x) -> Dequantize(the integer LSTM on the codes of x), where the result is to be stored as int8."""
    rw.match(rw.annotation(node.name).storage is DType.int8)
    ((x, cell),) = cells_of(node)
    plain = cell.keys() == set(OPERANDS[1:]) and node["cell_clip"] <= 0
    rw.require(plain, "it has coupled gates, peepholes, a projection or a clip")
    rw.require(not any(is_used(tensor, rw) for tensor in node.outputs[1:]), "its last state is used")
    emitted, first = _range(node.name, rw), _range(cell["h"], rw)
    hidden = _int8_grid(Range(min(emitted.low, first.low), max(emitted.high, first.high)))
    parts = {"x": _frames(x, rw), "h": _codes(cell["h"], hidden, rw)}
    parts["c"] = _codes(cell["c"], _cell_grid(_range(cell["c"], rw), rw.dims(x)[0], rw), rw)
    for gate in GATES:
        parts |= {name: _weights(cell[name], rw) for name in (f"input_{gate}", f"recurrent_{gate}")}
        bias, scale = cell[f"bias_{gate}"], float(np.float32(parts["x"][1].scale * parts[f"input_{gate}"][1].scale))
        rw.require(_peak(rw.constant(bias)) < scale * 2**30, "a bias does not fit in int32 at this scale")
        parts[f"bias_{gate}"] = _codes(bias, Grid(scale, 0, DType.int32), rw)
    (frames, *stored, h, c), grids = zip(*(parts[name] for name in OPERANDS), strict=True)
    scales, zero_points = [each.scale for each in grids], [each.zero_point for each in grids]
    weights, biases = stored[: -len(GATES)], stored[-len(GATES) :]
    y = rw.op(
        INTEGER_LSTM, frames, weights, biases, h, c, name=f"{node.name}{CODES}", scales=scales, zero_points=zero_points
    )
    rw.annotate(y, quantization=hidden.quantization)
    return [hidden.convert("lite.Dequantize", y, rw), None, None]


def _range(tensor: str, rw: Rewriter) -> Range:
    return range_of(tensor, rw) or rw.decline(f"{tensor} {NO_RANGE}")


def _peak(value: Array) -> float:
    return float(np.abs(value).max(initial=0))


def _int8_grid(span: Range) -> Grid:
    unsigned = Grid.covering(span)
    return Grid(unsigned.scale, unsigned.zero_point - 128, DType.int8)


def _cell_grid(first: Range, steps: int | None, rw: Rewriter) -> Grid:
    """A step adds less than 1 to the size of c. Past the kernel's widest grid, c saturates long after its tanh has."""
    start, widest = max(-first.low, first.high), 2 ** (15 + CELL_EXPONENTS[-1])
    rw.require(start < widest, f"its cell state starts beyond {widest}, which the integer kernel cannot hold")
    bound = min(max(start + (steps or widest), _NARROWEST_CELL), widest)
    return Grid(2.0 ** (math.ceil(math.log2(bound)) - 15), 0, DType.int16)


def _codes(tensor: str, grid: Grid, rw: Rewriter) -> _Coded:
    value = rw.find_constant(tensor)
    if value is None:
        codes = grid.convert("lite.Quantize", tensor, rw)
    else:
        rounded = grid.quantization.encode(value.astype(np.float64), grid.dtype)
        codes = rw.const(rounded, name=f"{tensor.replace(':', '_')}{CODES}")
    rw.annotate(codes, quantization=grid.quantization)
    return codes, grid


def _frames(x: str, rw: Rewriter) -> _Coded:
    decoded = rw.find_producer(x, "lite.Dequantize")
    if decoded and decoded["T"] is DType.int8:
        return decoded.inputs[0], Grid.of_conversion(decoded)
    return _codes(x, _int8_grid(_range(x, rw)), rw)


def _weights(tensor: str, rw: Rewriter) -> _Coded:
    """The kernel takes one scale for each matrix, and no zero point."""
    peak = _peak(rw.constant(tensor))
    rw.require(math.isfinite(peak), f"{tensor} is not finite")
    return _codes(tensor, Grid(float(np.float32(peak / 127)) or 1 / 127, 0, DType.int8), rw)
