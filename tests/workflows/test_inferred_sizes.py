"""Passes remove the ops that show which sizes a model takes. Later steps are still checked on those, and on others."""

import numpy as np
import pytest

import graphcheck
from graphcheck import GraphBuilder, Verdict


def weights(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def convolutions(channels, filters=4):
    g = GraphBuilder()
    x = g.input("image", (None, None, None, None))
    for shape in ((3, 3, channels, filters), (3, 3, filters, 2)):
        x = g.Conv2D(x, weights(*shape), strides=[1, 1, 1, 1], padding="SAME")
        x = g.Relu(g.AddV2(x, weights(shape[-1])))
    return g.build(y=x)


def depthwise(channels):
    g = GraphBuilder()
    x = g.input("image", (None, None, None, None))
    x = g.DepthwiseConv2dNative(x, weights(3, 3, channels, 6), strides=[1, 1, 1, 1], padding="SAME")
    return g.build(y=g.Relu(g.AddV2(x, weights(channels * 6))))


def last_size(result):
    return int(result.inputs["image"].partition("]")[0].rpartition(",")[2])


@pytest.mark.parametrize("channels", [1, 5, 37])
def test_the_sizes_of_the_original_serve_every_step_of_a_pipeline(channels):
    assert last_size(graphcheck.assert_equivalent(convolutions(channels), "lite")) == channels


def test_a_size_that_only_the_original_shows_is_handed_on():
    """A lite depthwise convolution takes any number of channels that divides its filters."""
    result = graphcheck.assert_equivalent(depthwise(5), ["lite", "quantize_weights(minimum_size=1)"])
    assert last_size(result) == 5


def test_sizes_stay_free_in_later_steps():
    @graphcheck.rule(roots={"lite.Conv"}, fidelity="exact")
    def keep_32_rows(node, rw):
        rw.match(node.inputs[0] == "image")
        top = rw.StridedSlice("image", *(rw.const(np.int32(each)) for each in ([0, 0], [0, 32], [1, 1])), end_mask=1)
        return rw.copy_with_input(node, 0, top)

    with pytest.raises(AssertionError, match="keep_32_rows"):
        graphcheck.assert_equivalent(convolutions(5), ["lite", keep_32_rows])


@pytest.mark.parametrize(("channels", "filters"), [(1, 4), (1, 6), (5, 4)])
def test_a_lite_graph_shows_its_channels_by_itself(channels, filters):
    lite = graphcheck.transform(convolutions(channels, filters), "lite", verify=False)
    result = graphcheck.compare(lite, lite)
    assert (result.verdict, last_size(result)) == (Verdict.EQUIVALENT, channels)


def test_a_grouped_convolution_stays_grouped_once_nothing_says_so():
    @graphcheck.rule(roots={"lite.Conv"}, fidelity="exact", once=True)
    def read_the_first_group(node, rw):
        first = rw.GatherV2(node.inputs[0], rw.const(np.arange(4, dtype=np.int32)), rw.const(np.int32(3)))
        return rw.copy_with_input(node, 0, first)

    g = GraphBuilder()
    x = g.EnsureShape(g.input("image", (None, None, None, None)), shape=(None, None, None, 12))
    graph = g.build(y=g.Conv2D(x, weights(3, 3, 4, 9), strides=[1, 1, 1, 1], padding="SAME"))
    graphcheck.assert_equivalent(graph, "remove_nodes(op=EnsureShape) lite")
    with pytest.raises(AssertionError, match="read_the_first_group"):
        graphcheck.assert_equivalent(graph, ["remove_nodes(op=EnsureShape) lite", read_the_first_group])


def test_a_bias_of_unknown_rank_is_still_broadcast_in_later_steps():
    @graphcheck.rule(roots={"BiasAdd"}, fidelity="exact")
    def to_add(node, rw):
        return rw.AddV2(*node.inputs)

    @graphcheck.rule(roots={"AddV2"}, fidelity="exact")
    def to_add_n(node, rw):
        return rw.AddN(list(node.inputs))

    g = GraphBuilder()
    graph = g.build(y=g.BiasAdd(g.MatMul(g.input("x", (None, 7)), weights(7, 5)), g.input("bias", None)))
    with pytest.raises(AssertionError, match="to_add_n: AFTER does not run"):
        graphcheck.assert_equivalent(graph, [to_add, to_add_n])


def test_sizes_are_handed_on_past_a_step_that_drops_an_input():
    @graphcheck.graph_pass(fidelity="exact", changes_interface=True)
    def drop_unused(graph, job):
        return graph.with_nodes(node for node in graph if node.name != "unused")

    g = GraphBuilder()
    g.input("unused", (None, 3))
    rows = g.EnsureShape(g.input("image", (None, 3)), shape=(37, 3))
    graph = g.build(y=g.Mul(g.GatherV2(rows, np.int32([36]), np.int32(0)), g.AddV2(np.float32(1), np.float32(2))))
    steps = [drop_unused, "remove_nodes(op=EnsureShape) fold_constants"]
    assert graphcheck.compare(graph, steps, inputs=["unused", "image"]).verdict is Verdict.EQUIVALENT
