"""What the lowering, fusion, ranges and quantize passes leave. test_patterns.py shows that it means the same."""

import numpy as np
import pytest

from graphcheck.engines.reference import Interpreter
from graphcheck.errors import GraphcheckError, UnsupportedError
from graphcheck.fuzz.sketch import registered_patterns
from graphcheck.ir import Annotation, DType, GraphBuilder, Range
from graphcheck.passes.driver import apply
from graphcheck.passes.registry import PASSES
from tests.passes.rewrites import feeds_for, on_pattern, run, run_in_tensorflow, transformed

AFFINE = {"lite.Conv", "lite.DepthwiseConv", "lite.FullyConnected"}
ARITHMETIC = {"Add", "AddV2", "Sub", "Mul", "RealDiv"}
CONVOLUTIONS = {"Conv2D", "DepthwiseConv2dNative"}
CLAMPS = {"Relu", "Relu6", "lite.Relu1"}
L2_PARTS = {"Sum", "Square", "Sqrt", "Rsqrt", "Maximum", *ARITHMETIC}

# The pass, its pattern, ops of which none is left, and ops of which one is there.
STRUCTURES = [
    ("convert_trivial_addn_to_add", "sum_of_two", {"AddN"}, {"AddV2"}),
    ("resolve_tensorflow_concat", "concat_in_another_form", {"Concat"}, {"ConcatV2"}),
    ("resolve_reorder_axes", "convolution", {*CONVOLUTIONS, "Transpose", "Reshape"}, AFFINE),
    ("convert_reorder_axes", "convolution_with_computed_filter", CONVOLUTIONS, {"Transpose", "Reshape"}),
    ("resolve_tensorflow_matmul", "matrix_product", {"MatMul"}, {"lite.FullyConnected"}),
    ("unroll_batch_matmul", "batched_product", {"BatchMatMulV2"}, {"MatMul"}),
    ("convert_pure_conv_to_depthwise", "conv_on_one_channel", {"lite.Conv"}, {"lite.DepthwiseConv"}),
    ("resolve_batch_normalization", "batch_norm", {"FusedBatchNorm", "FusedBatchNormV3"}, {"Mul"}),
    ("unfuse_activation_functions", "with_fused_activation", set(), CLAMPS),
    ("create_im2col_arrays", "conv_for_patches", {"lite.Conv"}, {"ExtractImagePatches"}),
    ("drop_im2col_arrays", "dense_on_patches", {"ExtractImagePatches", "lite.FullyConnected"}, {"lite.Conv"}),
    ("unpartition_embedding_lookup", "sharded_lookup", {"DynamicPartition", "ParallelDynamicStitch"}, {"GatherV2"}),
    ("fuse_binary_into_preceding_affine", "layer_then_arithmetic", ARITHMETIC, AFFINE),
    ("fuse_binary_into_following_affine", "arithmetic_then_layer", ARITHMETIC, AFFINE),
    ("fuse_broadcast_into_following_binary", "repeated_operand", {"ConcatV2"}, ARITHMETIC),
    ("identify_l2_normalization", "l2_normalization", L2_PARTS, {"lite.L2Normalization"}),
    ("identify_l2_pool", "l2_pool", {"Sqrt", "Square", "AvgPool"}, {"lite.L2Pool"}),
    ("identify_relu1", "clamp_to_unit", {"Minimum", "Maximum"}, {"lite.Relu1"}),
    ("identify_prelu", "parametric_relu", {"Relu", "Neg", *ARITHMETIC}, {"lite.PRelu"}),
    ("identify_dilated_conv", "atrous_convolution", {"SpaceToBatchND", "BatchToSpaceND"}, AFFINE),
    ("identify_dilated_conv", "atrous_convolution_in_one_dimension", {"SpaceToBatchND", "BatchToSpaceND"}, AFFINE),
    ("expand_for_tflite", "einsum", {"Einsum"}, {"MatMul", "BatchMatMulV2"}),
    ("resolve_fake_quant_args_from_vars", "fake_quant_with_bounds", set(), {"FakeQuantWithMinMaxArgs"}),
    ("drop_fake_quant", "recorded_fake_quant", {"FakeQuantWithMinMaxArgs"}, {"Neg"}),
    ("make_initial_dequantize_operator", "ranged_input", set(), {"lite.Dequantize"}),
    ("quantize", "ranged_layer", AFFINE, {name.replace(".", ".Quantized") for name in AFFINE}),
    ("dequantize", "integer_layer", {"lite.Quantize", "lite.Dequantize"}, {"FakeQuantWithMinMaxArgs"}),
    ("remove_final_dequantize_op", "dequantized_output", {"lite.Dequantize"}, {"lite.QuantizedFullyConnected"}),
    ("remove_trivial_quantized_min_max", "bound_on_codes", {"lite.Quantized.Minimum", "lite.Quantized.Maximum"}, None),
]
SEEDS = range(5)


