"""Files that the writer makes, run in LiteRT and held to the interpreter. This also checks the lite kernels."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

import graphcheck.fuzz.patterns  # noqa: F401
from graphcheck.engines.loading import open_model
from graphcheck.errors import UnsupportedError
from graphcheck.formats import tflite_writer
from graphcheck.formats.onnx_lowering import lower
from graphcheck.fuzz.sketch import registered_patterns
from graphcheck.ir import Annotation, GraphBuilder, Range
from graphcheck.ops.lite.quantized import INT8_ONLY, INTEGER_OP
from tests.passes.rewrites import feeds_for, on_pattern, run, transformed

rng = np.random.default_rng(0)


def weights(*shape):
    return rng.uniform(-0.5, 0.5, shape).astype(np.float32)


def in_litert(graph, feeds):
    results = open_model(tflite_writer.to_bytes(graph)).run(feeds, graph.outputs)
    return [results[name] for name in graph.outputs]


def assert_agrees(converted, original=None, **tolerance):
    feeds = feeds_for(original or converted)
    for got, expected in zip(in_litert(converted, feeds), run(original or converted, feeds), strict=True):
        np.testing.assert_allclose(got, expected, strict=True, **(tolerance or {"rtol": 1e-4, "atol": 1e-5}))


def built(build):
    g = GraphBuilder()
    made = build(g, g.input("x", (2, 4, 6, 4)))
    return g.build(*g.outputs(made))


def call(op, *operands, **attrs):
    return lambda g, x: g.op(op, x, *operands, **attrs)


WINDOW = {"ksize": (2, 3), "strides": (2, 1), "padding": "SAME"}
TF_WINDOW = {"ksize": (1, 3, 2, 1), "strides": (1, 1, 2, 1), "padding": "SAME"}
BLOCKS = ([2, 1], [[0, 0], [1, 0]])

WITH_INTEGER_KERNELS = {
    **{op: call(op) for op in ("Relu", "Relu6", "Sigmoid", "Tanh", "Softmax", "LogSoftmax", "LeakyRelu", "Identity")},
    **{op: call(op) for op in ("lite.Relu1", "lite.HardSwish", "lite.L2Normalization")},
    **{op: call(op, weights(6, 1)) for op in ("Add", "AddV2", "Sub", "Mul", "Minimum", "Maximum")},
    **{op: call(op, weights(4), activation="RELU") for op in ("lite.Add", "lite.Sub", "lite.Mul")},
    **{op: call(op, [1, 2], keep_dims=True) for op in ("Mean", "Max", "Min")},
    **{op: call(op, **TF_WINDOW) for op in ("MaxPool", "AvgPool")},
    **{op: call(op, activation="RELU_N1_TO_1", **WINDOW) for op in ("lite.MaxPool", "lite.AveragePool")},
    **{op: call(op, block_size=2) for op in ("SpaceToDepth", "DepthToSpace")},
    **{op: call(op, *BLOCKS) for op in ("SpaceToBatchND", "BatchToSpaceND")},
    **{op: call(op, [5, 9], half_pixel_centers=True) for op in ("ResizeBilinear", "ResizeNearestNeighbor")},
    "lite.Conv": call(
        "lite.Conv", weights(3, 2, 3, 4), [weights(3)], strides=(1, 2), padding="SAME", activation="RELU6"
    ),
    "lite.DepthwiseConv": call(
        "lite.DepthwiseConv", weights(1, 2, 3, 8), [weights(8)], dilations=(2, 1), padding="SAME"
    ),
    "lite.FullyConnected": call("lite.FullyConnected", weights(3, 8), [weights(3)], activation="RELU_N1_TO_1"),
    "lite.PRelu": call("lite.PRelu", weights(4)),
    "ConcatV2": lambda g, x: g.ConcatV2([x, weights(2, 4, 6, 1)], -1),
    "Reshape": call("Reshape", [-1, 3]),
    "ExpandDims": call("ExpandDims", -2),
    "Squeeze": lambda g, x: g.Squeeze(g.Reshape(x, [1, -1, 1]), squeeze_dims=[0]),
    "Transpose": call("Transpose", np.int64([3, 0, 2, 1]), Tperm="int64"),
    "Slice": call("Slice", [0, 1, 2, 0], [-1, 2, 3, 1]),
    "StridedSlice": call("StridedSlice", [1, 0, 3], [2, 0, 0], [1, 1, -2], ellipsis_mask=2, shrink_axis_mask=1),
    "Split": lambda g, x: g.Split(2, x, num_split=3),
    "SplitV": call("SplitV", [1, -1], 1, num_split=2),
    "Unpack": call("Unpack", num=4, axis=-1),
    "Gather": call("Gather", [1, 1, 0]),
    "GatherV2": call("GatherV2", [[3], [0]], 2),
    "Pad": call("Pad", [[0, 0], [1, 2], [0, 1], [0, 0]]),
    "MirrorPad": call("MirrorPad", [[0, 0], [1, 2], [0, 1], [0, 0]], mode="SYMMETRIC"),
    "Tile": call("Tile", [1, 2, 1, 2]),
}
UNARY = "Abs Ceil Cos Elu Exp Floor Neg Rank Round Shape Sign Sin Square ZerosLike"
BINARY = "Equal FloorDiv FloorMod Greater GreaterEqual Less LessEqual NotEqual RealDiv SquaredDifference lite.Div"
FLOAT_ONLY = {
    **{op: call(op) for op in UNARY.split()},
    **{op: call(op, 1 + weights(4)) for op in BINARY.split()},
    **{op: lambda g, x, op=op: g.op(op, g.Exp(x)) for op in ("Log", "Sqrt", "Rsqrt")},
    **{op: call(op, -1) for op in ("Sum", "Prod", "ArgMax", "ArgMin")},
    "lite.L2Pool": call("lite.L2Pool", **WINDOW),
    "lite.TransposeConv": lambda g, x: g.op(
        "lite.TransposeConv", [2, 8, 6, 3], weights(3, 3, 2, 4), x, strides=(2, 1), padding="SAME"
    ),
    "Conv3D": lambda g, x: g.Conv3D(
        g.ExpandDims(x, -1), weights(2, 3, 2, 1, 2), strides=(1, 2, 1, 3, 1), padding="SAME"
    ),
    "BatchMatMulV2": call("BatchMatMulV2", weights(3, 4), adj_y=True),
    "BroadcastTo": call("BroadcastTo", [3, 2, 4, 6, 4]),
    "Cast": call("Cast", DstT="int32"),
    "Cumsum": call("Cumsum", 2, exclusive=True, reverse=True),
    "FakeQuantWithMinMaxArgs": call("FakeQuantWithMinMaxArgs", min=-1, max=1.5, num_bits=5),
    "LRN": call("LRN", depth_radius=1, bias=2, alpha=0.3, beta=0.7),
    "OneHot": lambda g, x: g.OneHot(g.ArgMax(x, 1), 4, 2.0, -1.0, axis=1),
    "Pack": lambda g, x: g.Pack([g.Sum(x, 0), g.Max(x, 0)], axis=1),
    "PadV2": call("PadV2", [[0, 0], [1, 2], [0, 1], [0, 0]], 3),
    "ReverseV2": call("ReverseV2", [2]),
    "SelectV2": lambda g, x: g.SelectV2(g.LogicalNot(g.Less(x, 0)), x, weights(4)),
    "TopKV2": call("TopKV2", 2),
    "Mfcc": lambda g, x: g.Mfcc(
        g.AudioSpectrogram(g.Reshape(x, [-1, 1]), window_size=128, stride=32, magnitude_squared=True),
        8000,
        filterbank_channel_count=10,
        dct_coefficient_count=5,
    ),
}
BUILDS = WITH_INTEGER_KERNELS | FLOAT_ONLY


@pytest.mark.parametrize("op", BUILDS)
def test_float_op(op):
    assert_agrees(built(BUILDS[op]))


WITH_INT8_KERNELS = {
    **WITH_INTEGER_KERNELS,
    **{op: call(op, weights(2, 4, 4, 3)) for op in ("BatchMatMul", "BatchMatMulV2")},
    "lite.TransposeConv": lambda g, x: g.op(
        "lite.TransposeConv", [2, 8, 12, 3], weights(3, 3, 3, 4), x, strides=(2, 2), padding="SAME"
    ),
    "lite.Gelu": call("lite.Gelu"),
    "MatMul": lambda g, x: g.MatMul(g.Reshape(x, [-1, 4]), weights(3, 4), transpose_b=True),
    "Pack": lambda g, x: g.Pack([x, weights(2, 4, 6, 4)], axis=1),
    "ReverseV2": call("ReverseV2", [2]),
    "Sum": call("Sum", [3]),
    "Elu": call("Elu"),
}


def on_integer_kernels(op, steps="quantize"):
    graph = built(WITH_INT8_KERNELS[op])
    ranges = {"x": Range(-2, 2), graph.outputs[0]: Range(-3, 3.5)}
    graph = transformed(steps, graph.but(annotations={k: Annotation(range=v) for k, v in ranges.items()})).graph
    return graph, next(node["scales"][-1] for node in graph if node.op == INTEGER_OP[op])


@pytest.mark.parametrize("op", [op for op in INTEGER_OP if op not in INT8_ONLY])
def test_uint8_kernel_is_within_a_step_of_litert(op):
    graph, step = on_integer_kernels(op)
    assert_agrees(graph, atol=1.01 * step)


@pytest.mark.parametrize("op", INTEGER_OP)
def test_int8_kernel_is_within_a_step_of_litert_and_of_its_qdq_form(op):
    graph, step = on_integer_kernels(op, "choose_int8_storage quantize")
    assert {node["Tresult"].name for node in graph if node.op == INTEGER_OP[op]} == {"int8"}
    assert_agrees(graph, atol=1.01 * step)
    feeds, qdq = feeds_for(graph), open_model(lower(graph, graph.inputs, graph.outputs))
    for got, expected in zip(qdq.run(feeds, graph.outputs).values(), run(graph, feeds), strict=True):
        np.testing.assert_allclose(got, expected, atol=1.01 * step)


def test_shuffled_weights():
    for seed in range(4):
        assert_agrees(on_pattern("shuffle_fc_weights", "dense_with_a_wide_result", seed).graph, atol=1.01 / 1024)


FLOAT_PATTERNS = {
    each.function.__name__: each
    for each in registered_patterns()
    if each.function.__module__.endswith(("lite_lowering", "lite_fusion"))
}


@pytest.mark.parametrize("name", FLOAT_PATTERNS)
def test_converted_pattern(name):
    graphs = [FLOAT_PATTERNS[name].seeded(seed).graph for seed in range(8)]
    for graph in graphs:
        if all(node.get("T", node.get("dtype")).name != "float64" for node in graph if node.op == "Placeholder"):
            assert_agrees(transformed("lite", graph).graph, graph)


def test_ends_keep_their_names_and_order():
    g = GraphBuilder()
    b, a = g.input("b", [2]), g.input("a", [2])
    total = g.AddV2(a, b, name="total")
    echoes = g.IdentityN([total, a], name="echo")
    graph = g.build("echo:1", total, echoes, fixed=g.const([1.0, 2.0]), renamed=g.Identity(g.Neg(a)))
    litert = Interpreter(model_content=tflite_writer.to_bytes(graph))
    assert [each["name"] for each in litert.get_input_details()] == ["b", "a"]
    assert [each["name"] for each in litert.get_output_details()] == list(graph.outputs)
    assert litert.get_signature_list()["serving_default"]["inputs"] == ["a", "b"]
    assert_agrees(graph)


def test_free_sizes_are_in_the_shape_signature():
    g = GraphBuilder()
    content = tflite_writer.to_bytes(g.build(y=g.Relu(g.input("x", (None, None, 3)))), {"x": (1, 5, 3)})
    [details] = Interpreter(model_content=content).get_output_details()
    assert (details["shape"].tolist(), details["shape_signature"].tolist()) == ([1, 5, 3], [-1, -1, 3])


def test_weights_are_aligned_and_stored_once():
    g, table = GraphBuilder(), weights(5)
    content = tflite_writer.to_bytes(g.build(y=g.Mul(g.AddV2(g.input("x", [5]), table), table)))
    assert content.count(table.tobytes()) == 1
    assert content.index(table.tobytes()) % 16 == 0
    assert schema.Model.ModelBufferHasIdentifier(content, 0)


def test_every_unsupported_op_is_listed_at_once():
    g = GraphBuilder()
    x = g.input("x", (2, 2))
    exotic = g.op("lite.L2Normalization", g.Cholesky(x, name="c"), form="ADD", epsilon=1e-4, name="n")
    with pytest.raises(UnsupportedError) as refusal:
        tflite_writer.to_bytes(g.build(g.Relu(g.Cast(exotic, DstT="int64"), name="r")))
    listed = "Cholesky (node 'c'), Relu on int64 (node 'r'), lite.L2Normalization with this epsilon (node 'n')"
    assert listed in str(refusal.value)


@pytest.mark.parametrize("other", [{"scale": 0.25}, {"zero_point": 3}, {"channel_scales": [0.5, 0.25]}])
@pytest.mark.parametrize("through_an_identity", [False, True])
def test_a_tensor_is_never_given_two_grids(other, through_an_identity):
    def read_twice(**changes):
        g, grid = GraphBuilder(), {"scale": 0.5, "zero_point": 0}
        codes = g.const(np.int8([127, 1]), name="codes")
        again = g.Identity(codes) if through_an_identity else codes
        return g.build(g.op("lite.Dequantize", codes, **grid), g.op("lite.Dequantize", again, **grid | changes))

    assert_agrees(read_twice())
    with pytest.raises(UnsupportedError, match="a second scale or zero point for the tensor 'codes'"):
        tflite_writer.to_bytes(read_twice(**other))
