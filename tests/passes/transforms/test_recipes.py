"""The named pipelines on graphs that are laid out as Keras 3 exports them."""

import numpy as np
import pytest

import graphcheck
from graphcheck.cli import main
from graphcheck.ir import GraphBuilder
from tests.passes.rewrites import assert_same_values, run, transformed

RNG = np.random.default_rng(0)
WINDOW = {"strides": [1, 1, 1, 1], "padding": "SAME"}


def weights(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def conv1d(g, x):
    rows = g.ExpandDims(g.Reshape(x, [-1, 16, 4]), -3)
    return g.Squeeze(g.Conv2D(rows, g.ExpandDims(weights(3, 4, 4), 0), **WINDOW), squeeze_dims=[-3])


def dilated(g, x):
    blocks = g.SpaceToBatchND(x, [2, 2], [[0, 0], [0, 0]])
    return g.BatchToSpaceND(g.Conv2D(blocks, weights(2, 2, 4, 4), **WINDOW), [2, 2], [[0, 0], [0, 0]])


LAYERS = {
    "plain": lambda g, x: g.Conv2D(x, weights(3, 3, 4, 4), **WINDOW),
    "depthwise": lambda g, x: g.DepthwiseConv2dNative(x, weights(3, 3, 4, 1), **WINDOW),
    "transposed": lambda g, x: g.Conv2DBackpropInput(g.Shape(x), weights(3, 3, 4, 4), x, **WINDOW),
    "dense": lambda g, x: g.Reshape(g.MatMul(g.Reshape(x, [-1, 4]), weights(4, 4)), [-1, 16, 4]),
    "conv1d": conv1d,
    "dilated": dilated,
}
BIASES = {
    "none": lambda g, y: y,
    "BiasAdd": lambda g, y: g.BiasAdd(y, weights(4)),
    "reshaped": lambda g, y: g.AddV2(y, g.Reshape(weights(4), [1, 1, 4])),
}


def normalized(g, y, gamma):
    scale = g.Mul(g.Rsqrt(g.AddV2(np.abs(weights(4)), 1e-3)), gamma)
    return g.AddV2(g.Mul(y, scale), g.Sub(weights(4), g.Mul(weights(4), scale)))


def exported(layer="plain", bias="BiasAdd", *, read_twice=False):
    """One call that reads a variable, and whose result waits for its layer."""
    body = GraphBuilder()
    x, handle = body.input("x", None), body.input("handle", None, "resource")
    made = LAYERS[layer](body, x)
    y = body.Relu(normalized(body, BIASES[bias](body, made), body.ReadVariableOp(handle, dtype="float32")))
    y = body.Identity(body.Maximum(y, made) if read_twice else y, controls=[body.NoOp(controls=[made])])
    g = GraphBuilder()
    g.function("call", body.build(y))
    operands = [g.input("x", (None, 4, 4, 4)), g.variable("gamma", weights(4))]
    return g.build(y=g.StatefulPartitionedCall(operands, Tout=["float32"], f="call"))


@pytest.mark.parametrize(
    ("layer", "bias"), [*((layer, "BiasAdd") for layer in LAYERS), *(("conv1d", b) for b in BIASES)]
)
def test_deploy_leaves_one_layer_and_one_bias(layer, bias, caplog):
    graph, feeds = exported(layer, bias), {"x": weights(2, 4, 4, 4)}
    result = graphcheck.transform(graph, "deploy", verify=False)

    ops = result.compute_ops()
    assert sum("Conv" in op or op == "MatMul" for op in ops) == 1
    assert [op for op in ops if op in ("Mul", "AddV2", "BiasAdd", "StatefulPartitionedCall")] == ["BiasAdd"]
    assert (len(result.functions), len(result.variables), caplog.messages) == (0, 0, [])
    np.testing.assert_allclose(*run(result, feeds), *run(graph, feeds), rtol=1e-4, atol=1e-4)


def test_a_shortened_control_edge_still_waits_for_a_check():
    g = GraphBuilder()
    x = g.input("x", (3,))
    unused = g.Square(g.CheckNumerics(x, message="x", name="check"))
    applied = transformed("shorten_control_dependencies", g.build(y=g.Tanh(x, controls=[g.NoOp(controls=[unused])])))

    assert applied.graph["y"].controls == ("check",)
    assert applied.graph.compute_ops() == ["CheckNumerics", "Tanh"]
    assert_same_values(applied)


def test_eight_bit_does_not_shift_a_layer_as_the_original_bias_kernel_does():
    rng, g = np.random.default_rng(1), GraphBuilder()
    layer = g.Conv2D(g.input("x", (None, 4, 4, 4)), rng.normal(size=(3, 3, 4, 4)).astype(np.float32), **WINDOW)
    graph = g.build(y=g.BiasAdd(layer, np.float32([1, -2, 0.5, 3])))
    samples = [{"x": x} for x in rng.normal(size=(40, 16, 4, 4, 4)).astype(np.float32)]

    def worst_shift_in_steps(pipeline):
        result = transformed(pipeline, graph).graph
        runs = ((*run(result, feeds), *run(graph, feeds)) for feeds in samples)
        return max(abs(np.mean(got - expected)) * 255 / np.ptp(expected) for got, expected in runs)

    assert worst_shift_in_steps("eight_bit") < 1.25 < 2 < worst_shift_in_steps("quantize_nodes")


def in_float64():
    g = GraphBuilder()
    return g.build(y=g.MatMul(g.Identity(g.input("x", (2, 3), "float64")), RNG.normal(size=(3, 4))))


@pytest.mark.parametrize(
    ("pipeline", "graph", "shortfall"),
    [
        ("deploy", exported(read_twice=True), "left 1 batch norm after a convolution"),
        ("shrink", exported(), "quantized no weights"),
        ("eight_bit", exported("depthwise"), "quantized no arithmetic"),
        ("lite", in_float64(), "lowered no convolution or dense layer"),
    ],
)
def test_a_pipeline_that_falls_short_says_so_and_still_holds(pipeline, graph, shortfall, caplog):
    result = graphcheck.compare(graph, pipeline, samples=2)
    assert result.equivalent
    assert result.reason.endswith(f"; but {pipeline} {shortfall}")

    graphcheck.transform(graph, pipeline, verify=False)
    (warning,) = caplog.messages
    assert f"{pipeline} {shortfall} (" in warning


def test_the_command_says_why_and_exits_with_0(tmp_path, capsys):
    graphcheck.save(exported(read_twice=True), tmp_path / "model.pb")
    files = [f"--in_graph={tmp_path}/model.pb", f"--out_graph={tmp_path}/out.pb"]
    assert main(["transform", *files, "--transforms=deploy", "--no-verify"]) == 0
    headline, *_ = lines = capsys.readouterr().out.splitlines()
    assert headline.endswith("but deploy left 1 batch norm after a convolution")
    assert any(line.startswith("Note: fold_batch_norms: fell short") and "has other readers" in line for line in lines)


def test_the_sweep_folds_inside_calls_and_names_what_fell_short(pytester):
    graphcheck.save(exported(), pytester.path / "model.pb")
    result = pytester.runpytest("--graphcheck=model.pb", "-k", "fold_batch_norms or shrink")
    result.assert_outcomes(passed=2)
    result.stdout.fnmatch_lines(["  fold_batch_norms  *1 *equivalent", "Note: model.pb: shrink quantized no weights*"])
