"""Fused recurrent cells. Each takes its input and its state side by side through one matrix."""

from typing import Any

import numpy as np

from graphcheck.ir import Array, Computed, Dims
from graphcheck.ops.operands import at_least_single, dims_of_rank, outline, scalar_of, total
from graphcheck.ops.registry import op, require
from graphcheck.ops.static import Static, merge_shapes, merge_size, product


def _sigmoid(x: Array) -> Computed:
    return 1 / (1 + np.exp(-x))


def _state_dims(x: Dims, state: Static, *layers: tuple[Static, Static, int]) -> Dims:
    """Each layer is its weights, its bias and its number of gates."""
    batch, cells = dims_of_rank(state, 2, "the state")
    for weights, bias, gates in layers:
        cells = merge_size(cells, None if bias.size is None else bias.size // gates)
        merge_shapes(weights.shape, (total(x[-1], cells), product([gates, cells])))
        merge_shapes(bias.shape, (product([gates, cells]),))
    return (*x[:-2], merge_size(x[-2], batch), cells)


def _lstm_shape(x: Static, cell: Static, hidden: Static, weights: Static, *vectors: Static, rank: int = 2) -> Dims:
    state = Static(shape=merge_shapes(cell.shape, hidden.shape))
    return _state_dims(dims_of_rank(x, rank), state, (weights, vectors[-1], 4))


def _lstm_step(x: Array, cell: Array, hidden: Array, *parameters: Array, order: str, **attrs: Any) -> list[Array]:
    """`order` spells the gates along the weights: input, candidate, forget and output."""
    weights, *peepholes, bias = parameters
    gates = dict(zip(order, np.split(np.concatenate([x, hidden], 1) @ weights + bias, 4, axis=1), strict=True))
    peephole_of = dict(zip("ifo", peepholes, strict=True))

    def gate(name: str, seen: Array, shift: float = 0) -> Computed:
        return _sigmoid(gates[name] + shift + (seen * peephole_of[name] if attrs["use_peephole"] else 0))

    admit, forget, candidate = gate("i", cell), gate("f", cell, attrs.get("forget_bias", 0)), np.tanh(gates["c"])
    cell = candidate * admit + cell * forget
    if attrs["cell_clip"] > 0:
        cell = cell.clip(-attrs["cell_clip"], attrs["cell_clip"])
    emit, squashed = gate("o", cell), np.tanh(cell)
    return [admit, cell, forget, emit, candidate, squashed, squashed * emit]


@op("LSTMBlockCell", shape=lambda *inputs: _lstm_shape(*inputs))
def lstm_block_cell(*inputs: Array, **attrs: Any) -> list[Array]:
    _lstm_shape(*map(outline, inputs))
    return [each.astype(inputs[0].dtype) for each in _lstm_step(*map(at_least_single, inputs), order="icfo", **attrs)]


def _sequence_shape(steps: Static, *inputs: Static) -> Dims:
    return _lstm_shape(*inputs, rank=3)


def _lstm_sequence(steps: Array, *inputs: Array, order: str, **attrs: Any) -> list[Array]:
    """Outputs past the last step are zero."""
    _lstm_shape(*map(outline, inputs), rank=3)
    x, cell, hidden, *parameters = map(at_least_single, inputs)
    count = scalar_of(steps, "seq_len_max")
    require(0 <= count <= len(x), f"seq_len_max is {count}, but there are {len(x)} steps")
    outputs = np.zeros((7, len(x), *cell.shape), x.dtype)
    for step in range(count):
        outputs[:, step] = _, cell, *_, hidden = _lstm_step(x[step], cell, hidden, *parameters, order=order, **attrs)
    return list(outputs.astype(inputs[0].dtype, copy=False))


@op("BlockLSTM", shape=_sequence_shape)
def block_lstm(*inputs: Array, **attrs: Any) -> list[Array]:
    return _lstm_sequence(*inputs, order="icfo", **attrs)


@op("BlockLSTMV2", shape=_sequence_shape)
def block_lstm_v2(*inputs: Array, **attrs: Any) -> list[Array]:
    return _lstm_sequence(*inputs, order="ifco", **attrs)


def _gru_shape(x: Static, hidden: Static, w_gates: Static, w_new: Static, b_gates: Static, b_new: Static) -> Dims:
    return _state_dims(dims_of_rank(x, 2), hidden, (w_gates, b_gates, 2), (w_new, b_new, 1))


@op("GRUBlockCell", shape=_gru_shape)
def gru_block_cell(x: Array, hidden: Array, w_gates: Array, w_new: Array, b_gates: Array, b_new: Array) -> list[Array]:
    _gru_shape(*map(outline, (x, hidden, w_gates, w_new, b_gates, b_new)))
    reset, update = np.split(_sigmoid(np.concatenate([x, hidden], 1) @ w_gates + b_gates), 2, axis=1)
    candidate = np.tanh(np.concatenate([x, hidden * reset], 1) @ w_new + b_new)
    return [reset, update, candidate, update * (hidden - candidate) + candidate]
