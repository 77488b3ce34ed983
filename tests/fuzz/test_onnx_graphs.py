import itertools
import random
from collections import defaultdict
from contextlib import suppress

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st

import graphcheck
from graphcheck.formats.onnx_reader import subgraphs
from graphcheck.fuzz.onnx_graphs.dice import Dice
from graphcheck.fuzz.onnx_graphs.draft import all_nodes, opset_of
from graphcheck.fuzz.onnx_graphs.models import THROWS, around, draw, varied_model
from graphcheck.fuzz.onnx_graphs.motifs import arithmetic, rare, sizes
from graphcheck.fuzz.onnx_graphs.registry import STEPS
from graphcheck.fuzz.onnx_graphs.sketch import Sketch, Unsuitable
from graphcheck.fuzz.onnx_trials.examples import OnnxExample, feeds_for
from graphcheck.fuzz.onnx_trials.running import on_runtime
from graphcheck.fuzz.onnx_trials.text import as_text

# The ops of exported vision, speech and language models, and of their quantized forms.
COMMON_OPS = """Abs Add And ArgMax ArgMin AveragePool BatchNormalization Cast CastLike Ceil Clip Concat Constant
ConstantOfShape Conv ConvInteger ConvTranspose Cos CumSum DepthToSpace DequantizeLinear Div Dropout
DynamicQuantizeLinear Einsum Elu Equal Erf Exp Expand Flatten Floor Gather GatherElements GatherND Gelu Gemm
GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual GridSample GroupNormalization GRU HardSigmoid HardSwish Identity
If InstanceNormalization IsInf IsNaN LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax Loop LpNormalization
LRN LSTM MatMul MatMulInteger Max MaxPool Min Mod Mul Neg NonZero Not OneHot Or Pad Pow PRelu QLinearConv QLinearMatMul
QuantizeLinear Range Reciprocal ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Relu Reshape Resize
RoiAlign Round Scan ScatterElements ScatterND Shape Sigmoid Sign Sin Size Slice Softmax Softplus SpaceToDepth Split
Sqrt Squeeze Sub Sum Tanh Tile TopK Transpose Trilu Unsqueeze Where""".split()  # noqa: SIM905
GEMM = """<ir_version: 8, opset_import: ["" : 17]> g (float[2,3] x) => (float[2,3] y)
<float[3,3] w = {1,2,3,4,5,6,7,8,9}, float[3] b = {1,2,3}> { t = Gemm(x, w, b) y = Relu(t) }"""


@pytest.fixture(scope="module")
def models():
    dice = random.Random(0)
    return [draw(dice.randbytes(THROWS), [dice.randbytes(THROWS) for _ in range(4)]).model for _ in range(500)]


def test_they_are_valid_and_nearly_all_run(models):
    for model in models:
        onnx.checker.check_model(model, full_check=True)
    runs = [on_runtime(each.SerializeToString(), feeds_for(OnnxExample(each))[:1]) for each in models[:200]]
    assert sum(bool(each.refusal) or isinstance(each.results[0], str) for each in runs) < 10


@pytest.fixture(scope="module")
def nodes(models):
    """Single ops and small motifs are each drawn often enough to show all their forms."""
    dice, drawn = random.Random(0), [node for model in models for node in all_nodes(model) if not node.domain]
    small = [rare.by_value, rare.of_images, rare.recurrent, arithmetic.not_a_number, sizes.read_shape]
    for part, _ in itertools.product([*STEPS.values(), *small], range(80)):
        g = Sketch(Dice(dice.randbytes(THROWS)), 21)
        with suppress(Unsuitable):
            part(g) if part in small else part(g, dice.choice((g.image, g.operand))())
        drawn += g.nodes
    return drawn


def test_they_have_the_common_ops(nodes):
    drawn = {node.op_type for node in nodes}
    assert len(COMMON_OPS) > 100
    assert set(COMMON_OPS) - drawn == set()


def test_each_attribute_of_a_layer_takes_several_values_and_is_left_out(nodes):
    seen = defaultdict(set)
    for node in nodes:
        given = {each.name: each.SerializeToString() for each in node.attribute}
        for name in onnx.defs.get_schema(node.op_type, 23).attributes:
            seen[node.op_type, name].add(given.get(name))
    for op in ("Gemm", "Conv", "MaxPool", "AveragePool", "Softmax", "LeakyRelu", "ReduceMean", "Reshape", "Pad"):
        for name, attribute in onnx.defs.get_schema(op, 23).attributes.items():
            assert len(seen[op, name]) > 1, (op, name)
            assert attribute.required or None in seen[op, name], (op, name)


