"""The recurrent lite ops against LiteRT's own kernels, with state that is fed, constant or held."""

import numpy as np
import pytest

from graphcheck.engines.graph_model import GraphModel
from graphcheck.errors import InvalidModelError, UnsupportedError
from graphcheck.fuzz.patterns.recurrent import cell, lstm_cell, recurrent_layer, recurrent_op
from graphcheck.fuzz.patterns.svdf import svdf_layer
from graphcheck.ir import GraphBuilder, Literal
from graphcheck.ops.inference import infer
from graphcheck.ops.lite.recurrent import state_ports
from graphcheck.ops.static import fits
from graphcheck.verify.comparison import compare_models
from graphcheck.verify.options import Options
from tests.recurrent_models import assert_agree_over_steps, builtins, exported, sketch, steps_of

KERNELS = {
    "lite.LstmCell": "LSTM",
    "lite.Lstm": "LSTM",
    "lite.SequenceRnn": "UNIDIRECTIONAL_SEQUENCE_RNN",
    "lite.SequenceLstm": "UNIDIRECTIONAL_SEQUENCE_LSTM",
    "lite.BidirectionalSequenceRnn": "BIDIRECTIONAL_SEQUENCE_RNN",
    "lite.BidirectionalSequenceLstm": "BIDIRECTIONAL_SEQUENCE_LSTM",
    "lite.Svdf": "SVDF",
}


def drawn(op, count=8):
    function = {"lite.LstmCell": lstm_cell, "lite.Svdf": svdf_layer}.get(op, recurrent_layer)
    graphs = (g.build(*function(g)) for g in map(sketch, range(1000)))
    matching = (graph for graph in graphs if graph.compute_ops() == [op])
    return [next(matching) for _ in range(count)]


def carried(graph):
    node = graph[graph.outputs[0]]
    ports = [(1, 0), (4, 1)] if "LstmCell" in node.op else state_ports(node)
    return {node.inputs[operand]: node.outputs[result] for operand, result in ports}


@pytest.mark.parametrize("op", KERNELS)
def test_fed_state_agrees_with_litert_over_several_steps(op):
    for graph in drawn(op):
        ours, theirs = GraphModel(graph), exported(graph)
        assert set(builtins(theirs)) - {"RESHAPE", "SLICE", "EQUAL", "SELECT_V2"} == {"MAXIMUM", KERNELS[op]}
        for runtime in (theirs, theirs.on_xnnpack()):
            assert_agree_over_steps(ours, runtime, steps_of(ours, 6, carried(graph)))


@pytest.mark.parametrize("op", KERNELS)
def test_shape_rule_holds(op):
    for graph in drawn(op):
        model, statics = GraphModel(graph), infer(graph)
        for name, value in model.run(*steps_of(model, 1), graph.outputs).items():
            assert statics[name].shape[-1] == value.shape[-1]
            assert fits(statics[name].shape, value.shape)


@pytest.mark.parametrize("op", KERNELS)
def test_constant_state_starts_afresh_in_every_run(op):
    graph = drawn(op, 1)[0]
    values = steps_of(GraphModel(graph), 1)[0]
    for name in carried(graph):
        constant = graph[name].but(op="Const").with_attrs(shape=None, value=Literal.of(values[name]))
        graph = graph.with_node(constant).but(inputs=tuple(each for each in graph.inputs if each != name))
    ours = GraphModel(graph)
    assert_agree_over_steps(ours, exported(graph), steps_of(ours, 3))


@pytest.mark.parametrize("op", KERNELS)
def test_the_checker_accepts_the_export_and_can_fetch_its_state_alone(op):
    graph = drawn(op, 1)[0]
    ours, theirs = GraphModel(graph), exported(graph)
    result = compare_models(ours, theirs, Options(samples=4))
    assert result.equivalent, result.reason
    feeds, state = steps_of(ours, 1)[0], graph.outputs[-1]
    part = theirs.run(feeds, [state], forced={graph.inputs[0]: feeds[graph.inputs[0]]})
    np.testing.assert_allclose(part[state], ours.run(feeds, [state])[state], atol=1e-5)


def lstm_on_variables(start=0.0, *, swapped=False, spied_on=False):
    g = sketch()
    parts = cell(g, "Lstm", 2, 3, 4, "peephole")
    handles = [g.variable(name, np.full((2, 4), start, np.float32)) for name in "hc"]
    parts |= {name: g.ReadVariableOp(name, dtype="float32") for name in handles}
    y, *states = g.outputs(recurrent_op(g, "lite.SequenceLstm", g.input("frames", (3, 2, 3)), parts))
    writes = [g.AssignVariableOp(*pair) for pair in zip(handles, states[:: -1 if swapped else 1], strict=True)]
    return g.build(g.Identity(y, controls=writes), *[parts["c"]] * spied_on).but(inputs=("frames",))


