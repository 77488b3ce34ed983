"""Each rule for a graph's op gives what the interpreter does, and what TensorFlow was recorded to."""

from random import Random

import numpy as np
import pytest

from graphcheck.ir import DType
from graphcheck.proof.dialects.tensorflow_rules import RULES
from tests.conformance import recordings
from tests.conformance.cases import all_cases
from tests.conformance.families.fused import ACTIVATIONS, fused
from tests.proof.drafts import Cases, GraphDraft, check_normal_form, check_rule

CASES = Cases()
case = CASES.of


def activation(d):
    return d.choice("NONE", "RELU", "RELU6", "RELU_N1_TO_1")


def window(d):
    return {"strides": d.integers(1, 3, 2), "padding": d.choice("SAME", "VALID"), "activation": activation(d)}


def image(d, channels):
    return d.x(d.integer(1, 2), *d.integers(5, 8, 2), channels)


@case("lite.HardSwish lite.Relu1 Identity LoopCond")
def unary(d, op):
    return d.op(op, d.fed(np.array(d.flag())) if op == "LoopCond" else d.x(*d.shape()))


@case("lite.Add lite.Sub lite.Mul lite.Div lite.PRelu")
def binary(d, op):
    shape, attrs = d.shape(), {} if op == "lite.PRelu" else {"activation": activation(d)}
    return d.op(op, d.x(*shape), d.tensor([d.choice(1, size) for size in shape], low=0.5), **attrs)


@case("lite.FullyConnected")
def fully_connected(d, op):
    depth, width = d.integers(1, 4, 2)
    x, bias = d.x(*d.shape(0, 2), depth), [d.weights(width)] * d.flag()
    return d.op(op, x, d.weights(width, depth), bias, activation=activation(d))


@case("lite.Conv lite.DepthwiseConv")
def lite_convolution(d, op):
    depth, taps = d.integer(1, 3), d.integers(1, 3, 2)
    width = depth * d.integer(1, 2)
    weights = d.weights(width, *taps, depth) if op == "lite.Conv" else d.weights(1, *taps, width)
    bias = [d.weights(width)] * d.flag()
    return d.op(op, image(d, depth), weights, bias, dilations=d.integers(1, 2, 2), **window(d))


@case("lite.MaxPool lite.AveragePool")
def lite_pool(d, op):
    return d.op(op, image(d, 2), ksize=d.integers(1, 4, 2), **window(d))


@case("lite.L2Normalization")
def l2_normalization(d, op):
    return d.op(op, d.x(*d.shape(1)), form=d.choice("NONE", "ADD", "MAXIMUM"), epsilon=d.choice(1e-12, 0.5, 9.0))


@case("FloorDiv FloorMod Mul Sub AddV2")
def of_sizes(d, op):
    sizes = d.Shape(d.x(*d.shape(1, most=9)))
    return d.op(op, d.Sub(d.Mul(sizes, d.integer(1, 4)), d.integer(0, 9)), d.integer(1, 4))


@case("Prod")
def count(d, op):
    return d.Prod(d.Shape(d.x(*d.shape(1))), [0], keep_dims=d.flag())


@case("Pow")
def power(d, op):
    return d.Pow(d.tensor(d.shape(), low=0.1), d.choice(1.0, 2.0, 3.0, 4.0, 0.5, -0.5, -1.0, -2.0, 0.0, 1.5))


@case("Cast")
def cast(d, op):
    x = d.tensor(d.shape(), d.choice(DType.float32, DType.float16, DType.int32, DType.bool), -9, 9)
    for _ in range(d.integer(1, 3)):
        x = d.Cast(x, DstT=d.choice(DType.float16, DType.float32, DType.float64, DType.int32, DType.int64))
    return x


