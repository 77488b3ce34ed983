"""Lite LSTMs and RNNs. State is explicit: an op takes it as operands, and gives the new state as its last results.

Sequences are [time, batch, features]. A cell's weights and state are one list of operands, and the attribute
`parts` names each of them, so an optional one is simply left out.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from graphcheck.ir import Array, Computed, DType, Node, Shape
from graphcheck.ir.signatures import declare
from graphcheck.ops.operands import dims_of_rank, outline, total
from graphcheck.ops.registry import op, require
from graphcheck.ops.static import Static, merge_size

T = TypeVar("T")

GATES = "ifgo"
"""Input, forget, candidate and output. A cell with no input gate is coupled: it lets in what it forgets."""
CELL_GATES = "igfo"
"""The order of the rows in an LstmCell's one matrix."""

RNN_WEIGHTS = ("input", "recurrent", "bias")
LSTM_WEIGHTS = (
    *(f"{kind}_{gate}" for kind in ("input", "recurrent") for gate in GATES),
    *(f"peephole_{gate}" for gate in "ifo"),
    *(f"bias_{gate}" for gate in GATES),
    "projection",
    "projection_bias",
)
"""In the order of TFLite's operands."""
PLAIN_LSTM_WEIGHTS = tuple(name for name in LSTM_WEIGHTS if name.startswith(("input", "recurrent", "bias")))
STATES = ("h", "c")
CLIPS = ("cell_clip", "projection_clip")
BIDIRECTIONAL = {f"lite.Sequence{kind}": f"lite.BidirectionalSequence{kind}" for kind in ("Rnn", "Lstm")}

_FLOAT: dict[str, Any] = {"T": ("type", DType.float32)}
_CELL: dict[str, Any] = {**_FLOAT, "N": "int", "parts": "list(string)"}
_BOTH: dict[str, Any] = {**_CELL, "X": "int", "M": "int", "backward_parts": "list(string)", "sequences": ("int", 1)}
_CLIPPING: dict[str, Any] = dict.fromkeys(CLIPS, ("float", 0.0))
_TWO_CELLS = "x:X*T forward:N*T backward:M*T"

declare("lite.LstmCell", "x:T h:T weights:T bias:T c:T", "new_h:T new_c:T", **_FLOAT)
declare("lite.Lstm", "x:T cell:N*T", "h:T c:T", **_CELL, **_CLIPPING)
declare("lite.SequenceRnn", "x:T cell:N*T", "y:T h:T", **_CELL)
declare("lite.SequenceLstm", "x:T cell:N*T", "y:T h:T c:T", **_CELL, **_CLIPPING)
declare("lite.BidirectionalSequenceRnn", _TWO_CELLS, "y:sequences*T h:T backward_h:T", **_BOTH)
declare(
    "lite.BidirectionalSequenceLstm",
    _TWO_CELLS,
    "y:sequences*T h:T c:T backward_h:T backward_c:T",
    **_BOTH,
    **_CLIPPING,
)


def directions(operands: Sequence[T], attrs: Mapping[str, Any]) -> list[tuple[T, dict[str, T]]]:
    """For the forward cell and then any backward one: what it reads, and its parts by name."""
    count = attrs.get("X", 1)
    border = count + attrs["N"]
    found = [(operands[0], dict(zip(attrs["parts"], operands[count:border], strict=True)))]
    if "backward_parts" in attrs:
        found.append((operands[count - 1], dict(zip(attrs["backward_parts"], operands[border:], strict=True))))
    return found


def cells_of(node: Node) -> list[tuple[str, dict[str, str]]]:
    return directions(node.inputs, node.all_attrs)


def states_of(cell: Mapping[str, T]) -> list[T]:
    return [cell[name] for name in STATES if name in cell]


class StatePorts(NamedTuple):
    operand: int
    result: int


def state_ports(node: Node) -> list[StatePorts]:
    """Where a recurrent op that TFLite gives variable tensors takes each state, and where it gives the new one."""
    if node.op in ("lite.Svdf", "lite.QuantizedSvdf"):
        return [StatePorts(len(node.inputs) - 1, 1)]
    if node.op not in ("lite.Lstm", *BIDIRECTIONAL, *BIDIRECTIONAL.values()):
        return []
    taken = [at for _, cell in directions(range(len(node.inputs)), node.all_attrs) for at in states_of(cell)]
    return [StatePorts(at, port) for port, at in enumerate(taken, len(node.outputs) - len(taken))]


def _state_shapes(batch: int | None, cell: Mapping[str, Static]) -> list[Any]:
    shapes = [dims_of_rank(state, 2, "the state") for state in states_of(cell)]
    return [(merge_size(batch, rows), width) for rows, width in shapes]