def test_state_in_variables_is_held_by_the_kernel():
    graph = lstm_on_variables()
    ours, theirs = GraphModel(graph), exported(graph)
    assert builtins(theirs) == ["UNIDIRECTIONAL_SEQUENCE_LSTM"]
    assert_agree_over_steps(ours, theirs, steps_of(ours, 5))


@pytest.mark.parametrize("flaw", [{"start": 1.0}, {"swapped": True}, {"spied_on": True}], ids=str)
def test_a_variable_that_the_kernel_cannot_hold_is_refused(flaw):
    with pytest.raises(UnsupportedError, match="VarHandleOp"):
        exported(lstm_on_variables(**flaw))


def test_directions_with_cells_of_different_sizes_are_refused():
    g = sketch()
    forward, backward = (cell(g, "Lstm", 1, 2, width) for width in (2, 3))
    cells, parts = (forward.values(), backward.values()), {"parts": list(forward), "backward_parts": list(backward)}
    y = g.op("lite.BidirectionalSequenceLstm", [g.operand((3, 1, 2))], *cells, **parts)
    with pytest.raises(UnsupportedError, match="cells of different sizes"):
        exported(g.build(y))


def test_a_rank_that_does_not_divide_the_filters_is_refused():
    g = sketch()
    y = g.op("lite.Svdf", g.operand((1, 2)), g.weights((3, 2)), g.weights((3, 4)), [], g.operand((1, 12)), Rank=2)
    model = GraphModel(g.build(y))
    with pytest.raises(InvalidModelError, match="rank must divide"):
        model.run(*steps_of(model, 1), [y])


def codes(rng, shape, dtype, low=None, high=None):
    return rng.integers(low or np.iinfo(dtype).min, high or np.iinfo(dtype).max, shape).astype(dtype)


def largest_code_errors(graph, frames, state):
    """Both sides start each step from our state, so that errors do not add up."""
    ours, theirs, worst = GraphModel(graph), exported(graph), dict.fromkeys(graph.outputs, 0)
    for frame in frames:
        expected, got = (model.run({"x": frame, **state}, graph.outputs) for model in (ours, theirs))
        worst = {name: max(worst[name], np.abs(expected[name].astype(int) - got[name]).max()) for name in worst}
        state = {name: expected[source] for name, source in carried(graph).items()}
    assert len(np.unique(expected[graph.outputs[0]])) > 4
    return list(worst.values())


def test_quantized_lstm_cell_is_within_rounding_of_litert():
    rng, g = np.random.default_rng(0), GraphBuilder()
    x, h, c = g.input("x", (2, 5), "uint8"), g.input("h", (2, 6), "uint8"), g.input("c", (2, 6), "int16")
    weights, bias = g.const(codes(rng, (24, 11), np.uint8)), g.const(codes(rng, 24, np.int32, -9000, 9000))
    scales, zero_points = (1 / 128, 1 / 128, 0.01, 0.01 / 128, 2**-11, 1 / 128), (128, 128, 120, 0, 0, 128)
    made = g.op("lite.QuantizedLstmCell", x, h, weights, bias, c, scales=scales, zero_points=zero_points)
    state = {h: np.full((2, 6), 128, np.uint8), c: np.zeros((2, 6), np.int16)}
    in_h, in_c = largest_code_errors(g.build(*g.outputs(made)), codes(rng, (12, 2, 5), np.uint8), state)
    assert in_h <= 1
    assert in_c <= 2


@pytest.mark.parametrize("zero_point", [-128, 3])
def test_quantized_svdf_is_within_a_step_of_litert(zero_point):
    rng, g = np.random.default_rng(0), GraphBuilder()
    x, state = g.input("x", (2, 5), "int8"), g.input("state", (2, 48), "int16")
    weights = g.const(codes(rng, (12, 5), np.int8, -127)), g.const(codes(rng, (12, 4), np.int16, -1000, 1000))
    bias = g.const(codes(rng, 6, np.int32, -500_000, 500_000))
    grids = {"scales": (0.01, 0.01, 1e-3, 1e-6, 1e-3, 0.04), "zero_points": (-5, 0, 0, 0, 0, zero_point)}
    graph = g.build(*g.outputs(g.op("lite.QuantizedSvdf", x, *weights, [bias], state, Rank=2, **grids)))
    errors = largest_code_errors(graph, codes(rng, (12, 2, 5), np.int8), {state: np.zeros((2, 48), np.int16)})
    assert max(errors) <= 1
