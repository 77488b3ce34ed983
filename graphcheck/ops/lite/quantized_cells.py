"""The recurrent lite ops that LiteRT runs on integer codes.

They compute in float64 and round where its kernels store a tensor. `scales` and `zero_points` have an entry for each
operand and then one for the first result. The new state has the grid of the old.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcheck.ir import Array, Computed, DType, Quantization
from graphcheck.ir.signatures import declare
from graphcheck.ops.lite.quantized import grid_of
from graphcheck.ops.lite.recurrent import cell_shapes, gated
from graphcheck.ops.lite.svdf import remember, svdf_shapes, weigh
from graphcheck.ops.registry import op, require

_GRIDS: dict[str, Any] = {"scales": "list(float)", "zero_points": "list(int)"}
_CELL_ACTIVATIONS, _CELL_STATE = (1 / 128, 128), (2**-11, 0)
_CELL_GATES = grid_of(2**-12, 0, DType.int16)

declare(
    "lite.QuantizedLstmCell", "x:uint8 h:uint8 weights:uint8 bias:int32 c:int16", "new_h:uint8 new_c:int16", **_GRIDS
)
declare(
    "lite.QuantizedSvdf",
    "x:int8 feature:int8 time:int16 bias:N*int32 state:int16",
    "y:int8 new_state:int16",
    N="int",
    Rank="int",
    **_GRIDS,
)


def _decoded(operands: Sequence[Array], scales: Sequence[float], zero_points: Sequence[int]) -> list[Computed]:
    grids = zip(operands, scales[:-1], zero_points[:-1], strict=True)
    return [scale * (codes.astype(np.float64) - zero) for codes, scale, zero in grids]


def _rounded(x: Computed, grid: Quantization) -> Computed:
    return grid.decode(grid.encode(x, DType.int16))


@op("lite.QuantizedLstmCell", shape=cell_shapes)
def quantized_lstm_cell(*operands: Array, scales: Sequence[float], zero_points: Sequence[int]) -> list[Array]:
    grids = list(zip(scales, zero_points, strict=True))
    fixed = {grids[0], grids[1], grids[-1]} == {_CELL_ACTIVATIONS} and grids[4] == _CELL_STATE
    require(fixed, "x and h must span [-1, 1), and c must span [-16, 16)")
    x, h, weights, bias, c = _decoded(operands, scales, zero_points)
    new_h, new_c = gated(_rounded(np.concatenate([x, h], 1) @ weights.T + bias, _CELL_GATES), c)
    return [
        grid_of(*_CELL_ACTIVATIONS, DType.uint8).encode(new_h, DType.uint8),
        grid_of(*_CELL_STATE, DType.int16).encode(new_c, DType.int16),
    ]


@op("lite.QuantizedSvdf", shape=svdf_shapes)
def quantized_svdf(*operands: Array, Rank: int, scales: Sequence[float], zero_points: Sequence[int]) -> list[Array]:
    """Its only activation is the clamp to the result's grid, which is a Relu if real 0 is the lowest code."""
    x, feature, time, *bias, state = _decoded(operands, scales, zero_points)
    held = grid_of(scales[-2], zero_points[-2], DType.int16)
    memory = remember(state, _rounded(x @ feature.T, held))
    y = weigh(memory, time, Rank) + sum(bias)
    return [
        grid_of(scales[-1], zero_points[-1], DType.int8).encode(y, DType.int8),
        held.encode(memory, DType.int16).reshape(state.shape),
    ]
