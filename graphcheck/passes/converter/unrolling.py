"""The recurrent lite ops, written out in TensorFlow's."""

from collections.abc import Mapping

from graphcheck.ir import Node
from graphcheck.ops.lite.recurrent import BIDIRECTIONAL, cells_of, states_of
from graphcheck.ops.lite.svdf import ACTIVATION_FUNCTIONS
from graphcheck.passes.converter.lite_forms import activated
from graphcheck.passes.converter.lowering_back import in_tensorflow
from graphcheck.passes.rewriter import Rewriter


def _dense(x: str, weights: str, rw: Rewriter) -> str:
    return rw.MatMul(x, weights, transpose_b=True)


def _clipped(x: str, limit: float, rw: Rewriter) -> str:
    return rw.Minimum(rw.Maximum(x, -limit), limit) if limit > 0 else x


def _summed(x: str, cell: Mapping[str, str], suffix: str, rw: Rewriter) -> str:
    products = _dense(x, cell[f"input{suffix}"], rw), _dense(cell["h"], cell[f"recurrent{suffix}"], rw)
    return rw.BiasAdd(rw.AddV2(*products), cell[f"bias{suffix}"])


def _step(x: str, cell: Mapping[str, str], node: Node, rw: Rewriter) -> dict[str, str]:
    if "c" not in cell:
        return {"h": rw.Tanh(_summed(x, cell, "", rw))}

    def gate(name: str, seen: str) -> str:
        summed, peephole = _summed(x, cell, f"_{name}", rw), cell.get(f"peephole_{name}")
        return rw.Sigmoid(rw.AddV2(summed, rw.Mul(peephole, seen)) if peephole else summed)

    kept = gate("f", cell["c"])
    admitted = gate("i", cell["c"]) if "input_i" in cell else rw.Sub(1, kept)
    c = rw.AddV2(rw.Mul(kept, cell["c"]), rw.Mul(admitted, rw.Tanh(_summed(x, cell, "_g", rw))))
    c = _clipped(c, node["cell_clip"], rw)
    h = rw.Mul(gate("o", c), rw.Tanh(c))
    if "projection" in cell:
        h = _dense(h, cell["projection"], rw)
        h = rw.BiasAdd(h, cell["projection_bias"]) if "projection_bias" in cell else h
        h = _clipped(h, node["projection_clip"], rw)
    return {"h": h, "c": c}


@in_tensorflow("lite.LstmCell")
def _lstm_cell(node: Node, rw: Rewriter) -> list[str]:
    x, h, weights, bias, c = node.inputs
    i, g, f, o = rw.outputs(rw.Split(1, rw.BiasAdd(_dense(rw.ConcatV2([x, h], 1), weights, rw), bias), num_split=4))
    new_c = rw.AddV2(rw.Mul(rw.Sigmoid(f), c), rw.Mul(rw.Sigmoid(i), rw.Tanh(g)))
    return [rw.Mul(rw.Sigmoid(o), rw.Tanh(new_c)), new_c]


@in_tensorflow("lite.Lstm")
def _lstm(node: Node, rw: Rewriter) -> list[str]:
    ((x, cell),) = cells_of(node)
    return states_of(_step(x, cell, node, rw))


@in_tensorflow(*BIDIRECTIONAL, *BIDIRECTIONAL.values())
def _sequence(node: Node, rw: Rewriter) -> list[str]:
    length = rw.dims(node.inputs[0])[0] or rw.decline("it cannot be unrolled without a fixed number of steps")
    sequences, states = [], []
    for order, (x, cell) in zip((1, -1), cells_of(node), strict=False):
        emitted = []
        for frame in rw.outputs(rw.Unpack(x, num=length))[::order]:
            cell |= _step(frame, cell, node, rw)
            emitted.append(cell["h"])
        sequences.append(rw.Pack(emitted[::order]))
        states += states_of(cell)
    return [*([rw.ConcatV2(sequences, 2)] if node.get("sequences") == 1 else sequences), *states]


@in_tensorflow("lite.Svdf")
def _svdf(node: Node, rw: Rewriter) -> list[str]:
    x, feature, time, *bias, state = node.inputs
    filters, steps = rw.static_shape(time)
    kept = rw.Slice(rw.Reshape(state, (-1, filters, steps)), (0, 0, 1), (-1, -1, -1))
    memory = rw.ConcatV2([kept, rw.ExpandDims(_dense(x, feature, rw), 2)], 2)
    y = rw.Sum(rw.Reshape(rw.Mul(memory, time), (-1, filters // node["Rank"], node["Rank"] * steps)), 2)
    y = activated(rw.BiasAdd(y, *bias) if bias else y, ACTIVATION_FUNCTIONS[node["ActivationFunction"]], rw)
    return [y, rw.Reshape(memory, (-1, filters * steps))]