@pytest.mark.parametrize(("name", "pattern", "gone", "made"), STRUCTURES, ids=[row[0] for row in STRUCTURES])
def test_resulting_ops(name, pattern, gone, made):
    for seed in SEEDS:
        ops = set(on_pattern(name, pattern, seed).graph.compute_ops())
        assert not ops & gone
        assert made is None or ops & made


@pytest.mark.parametrize("seed", SEEDS)
def test_attributes_that_passes_set(seed):
    def last(name, pattern):
        graph = on_pattern(name, pattern, seed).graph
        return graph, graph[graph.outputs[0]]

    graph, fused = last("fuse_activation_functions", "activated_op")
    assert graph.compute_ops() == [fused.op]
    assert fused["activation"] != "NONE"
    graph, biased = last("ensure_bias_vectors", "layer_without_bias")
    assert not graph[biased.inputs[2]].literal.array.any()
    graph, _ = last("remove_trivial_fake_quant", "fake_quant_twice")
    assert graph.compute_ops() == ["FakeQuantWithMinMaxArgs", "Neg"]
    graph, decoded = last("remove_trivial_quantized_activation_func", "activation_on_codes")
    source = graph[decoded.inputs[0]]
    assert source.op == "lite.Quantize" or source["activation"] == "NONE"
    graph, decoded = last("shuffle_fc_weights", "dense_with_a_wide_result")
    assert graph[decoded.inputs[0]]["shuffled"]


@pytest.mark.parametrize("pattern", ["ranged_layer", "ranged_op"])
def test_quantizing_and_back_stay_within_a_few_steps(pattern):
    for seed in range(12):
        applied = on_pattern("quantize", pattern, seed)
        feeds = feeds_for(applied.before)
        span = applied.before.annotations[applied.before.outputs[0]].range
        [real], [coded] = run(applied.before, feeds), run(applied.graph, feeds)
        step = (span.high - span.low) / 255
        np.testing.assert_allclose(coded, real, atol=1.5 * step)
        np.testing.assert_allclose(
            run(transformed("dequantize", applied.graph).graph, feeds)[0], coded, atol=1.01 * step
        )


ANNOTATING = [each for each in registered_patterns() if ".lite_" in each.function.__module__]
ANNOTATING = [each for each in ANNOTATING if PASSES[each.pass_name].postcondition]


def violations(name, graph):
    tensors = [node.name for node in graph]
    return list(PASSES[name].postcondition(graph, Interpreter(graph).run(feeds_for(graph), tensors)))


@pytest.mark.parametrize("pattern", ANNOTATING, ids=lambda each: each.function.__name__)
def test_annotations_hold_in_a_run(pattern):
    for seed in range(10):
        applied = on_pattern(pattern.pass_name, pattern.function.__name__, seed)
        assert applied.graph.annotations != applied.before.annotations
        assert violations(pattern.pass_name, applied.graph) == []


def with_notes(graph, **notes):
    return graph.but(annotations=notes)


def test_postconditions_catch_wrong_annotations():
    g = GraphBuilder()
    cosine = g.Cos(g.input("x", [400]), name="cosine")
    graph = g.build(total=g.Sum(cosine, 0), rounded=g.FakeQuantWithMinMaxArgs(cosine, min=-1, max=1, num_bits=16))
    unit = Annotation(range=Range(-1, 1))
    assert violations("hardcode_min_max", with_notes(graph, cosine=unit, total=unit))
    assert violations("propagate_default_min_max", with_notes(graph, cosine=unit))
    assert violations("propagate_fake_quant_num_bits", with_notes(graph, rounded=Annotation(storage=DType.uint8)))


