"""TensorFlow's fused convolutions are not quite the chain of ops that they replace."""

import itertools

import numpy as np
import pytest

import graphcheck
from graphcheck.errors import UnsupportedError
from graphcheck.ops.fused import fused_pad_conv

MARGIN = np.array([[0, 0], [1, 1], [1, 1], [0, 0]], np.int32)


def chain_and_fused(batch, stride=1, padding="VALID"):
    filters = np.random.default_rng(0).normal(size=(2, 2, 1, 2)).astype(np.float32)
    attrs = {"strides": (1, stride, stride, 1), "padding": padding}
    chain, fused = graphcheck.GraphBuilder(), graphcheck.GraphBuilder()
    x, _ = (g.input("x", (batch, 7, 7, 1)) for g in (chain, fused))
    return (
        chain.build(y=chain.Conv2D(chain.MirrorPad(x, MARGIN, mode="REFLECT"), filters, **attrs)),
        fused.build(y=fused.FusedPadConv2D(x, MARGIN, filters, mode="REFLECT", **attrs)),
    )


@pytest.mark.parametrize(
    ("batch", "stride", "padding", "verdict"),
    [
        (1, 1, "VALID", "equivalent"),
        (1, 4, "SAME", "equivalent"),
        (2, 1, "VALID", "different"),
        (None, 1, "VALID", "different"),
        (1, 4, "VALID", "different"),
        (1, 5, "SAME", "different"),
    ],
)
def test_only_a_fusion_that_holds_is_accepted_made_or_undone(batch, stride, padding, verdict):
    chain, fused = chain_and_fused(batch, stride, padding)
    holds = verdict == "equivalent"

    assert graphcheck.compare(chain, fused).verdict == graphcheck.Verdict(verdict)
    assert ("FusedPadConv2D" in graphcheck.transform(chain, "fuse_pad_and_conv").compute_ops()) == holds
    assert ("FusedPadConv2D" not in graphcheck.transform(fused, "lite").compute_ops()) == holds


def test_user_can_vouch_for_a_free_batch():
    chain, _ = chain_and_fused(None)
    fused = graphcheck.transform(chain, "fuse_pad_and_conv(single_image=true)", shapes={"x": (1, 7, 7, 1)})
    assert fused.compute_ops() == ["FusedPadConv2D"]


def test_batch_that_overflows_the_cache_is_refused():
    x, filters = np.zeros((2, 1024, 1024, 8), np.float32), np.ones((1, 1, 8, 1), np.float32)
    with pytest.raises(UnsupportedError, match="feed only one"):
        fused_pad_conv(x, MARGIN, filters, mode="REFLECT", strides=(1, 1, 1, 1), padding="VALID")


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_every_stride_agrees_with_tensorflow(tf, padding):
    rng = np.random.default_rng(0)
    for size, taps, stride in itertools.product(range(3, 10), range(1, 4), range(1, 8)):
        x, filters = rng.normal(size=(2, size, 6, 1)), rng.normal(size=(taps, 2, 1, 1))
        attrs = {"mode": "REFLECT", "strides": (1, stride, stride, 1), "padding": padding}
        expected = tf.raw_ops.FusedPadConv2D(input=x, paddings=MARGIN, filter=filters, **attrs)
        np.testing.assert_allclose(fused_pad_conv(x, MARGIN, filters, **attrs), expected, atol=1e-12)
