"""What the recurrent passes leave behind, alone and in the `lite` pipeline."""

from collections import Counter

import numpy as np
import pytest

from graphcheck.engines.graph_model import GraphModel
from graphcheck.fuzz.patterns.recurrent import cell, recurrent_op
from graphcheck.fuzz.patterns.svdf import Layer, filtered, remembered
from graphcheck.ir import execution_order
from tests.passes.rewrites import assert_same_values, feeds_for, on_pattern, run, run_in_tensorflow, transformed
from tests.recurrent_models import assert_agree_over_steps, builtins, exported, sketch, steps_of

LAYOUT = {"Const", "Placeholder", "Identity", "IdentityN", "Reshape", "Transpose", "ExpandDims"}
STATE = {"VariableV2", "VarHandleOp", "ReadVariableOp", "Assign", "AssignVariableOp"}
# A fetched final state keeps the old op's name, and with it a stand-in for its sequence.
STAND_INS = {"SplitV", "ReverseV2"}

STRUCTURES = [
    ("identify_lstm_cell", "lstm_step", {"lite.LstmCell"}, set()),
    ("split_lstm_cell_inputs", "lstm_cell", {"lite.Lstm"}, set()),
    ("merge_lstm_cell_inputs", "lstm", {"lite.LstmCell"}, set()),
    ("resolve_svdf_cluster", "svdf_on_a_fed_memory", {"lite.Svdf"}, {"Tanh"}),
    ("resolve_svdf_cluster", "svdf_on_a_variable", {"lite.Svdf"}, {"Tanh", *STATE}),
    *(
        (f"group_{form}bidirectional_sequence_{kind.lower()}", f"{pattern}_{kind.lower()}s", {op, *ends}, STAND_INS)
        for kind, op in {"Rnn": "lite.BidirectionalSequenceRnn", "Lstm": "lite.BidirectionalSequenceLstm"}.items()
        for form, pattern, ends in [("", "unrolled", {"Pack", "Unpack"}), ("dynamic_", "reversed", {"Split"})]
    ),
]
LOWERED = ["recurrent_layer", "lstm_cell", "svdf_layer"]


def ops_in(graph):
    return Counter(node.op for node in graph if node.op not in LAYOUT)


@pytest.mark.parametrize(("pass_name", "pattern_name", "required", "allowed"), STRUCTURES)
def test_structure_and_export(pass_name, pattern_name, required, allowed):
    for seed in range(10):
        applied = on_pattern(pass_name, pattern_name, seed)
        assert set(ops_in(applied.graph)) - allowed == required
        before = GraphModel(applied.before)
        steps = steps_of(before, 6)
        assert_agree_over_steps(before, GraphModel(applied.graph), steps)
        assert_agree_over_steps(before, exported(transformed("lite", applied.before).graph), steps)


@pytest.mark.parametrize(("pass_name", "pattern_name"), [row[:2] for row in STRUCTURES if "group" in row[0]])
def test_grouping_is_exact(pass_name, pattern_name):
    for seed in range(4):
        assert_same_values(on_pattern(pass_name, pattern_name, seed), seeds=1)


def test_merging_undoes_splitting():
    applied = on_pattern("split_lstm_cell_inputs", "lstm_cell", 1)
    merged = transformed("merge_lstm_cell_inputs", applied.graph).graph
    old, new = (graph[graph.outputs[0]] for graph in (applied.before, merged))
    for at in (2, 3):
        np.testing.assert_array_equal(
            merged[new.inputs[at]].literal.array, applied.before[old.inputs[at]].literal.array
        )


def test_directions_stay_apart_when_one_starts_from_the_final_state_of_the_other():
    g = sketch()
    x = g.operand((3, 2, 4))
    ahead = recurrent_op(g, "lite.SequenceRnn", x, cell(g, "Rnn", 2, 4, 3))
    parts = {**cell(g, "Rnn", 2, 4, 3), "h": g.Neg(f"{ahead}:1")}
    behind = recurrent_op(g, "lite.SequenceRnn", g.ReverseV2(x, [0]), parts)
    applied = transformed(
        "group_dynamic_bidirectional_sequence_rnn", g.build(g.ConcatV2([ahead, g.ReverseV2(behind, [0])], 2))
    )
    assert applied.refusals == ["one of its inputs is computed from one of its results"]


def basic_lstm_step(g, x, h, c, kernel, bias):
    i, j, f, o = g.outputs(g.Split(1, g.BiasAdd(g.MatMul(g.ConcatV2([x, h], 1), kernel), bias), num_split=4))
    c = g.AddV2(g.Mul(c, g.Sigmoid(g.AddV2(f, 1.0))), g.Mul(g.Sigmoid(i), g.Tanh(j)))
    return g.Mul(g.Tanh(c), g.Sigmoid(o)), c


def test_unrolled_lstm_with_a_forget_bias_becomes_cells_that_litert_runs():
    g = sketch()
    weights, emitted = (g.weights((7, 16), -1, 1), g.weights([16])), []
    h = c = g.const(np.zeros((2, 4), np.float32))
    for x in g.outputs(g.Unpack(g.input("frames", (5, 2, 3)), num=5)):
        h, c = basic_lstm_step(g, x, h, c, *weights)
        emitted.append(h)
    before = GraphModel(g.build(y=g.Pack(emitted)))
    after = exported(transformed("lite", before.graph).graph)
    assert builtins(after).count("LSTM") == 5
    assert not after.is_stateful(after.inputs, after.outputs)
    assert_agree_over_steps(before, after, steps_of(before, 3))


