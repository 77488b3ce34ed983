"""fuse_lstm_loops: a While that runs an LSTM over a sequence becomes TFLite's one op for that."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

import numpy as np

from graphcheck import deadline
from graphcheck.fidelity import ROUNDING
from graphcheck.ir import INTEGERS, Array, DType, Graph, Node
from graphcheck.ops.inference import infer
from graphcheck.ops.lite.recurrent import PLAIN_LSTM_WEIGHTS
from graphcheck.ops.static import Static
from graphcheck.passes.converter.known_lists import KnownList, Value, is_used, results_after, rows_of, value_before
from graphcheck.passes.converter.loops import LOOPS, function_of, running_nodes
from graphcheck.passes.converter.lstm_bodies import Cell, DenseForms, find_cell, source
from graphcheck.passes.registry import rule
from graphcheck.passes.rewriter import Declined, Replacement, Rewriter

_Turn = Mapping[str, Static]
"""What is known of the body's tensors in one turn."""


@rule(roots=LOOPS, fidelity=ROUNDING)
def fuse_lstm_loops(node: Node, rw: Rewriter, *, min_steps: int = 1) -> Replacement:
    """While(one LSTM step on each frame in turn) -> SequenceLstm, where the batch size is fixed."""
    function = function_of(node, "body", rw)
    body = function.body
    cell = find_cell(body)
    if cell is None:
        raise Declined
    reads = [each for each in running_nodes(function, rw) if each.op == "TensorListGetItem"]
    rw.require(len(reads) == 1, "its body does not read exactly one frame")
    unchanged = {
        name: tensor
        for name, tensor, result in zip(body.inputs, node.inputs, body.outputs, strict=True)
        if source(result, body) == name
    }
    x = _sequence(unchanged.get(source(reads[0].inputs[0], body)), rw)
    steps, batch, depth = rw.static_shape(x)
    rw.require(steps >= min_steps, f"it has fewer than {min_steps} steps")
    h, c = node.inputs[cell.h], node.inputs[cell.c]
    units = rw.static_shape(h)[-1]
    rw.require(rw.dims(h) == rw.dims(c) == (batch, units), "its state is broadcast")
    rw.require(not is_used(node.outputs[cell.c], rw), "its last cell state is used, which the kernel does not give")

    writes = _writes(body, cell)
    turns = list(islice(_turns(node, [each.inputs[1] for each in (*reads, *writes.values())], rw), steps + 1))
    rw.require(_positions(reads[0], turns) == list(range(steps)), "it does not take each frame in turn")

    constants = {name: value for name, tensor in unchanged.items() if (value := rw.find_constant(tensor)) is not None}
    forms = DenseForms(body, {reads[0].name: depth, body.inputs[cell.h]: units}, constants)
    weights = _weights({gate: forms.of(tensor) for gate, tensor in cell.gates.items()}, depth, units, rw)
    parts = (*PLAIN_LSTM_WEIGHTS, "h", "c")
    y = rw.op("lite.SequenceLstm", x, [*weights, h, c], parts=parts, name=f"{node.name}/lstm")
    last_h = rw.StridedSlice(y, [steps - 1], [steps], [1], shrink_axis_mask=1)

    values: dict[int, Value] = {cell.h: last_h}
    for port in (port for port, tensor in enumerate(node.outputs) if port not in values and is_used(tensor, rw)):
        rw.require(port in writes, f"its result {port} is used, and is neither h nor a list of it")
        values[port] = _emitted(node.inputs[port], _positions(writes[port], turns), y, last_h, rw)
    return results_after(node, values, rw)


def _sequence(frames: str | None, rw: Rewriter) -> str:
    """The tensor whose rows the list holds."""
    held = value_before(frames, rw) if frames else None
    if not isinstance(held, KnownList) or not held.whole or not held.elements or len(rw.dims(held.whole)) != 3:
        raise Declined("its frames are not the rows of one tensor")
    rw.require(rw.dtype(held.whole) is DType.float32, f"lite ops compute in float32, not {rw.dtype(held.whole)}")
    rw.require(rw.dims(held.whole)[1] is not None, "TFLite's kernel needs a fixed batch size; give one with --shape")
    return held.whole


def _writes(body: Graph, cell: Cell) -> dict[int, Node]:
    """For each port whose list takes the new h and nothing else, the node that sets it."""
    new_h, found = source(body.outputs[cell.h], body), {}
    for port, result in enumerate(body.outputs):
        write = body[source(result, body)]
        if write.op == "TensorListSetItem" and [source(t, body) for t in write.inputs[::2]] == [
            body.inputs[port],
            new_h,
        ]:
            found[port] = write
    return found


def _turns(loop: Node, wanted: Sequence[str], rw: Rewriter) -> Iterator[_Turn]:
    """Runs the loop on its counters alone."""
    condition, body = (function_of(loop, name, rw) for name in ("cond", "body"))
    running_nodes(condition, rw)
    values = [rw.static(tensor) if rw.dtype(tensor) in INTEGERS else Static() for tensor in loop.inputs]
    counters = [result for result, value in zip(body.body.outputs, values, strict=True) if value.dtype]
    while True:
        deadline.check(rw.graph.label)
        tested = infer(condition.body, dict(zip(condition.body.inputs, values, strict=True)))
        goes_on = tested[condition.body.outputs[0]].value
        rw.require(goes_on is not None and goes_on.ndim == 0, "its number of turns depends on the inputs")
        if not goes_on:
            return
        turn = infer(body.body, dict(zip(body.body.inputs, values, strict=True)), wanted=[*counters, *wanted])
        values = [turn[result] if result in counters else Static() for result in body.body.outputs]
        yield turn


def _positions(access: Node, turns: Sequence[_Turn]) -> list[int]:
    """-1 where it is not known."""
    indices = (turn[access.inputs[1]].value for turn in turns)
    return [-1 if index is None else int(index.item()) for index in indices]


def _weights(forms: Mapping[str, Array], depth: int, units: int, rw: Rewriter) -> list[str]:
    parts: dict[str, Array] = {}
    for gate, form in forms.items():
        rw.require(form.shape[1] == units, f"the gate {gate} is not as wide as the state")
        parts |= {f"input_{gate}": form[:depth].T, f"recurrent_{gate}": form[depth:-1].T, f"bias_{gate}": form[-1]}
    stored = {name: np.ascontiguousarray(parts[name], np.float32) for name in PLAIN_LSTM_WEIGHTS}
    return [rw.const(value, name=f"{rw.root.name}/{name}") for name, value in stored.items()]


def _emitted(initial: str, positions: Sequence[int], y: str, last_h: str, rw: Rewriter) -> KnownList:
    """The list after turn t has put its h at positions[t]."""
    before, rows = value_before(initial, rw), rows_of(y, rw)
    if not isinstance(before, KnownList) or not all(0 <= at < len(before.elements) for at in positions):
        raise Declined("where it puts its outputs is not known, or is outside their list")
    if list(positions) == list(range(len(before.elements))):
        return rows
    written = dict(zip(positions, (*rows.elements[:-1], last_h), strict=True))
    return KnownList(tuple(written.get(at, old) for at, old in enumerate(before.elements)), before.element_shape)