@case("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
def batch_norm(d, op):
    shape, data_format = d.shape(4), d.choice("NHWC", "NCHW")
    x, channels = d.x(*shape), shape[data_format.index("C")]
    vectors = [d.tensor([channels], low=low) for low in (None, None, None, 0.1)]
    return d.op(op, x, *vectors, epsilon=d.choice(1e-3, 0.5), data_format=data_format, is_training=False)


@case("Conv2D DepthwiseConv2dNative MaxPool AvgPool")
def channels_first(d, op):
    attrs = {"strides": [1, 1, *[d.integer(1, 2)] * 2], "padding": d.choice("SAME", "VALID"), "data_format": "NCHW"}
    x, taps = d.x(2, 3, *d.integers(5, 7, 2)), d.integers(1, 3, 2)
    if "Pool" in op:
        return d.op(op, x, ksize=[1, 1, *taps], **attrs)
    if d.flag():
        attrs |= {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 0, 0, *d.integers(0, 2, 4)]}
    return d.op(op, x, d.weights(*taps, 3, 2), dilations=[1, 1, *d.integers(1, 2, 2)], **attrs)


@case("ResourceGather")
def rows_of_a_variable(d, op):
    indices = d.fed(d.array(d.shape(0, 2), DType.int32, 0, 4))
    return d.ResourceGather(d.variable("table", d.array((5, *d.shape(0, 2)))), indices, dtype=DType.float32)


@case("IdentityN Print")
def handed_on(d, op):
    a, b = d.x(*d.shape()), d.x(*d.shape())
    return d.outputs(d.IdentityN([a, b])) if op == "IdentityN" else d.Print(a, [b], first_n=0)


@case("_FusedConv2D _FusedDepthwiseConv2dNative _FusedMatMul")
def with_stages(d, op):
    attrs = {"strides": [1, *[d.integer(1, 2)] * 2, 1], "padding": d.choice("SAME", "VALID")}
    if op == "_FusedMatMul":
        a, b, attrs = d.x(4, 4), d.tensor((4, 4)), {"transpose_a": d.flag(), "transpose_b": d.flag()}
    else:
        a, b = image(d, 2), d.weights(*d.integers(1, 3, 2), 2, 2 if "Depthwise" in op else 4)
    first = d.choice("BiasAdd", "FusedBatchNorm") if op == "_FusedConv2D" else "BiasAdd"
    vectors = [d.weights(4, low=0.1) for _ in range(1 if first == "BiasAdd" else 4)]
    stages = [first, *[d.choice(*ACTIVATIONS)] * (not d.rarely())]
    return fused(d, op, a, b, vectors, stages, epsilon=0.5, leakyrelu_alpha=0.3, **attrs)


@case("FusedPadConv2D FusedResizeAndPadConv2D")
def padded_convolution(d, op):
    x, filters = d.x(1, *d.integers(4, 6, 2), 2), d.weights(*d.integers(1, 3, 2), 2, 3)
    amounts = [[0, 0], d.integers(0, 2, 2), d.integers(0, 2, 2), [0, 0]]
    attrs = {"mode": d.choice("REFLECT", "SYMMETRIC"), "padding": d.choice("SAME", "VALID")}
    attrs["strides"] = [1, *d.integers(1, 3, 2), 1]
    if op == "FusedPadConv2D":
        return d.op(op, x, amounts, filters, **attrs)
    return d.op(op, x, d.integers(3, 9, 2), amounts, filters, resize_align_corners=d.flag(), **attrs)


def conforming(each):
    def draw(d, op):
        made = each.build(d)
        return d.outputs(made) if isinstance(made, str) else made

    return draw


CONFORMING = [each for each in all_cases() if len(each.ops) == 1 and each.ops[0] in RULES]
for each in CONFORMING:
    if not each.ops[0].startswith("_Fused"):  # Those need their filters to be fed.
        case(each.ops[0])(conforming(each))


def test_every_rule_has_a_case():
    assert sorted(CASES) == sorted(RULES)


@pytest.mark.parametrize("op", CASES)
def test_rule_gives_what_the_interpreter_does(op):
    check_rule(op, GraphDraft, CASES[op])


def test_rules_give_what_tensorflow_did():
    random, checked = Random(0), set()
    for each in CONFORMING:
        for example, expected in recordings.read(each):
            if check_normal_form(
                each.ops[0], example.graph, example.feeds, example.fetches, expected, lambda *of: random.choice(of)
            ):
                checked.add(each.ops[0])
    assert len(checked) >= 50
