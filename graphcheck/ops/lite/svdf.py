"""The SVDF layer: each filter projects a frame to one number, remembers the last few, and weighs them over time."""

from collections.abc import Mapping

import numpy as np

from graphcheck.ir import Array, Computed, DType, Shape
from graphcheck.ir.signatures import declare
from graphcheck.ops.lite.pointwise import activate
from graphcheck.ops.operands import dims_of_rank, outline
from graphcheck.ops.registry import op, require
from graphcheck.ops.static import Static, merge_size, product

ACTIVATION_FUNCTIONS: Mapping[str, str] = {"None": "NONE", "Relu": "RELU", "Relu1": "RELU_N1_TO_1", "Relu6": "RELU6"}
"""The fused activation that each value of the attribute `ActivationFunction` stands for."""

declare(
    "lite.Svdf",
    "x:T feature:T time:T bias:N*T state:T",
    "y:T new_state:T",
    T=("type", DType.float32),
    N="int",
    Rank="int",
    ActivationFunction=("string", "None"),
)


def svdf_shapes(x: Static, feature: Static, time: Static, *rest: Static, Rank: int) -> list[Shape]:
    (batch, depth), (rows, width) = dims_of_rank(x, 2), dims_of_rank(rest[-1], 2, "the state")
    filters, columns = dims_of_rank(feature, 2, "the feature weights")
    weighed, memory = dims_of_rank(time, 2, "the time weights")
    merge_size(depth, columns)
    batch, filters = merge_size(batch, rows), merge_size(filters, weighed)
    require(Rank > 0 and not (filters or 0) % Rank, "the rank must divide the number of filters")
    return [(batch, filters and filters // Rank), (batch, merge_size(width, product([filters, memory])))]


def remember(state: Array, newest: Computed) -> Computed:
    """The memory as [batch, filters, steps], less its oldest step and with a new one."""
    return np.concatenate(
        [state.reshape(*newest.shape, state.shape[1] // newest.shape[1])[..., 1:], newest[..., None]], 2
    )


def weigh(memory: Computed, time: Array, rank: int) -> Computed:
    return (memory * time).sum(2).reshape(len(memory), len(time) // rank, rank).sum(2)


@op("lite.Svdf", shape=svdf_shapes)
def svdf(x: Array, feature: Array, time: Array, *rest: Array, Rank: int, ActivationFunction: str) -> list[Computed]:
    """The weights are [filters, depth] and [filters, steps]. The state is [batch, filters * steps], oldest first."""
    svdf_shapes(*map(outline, (x, feature, time, *rest)), Rank=Rank)
    *bias, state = rest
    memory = remember(state, x @ feature.T)
    y = weigh(memory, time, Rank)
    return [activate(y + bias[0] if bias else y, ACTIVATION_FUNCTIONS[ActivationFunction]), memory.reshape(state.shape)]
