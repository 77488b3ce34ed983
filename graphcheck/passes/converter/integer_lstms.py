"""quantize_sequence_lstm: putting a fused LSTM on TFLite's integer kernel."""

import math

import numpy as np

from graphcheck.fidelity import QUANTIZING
from graphcheck.ir import Array, DType, Node, Range
from graphcheck.ops.lite.quantized_sequences import CELL_EXPONENTS, INTEGER_LSTM, OPERANDS
from graphcheck.ops.lite.recurrent import GATES, cells_of
from graphcheck.passes.converter.grids import CODES, NO_RANGE, Grid, Operand, as_codes, coded
from graphcheck.passes.converter.int8_kernels import int8_codes
from graphcheck.passes.converter.known_lists import is_used
from graphcheck.passes.converter.ranges import range_of
from graphcheck.passes.registry import rule
from graphcheck.passes.rewriter import Replacement, Rewriter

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
    hidden = Grid.covering(Range(min(emitted.low, first.low), max(emitted.high, first.high)), DType.int8)
    parts = {
        "x": int8_codes(x, rw),
        "h": as_codes(cell["h"], rw, hidden),
        "c": _cell_state(cell["c"], rw.dims(x)[0], rw),
    }
    for gate in GATES:
        parts |= {name: _weights(cell[name], rw) for name in (f"input_{gate}", f"recurrent_{gate}")}
        bias, scale = cell[f"bias_{gate}"], float(np.float32(parts["x"].grid.scale * parts[f"input_{gate}"].grid.scale))
        rw.require(_peak(rw.constant(bias)) < scale * 2**30, "a bias does not fit in int32 at this scale")
        parts[f"bias_{gate}"] = as_codes(bias, rw, Grid(scale, 0, DType.int32))
    frames, *stored, h, c = (parts[name].tensor for name in OPERANDS)
    y = rw.op(
        INTEGER_LSTM,
        *(frames, stored[: -len(GATES)], stored[-len(GATES) :], h, c),
        name=f"{node.name}{CODES}",
        scales=[parts[name].grid.scale for name in OPERANDS],
        zero_points=[parts[name].grid.zero_point for name in OPERANDS],
    )
    return [hidden.convert("lite.Dequantize", coded(y, hidden, rw).tensor, rw), None, None]


def _range(tensor: str, rw: Rewriter) -> Range:
    return range_of(tensor, rw) or rw.decline(f"{tensor} {NO_RANGE}")


def _peak(value: Array) -> float:
    return float(np.abs(value).max(initial=0))


def _cell_state(c: str, steps: int | None, rw: Rewriter) -> Operand:
    """A step adds less than 1 to the size of c. Past the kernel's widest grid, c saturates long after its tanh has."""
    first, widest = _range(c, rw), 2 ** (15 + CELL_EXPONENTS[-1])
    start = max(-first.low, first.high)
    rw.require(start < widest, f"its cell state starts beyond {widest}, which the integer kernel cannot hold")
    bound = min(max(start + (steps or widest), _NARROWEST_CELL), widest)
    return as_codes(c, rw, Grid(2.0 ** (math.ceil(math.log2(bound)) - 15), 0, DType.int16))


def _weights(tensor: str, rw: Rewriter) -> Operand:
    """The kernel takes one scale for each matrix, and no zero point."""
    peak = _peak(rw.constant(tensor))
    rw.require(math.isfinite(peak), f"{tensor} is not finite")
    return as_codes(tensor, rw, Grid(float(np.float32(peak / 127)) or 1 / 127, 0, DType.int8))
