from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from graphcheck.errors import GraphcheckError, UnsupportedError
from graphcheck.formats import graphdef, tflite_writer
from graphcheck.formats.tflite_reader import TfliteFile
from graphcheck.ir import Function, GraphBuilder, Literal
from graphcheck.verify.options import Options
from graphcheck.workflows.convert_lite import LiteSettings, convert_to_tflite
from tests.verify.nets import normal, one_input

DEMO = Path(__file__).parents[2] / "cases" / "demo"
UINT8 = "QUANTIZED_UINT8"
WEIGHTS = np.random.default_rng(0).uniform(-0.5, 0.5, (6, 4)).astype(np.float32)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "model.tflite"


def convert(graph, out, options=None, **settings):
    source = out.with_suffix(".pb")
    source.write_bytes(graphdef.to_bytes(graph))
    return convert_to_tflite(source, out, options or Options(), LiteSettings(**settings))


def ops_in(path):
    return [operator.op for operator in TfliteFile(path.read_bytes(), str(path)).operators]


def input_of(path):
    return Interpreter(str(path)).get_input_details()[0]


def dense(shape=(None, 6)):
    g = GraphBuilder()
    return g.build(y=g.Relu(g.BiasAdd(g.MatMul(g.input("x", shape), WEIGHTS), WEIGHTS[0])))


def accuracy(path):
    test = np.load(DEMO / "test.npz")
    results = Interpreter(str(path)).get_signature_runner()(image=test["image"])
    return np.mean(results["probabilities"].argmax(-1) == test["label"])


def test_the_demo_keeps_its_accuracy_on_integer_kernels(out):
    options = Options(data=dict(np.load(DEMO / "calibration.npz")), samples=3)
    assert convert_to_tflite(DEMO / "digits.pb", out, options, LiteSettings()).equivalent
    in_float = accuracy(out)
    assert convert_to_tflite(DEMO / "digits.pb", out, options, LiteSettings(quantize=True)).equivalent

    first, *inner, last = TfliteFile(out.read_bytes(), "digits").operators
    assert (first.op, last.op) == ("QUANTIZE", "DEQUANTIZE")
    assert {each.type_name for operator in inner for each in (*operator.operands, *operator.results)} == {
        "uint8",
        "int32",
    }
    assert in_float > 0.95
    assert accuracy(out) >= in_float - 0.01


def test_a_free_batch_stays_free_unless_a_shape_is_given(out):
    assert convert(dense(), out).equivalent
    assert ops_in(out) == ["FULLY_CONNECTED"]
    assert (input_of(out)["shape"].tolist(), input_of(out)["shape_signature"].tolist()) == ([1, 6], [-1, 6])
    assert convert(dense(None), out, Options(shapes={"x:0": (3, 6)})).equivalent
    assert input_of(out)["shape_signature"].tolist() == [3, 6]


def test_a_batch_that_only_looks_free_starts_at_the_size_that_works(out):
    g = GraphBuilder()
    graph = g.build(y=g.Tanh(g.Reshape(g.input("x", (None, 2)), [6])))
    assert convert(graph, out, Options(data={"x": WEIGHTS[:3, :2]})).equivalent
    assert input_of(out)["shape"].tolist() == [3, 2]


def test_inner_tensors_can_be_the_ends(out):
    assert convert(dense(), out, Options(inputs=["MatMul"], outputs=["BiasAdd:0"])).equivalent
    assert ops_in(out) == ["ADD"]


@pytest.mark.parametrize(("epsilon", "fused"), [(1e-12, True), (1e-4, False)])
def test_l2_normalization_is_fused_only_with_tflites_own_epsilon(out, epsilon, fused):
    g = GraphBuilder()
    x = g.input("x", (2, 4))
    graph = g.build(y=g.Mul(x, g.Rsqrt(g.Maximum(g.Sum(g.Square(x), 1, keep_dims=True), epsilon))))
    assert convert(graph, out).equivalent
    assert (ops_in(out) == ["L2_NORMALIZATION"]) == fused


def test_fake_quant_ranges_are_enough_to_quantize(out):
    g = GraphBuilder()
    x = g.FakeQuantWithMinMaxVars(g.input("x", (None, 6)), -3.0, 3.0)
    weights = g.FakeQuantWithMinMaxVars(WEIGHTS, -0.5, 0.5, narrow_range=True)
    graph = g.build(y=g.FakeQuantWithMinMaxVars(g.Relu6(g.BiasAdd(g.MatMul(x, weights), WEIGHTS[0])), 0.0, 6.0))
    assert convert(graph, out, inference_type=UINT8).equivalent
    assert ops_in(out) == ["FULLY_CONNECTED"]
    assert input_of(out)["quantization"] == (pytest.approx(6 / 255), 128)


