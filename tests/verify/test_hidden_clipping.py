"""A value that a range cuts off inside a layer can reach the layer's result through a Relu that it shuts."""

import numpy as np
import pytest

from graphcheck.engines.graph_model import GraphModel
from graphcheck.ir import GraphBuilder
from graphcheck.verify.comparison import compare_models
from graphcheck.verify.options import Options
from tests.verify.nets import normal

WEIGHTS, BIAS = np.abs(normal(8, 16)) / 3, np.float32([-3.2, *[1] * 15])
WEIGHTS[:, 0] = [1, *[0] * 7]


def layer(gains=None, bias=BIAS):
    """With `gains`, its input is rounded on a scale of its own for each channel, and so matches no tensor."""
    g = GraphBuilder()
    x = g.input("x", (None, 8))
    if gains is None:
        return GraphModel(g.build(y=g.op("lite.FullyConnected", x, WEIGHTS.T, [bias], activation="RELU")))
    rounded = g.FakeQuantWithMinMaxArgs(g.Mul(x, gains), min=-9.0, max=9.0)
    y = g.op("lite.FullyConnected", rounded, WEIGHTS.T / gains, [bias], activation="RELU")
    return GraphModel(g.build(y=g.FakeQuantWithMinMaxArgs(y, min=0.0, max=8.0)))


@pytest.mark.parametrize(("bias", "verdict"), [(BIAS, "equivalent"), (BIAS + np.eye(16, dtype="f")[0], "different")])
def test_a_stray_value_passes_and_a_wrong_bias_in_its_channel_does_not(bias, verdict):
    x = normal(1024, 8).clip(-2.9, 2.9)
    x[0, 0] = 4
    after = layer(np.float32([3, -2, 2, -3, 2, -2, 3, -2]), bias)
    assert compare_models(layer(), after, Options(data={"x": x}, samples=3, search=0)).verdict == verdict
