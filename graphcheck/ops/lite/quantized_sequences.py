"""TFLite's integer LSTM over a sequence: int8 frames, weights and h, int32 biases, and an int16 cell state.

It computes in float64 and rounds where LiteRT's kernel stores a tensor. `scales` and `zero_points` have an entry for
each operand. The result is on the grid of h.
"""

import math
from collections.abc import Sequence

import numpy as np

from graphcheck.ir import Array, Computed, DType, Shape
from graphcheck.ir.signatures import declare
from graphcheck.ops.lite.quantized import grid_of
from graphcheck.ops.lite.recurrent import GATES, PLAIN_LSTM_WEIGHTS
from graphcheck.ops.operands import dims_of_rank, outline
from graphcheck.ops.registry import op, require
from graphcheck.ops.static import Static, merge_size

INTEGER_LSTM = "lite.QuantizedSequenceLstm"
OPERANDS = ("x", *PLAIN_LSTM_WEIGHTS, "h", "c")
SUM_SCALE = 2.0**-12
"""Of what a gate squashes, which so stays within 8 of zero."""
CELL_EXPONENTS = range(-15, -8)
"""The scale of c is 2 to one of these powers."""
_GATE_SCALE = 2.0**-15

declare(
    INTEGER_LSTM,
    "x:int8 weights:N*int8 biases:M*int32 h:int8 c:int16",
    "y:int8",
    N="int",
    M="int",
    scales="list(float)",
    zero_points="list(int)",
)


def _sequence_shape(x: Static, *others: Static) -> Shape:
    (steps, batch, _), (rows, units) = dims_of_rank(x, 3), dims_of_rank(others[-2], 2, "the state")
    return steps, merge_size(batch, rows), units


def _int16(x: Computed, scale: float) -> Computed:
    return np.rint(x / scale).clip(-(2**15), 2**15 - 1) * scale


def _sigmoid(x: Computed) -> Computed:
    return _int16(1 / (1 + np.exp(-x)), _GATE_SCALE)


def _tanh(x: Computed) -> Computed:
    return _int16(np.tanh(x), _GATE_SCALE)


@op(INTEGER_LSTM, shape=_sequence_shape)
def quantized_sequence_lstm(*operands: Array, scales: Sequence[float], zero_points: Sequence[int]) -> Array:
    _sequence_shape(*map(outline, operands))
    cell_scale, grid = scales[-1], grid_of(scales[-2], zero_points[-2], DType.int8)
    require(math.log2(cell_scale) in CELL_EXPONENTS, "the scale of c must be a power of two from 2**-15 to 2**-9")
    real = {
        name: scale * (codes.astype(np.float64) - zero)
        for name, codes, scale, zero in zip(OPERANDS, operands, scales, zero_points, strict=True)
    }
    # The frame's share of a sum saturates before that of h is added.
    shares = {gate: _int16(real["x"] @ real[f"input_{gate}"].T + real[f"bias_{gate}"], SUM_SCALE) for gate in GATES}
    h, c, y = real["h"], real["c"], np.empty(shares["o"].shape, np.int8)
    for time in range(len(y)):
        i, f, g, o = (_int16(shares[gate][time] + h @ real[f"recurrent_{gate}"].T, SUM_SCALE) for gate in GATES)
        c = _int16(_int16(_sigmoid(f) * c, cell_scale) + _int16(_sigmoid(i) * _tanh(g), cell_scale), cell_scale)
        y[time] = grid.encode(_sigmoid(o) * _tanh(c), DType.int8)
        h = grid.decode(y[time])
    return y
