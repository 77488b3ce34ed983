"""A bias that undoes the mean error of its rounded weights is sound. One that is moved any other way is not."""

import numpy as np
import pytest

from graphcheck.engines.graph_model import GraphModel
from graphcheck.ir import GraphBuilder
from graphcheck.verify.comparison import compare_models
from graphcheck.verify.options import Options
from graphcheck.workflows.lite_quantizing import after
from tests.verify.nets import edited, normal
from tests.verify.written import assert_different, assert_equivalent, judged, written

DATA = {"x": normal(64, 128) / 4 + 2}


def verdict(move):
    g = GraphBuilder()
    bias = normal(32)
    hidden = g.op("lite.FullyConnected", g.input("x", (None, 128)), normal(32, 128) / 11, [bias], name="hidden")
    before = g.build(y=g.op("lite.FullyConnected", g.Tanh(hidden), normal(8, 32) / 5, []))
    corrected = after("measure_ranges choose_int8_storage correct_biases", before, [DATA])
    moved = edited(corrected, corrected["hidden"].inputs[2], lambda new: bias + move(new - bias))
    return compare_models(GraphModel(before), GraphModel(moved), Options(data=DATA, samples=2)).verdict


def test_a_correction_passes():
    assert verdict(lambda correction: correction) == "equivalent"


@pytest.mark.parametrize("move", [np.negative, np.flip, lambda correction: 4 * correction, lambda each: each + 0.05])
def test_another_move_of_the_bias_fails(move):
    assert verdict(move) == "different"


def narrow_verdict(seed, move=lambda correction: correction):
    """Of two channels behind a Relu, on other inputs than the correction was fitted to."""
    g = GraphBuilder()
    x, bias = g.AddV2(g.Sigmoid(g.input("x", (16, 4))), 1.0), normal(2, seed=seed)
    layer = g.op("lite.FullyConnected", x, normal(2, 4, seed=seed) / 3, [bias], activation="RELU", name="layer")
    before = g.build(layer)
    corrected = after("measure_ranges choose_int8_storage correct_biases", before, [{"x": normal(16, 4)}])
    moved = edited(corrected, corrected["layer"].inputs[2], lambda new: bias + move(new - bias))
    return compare_models(GraphModel(before), GraphModel(moved), Options(samples=6)).verdict


@pytest.mark.parametrize("seed", [62, 137, 161, 229])
def test_a_layer_of_few_channels_may_be_corrected_but_not_moved_further(seed):
    assert narrow_verdict(seed) == "equivalent"
    assert narrow_verdict(seed, lambda correction: correction + 0.01) == "different"


def test_a_quiet_channel_that_seldom_fires_gets_no_allowance_from_loud_ones():
    ends, weights = "(float[1,32] x) => (float[1,3] y)", normal(32, 3) / 32**0.5 * np.float32([1, 100, 100])
    scale = np.abs(weights).max(0) / 127

    def quantized(first_bias):
        nodes = """w = DequantizeLinear <axis = 1> (codes, scale)
            y = com.microsoft.FusedGemm <activation = "Relu"> (x, w, b)"""
        codes = np.rint(weights / scale).astype(np.int8)
        return written(ends, nodes, codes=codes, scale=scale, b=np.float32([first_bias, 0.1, 0.1]))

    before = written(ends, "z = Gemm(x, w, b)  y = Relu(z)", w=weights, b=np.float32([-2, 0.1, 0.1]))
    assert_equivalent(judged(before, quantized(-2), samples=40))
    assert_different(judged(before, quantized(-1.4), samples=40))
