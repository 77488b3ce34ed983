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