def test_a_sum_grows_its_range_with_the_number_of_terms():
    g = GraphBuilder()
    graph = with_notes(g.build(y=g.Sum(g.input("x", (2, 5)), 1)), x=Annotation(range=Range(-1, 2)))
    assert transformed("hardcode_min_max", graph).graph.annotations["y"].range == Range(-5, 10)


def test_l2_normalization_keeps_its_epsilon_for_rows_near_zero():
    g = GraphBuilder()
    x = g.input("x", (2, 4))
    graph = g.build(y=g.Mul(x, g.Rsqrt(g.Maximum(g.Sum(g.Square(x), 1, keep_dims=True), 1e-3))))
    fused = transformed("IdentifyL2Normalization", graph).graph
    assert (fused["y"]["form"], fused["y"]["epsilon"]) == ("MAXIMUM", np.float32(1e-3))
    [y] = run(fused, {"x": np.float32([[0.001] * 4, [0] * 4])})
    np.testing.assert_allclose(y, [[0.0316228] * 4, [0] * 4], rtol=1e-5)


def test_a_constant_minus_a_layer_negates_its_weights():
    g = GraphBuilder()
    graph = g.build(y=g.Sub(1.0, g.op("lite.FullyConnected", g.input("x", (1, 2)), [[2.0, 3.0]], [])))
    fused = transformed("fuse_binary_into_preceding_affine", graph).graph
    assert [fused[each].literal.array.tolist() for each in fused["y"].inputs[1:]] == [[[-2, -3]], [1]]


def test_a_shared_bias_is_quantized_once_for_each_scale():
    g = GraphBuilder()
    x, bias = g.input("x", (1, 1)), g.const([0.5])
    layers = {name: g.op("lite.FullyConnected", x, [[weight]], [bias]) for name, weight in (("a", 1.0), ("b", 4.0))}
    wide = Annotation(range=Range(-8, 8))
    graph = transformed("quantize", with_notes(g.build(**layers), x=wide, a=wide, b=wide)).graph
    first, second = (graph[graph[graph[name].inputs[0]].inputs[2]].literal.array.item() for name in "ab")
    assert first / second == pytest.approx(4, rel=1e-2)
    assert graph.compute_ops().count("lite.Quantize") == 1


def test_unsafe_weights_are_an_error_unless_nudging_is_allowed():
    name = "ensure_uint8_weights_safe_for_fast_int8_kernels"
    applied = on_pattern(name, "weights_with_close_zeros", 0)
    [codes] = [node.literal.array for node in applied.graph if node.get("dtype") is DType.uint8]
    assert np.flatnonzero(codes == 0).tolist() == [3]
    with pytest.raises(GraphcheckError, match="allow_nudging_weights"):
        apply(PASSES[name], applied.before)


@pytest.mark.parametrize("pattern", ["with_fused_activation", "other_lite_op"])
def test_lowered_lite_ops_run_in_tensorflow(tf, pattern):
    for seed in range(16):
        applied = on_pattern("lower_lite_ops", pattern, seed)
        feeds = feeds_for(applied.before)
        got = run_in_tensorflow(tf, applied.graph, feeds)
        np.testing.assert_allclose(got[0], run(applied.before, feeds)[0], rtol=1e-4, atol=1e-5)


def test_quantized_lite_ops_cannot_be_lowered():
    with pytest.raises(UnsupportedError, match=r"convert the model to \.tflite"):
        transformed("lower_lite_ops", on_pattern("quantize", "ranged_layer", 0).graph)


def test_the_lite_pipeline_makes_one_op_of_a_layer():
    g, rng = GraphBuilder(), np.random.default_rng(0)
    conv = g.Conv2D(g.input("x", (None, 6, 6, 2)), rng.normal(size=(3, 3, 2, 4)), strides=[1] * 4, padding="SAME")
    normed = g.FusedBatchNormV3(g.BiasAdd(conv, rng.normal(size=4)), *rng.uniform(1, 2, (4, 4)), is_training=False)
    graph = g.build(y=g.MatMul(g.Reshape(g.Relu6(g.Identity(normed)), [-1, 144]), rng.normal(size=(144, 3))))
    converted = transformed("lite", graph).graph
    assert converted.compute_ops() == ["lite.Conv", "lite.FullyConnected"]
    np.testing.assert_allclose(run(converted, feeds_for(graph)), run(graph, feeds_for(graph)), rtol=1e-4)
