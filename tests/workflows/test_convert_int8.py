"""`convert --int8`, to TFLite and to ONNX."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter

import graphcheck
from graphcheck.cli import main
from graphcheck.engines.graph_model import GraphModel
from graphcheck.engines.runtime_calls import avoid_saturation
from graphcheck.formats import graphdef
from graphcheck.formats.tflite_reader import TfliteFile
from graphcheck.ir import GraphBuilder
from graphcheck.ir.cutting import prune
from graphcheck.ir.graph import EntryPoint
from graphcheck.verify.options import Options
from graphcheck.workflows.convert_lite import LiteSettings, convert_to_tflite
from tests.passes.rewrites import run
from tests.verify.nets import normal

ONES = [1, 1, 1, 1]
IMAGES, ROWS = normal(32, 6, 6, 3), normal(256, 16)


def separable(gains=1.0):
    g, gains = GraphBuilder(), np.ones(8, np.float32) * gains
    x = g.Conv2D(g.input("x", (None, 6, 6, 3)), normal(1, 1, 3, 8) * gains, strides=ONES, padding="SAME")
    x = g.Relu6(g.BiasAdd(x, normal(8) / 4 * gains), name="wide")
    x = g.Relu(g.DepthwiseConv2dNative(x, normal(3, 3, 8, 1) / gains[:, None] / 3, strides=ONES, padding="SAME"))
    return g.build(y=g.MatMul(g.Reshape(x, [-1, 288]), normal(288, 10) / 17))


def with_an_outlier():
    """Tanh stands in the way of equalizing the loud channel."""
    g, gains = GraphBuilder(), np.float32([100, *[1] * 15])
    x = g.Tanh(g.MatMul(g.input("x", (None, 16)), normal(16, 16) / 4), name="first")
    x = g.Tanh(g.MatMul(x, normal(16, 16, seed=1) / 3 * gains, name="loud"), name="squashed")
    return g.build(y=g.MatMul(x, normal(16, 10) / 4))


def attention():
    g = GraphBuilder()
    x = g.input("x", (None, 4, 16))
    centred = g.Sub(x, g.Mean(x, [2], keep_dims=True))
    x = g.Mul(centred, g.Rsqrt(g.AddV2(g.Mean(g.Square(centred), [2], keep_dims=True), 1e-3)))
    query, key, value = (g.BatchMatMulV2(x, normal(16, 16, seed=seed) / 6) for seed in range(3))
    scores = g.AddV2(g.BatchMatMulV2(query, key, adj_y=True), np.triu(np.full((4, 4), -1e9, np.float32), 1))
    y = g.BatchMatMulV2(g.Softmax(scores), value)
    return g.build(y=g.Mul(g.Mul(y, 0.5), g.Erfc(g.Mul(y, -(0.5**0.5)))))


@pytest.fixture
def convert(tmp_path, capsys):
    def command(graph, data, *flags, suffix="tflite", status=0):
        out = tmp_path / f"model.{suffix}"
        (tmp_path / "model.pb").write_bytes(graphdef.to_bytes(graph))
        np.savez(tmp_path / "data.npz", x=data)
        words = ["convert", tmp_path / "model.pb", out, "--data", tmp_path / "data.npz", "--samples", 2, *flags]
        exit_status = main(list(map(str, words)))
        said = "".join(capsys.readouterr())
        assert (exit_status, out.exists()) == (status, not status), said
        return out, said

    return command


def operators(path):
    return TfliteFile(path.read_bytes(), "model").operators


def decibels(graph, path, x):
    if path.suffix == ".onnx":
        options = onnxruntime.SessionOptions()
        avoid_saturation(options, path.read_bytes())
        (found,) = onnxruntime.InferenceSession(path, options).run(None, {"x": x})
    else:
        found = Interpreter(str(path)).get_signature_runner()(x=x)["y"]
    (exact,) = run(graph, {"x": x})
    return 10 * np.log10(np.square(exact).sum() / np.square(exact - found).sum())


def test_the_file_follows_tflites_int8_scheme(convert):
    out, _ = convert(separable(), IMAGES, "--int8")
    first, *inner, last = operators(out)
    assert (first.op, last.op) == ("QUANTIZE", "DEQUANTIZE")
    assert {each.type_name for operator in inner for each in (*operator.operands, *operator.results)} == {
        "int8",
        "int32",
    }
    details = Interpreter(str(out)).get_tensor_details()
    scales = Counter(each["quantization_parameters"]["scales"].size for each in details if each["dtype"] == np.int8)
    assert (scales[8], scales[10]) == (2, 1)
    assert decibels(separable(), out, normal(32, 6, 6, 3, seed=1)) > 30


@pytest.mark.parametrize("kept", [[], ["--keep-float=Relu"]])
def test_onnx_runtime_fuses_the_qdq_form_into_integer_kernels_but_for_a_kept_layer(convert, tmp_path, kept):
    out, said = convert(separable(), IMAGES, "--int8", *kept, suffix="onnx")
    assert "session.x64quantprecision" in said
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    onnxruntime.InferenceSession(out, options)
    ops = Counter(node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node)
    assert (ops["QLinearConv"], ops["Conv"] + ops["FusedConv"]) == (2 - len(kept), len(kept))
    assert decibels(separable(), out, normal(32, 6, 6, 3, seed=1)) > 30


@pytest.mark.parametrize("suffix", ["tflite", "onnx"])
def test_constants_with_equal_codes_keep_their_own_scales(convert, suffix):
    g = GraphBuilder()
    # Each of these scalars is the highest code of its grid.
    graph = g.build(y=g.Sub(1.0, g.Tanh(g.AddV2(g.Mul(g.input("x", (None, 16)), 0.5), 0.1))))
    out, _ = convert(graph, ROWS, "--int8", suffix=suffix)
    assert decibels(graph, out, ROWS) > 30


def test_inputs_and_outputs_can_be_int8(convert):
    litert = Interpreter(str(convert(separable(), IMAGES, "--int8-io")[0]))
    assert [(each["name"], each["dtype"]) for each in litert.get_input_details() + litert.get_output_details()] == [
        ("x", np.int8),
        ("y", np.int8),
    ]
    graph = onnx.load(convert(separable(), IMAGES, "--inference_type=int8", suffix="onnx")[0]).graph
    assert [each.type.tensor_type.elem_type for each in (*graph.input, *graph.output)] == [onnx.TensorProto.INT8] * 2


def test_uneven_channels_are_equalized_and_leave_no_extra_op(convert):
    graph = separable(np.geomspace(1, 0.01, 8, dtype=np.float32))
    out, said = convert(graph, IMAGES, "--int8")
    assert "equalize_channel_ranges gained" in said
    assert "MINIMUM" not in [each.op for each in operators(out)]
    assert decibels(graph, out, normal(32, 6, 6, 3, seed=1)) > 28


def test_variances_and_masks_stay_in_float_and_attention_does_not(convert):
    out, said = convert(attention(), ROWS.reshape(-1, 4, 16), "--int8")
    types = {each.op: each.results[0].type_name for each in operators(out)}
    assert [types[op] for op in ("FULLY_CONNECTED", "BATCH_MATMUL", "GELU")] == ["int8"] * 3
    assert [types[op] for op in ("RSQRT", "SOFTMAX")] == ["float32"] * 2
    assert "these ops stay in float" in said


@pytest.mark.parametrize("suffix", ["tflite", "onnx"])
def test_a_budget_keeps_the_costly_layer_in_float(convert, suffix):
    out, said = convert(with_an_outlier(), ROWS, "--int8", "--min-snr-db", 28, suffix=suffix)
    assert "loud" in said
    assert decibels(with_an_outlier(), out, normal(256, 16, seed=1)) > 26


def called(choose, gain=1.0):
    """With its outputs behind one node, as a SavedModel has them."""
    g = GraphBuilder()
    x = g.input("x", (None, 16))
    trunk = g.Relu(g.BiasAdd(g.MatMul(x, normal(16, 32) / 4), normal(32) / 4), name="trunk")
    left = g.MatMul(trunk, normal(32, 8) / 5 * gain, name="left")
    tensors = {"x": x, "left": left, "tanh": g.Tanh(left), "right": g.MatMul(trunk, normal(32, 4) / 5, name="right")}
    tensors["softmax"] = g.Softmax(left)
    call = g.IdentityN([g.Identity(tensors[name]) for name in choose.split()], name="call")
    return prune(g.build(call, *(f"{call}:{port}" for port in range(1, len(choose.split())))), [call])


def test_several_int8_outputs_are_not_decoded_on_the_way(convert):
    out, _ = convert(called("tanh right"), ROWS, "--int8-io")
    assert {each.op for each in operators(out)} == {"FULLY_CONNECTED", "TANH"}


@pytest.mark.parametrize(("gain", "verdict"), [(1.0, "equivalent"), (1.05, "different")])
def test_an_int8_output_may_be_read_by_another(convert, gain, verdict):
    out, _ = convert(called("left softmax"), ROWS, "--int8-io")
    before = GraphModel(called("left softmax", gain))
    assert graphcheck.compare(before, out, data={"x": ROWS}).verdict == verdict


@pytest.mark.parametrize("outputs", ["left tanh", "left left tanh", "tanh x"])
def test_a_budget_leaves_layers_in_int8_where_an_output_is_read_again(convert, outputs):
    out, said = convert(called(outputs), ROWS, "--int8", "--min-snr-db", 37)
    assert "Keep in float" in said
    assert "IdentityN" not in said
    assert {each.results[0].type_name for each in operators(out) if each.op == "TANH"} == {"int8"}


@pytest.mark.parametrize(("gain", "verdict"), [(1.0, "equivalent"), (1.01, "different")])
def test_a_float_tensor_may_be_rounded_for_only_one_of_its_readers(convert, gain, verdict):
    out, _ = convert(called("tanh right"), ROWS, "--int8", "--keep-float=trunk,left")
    before = GraphModel(called("tanh right", gain))
    assert graphcheck.compare(before, out, data={"x": ROWS}).verdict == verdict


def test_layers_can_be_kept_in_float_by_hand(convert):
    out, _ = convert(with_an_outlier(), ROWS, "--int8", "--keep-float", "loud:0, squashed")
    dense = [each.results[0].type_name for each in operators(out) if each.op == "FULLY_CONNECTED"]
    assert dense == ["int8", "float32", "int8"]


def test_a_layer_also_goes_by_a_node_that_was_folded_into_it(convert):
    out, _ = convert(separable(), IMAGES, "--int8", "--keep-float", "Conv2D")
    assert [each.results[0].type_name for each in operators(out) if each.op == "CONV_2D"] == ["float32"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--int8", "--keep-float", "wid"], "no layer 'wid' to keep in float; did you mean 'wide'"),
        (["--keep-float", "wide"], "add --int8"),
        (["--int8", "--quantize"], "choose one"),
        (["--int8-io", "--inference_type=FLOAT"], "leave out one"),
        (["--int8", "--mean_values=128", "--std_dev_values=2"], "leave out means"),
    ],
)
def test_options_that_do_not_fit_are_refused(convert, flags, words):
    assert words in convert(separable(), IMAGES, *flags, status=2)[1]


def test_a_range_that_clips_the_input_leaves_no_file(convert):
    convert(separable(), IMAGES, "--int8", "--range", "x=-0.1,0.1", status=1)


def heads(name, factor):
    g = GraphBuilder()
    x = g.input("serving_default_x", (None, 16))
    call = g.IdentityN([g.MatMul(x, normal(16, 4, seed=seed) * factor) for seed in range(2)], name="call")
    keys = EntryPoint(name, {"x": x}, {"heading": call, "speed": f"{call}:1"})
    return g.build(*keys.outputs.values()).but(entry_point=keys)


def with_signatures():
    graphs = {name: heads(name, factor) for name, factor in {"serving_default": 1, "serve": 1, "doubled": 2}.items()}
    model = GraphModel(graphs["serving_default"])
    model.signatures = {name: lambda graph=graph: GraphModel(graph) for name, graph in graphs.items()}
    return model


@pytest.mark.parametrize("settings", [{"keep_signatures": True}, {"int8": True}])
def test_signatures_keep_their_names_and_keys(tmp_path, settings):
    out, options = tmp_path / "model.tflite", Options(data={"x": ROWS}, samples=2)
    assert convert_to_tflite(with_signatures(), out, options, LiteSettings(**settings)).equivalent
    litert = Interpreter(str(out))
    assert litert.num_subgraphs() == 2
    for name, factor in {"serving_default": 1, "serve": 1, "doubled": 2}.items():
        speed = litert.get_signature_runner(name)(x=ROWS)["speed"]
        np.testing.assert_allclose(speed, ROWS @ normal(16, 4, seed=1) * factor, atol=0.6)


def test_without_those_options_the_keys_are_still_the_tensors_names(tmp_path):
    result = convert_to_tflite(with_signatures(), tmp_path / "model.tflite", Options(samples=2), LiteSettings())
    assert Interpreter(str(tmp_path / "model.tflite")).get_signature_list() == {
        "serving_default": {"inputs": ["serving_default_x"], "outputs": ["call", "call:1"]}
    }
    assert any("--keep-signatures" in note for note in result.notes)
