"""The subgraphs of Loop, Scan and If as models of their own, and how each of those ops runs them."""

from collections.abc import Callable, Mapping, Sequence
from itertools import count

import numpy as np
from onnx import GraphProto, TensorProto, TypeProto, helper

from graphcheck import limits
from graphcheck.engines.bodies import Body, Call
from graphcheck.engines.model import Model, Values
from graphcheck.engines.tap import LOOP
from graphcheck.formats.onnx_parts import subgraph_file
from graphcheck.formats.onnx_reader import OnnxFile, Step, captured_by
from graphcheck.ir import Array

_FIRST_OPSET_WITH_UNBATCHED_SCAN = 9
_COUNTER_AND_CONDITION = [helper.make_tensor_type_proto(each, None) for each in (TensorProto.INT64, TensorProto.BOOL)]


def _graph(step: Step, attribute: str) -> GraphProto:
    return next((each.g for each in step.node.attribute if each.name == attribute), GraphProto())


def _ends(graph: GraphProto) -> tuple[list[str], list[str]]:
    return [each.name for each in graph.input], [each.name for each in graph.output]


def onnx_bodies(
    file: OnnxFile, step: Step, types: Mapping[str, TypeProto], open_file: Callable[[OnnxFile], Model]
) -> list[Body]:
    def body(name: str, graph: GraphProto, starts: Sequence[str] = (), results_from: int = 0, kept: int = 0) -> Body:
        """A Loop has one input and one output before its variables. The first `kept` outputs go to the next turn."""
        inputs, outputs = _ends(graph)
        given = [types.get(start, TypeProto()) for start in starts]
        given[:2] = _COUNTER_AND_CONDITION if step.op == "Loop" else given[:2]
        model = open_file(subgraph_file(file, graph, {**types, **dict(zip(inputs, given, strict=False))}))
        results = {outer: own for outer, own in zip(step.node.output, outputs[results_from:], strict=False) if outer}
        made = Body(
            name,
            model,
            model.operations(model.inputs, model.outputs),
            {tensor: tensor for tensor in captured_by(graph)},
            results,
            dict(zip(inputs, starts, strict=False)),
            dict(zip(inputs[results_from:], outputs[:kept], strict=False)),
            outputs[0] if results_from else "",
        )
        return made.with_same(made.unchanged() - set(inputs[: 2 * results_from]))

    operands, graph = list(step.node.input), _graph(step, "body")
    if step.op == "If":
        return [body(name, _graph(step, f"{name}_branch")) for name in ("then", "else")]
    if step.op == "Loop":
        return [body(LOOP, graph, ["", step.operand(1), *operands[2:]], 1, len(graph.input) - 1)]
    if step.op == "Scan" and file.opset >= _FIRST_OPSET_WITH_UNBATCHED_SCAN:
        return [body(LOOP, graph, operands, 0, len(operands) - step.attrs["num_scan_inputs"])]
    return []


def drive(step: Step, bodies: Sequence[Body], operands: Values, call: Call) -> dict[str, Array]:
    """A result that no turn has added to is left out, since only the runtime knows its shape."""
    body = bodies[step.op == "If" and not operands[step.operand(0)].item()]
    captured = {name: operands[body.same[name]] for name in body.model.inputs if name in body.same}
    if step.op == "If":
        made = call(body, captured)
        return {outer: made[own] for outer, own in body.results.items()}
    inputs, outputs = _ends(_graph(step, "body"))

    def turn(values: Sequence[Array]) -> list[Array]:
        made = call(body, {**captured, **dict(zip(inputs, values, strict=True))})
        return [made[name] for name in outputs]

    results = (_loop if step.op == "Loop" else _scan)(step, [operands.get(name) for name in step.node.input], turn)
    return {name: value for name, value in zip(step.node.output, results, strict=False) if name}


Turn = Callable[[Sequence[Array]], list[Array]]


def _loop(step: Step, operands: Sequence[Array | None], turn: Turn) -> list[Array]:
    most, going = [*operands, None, None][:2]
    state, rows = [each for each in operands[2:] if each is not None], []
    shapes = [(1,) * len(each.type.tensor_type.shape.dim) for each in _graph(step, "body").input[:2]]
    for index in count():
        if (most is not None and index >= most.item()) or (going is not None and not going.item()):
            break
        limits.LOOP_ITERATIONS.check(index, f"the loop {step.name!r}")
        going, *made = turn([np.full(shapes[0], index, np.int64), np.full(shapes[1], True), *state])
        rows.append(made[len(state) :])
        state = made[: len(state)]
    return [*state, *map(np.stack, zip(*rows, strict=True))]


def _scan(step: Step, operands: Sequence[Array | None], turn: Turn) -> list[Array]:
    def setting(name: str, position: int) -> int:
        return int([*step.attrs.get(name, ())[position:], 0][0])

    given, kept = [each for each in operands if each is not None], len(operands) - step.attrs["num_scan_inputs"]
    state, rows = given[:kept], []
    scanned = [
        np.moveaxis(each, setting("scan_input_axes", at), 0)[:: 1 - 2 * setting("scan_input_directions", at)]
        for at, each in enumerate(given[kept:])
    ]
    for index in range(len(scanned[0])):
        made = turn([*state, *(each[index, ...] for each in scanned)])
        state = made[:kept]
        rows.append(made[kept:])
    stacks = (
        np.stack(column[:: 1 - 2 * setting("scan_output_directions", at)], setting("scan_output_axes", at))
        for at, column in enumerate(zip(*rows, strict=True))
    )
    return [*state, *stacks]
