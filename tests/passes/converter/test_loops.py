"""What unrolling and fusing leave of a loop."""

from collections import Counter

import numpy as np
import pytest

from graphcheck.fuzz.patterns.loops import FLOAT, counted_loop
from graphcheck.ir import Annotation, GraphBuilder, Range
from graphcheck.ops.inference import infer
from graphcheck.passes.converter.phases import lite_for_int8
from tests.loop_models import UNITS, gru_step, lstm_step, stack, weights
from tests.passes.rewrites import assert_same_values, feeds_for, run, transformed


def counts(applied):
    return Counter(applied.graph.compute_ops())


def test_an_unrolled_loop_has_no_lists_and_no_counters_and_keeps_its_batch_free():
    applied = transformed("unroll_loops", stack(lstm_step, batch=None, steps=5))
    ops = counts(applied)
    assert (ops["Unpack"], ops["Split"], ops["AddV2"]) == (1, 5, 10)
    assert not [op for op in ops if op.startswith(("TensorList", "While", "Less"))]
    assert infer(applied.graph)["y"].shape == (None, 5, UNITS)
    assert_same_values(applied)


def test_all_turns_share_the_weights():
    graph = transformed("unroll_loops", stack(gru_step, steps=5)).graph
    assert len({node.inputs[1] for node in graph if node.op == "MatMul"}) == 2


def test_the_last_output_is_taken_without_a_stack():
    def turn(body, time, h, emitted):
        return [body.Tanh(h), body.TensorListSetItem(emitted, 0, body.Neg(h))]

    g = GraphBuilder()
    _, emitted = counted_loop(g, "loop", 3, [g.input("x", (None, 2)), g.TensorListReserve([-1, 2], 1, **FLOAT)], turn)
    last = g.StridedSlice(g.TensorListStack(emitted, [-1, 2], **FLOAT), [-1], [0], [1], shrink_axis_mask=1)
    applied = transformed("unroll_loops", g.build(y=last))
    assert applied.graph.compute_ops() == ["Tanh", "Tanh", "Neg"]
    assert_same_values(applied)


def test_a_loop_of_no_turns_hands_on_its_operands():
    g = GraphBuilder()
    (x,) = counted_loop(g, "loop", 0, [g.input("x", (2,))], lambda body, _, x: [body.Tanh(x)])
    applied = transformed("unroll_loops", g.build(y=g.Neg(x)))
    assert applied.graph.compute_ops() == ["Neg"]
    assert_same_values(applied)


@pytest.mark.parametrize(("limit", "fired"), [(3, 1), (2, 0)])
def test_the_limit_on_turns_is_inclusive(limit, fired):
    assert transformed(f"unroll_loops(max_turns={limit})", stack(gru_step, steps=3)).times_fired == fired


def test_an_lstm_is_fused_even_after_a_layer_that_is_unrolled():
    graph = stack(lstm_step, gru_step, lstm_step, batch=2)
    applied = transformed("lite", graph)
    assert (counts(applied)["lite.SequenceLstm"], counts(applied)["Tanh"]) == (2, 3)
    np.testing.assert_allclose(run(applied.graph, feeds_for(graph)), run(graph, feeds_for(graph)), atol=1e-6)


def test_an_lstm_too_long_to_unroll_is_still_fused():
    applied = transformed("fuse_lstm_loops", stack(lstm_step, steps=1200))
    assert counts(applied)["lite.SequenceLstm"] == 1
    assert "While" not in counts(applied)


@pytest.mark.parametrize(("steps", "fused"), [(100, 0), (101, 1)])
def test_for_int8_only_a_long_lstm_is_fused(steps, fused):
    applied = transformed(lite_for_int8(recurrent_ops=True), stack(lstm_step, steps=steps))
    assert counts(applied)["lite.SequenceLstm"] == fused


def test_a_cells_bias_ends_up_in_a_dense_layer():
    g = GraphBuilder()
    x, h = (g.MatMul(g.input(name, (2, 3)), weights(g, 3, 4)) for name in "xh")
    ops = transformed("lite", g.build(y=g.BiasAdd(g.AddV2(x, h), weights(g, 4)))).graph.compute_ops()
    assert sorted(ops) == ["AddV2", "lite.FullyConnected", "lite.FullyConnected"]


def test_a_tensor_gets_one_range_in_all_turns_unless_that_is_far_too_wide():
    g = GraphBuilder()
    state, shared, ranges = g.input("x", (1, 3)), weights(g, 3, 3), {}
    for turn, limit in enumerate([1, 3, 4]):
        dense = g.op("lite.FullyConnected", g.Tanh(state), shared, [])
        state = g.AddV2(dense, state, name=f"state_{turn}")
        ranges[state] = Annotation(range=Range(-limit, limit))
    notes = transformed("share_ranges_of_tied_layers", g.build(state).but(annotations=ranges)).graph.annotations
    assert [notes[tensor].range.high for tensor in ranges] == [1, 4, 4]