def test_they_vary_in_all_that_surrounds_an_op(models):
    def read(model):
        return {name for node in model.graph.node for name in node.input}

    def names(values):
        return {each.name for each in values}

    assert {opset_of(each) for each in models} == set(range(11, 24))
    types = {each.type.tensor_type.elem_type for model in models for each in model.graph.input}
    assert {"FLOAT", "FLOAT16", "DOUBLE", "INT32", "INT64", "BOOL", "INT8"} <= {
        *map(onnx.TensorProto.DataType.Name, types)
    }
    assert any(names(each.graph.input) & names(each.graph.initializer) for each in models)
    assert any(names(each.graph.output) & read(each) for each in models)
    assert any(function.attribute_proto for each in models for function in each.functions)
    assert any(dim.dim_param for m in models for each in m.graph.input for dim in each.type.tensor_type.shape.dim)


def test_a_tensor_may_be_read_only_two_bodies_deep(models):
    bodies = (body for model in models for node in model.graph.node for body in subgraphs(node))
    assert any(node.op_type == "If" for body in bodies for node in body.node)


def test_the_text_of_a_counterexample_reads_back_as_a_model_that_does_the_same(models):
    for model in models[:60]:
        feeds = feeds_for(OnnxExample(model))[:1]
        parsed = onnx.parser.parse_model(as_text(model, feeds[0]))
        expected, got = (on_runtime(each.SerializeToString(), feeds).results for each in (model, parsed))
        np.testing.assert_equal(got, expected)


def test_four_bit_codes_are_printed():
    codes = np.array([1, 2, 3, 7, -2], ml_dtypes.int4)
    model = onnx.parser.parse_model(GEMM)
    model.graph.initializer.append(onnx.numpy_helper.from_array(codes, "codes"))
    model.graph.node.append(onnx.helper.make_node("Constant", [], ["more"], value=onnx.numpy_helper.from_array(codes)))
    graph = onnx.parser.parse_model(as_text(model)).graph
    for tensor in (graph.initializer[-1], graph.node[-1].attribute[0].t):
        np.testing.assert_array_equal(onnx.numpy_helper.to_array(tensor), codes, strict=True)


def test_variations_are_valid_and_change_attributes_types_and_surroundings():
    example, dice = onnx.parser.parse_model(GEMM), random.Random(0)
    varied = [varied_model(example, dice.randbytes(THROWS)) for _ in range(300)]
    for model in varied:
        onnx.checker.check_model(model, full_check=True)
    gemms = [node for model in varied for node in model.graph.node if node.op_type == "Gemm"]
    assert {each.name for node in gemms for each in node.attribute} == {"alpha", "beta", "transA", "transB"}
    assert any(len(node.input) == 2 for node in gemms)
    assert any("t" in [each.name for each in model.graph.output] for model in varied)
    assert len({model.graph.input[0].type.tensor_type.elem_type for model in varied}) > 2


def test_the_place_where_a_rule_fired_is_cut_out():
    chain = " ".join(f"t{count + 1} = Tanh(t{count})" for count in range(9))
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : 17]> g (float[2] t0) => (float[2] t9) {{{chain}}}'
    )
    assert [node.output[0] for node in around(model, ["t6"]).graph.node] == ["t4", "t5", "t6"]


@given(st.data())
def test_the_strategy_keeps_to_its_scope_and_its_inputs_fit(data):
    model = data.draw(graphcheck.strategies.onnx_models(opsets=[13, 17], dtypes=["float32"], max_motifs=1))
    assert opset_of(model) in (13, 17)
    feeds = data.draw(graphcheck.strategies.inputs(model))
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    assert {each.name: np.ndim(feeds[each.name]) for each in session.get_inputs()} == {
        each.name: len(each.shape) for each in session.get_inputs()
    }


def test_hypothesis_shrinks_a_model():
    def has_conv(model):
        return any(node.op_type == "Conv" for node in model.graph.node)

    found = find(graphcheck.strategies.onnx_models(), has_conv, settings=settings(max_examples=300, database=None))
    assert len(found.graph.node) <= 3


@given(graphcheck.strategies.variations(onnx.parser.parse_model(GEMM)))
def test_the_variations_of_an_onnx_model_run(model):
    assert not isinstance(on_runtime(model.SerializeToString(), feeds_for(OnnxExample(model))[:1]).results[0], str)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"opsets": [9]}, "opsets must be"),
        ({"opsets": 17}, "opsets must be"),
        ({"dtypes": ["bool"]}, "dtypes must be"),
        ({"max_motifs": 0}, "max_motifs"),
    ],
)
def test_a_bad_scope_is_refused(arguments, message):
    with pytest.raises(graphcheck.GraphcheckError, match=message):
        graphcheck.strategies.onnx_models(**arguments)