def test_tocos_flags_give_an_eight_bit_interface(out):
    result = convert(
        dense(), out, inference_type=UINT8, mean_values=[100], std_dev_values=[128], default_ranges=(-3, 3)
    )
    assert result.equivalent
    assert (input_of(out)["dtype"], input_of(out)["quantization"]) == (np.uint8, (1 / 128, 100))


def test_ranges_that_clip_the_signal_leave_no_file(out):
    data = {"x": np.random.default_rng(0).normal(size=(32, 6)).astype(np.float32)}
    result = convert(dense(), out, Options(data=data), quantize=True, mean_values=[128], std_dev_values=[2000])
    assert not result.equivalent
    assert not out.exists()


def test_a_faulty_conversion_leaves_the_old_file(out, monkeypatch):
    def with_wrong_bias(parts, write=tflite_writer.parts_to_bytes):
        graph = parts[0].graph
        bias = graph[graph["y"].inputs[2]]
        wrong = graph.with_node(bias.with_attrs(value=Literal.of(bias.literal.array + np.float32(0.01))))
        return write([tflite_writer.Part(wrong)])

    monkeypatch.setattr(tflite_writer, "parts_to_bytes", with_wrong_bias)
    out.write_text("old")
    assert convert(dense(), out).verdict == "different"
    assert out.read_text() == "old"


def test_unsupported_ops_are_listed_together(out):
    g = GraphBuilder()
    with pytest.raises(UnsupportedError, match=r"Asinh \(node 'Asinh'\), Erf \(node 'y'\)"):
        convert(g.build(y=g.Erf(g.Asinh(g.input("x", (None, 2))))), out)
    assert not out.exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"quantize": True}, "has no range.*give --data"),
        ({"default_ranges": (0, 6)}, "add --quantize"),
        ({"inference_type": "INT4"}, "FLOAT or QUANTIZED_UINT8"),
        ({"quantize": True, "mean_values": [1, 2], "std_dev_values": [1, 2]}, "one number for each of x"),
        ({"quantize": True, "mean_values": [300], "std_dev_values": [1]}, "from 0 to 255"),
        ({"quantize": True, "mean_values": [0], "std_dev_values": [0]}, "above 0"),
    ],
)
def test_unusable_settings(out, settings, message):
    with pytest.raises(GraphcheckError, match=message):
        convert(dense(), out, **settings)


def leaky_layers(g, x):
    """Their biases are so small that a fused layer's codes also resemble the product alone."""
    for seed in (4, 104):
        x = g.Add(g.MatMul(x, normal(8, 8, seed=seed, scale=0.4)), normal(8, seed=seed, scale=0.05))
        x = g.Add(g.Relu(x), g.Mul(g.Sub(x, g.Abs(x)), 0.1))
    return x


def test_a_wrong_match_does_not_take_the_right_one_after_it_along(out):
    options = Options(data={"x": normal(40, 8, seed=4)}, samples=16)
    result = convert(one_input(leaky_layers, (40, 8)), out, options, inference_type=UINT8)

    assert result.equivalent, result.reason
    assert {"Add", "Abs"} <= {layer.before for layer in result.layers}


def test_clipping_inside_a_layer_is_reported_as_clipping(out):
    body = one_input(lambda g, x: g.Abs(g.MatMul(x, normal(8, 8))), (40, 8))
    graph = one_input(lambda g, x: g.PartitionedCall([x], Tout=["float32"], f="layer"), (40, 8))
    graph = graph.but(functions={"layer": Function("layer", body)})
    result = convert(graph, out, Options(data={"x": normal(40, 8)}), inference_type=UINT8)

    assert result.equivalent, result.reason
    assert result.clipping


def test_control_flow_is_refused_as_such_rather_than_for_want_of_ranges(out):
    def branches(g, x):
        low, high = g.outputs(g.Switch(x, g.Greater(g.Sum(x, [0, 1]), 0.0)))
        return g.Merge([g.Neg(low), g.Tanh(high)])

    with pytest.raises(UnsupportedError, match="cannot write control flow"):
        convert(one_input(branches), out, Options(data={"x": normal(4, 8)}), inference_type=UINT8)
