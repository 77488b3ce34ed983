"""One CNN, spelt in each format's own way, is proved against itself in the others."""

import itertools

import numpy as np
import pytest

import graphcheck
from tests.formats.exports import SAVED_MODELS
from tests.proof.drafts import TfliteDraft
from tests.proof.plain import agree, assert_near_miss, assert_proved, assert_unproved, run, text_model
from tests.verify.nets import normal, one_input

IMAGES = normal(2, 8, 8, 3, scale=3)
KERNEL, DEPTHWISE, DENSE, BIAS = normal(3, 3, 3, 4), normal(3, 3, 4, 1, scale=0.3), normal(16, 5, scale=0.1), normal(5)
GAIN, SHIFT, MEAN, VARIANCE = *(normal(4, seed=seed) for seed in range(3)), np.float32([0.5, 2, 1, 0.1])
FACTOR = GAIN / np.sqrt(VARIANCE + np.float32(1e-3))
FORMATS = ("graphdef", "onnx", "tflite")


def as_graphdef():
    def body(g, x):
        x = g.Conv2D(x, KERNEL, strides=[1, 2, 2, 1], padding="SAME")
        x = g.Relu6(g.FusedBatchNormV3(x, GAIN, SHIFT, MEAN, VARIANCE, epsilon=1e-3, is_training=False))
        x = g.AddV2(g.DepthwiseConv2dNative(x, DEPTHWISE, strides=[1, 1, 1, 1], padding="SAME"), x)
        x = g.MaxPool(x, ksize=[1, 2, 2, 1], strides=[1, 2, 2, 1], padding="VALID")
        return g.Softmax(g.BiasAdd(g.MatMul(g.Reshape(x, [-1, 16]), DENSE), BIAS))

    return one_input(body, IMAGES.shape)


def as_tflite(activation=3, kernel=KERNEL, beta=1.0, pool="MAX_POOL_2D"):
    d = TfliteDraft()
    filters, bias = d.const((kernel * FACTOR).transpose(3, 0, 1, 2)), d.const(SHIFT - MEAN * FACTOR)
    x = d.op("CONV_2D", d.fed(IMAGES), filters, bias, strideH=2, strideW=2, fusedActivationFunction=activation)
    filters, bias = d.const(DEPTHWISE.transpose(3, 0, 1, 2)), d.const(np.zeros(4, np.float32))
    x = d.op("ADD", x, d.op("DEPTHWISE_CONV_2D", x, filters, bias, strideH=1, strideW=1, depthMultiplier=1))
    x = d.op(pool, x, options="Pool2D", padding=1, strideH=2, strideW=2, filterHeight=2, filterWidth=2)
    x = d.op("FULLY_CONNECTED", x, d.const(DENSE.T), d.const(BIAS))
    return d.model([d.op("SOFTMAX", x, beta=beta)])


def as_onnx(pads="0, 0, 1, 1", reorders=True):
    """Its channels come first, so flattening gives the dense layer its inputs in another order."""
    nodes = f"""
        c = Conv <strides = [2, 2], pads = [{pads}]> (x, kernel)
        n = BatchNormalization <epsilon = 0.001> (c, gain, shift, mean, variance)
        a = Clip(n, low, high)
        d = Conv <group = 4, pads = [1, 1, 1, 1]> (a, depthwise)
        s = Add(a, d)
        p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (s)
        t = Transpose <perm = {[0, 2, 3, 1] if reorders else [0, 1, 2, 3]}> (p)
        f = Flatten(t)
        g = Gemm <transB = 1> (f, dense, bias)
        y = Softmax(g)
    """
    constants = {"kernel": KERNEL.transpose(3, 2, 0, 1), "depthwise": DEPTHWISE.transpose(2, 3, 0, 1), "dense": DENSE.T}
    constants |= {"gain": GAIN, "shift": SHIFT, "mean": MEAN, "variance": VARIANCE, "bias": BIAS}
    return text_model("float[2,3,8,8] x", nodes, constants | {"low": 0.0, "high": 6.0}, "float[2,5] y")


