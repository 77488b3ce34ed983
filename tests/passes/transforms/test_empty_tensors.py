"""Eight-bit graphs run when a tensor turns out empty."""

import numpy as np
import pytest

import graphcheck
from graphcheck.engines.reference import Interpreter, Session
from graphcheck.ir import GraphBuilder
from graphcheck.passes.driver import apply
from graphcheck.passes.transforms.calibration import calibrate_requantization_ranges, freeze_requantization_ranges
from tests.passes.rewrites import run, run_in_tensorflow, transformed

RNG = np.random.default_rng(0)
X, W = RNG.normal(size=(2, 6, 6)).astype(np.float32)


def feeds(count):
    return {"x": X, "count": np.int32(count)}


def rows(g, x, count):
    return g.Slice(x, [0, 0], g.Pack([count, 6]))


def columns(g, x, count):
    return g.Slice(x, [0, 0], g.Pack([6, count]))


def images(g, x, count):
    return g.Reshape(rows(g, x, count), [-1, 2, 3, 1])


LAYERS = {
    "first part": (lambda g, x, n: g.Relu(g.ConcatV2([columns(g, x, n), g.MatMul(x, W)], 1)), "ConcatV2"),
    "last part": (lambda g, x, n: g.ConcatV2([g.MatMul(x, W), columns(g, x, n)], 1), "QuantizedConcat"),
    "all parts": (lambda g, x, n: g.ConcatV2([rows(g, x, n), g.MatMul(rows(g, x, n), W)], -1), "QuantizedConcat"),
    "resized": (lambda g, x, n: g.ResizeBilinear(images(g, x, n), [3, 3]), "ResizeBilinear"),
    "dense": (lambda g, x, n: g.BiasAdd(g.MatMul(rows(g, x, n), W), W[0]), "QuantizedBiasAdd"),
    "chosen": (lambda g, x, n: g.Relu(g.GatherNd(x, g.Where(g.Less(np.arange(6, dtype="i"), n)))), "QuantizedRelu"),
    "scaled": (lambda g, x, n: g.Mul(rows(g, x, n), 1.5), "QuantizedMul"),
    "pooled": (
        lambda g, x, n: g.MaxPool(images(g, x, n), ksize=[1, 2, 2, 1], strides=[1] * 4, padding="SAME"),
        "QuantizedMaxPool",
    ),
    "repeated vector": (lambda g, x, n: g.AddV2(g.Relu(rows(g, x, n)), W[0]), "AddV2"),
    "no terms": (lambda g, x, n: g.MatMul(columns(g, x, n), rows(g, g.const(W), n)), "MatMul"),
    "convolution": (
        lambda g, x, n: g.Conv2D(images(g, x, n), W[0].reshape(1, 1, 1, 6), strides=[1] * 4, padding="SAME"),
        "Conv2D",
    ),
    "always empty": (lambda g, x, n: g.ConcatV2([g.Slice(x, [0, 0], [0, 6]), g.Relu(x)], 0), "ConcatV2"),
}


def graph_of(layer):
    g = GraphBuilder()
    return g.build(y=g.Identity(LAYERS[layer][0](g, g.input("x", X.shape), g.input("count", (), "int32"))))


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, atol=0.05 * np.abs(expected).max(initial=0), strict=True)


@pytest.mark.parametrize("layer", LAYERS)
def test_the_result_runs_with_and_without_elements(layer):
    graph = graph_of(layer)
    result = transformed("quantize_nodes", graph).graph
    assert LAYERS[layer][1] in result.compute_ops()
    for count in (0, 4):
        assert_close(*run(result, feeds(count)), *run(graph, feeds(count)))


@pytest.mark.parametrize("layer", LAYERS)
def test_tensorflow_runs_it_too(tf, layer):
    graph = graph_of(layer)
    result = transformed("eight_bit", graph).graph
    for count in (0, 4):
        assert_close(*run_in_tensorflow(tf, result, feeds(count)), *run(graph, feeds(count)))


@pytest.mark.parametrize(("batch", "guarded"), [(None, True), (6, False)])
def test_only_a_free_batch_is_guarded(batch, guarded):
    g = GraphBuilder()
    result = transformed("quantize_nodes", g.build(y=g.MatMul(g.input("x", (batch, 6)), W))).graph
    assert ("Minimum" in result.compute_ops()) == guarded
    assert not guarded or run(result, {"x": X[:0]})[0].shape == (0, 6)


def frozen(graph):
    return {node.name: float(node.literal.array) for node in graph if "/frozen_" in node.name}


def test_calibration_leaves_out_the_runs_that_are_empty():
    graph = transformed("quantize_nodes", graph_of("dense")).graph

    def calibrated(*counts):
        calibration = calibrate_requantization_ranges(min_percentile=40, max_percentile=40)
        return apply(calibration, graph, data=list(map(feeds, counts))).graph

    assert frozen(calibrated(0, 0, 6, 0)) == frozen(calibrated(6)) != {}
    assert frozen(calibrated(0)) == {}
    assert run(calibrated(6), feeds(0))[0].shape == (0, 6)


def test_a_log_leaves_out_the_runs_that_are_empty(tmp_path):
    graph = transformed("quantize_nodes", graph_of("dense")).graph
    logging = 'insert_logging(op=RequantizationRange, show_name=true, message="__requant_min_max:")'
    logged = Interpreter(transformed(logging, graph).graph)

    def from_log(*counts):
        lines = []
        for count in counts:
            logged.run(feeds(count), graph.outputs, session=Session(log=lines.append))
        (tmp_path / "log").write_text("\n".join(lines))
        return apply(freeze_requantization_ranges(min_max_log_file=str(tmp_path / "log"), min_percentile=40), graph)

    assert frozen(from_log(0, 0, 6, 0).graph) == frozen(from_log(6).graph) != {}
    assert not from_log(0).changed


def test_the_interpreter_garbles_a_concat_after_an_empty_part_as_tensorflow_does(tf):
    g = GraphBuilder()
    parts = [g.const(np.full((2, width), 200, np.uint8), "quint8") for width in (0, 2, 1)]
    graph = g.build(g.Dequantize(*g.outputs(g.QuantizedConcat(1, parts, [0.0, -1.0, -2.0], [0.5, 1.0, 3.0]))))
    np.testing.assert_allclose(run(graph, {}), run_in_tensorflow(tf, graph, {}), atol=1e-6)


def test_the_interpreter_refuses_the_product_that_tensorflow_leaves_unwritten():
    g = GraphBuilder()
    a, b = (g.const(np.zeros(shape, np.uint8), "quint8") for shape in ((2, 0), (0, 3)))
    with pytest.raises(graphcheck.GraphcheckError, match="nothing to sum"):
        run(g.build(g.QuantizedMatMul(a, b, 0.0, 1.0, 0.0, 1.0)), {})
