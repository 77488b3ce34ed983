"""What the passes that refine an int8 model gain."""

import numpy as np
import pytest

from graphcheck.errors import GraphcheckError
from graphcheck.ir import DType, GraphBuilder
from graphcheck.workflows.lite_quantizing import after
from tests.passes.rewrites import run
from tests.verify.nets import normal


def dense(g, x, weights, **attrs):
    return g.op("lite.FullyConnected", x, weights, [], **attrs)


def test_equalizing_evens_out_the_channels_and_keeps_a_relu6s_ceiling():
    g, gains = GraphBuilder(), np.geomspace(1, 0.02, 8, dtype=np.float32)
    hidden = dense(g, g.input("x", (None, 4)), normal(8, 4) * gains[:, None], activation="RELU6", name="hidden")
    graph, data = g.build(y=dense(g, hidden, normal(3, 8) / gains)), {"x": normal(256, 4)}
    equalized = after("equalize_channel_ranges", graph, [data])
    old, new = (run(each, data, ["hidden"])[0].max(0) for each in (graph, equalized))
    assert np.ptp(np.log(new)) < np.ptp(np.log(old)) / 3
    beyond = {"x": 1000 * data["x"]}
    np.testing.assert_allclose(run(equalized, beyond)[0], run(graph, beyond)[0], rtol=1e-4, atol=1e-2)


def test_a_corrected_bias_leaves_no_mean_error():
    g = GraphBuilder()
    graph, data = g.build(y=dense(g, g.input("x", (None, 64)), normal(8, 64))), {"x": normal(64, 64) + 3}
    error = run(after("choose_int8_storage correct_biases", graph, [data]), data)[0] - run(graph, data)[0]
    assert np.abs(error.mean(0)).max() < 1e-3 * error.std()


def test_a_rare_value_is_clipped_unless_it_is_a_score():
    g, x = GraphBuilder(), normal(1000, 1000)
    x[0, 0] = 12
    source = g.input("x", (None, 1000))
    graph = g.build(g.Tanh(g.Abs(source, name="inner")), g.Softmax(g.Neg(source, name="scores")))
    notes = after("measure_ranges narrow_ranges_by_error", graph, [{"x": x}]).annotations
    assert 4 < notes["inner"].range.high < 11
    assert (notes["scores"].range.low, notes["x"].range.high) == (-12, 12)


def test_the_operands_of_a_concatenation_are_made_on_its_grid():
    g = GraphBuilder()
    x = g.input("x", (None, 4))
    graph = g.build(y=g.ConcatV2([dense(g, x, normal(2, 4)), dense(g, x, 5 * normal(3, 4))], 1))
    ops = after("measure_ranges choose_int8_storage quantize", graph, [{"x": normal(8, 4)}]).compute_ops()
    assert "lite.Quantized.Identity" not in ops
    assert "lite.Quantized.ConcatV2" in ops


def test_a_channel_of_tiny_weights_still_holds_its_bias():
    g = GraphBuilder()
    weights, data = normal(2, 4) * np.float32([[1], [1e-12]]), {"x": normal(8, 4)}
    graph = g.build(y=g.op("lite.FullyConnected", g.input("x", (None, 4)), weights, [np.float32([0, 2])]))
    quantized = after("measure_ranges choose_int8_storage quantize", graph, [data])
    assert quantized.annotations["y/codes"].quantization
    np.testing.assert_allclose(run(quantized, data)[0][:, 1], 2, atol=0.05)


def test_a_move_between_float_ops_stays_in_float():
    g = GraphBuilder()
    graph = g.build(y=g.Tanh(g.Sin(g.Reshape(g.Sin(g.input("x", (2, 4))), [8], name="moved"))))
    notes = after("choose_int8_storage", graph).annotations
    assert (notes["moved"].storage, notes["y"].storage) == (DType.float32, DType.int8)


def test_calibrating_without_data_says_so():
    g = GraphBuilder()
    with pytest.raises(GraphcheckError, match=r"measure_ranges needs real inputs.*--data"):
        after("measure_ranges", g.build(y=g.Tanh(g.input("x", (2, 4)))))