def test_streaming_lstm_step_keeps_its_state_in_litert():
    g = sketch()
    handles = [g.variable(name, np.zeros((2, 4), np.float32)) for name in "hc"]
    old = [g.ReadVariableOp(each, dtype="float32") for each in handles]
    new = basic_lstm_step(g, g.input("x", (2, 3)), *old, g.weights((7, 16), -1, 1), g.weights([16]))
    before = GraphModel(g.build(y=g.Identity(new[0], controls=list(map(g.AssignVariableOp, handles, new)))))
    after = exported(transformed("lite", before.graph).graph)
    assert builtins(after) == ["LSTM"]
    assert_agree_over_steps(before, after, steps_of(before, 8))


@pytest.mark.parametrize("pattern_name", LOWERED)
def test_lowering_leaves_no_lite_op(pattern_name):
    for seed in range(20):
        applied = on_pattern("lower_lite_ops", pattern_name, seed)
        assert not any(op.startswith("lite.") for op in applied.graph.compute_ops())
        before = GraphModel(applied.before)
        assert_agree_over_steps(before, GraphModel(applied.graph), steps_of(before, 1))


@pytest.mark.parametrize("pattern_name", LOWERED)
def test_tensorflow_runs_the_lowered_ops(tf, pattern_name):
    for seed in range(5):
        applied = on_pattern("lower_lite_ops", pattern_name, seed)
        feeds = feeds_for(applied.before)
        for got, expected in zip(run_in_tensorflow(tf, applied.graph, feeds), run(applied.before, feeds), strict=True):
            np.testing.assert_allclose(got, expected, atol=1e-5)


def fed_layer(g, layer, x):
    return filtered(g, layer, remembered(g, layer, x, g.operand((layer.filters, 2, layer.steps))))


def svdf_nodes(graph):
    return [node for node in execution_order(graph) if node.op == "lite.Svdf"]


@pytest.mark.parametrize("scopes", [("cell1", "cell10"), ("a/cell", "b/cell")])
def test_layers_with_like_names_keep_their_own_weights_in_numeric_order(scopes):
    g, layers = sketch(), [Layer(scopes[0], 13, 12, 1, 3, 12), Layer(scopes[1], 12, 7, 2, 4, 11)]
    y = g.Relu6(fed_layer(g, layers[1], g.Relu(fed_layer(g, layers[0], g.operand((2, 13))))))
    before = g.build(y)
    after = transformed("SvdfCluster", before.with_nodes(sorted(before, key=lambda node: node.name))).graph
    assert [(node["Rank"], node["ActivationFunction"]) for node in svdf_nodes(after)] == [(1, "Relu"), (2, "Relu6")]
    for layer, node in zip(layers, svdf_nodes(after), strict=True):
        feature, time = (
            np.concatenate(
                [before[f"{layer.scope}/SVDF_weights_{kind}/part_{n}"].literal.array for n in range(layer.parts)]
            )
            for kind in ("feature", "time")
        )
        np.testing.assert_array_equal(after[node.inputs[1]].literal.array, feature.T)
        np.testing.assert_array_equal(after[node.inputs[2]].literal.array, time)


@pytest.mark.parametrize("following", ["Tanh", "Transpose", "AddV2"])
def test_what_is_not_the_layers_stays_behind_it(following):
    g = sketch()
    y = fed_layer(g, Layer("svdf", 3, 2, 2, 3), g.operand((2, 3)))
    y = g.op(following, y, *{"Tanh": [], "Transpose": [(1, 0)], "AddV2": [[1.0, 2.0]]}[following])
    before = GraphModel(g.build(y))
    after = transformed("resolve_svdf_cluster", before.graph).graph
    assert (after[y].op, after[after[y].inputs[0]].op) == (following, "lite.Svdf")
    assert_agree_over_steps(before, GraphModel(after), steps_of(before, 2))


def test_a_write_that_nothing_waits_for_still_does_not_run():
    g, layer = sketch(), Layer("svdf", 3, 2, 2, 3)
    variable = g.variable("memory", np.zeros((4, 1, 3), np.float32))
    new = remembered(g, layer, g.operand((1, 3)), g.ReadVariableOp(variable, dtype="float32"))
    g.AssignVariableOp(variable, new)
    before = GraphModel(g.build(filtered(g, layer, g.Identity(new))))
    after = transformed("resolve_svdf_cluster", before.graph).graph
    assert len(svdf_nodes(after)) == 1
    assert_agree_over_steps(before, GraphModel(after), steps_of(before, 4))


def test_the_structure_alone_proposes_nothing():
    applied = on_pattern("resolve_svdf_cluster", "svdf_on_a_fed_memory", 0)
    unnamed = applied.before.with_nodes(
        node.but(name=node.name.lower(), inputs=tuple(map(str.lower, node.inputs))) for node in applied.before
    )
    assert transformed("resolve_svdf_cluster", unnamed).messages == []
