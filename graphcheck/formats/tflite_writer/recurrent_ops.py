"""The recurrent ops. TFLite's kernels overwrite their state in place, where the graph's ops take and give it.

So state that the op does not hold itself is copied into a variable tensor first, and the new state is copied out.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from graphcheck.errors import UnsupportedError
from graphcheck.formats.tflite_writer.held_state import HELD
from graphcheck.formats.tflite_writer.subgraph import Subgraph
from graphcheck.formats.tflite_writer.writer import writes
from graphcheck.ir import DType, Node
from graphcheck.ops.lite.quantized_sequences import INTEGER_LSTM, OPERANDS, SUM_SCALE
from graphcheck.ops.lite.recurrent import (
    GATES,
    LSTM_WEIGHTS,
    RNN_WEIGHTS,
    STATES,
    cells_of,
    directions,
    state_ports,
    states_of,
)
from graphcheck.ops.lite.svdf import ACTIVATION_FUNCTIONS
from graphcheck.ops.static import product

_TANH: dict[str, Any] = {"fusedActivationFunction": "TANH"}
_AUXILIARY_LSTM_WEIGHTS, _AUXILIARY_RNN_WEIGHTS = 8, 2
_NO_LAYER_NORM = (None,) * len(GATES)
"""TFLite Micro refuses a sequence LSTM that leaves these last operands off."""


@writes("VariableV2")
def _variable(node: Node, out: Subgraph) -> None:
    if not node.get(HELD):
        raise UnsupportedError("that is not the state of one recurrent op, starting at zero")
    out.alias(node.name, out.state(node.name, node.name))


def _copy(source: str, target: str, out: Subgraph) -> None:
    # LiteRT may let a RESHAPE share its operand's memory, or fold it when that is a constant.
    out.emit("MAXIMUM", [source, source], [target])


def _copy_after(result: str, state: str, target: str, out: Subgraph) -> None:
    """With XNNPACK an op runs as soon as its operands are made, so the copy must also read a `result` of the kernel."""
    if out.static(state).dtype is not DType.float32:
        _copy(state, target, out)
        return
    dims = out.static(result).shape
    flat = out.scratch(f"{target}/result", DType.float32, None if dims is None else [product(dims)])
    first, either = (out.scratch(f"{target}/first", dtype, [1]) for dtype in (DType.float32, DType.bool))
    every, zero, one = (out.constant(f"{target}/index", [value], DType.int32) for value in (-1, 0, 1))
    out.emit("RESHAPE", [result, every], [flat])
    out.emit("SLICE", [flat, zero, one], [first])
    out.emit("EQUAL", [first, first], [either])
    out.emit("SELECT_V2", [either, state, state], [target])


def _state_grids(node: Node, operands: Sequence[str], out: Subgraph) -> None:
    """For an integer op. Its state is its last operand and its last result."""
    if scales := node.get("scales"):
        positions = [*range(len(operands)), *range(len(operands)), -1, -2]
        for tensor, at in zip([*node.inputs, *operands, *node.outputs], positions, strict=True):
            if tensor != node.outputs[-1] or out.is_needed(tensor) or "Cell" in node.op:
                out.quantized(tensor, scales[at], node["zero_points"][at])


def _private(tensor: str, node: Node, out: Subgraph) -> str:
    made = out.state(f"{node.name}/state", tensor)
    _copy(tensor, made, out)
    return made


@contextmanager
def _in_place(node: Node, out: Subgraph, given: Sequence[str] = ()) -> Iterator[list[str]]:
    """The operands, with variable tensors for the state. `given` is the new state that the kernel gives itself."""
    operands, results = list(node.inputs), node.outputs
    for at, _ in state_ports(node):
        if not out.is_state(operands[at]):
            operands[at] = _private(operands[at], node, out)
    yield operands
    for at, port in state_ports(node):
        if results[port] not in given and out.is_needed(results[port]):
            _copy_after(node.name, operands[at], results[port], out)


def _cell_operands(node: Node, operands: Sequence[str]) -> list[str | None]:
    cells = [cell for _, cell in directions(operands, node.all_attrs)]
    if "c" not in cells[0]:
        return [cell[name] for cell in cells for name in (*RNN_WEIGHTS, "h")]
    return [
        *(cell.get(name) for cell in cells for name in LSTM_WEIGHTS),
        *(s for cell in cells for s in states_of(cell)),
    ]


def _options(node: Node) -> dict[str, Any]:
    clips = {"cellClip": node["cell_clip"], "projClip": node["projection_clip"]} if "Lstm" in node.op else {}
    return {**_TANH, **clips, **({"timeMajor": True} if "Sequence" in node.op else {})}


@writes("lite.LstmCell", "lite.QuantizedLstmCell")
def _lstm_cell(node: Node, out: Subgraph) -> None:
    x, h, weights, bias, c = node.inputs
    inputs = [x, _private(h, node, out), weights, bias, _private(c, node, out)]
    workspace = [out.scratch(f"{node.name}/workspace", out.static(t).dtype or DType.float32, None) for t in (h, c)]
    out.emit("LSTM", inputs, [*node.outputs, *workspace], "LSTMOptions", kernelType="BASIC", **_TANH)
    _state_grids(node, inputs, out)


_ONE_CELL = {
    "lite.Lstm": ("LSTM", "LSTMOptions"),
    "lite.SequenceRnn": ("UNIDIRECTIONAL_SEQUENCE_RNN", "SequenceRNNOptions"),
    "lite.SequenceLstm": ("UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTMOptions"),
}
_TWO_CELLS = {
    "lite.BidirectionalSequenceRnn": ("BIDIRECTIONAL_SEQUENCE_RNN", "BidirectionalSequenceRNNOptions"),
    "lite.BidirectionalSequenceLstm": ("BIDIRECTIONAL_SEQUENCE_LSTM", "BidirectionalSequenceLSTMOptions"),
}


@writes(*_ONE_CELL)
def _one_cell(node: Node, out: Subgraph) -> None:
    builtin, options = _ONE_CELL[node.op]
    with _in_place(node, out, [node.name]) as operands:
        unnormalized = _NO_LAYER_NORM if node.op == "lite.SequenceLstm" else ()
        inputs = [operands[0], *_cell_operands(node, operands), *unnormalized]
        out.emit(builtin, inputs, [node.name], options, **_options(node))


@writes(INTEGER_LSTM)
def _integer_lstm(node: Node, out: Subgraph) -> None:
    """The kernel wants five intermediate tensors: one for each gate's sum, and one with the grid of h."""
    parts = dict(zip(OPERANDS, node.inputs, strict=True))
    state = [_private(parts[name], node, out) for name in STATES]
    sums = [out.scratch(f"{node.name}/sum_{gate}", DType.int16, [0]) for gate in GATES]
    hidden = out.scratch(f"{node.name}/hidden", DType.int8, [0])
    inputs = [parts["x"], *map(parts.get, LSTM_WEIGHTS), *state, *_NO_LAYER_NORM]
    builtin, options = _ONE_CELL["lite.SequenceLstm"]
    out.emit(builtin, inputs, [node.name], options, timeMajor=True, **_TANH)
    out.intermediates([*sums, hidden])
    grids = dict(zip(OPERANDS, zip(node["scales"], node["zero_points"], strict=True), strict=True))
    for name, tensor in [*parts.items(), *zip(STATES, state, strict=True), ("h", hidden), ("h", node.name)]:
        out.quantized(tensor, *grids[name])
    for tensor in sums:
        out.quantized(tensor, SUM_SCALE, 0)