def cell_shapes(x: Static, h: Static, weights: Static, bias: Static, c: Static) -> list[Shape]:
    (batch, depth), (rows, width) = dims_of_rank(x, 2), dims_of_rank(h, 2, "the state")
    gates, columns = dims_of_rank(weights, 2, "the weights")
    merge_size(total(depth, width), columns)
    merge_size(width and 4 * width, gates)
    return [(merge_size(batch, rows), merge_size(width, dims_of_rank(c, 2, "the state")[1]))] * 2


def _lstm_shapes(*operands: Static, **attrs: Any) -> list[Shape]:
    ((x, cell),) = directions(operands, attrs)
    return _state_shapes(dims_of_rank(x, 2)[0], cell)


def _sequence_shapes(*operands: Static, **attrs: Any) -> list[Shape]:
    first, last = (dims_of_rank(operands[at], 3)[:2] for at in (0, attrs.get("X", 1) - 1))
    time, batch = map(merge_size, first, last)
    states = [_state_shapes(batch, cell) for _, cell in directions(operands, attrs)]
    widths = [each[0][1] for each in states]
    emitted = [total(*widths)] if attrs.get("sequences", 1) == 1 else widths
    return [*((time, states[0][0][0], width) for width in emitted), *(shape for each in states for shape in each)]


def _sigmoid(x: Computed) -> Computed:
    return 1 / (1 + np.exp(-x))


def _clipped(x: Computed, limit: float) -> Computed:
    """A limit of 0 means none."""
    return x.clip(-limit, limit) if limit > 0 else x


def gated(gates: Computed, c: Computed) -> tuple[Computed, Computed]:
    """An LstmCell's new h and c."""
    i, g, f, o = np.split(gates, 4, axis=1)
    new_c = _sigmoid(f) * c + _sigmoid(i) * np.tanh(g)
    return _sigmoid(o) * np.tanh(new_c), new_c


@op("lite.LstmCell", shape=cell_shapes)
def lstm_cell(x: Array, h: Array, weights: Array, bias: Array, c: Array) -> tuple[Computed, Computed]:
    cell_shapes(*map(outline, (x, h, weights, bias, c)))
    return gated(np.concatenate([x, h], 1) @ weights.T + bias, c)


def _lstm_step(x: Array, cell: Mapping[str, Array], attrs: Mapping[str, Any]) -> dict[str, Computed]:
    def gate(name: str, seen: Computed) -> Computed:
        summed = x @ cell[f"input_{name}"].T + cell["h"] @ cell[f"recurrent_{name}"].T + cell[f"bias_{name}"]
        return summed + cell[f"peephole_{name}"] * seen if f"peephole_{name}" in cell else summed

    c = cell["c"]
    kept = _sigmoid(gate("f", c))
    admitted = _sigmoid(gate("i", c)) if "input_i" in cell else 1 - kept
    c = _clipped(kept * c + admitted * np.tanh(gate("g", c)), attrs["cell_clip"])
    h = _sigmoid(gate("o", c)) * np.tanh(c)
    if "projection" in cell:
        h = _clipped(h @ cell["projection"].T + cell.get("projection_bias", 0), attrs["projection_clip"])
    return {"h": h, "c": c}


def _rnn_step(x: Array, cell: Mapping[str, Array], attrs: Mapping[str, Any]) -> dict[str, Computed]:
    return {"h": np.tanh(x @ cell["input"].T + cell["h"] @ cell["recurrent"].T + cell["bias"])}


@op("lite.Lstm", shape=_lstm_shapes)
def lstm(*operands: Array, **attrs: Any) -> list[Computed]:
    """The peepholes of the input and forget gates see the old c, and that of the output gate sees the new."""
    _lstm_shapes(*map(outline, operands), **attrs)
    ((x, cell),) = directions(operands, attrs)
    return states_of(_lstm_step(x, cell, attrs))


@op(*BIDIRECTIONAL, *BIDIRECTIONAL.values(), shape=_sequence_shapes)
def sequence(*operands: Array, **attrs: Any) -> list[Computed]:
    """Gives every h, in forward time order. A backward cell reads a second `x` if there is one.

    With `sequences=1`, which is TFLite's `merge_outputs`, the two directions' features are concatenated.
    """
    _sequence_shapes(*map(outline, operands), **attrs)
    require(attrs.get("sequences", 1) in (1, 2), "there must be one sequence of results or two")
    emitted, states = [], []
    for order, (x, cell) in zip((1, -1), directions(operands, attrs), strict=False):
        y = np.empty((len(x), *cell["h"].shape), x.dtype)
        for time in range(len(x))[::order]:
            cell |= (_lstm_step if "c" in cell else _rnn_step)(x[time], cell, attrs)
            y[time] = cell["h"]
        emitted.append(y)
        states += states_of(cell)
    return [*([np.concatenate(emitted, 2)] if attrs.get("sequences", 1) == 1 else emitted), *states]