def cnn(format, **changes):
    """The model, and what its runtime gives."""
    model = {"graphdef": as_graphdef, "tflite": as_tflite, "onnx": as_onnx}[format](**changes)
    feeds = {"graphdef": {"x": IMAGES}, "tflite": {"t2": IMAGES}, "onnx": {"x": IMAGES.transpose(0, 3, 1, 2)}}
    return model, run(model, feeds[format])


def layout(*formats):
    return {"layout": "nchw" if formats[1] == "onnx" else "nhwc"} if "onnx" in formats else {}


@pytest.mark.parametrize("formats", list(itertools.permutations(FORMATS, 2)), ids="_to_".join)
def test_a_converted_cnn_is_proved(formats):
    (before, expected), (after, got) = map(cnn, formats)
    assert agree(expected, got)
    result = graphcheck.diff(before, after, **layout(*formats))
    assert result.proved, result.reason


FAULTS = {
    "padding_in_front": ("onnx", {"pads": "1, 1, 0, 0"}),
    "flattened_in_the_other_layout": ("onnx", {"reorders": False}),
    "relu_for_relu6": ("tflite", {"activation": 1}),
    "rows_for_columns": ("tflite", {"kernel": KERNEL.swapaxes(0, 1)}),
    "softmax_temperature": ("tflite", {"beta": 1.01}),
    "mean_for_maximum": ("tflite", {"pool": "AVERAGE_POOL_2D"}),
}


@pytest.mark.parametrize(("format", "changes"), FAULTS.values(), ids=FAULTS)
def test_a_faulty_conversion_is_not_proved(format, changes):
    (before, expected), (after, got) = cnn("graphdef"), cnn(format, **changes)
    assert not agree(expected, got)
    assert_unproved(before, after, "1 region", **layout("graphdef", format))


def test_the_layout_applies_to_outputs_and_is_not_guessed_from_equal_sizes():
    before = one_input(lambda g, x: g.BiasAdd(x, GAIN), (1, 4, 4, 4))
    first, last = (
        text_model("float[1,4,4,4] x", "y = Add(x, b)", {"b": bias}, "float[1,4,4,4] y")
        for bias in (GAIN[:, None, None], GAIN)
    )
    assert graphcheck.diff(before, first, layout="nchw").proved
    assert_unproved(before, last, layout="nchw")
    assert_proved(before, last)
    assert_near_miss(before, first)


def l2_written_out(smooth):
    return one_input(lambda g, x: g.Mul(x, g.Rsqrt(smooth(g, g.Sum(g.Square(x), [1], keep_dims=True)))))


def test_l2_normalization_is_proved_only_with_its_own_epsilon():
    fused = one_input(lambda g, x: g.op("lite.L2Normalization", x, form="MAXIMUM", epsilon=1e-12))
    assert_proved(l2_written_out(lambda g, total: g.Maximum(total, 1e-12)), fused)
    faint = {"x": normal(4, 8, scale=1e-6)}
    assert_near_miss(l2_written_out(lambda g, total: g.Maximum(total, 1e-10)), fused, faint)
    assert_near_miss(l2_written_out(lambda g, total: g.AddV2(total, 1e-12)), fused, faint)
    assert_near_miss(l2_written_out(lambda g, total: total), fused, {"x": np.zeros((4, 8), np.float32)})


@pytest.mark.parametrize("name", ["session", "session_text"])
def test_a_saved_model_is_proved_against_its_folded_graph(name):
    folded = graphcheck.transform(SAVED_MODELS / name, "deploy", verify=False)
    assert graphcheck.diff(SAVED_MODELS / name, folded).proved


def test_rounding_by_an_offset_in_half_precision_is_not_proved():
    def half(body):
        g = graphcheck.GraphBuilder()
        return g.build(y=body(g, g.input("x", (4, 8), "float16")))

    assert_near_miss(half(lambda g, x: g.Sub(g.AddV2(x, 1536.0), 1536.0)), half(lambda g, x: g.Identity(x)))
