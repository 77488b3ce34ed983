"""A small residual network, with its batch norms as they were trained or folded into its convolutions."""

import numpy as np

from graphcheck import GraphBuilder
from tests.verify.nets import normal

LAYERS = ("stem", "block1/a", "block1/b", "block2/a", "block2/b")


def residual_net(*, folded=False, gains=(), attrs=(), linear=()):
    """By the name of a layer: a factor for its weights, other attributes, or that it has no activation."""
    g = GraphBuilder()

    def layer(x, name):
        seed = LAYERS.index(name)
        weights = normal(3, 3, 4, 4, seed=seed, scale=0.2) * np.float32(dict(gains).get(name, 1))
        scale, offset, mean, spread = normal(4, 4, seed=seed)
        factor = scale / np.sqrt((variance := spread**2 + np.float32(0.5)) + np.float32(1e-3))
        kernel = g.const(weights * factor if folded else weights, name=f"{name}/weights")
        settings = {"strides": [1, 1, 1, 1], "padding": "SAME", **dict(attrs).get(name, {})}
        x = g.Conv2D(x, kernel, name=f"{name}/conv", **settings)
        if folded:
            return g.BiasAdd(x, offset - mean * factor, name=f"{name}/bias")
        return g.FusedBatchNormV3(
            x, scale, offset, mean, variance, epsilon=1e-3, is_training=False, name=f"{name}/norm"
        )

    def activated(x, name):
        return x if name in linear else g.Relu(x, name=f"{name}/relu")

    x = activated(layer(g.input("x", (None, 6, 6, 4)), "stem"), "stem")
    for block in ("block1", "block2"):
        inner = layer(activated(layer(x, f"{block}/a"), f"{block}/a"), f"{block}/b")
        x = activated(g.AddV2(inner, x, name=f"{block}/add"), block)
    return g.build(y=g.MatMul(g.Mean(x, [1, 2], name="pool"), normal(4, 3)))