@writes(*_TWO_CELLS)
def _two_cells(node: Node, out: Subgraph) -> None:
    """An auxiliary input that has no weights of its own is what the backward cell reads."""
    (builtin, options), count = _TWO_CELLS[node.op], node["sequences"]
    cells = [cell for _, cell in cells_of(node) if "c" in cell]
    if len({out.static(cell["input_o"]).shape for cell in cells}) > 1:
        raise UnsupportedError("with cells of different sizes")
    unweighted = [None] * (_AUXILIARY_LSTM_WEIGHTS if "Lstm" in node.op else _AUXILIARY_RNN_WEIGHTS)
    with _in_place(node, out) as operands:
        inputs = [operands[0], *_cell_operands(node, operands), operands[1] if node["X"] == 2 else None, *unweighted]
        out.emit(builtin, inputs, node.outputs[:count], options, mergeOutputs=count == 1, **_options(node))


@writes("lite.Svdf", "lite.QuantizedSvdf")
def _svdf(node: Node, out: Subgraph) -> None:
    # The integer kernel insists on RELU, and then only clamps to the result's grid.
    activation = ACTIVATION_FUNCTIONS[node.get("ActivationFunction", "Relu")]
    with _in_place(node, out) as operands:
        inputs = [*operands[:3], operands[3] if node["N"] else None, operands[-1]]
        out.emit("SVDF", inputs, [node.name], "SVDFOptions", rank=node["Rank"], fusedActivationFunction=activation)
    _state_grids(node, operands, out)
