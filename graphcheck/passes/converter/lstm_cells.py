"""Recognising one step of an LSTM, and moving between its two lite forms."""

from typing import NamedTuple

import numpy as np

from graphcheck.fidelity import ROUNDING
from graphcheck.ir import Array, Node, node_of, split_name
from graphcheck.ops.lite.recurrent import CELL_GATES, PLAIN_LSTM_WEIGHTS, cells_of
from graphcheck.passes.clusters import Cluster
from graphcheck.passes.converter.lite_forms import ADDS, either_order, require_no_activation, some_constant
from graphcheck.passes.registry import rule
from graphcheck.passes.rewriter import Replacement, Rewriter

_MULS, _ADDS = ("Mul", "lite.Mul"), (*ADDS, "lite.Add")


class _Gates(NamedTuple):
    """The pointwise half of a cell."""

    nodes: list[Node]
    ports: list[str]
    """What the gates i, g, f and o are computed from."""
    forget_bias: Array
    c: str
    new_c: str


def _gates(root: Node, rw: Rewriter) -> _Gates:
    """sigmoid(o) * tanh(sigmoid(f + forget_bias) * c + sigmoid(i) * tanh(g)), with the operands in any order."""

    def squashed(sigmoid: str, tanh: str) -> tuple[Node, Node]:
        return rw.producer(sigmoid, "Sigmoid"), rw.producer(tanh, "Tanh")

    def forgetting(gate: str, c: str) -> tuple[list[Node], str, Array, str]:
        sigmoid = rw.producer(gate, "Sigmoid")
        shift = rw.find_producer(sigmoid.inputs[0], *_ADDS)
        f, bias = either_order(shift, shifted) if shift else (sigmoid.inputs[0], np.zeros((), np.float32))
        rw.match(rw.find_producer(f, "Split"))
        return [sigmoid, *filter(None, [shift])], f, bias, c

    def shifted(f: str, bias: str) -> tuple[str, Array]:
        return f, some_constant(bias, rw)

    def updating(kept: str, admitted: str) -> _Gates:
        products = rw.producer(kept, *_MULS), rw.producer(admitted, *_MULS)
        i, g = either_order(products[1], squashed)
        rw.match(rw.find_producer(g.inputs[0], "Split"))
        nodes, f, bias, c = either_order(products[0], forgetting)
        ports = [i.inputs[0], g.inputs[0], f, o.inputs[0]]
        return _Gates([root, o, tanh, update, *products, i, g, *nodes], ports, bias, c, update.name)

    o, tanh = either_order(root, squashed)
    update = rw.producer(tanh.inputs[0], *_ADDS)
    return either_order(update, updating)


@rule(roots=_MULS, fidelity=ROUNDING, aliases=("IdentifyLstmCell",))
def identify_lstm_cell(node: Node, rw: Rewriter) -> None:
    """The gates on Split(FullyConnected(Concat(x, h))) -> LstmCell, with a forget bias moved into the bias."""
    gates, cluster = _gates(node, rw), Cluster(rw)
    split = cluster.producer(node_of(gates.ports[2]), "Split")
    dense = cluster.producer(split.inputs[1], "lite.FullyConnected")
    concat = cluster.producer(dense.inputs[0], "ConcatV2")
    rw.require(set(map(node_of, gates.ports)) == {split.name}, "the gates do not come from one Split")
    rw.require(
        [split_name(port)[1] for port in gates.ports] == [0, 1, 2, 3], "the gates are not in the order i, g, f, o"
    )
    rw.require(split["num_split"] == 4, "the Split is not into four")
    rw.require(rw.constant(split.inputs[0]).item() in (1, -1), "the Split is not on the last axis")
    rw.require(len(concat.inputs) == 3, "the Concat does not have two inputs")
    rw.require(rw.constant(concat.inputs[-1]).item() in (1, -1), "the Concat is not on the last axis")
    for each in (dense, *gates.nodes):
        require_no_activation(cluster.add(each), rw)
    (x, h), weights = concat.inputs[:2], dense.inputs[1]
    rows, columns = rw.static_shape(weights)
    rw.require(rw.dims(concat.name)[1:] == (columns,), "a row of the weights is not as long as x and h together")
    rw.require(rw.dims(h)[1:] == (rows // 4,), "h is not as wide as the cell")
    rw.require(rw.dims(gates.c) == rw.dims(split.name), "c is broadcast")
    rw.require(gates.forget_bias.shape in ((), (1,), (rows // 4,)), "the forget bias is not one for each unit")
    cell = rw.op("lite.LstmCell", x, h, weights, _whole_bias(dense, rows, gates.forget_bias, rw), gates.c)
    cluster.replace({node.name: cell, gates.new_c: f"{cell}:1"}, read_by_all=cluster.inputs)


def _whole_bias(dense: Node, rows: int, forget_bias: Array, rw: Rewriter) -> str:
    if dense["N"] and not forget_bias.any():
        return dense.inputs[2]
    bias = np.array(rw.constant(dense.inputs[2]) if dense["N"] else np.zeros(rows, np.float32)).reshape(4, -1)
    bias[CELL_GATES.index("f")] += forget_bias
    return rw.const(bias.ravel(), name=f"{rw.root.name}/bias")


@rule(roots={"lite.LstmCell"}, fidelity=ROUNDING, aliases=("SplitLstmCellInputs",))
def split_lstm_cell_inputs(node: Node, rw: Rewriter) -> Replacement:
    """LstmCell -> Lstm, with an input matrix, a recurrent matrix and a bias for each gate."""
    x, h, weights, bias, c = node.inputs
    batches = {shape[0] for tensor in (x, h, c) if (shape := rw.static(tensor).shape)} - {None}
    rw.require(len(batches) < 2, "c is broadcast")
    blocks: dict[str, Array] = {}
    for gate, rows, offsets in zip(CELL_GATES, *(np.split(rw.constant(t), 4) for t in (weights, bias)), strict=True):
        on_x, on_h = np.hsplit(rows, [rows.shape[1] - len(rows)])
        blocks |= {f"input_{gate}": on_x, f"recurrent_{gate}": on_h, f"bias_{gate}": offsets}
    stored = [rw.const(np.ascontiguousarray(blocks[name]), name=f"{node.name}/{name}") for name in PLAIN_LSTM_WEIGHTS]
    return rw.outputs(rw.op("lite.Lstm", x, [*stored, h, c], parts=(*PLAIN_LSTM_WEIGHTS, "h", "c")))


@rule(roots={"lite.Lstm"}, fidelity=ROUNDING, aliases=("MergeLstmCellInputs",))
def merge_lstm_cell_inputs(node: Node, rw: Rewriter) -> Replacement:
    """Lstm -> LstmCell, with all the gates in one matrix and one bias."""
    ((x, cell),) = cells_of(node)
    rw.require("input_i" in cell, "its input and forget gates are coupled")
    rw.require(not any(name.startswith("peephole") for name in cell), "it has peepholes")
    rw.require("projection" not in cell, "it has a projection")
    rw.require(node["cell_clip"] <= 0, "it clips its state")
    weights = np.block(
        [[rw.constant(cell[f"{kind}_{gate}"]) for kind in ("input", "recurrent")] for gate in CELL_GATES]
    )
    bias = np.concatenate([rw.constant(cell[f"bias_{gate}"]) for gate in CELL_GATES])
    return rw.outputs(rw.op("lite.LstmCell", x, cell["h"], weights, bias, cell["c"]))
