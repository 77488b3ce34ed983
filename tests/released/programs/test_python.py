import dataclasses
import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphcheck
from conftest import careless, divide_by_multiplying, relu_first
from graphcheck.formats import graphdef


def divided_by(divisor):
    g = graphcheck.GraphBuilder()
    return g.build(y=g.RealDiv(g.input("x", (None, 2)), np.float32(divisor)))


def test_a_rule_rewrites_a_graph_unless_its_guard_declines(graph_equivalence):
    graph = divided_by([3, 7])
    result = graphcheck.transform(graph, divide_by_multiplying, verify=False)
    assert result.compute_ops() == ["Mul"]
    graph_equivalence(graph, result)
    assert graphcheck.transform(divided_by([3, 0]), divide_by_multiplying).compute_ops() == ["RealDiv"]


def test_own_passes_work_in_a_pipeline_string_and_in_a_list():
    for transforms in ("no_division place_on_cpu(index=1)", [divide_by_multiplying, "place_on_cpu(index=1)"]):
        assert {node.device for node in graphcheck.transform(divided_by(3), transforms)} == {"/cpu:1"}


def test_a_wrong_pass_is_caught_and_named(graph_equivalence):
    with pytest.raises(graphcheck.NotEquivalent, match="careless rewrote 'second'") as caught:
        graph_equivalence("models/model.pb", careless(factor=1.01))
    assert isinstance(caught.value, AssertionError)
    assert caught.value.result.verdict == "different"


def test_an_own_op_runs():
    g = graphcheck.GraphBuilder()
    graph = g.build(y=g.ScaledSwish(g.input("x", (2,)), beta=0.0))
    assert graphcheck.run(graph, {"x": np.float32([2, 4])}, ["y:0"])["y:0"].tolist() == [1, 2]


def test_the_fixture_holds_a_budget_on_data(graph_equivalence):
    result = graph_equivalence(
        "models/model.pb", "quantize_weights(minimum_size=8)", data="models/data.npz", min_top1=0.8
    )
    assert result.accuracy[0].snr_db > 30
    missed = graphcheck.compare("models/model.pb", "deploy", max_nodes=1)
    assert (missed.verdict, missed.faithful, len(missed.over_budget)) == ("different", True, 1)


def test_the_projects_budget_on_classes_passes_over_a_model_that_has_none(graph_equivalence):
    graph_equivalence("models/score.pb", "models/score.pb")
    graph_equivalence("models/score.pb", "obfuscate_names")


def test_a_result_says_where_the_models_part():
    result = graphcheck.compare(
        "models/model.pb", "models/wrong.pb", seed=1, shapes={"x": (2, 4)}, ranges={"x": (0, 1)}
    )
    assert result.verdict is graphcheck.Verdict.DIFFERENT
    assert (result.divergence.before.name, result.divergence.after.op) == ("second", "MatMul")
    assert result.worst.error > result.worst.tolerance
    assert dataclasses.replace(result, notes=()).reason == pickle.loads(pickle.dumps(result)).reason


def test_an_equivalent_result_has_its_outputs_and_samples():
    result = graphcheck.assert_equivalent("models/model.pb", "models/model.onnx", samples=3)
    assert [each.before for each in result.outputs] == ["y"]
    assert result.outputs[0].error <= result.outputs[0].tolerance
    assert result.coverage.samples
    assert result.accuracy[0].cosine > 0.999


def test_a_function_gets_a_graph_for_a_path_and_a_message_for_a_message():
    graphcheck.assert_equivalent("models/model.pb", lambda graph: graph.but(outputs=["y"]))
    graphcheck.assert_equivalent(onnx.load("models/model.onnx"), onnx.shape_inference.infer_shapes)


def test_a_model_can_be_a_path_or_bytes_on_either_engine():
    path = Path("models/model.pb")
    graphcheck.assert_equivalent(path, graphdef.to_bytes(graphcheck.load(path)), engine="onnxruntime")


def test_a_graph_is_transformed_and_saved_as_text(tmp_path):
    made = graphcheck.TransformGraph(
        graphcheck.load("models/model.pb"), ["x"], ["y"], ["fold_batch_norms"], verify=True
    )
    graphcheck.save(made, tmp_path / "made.pbtxt")
    assert "Mul" not in graphcheck.load(tmp_path / "made.pbtxt").compute_ops()


def test_unusable_input_raises_graphchecks_error():
    for after, options in (("absent.pb", {}), ("no_such_pass", {}), ("deploy", {"no_such_option": 1})):
        with pytest.raises(graphcheck.GraphcheckError):
            graphcheck.compare("models/model.pb", after, **options)


def test_the_fuzzer_finds_a_wrong_rule_and_passes_a_sound_one():
    g = graphcheck.GraphBuilder()
    example = g.build(y=g.Relu(g.Mul(g.input("x", (2, 3)), -2.0)))
    report = graphcheck.fuzz_rewrite(relu_first, example, examples=20, seed=0)
    assert not report.passed
    assert 0 < report.fire_rate <= 1
    assert graphcheck.compare(report.counterexamples[0], "relu_first").verdict == "different"
    assert graphcheck.assert_sound(divide_by_multiplying, divided_by([3, 7]), examples=10, input_range=(0, 1)).passed


def test_a_function_is_fuzzed_on_graphs_and_on_onnx_messages():
    graphs = graphcheck.strategies.graphs(ops=["Relu"], dtypes=["float32"], max_ops=2)

    def same(model):
        seen.add(type(model))
        return model

    seen = set()
    for kind in ("graphdef", "onnx"):
        graphcheck.fuzz_rewrite(same, graphs, format=kind, examples=3, keep_going=True)
    assert seen == {graphcheck.Graph, onnx.ModelProto}


@given(graphcheck.strategies.graphs(ops=["MatMul", "Mul", "Relu"], max_ops=4), st.data())
def test_drawn_graphs_run_on_drawn_inputs(graph, data):
    deployed = graphcheck.transform(graph, "deploy", verify=False)
    assert len(deployed.compute_ops()) <= len(graph.compute_ops())
    assert graphcheck.run(deployed, data.draw(graphcheck.strategies.inputs(graph)))


@given(graph=graphcheck.strategies.variations(divided_by(3)) | graphcheck.strategies.patterns("fold_batch_norms"))
def test_variations_and_patterns_are_graphs(graph):
    assert isinstance(graph, graphcheck.Graph)
