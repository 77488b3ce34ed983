"""A bias that undoes the mean error of its rounded weights is sound. One that is moved any other way is not."""

import numpy as np
import pytest

from graphcheck.engines.graph_model import GraphModel
from graphcheck.ir import GraphBuilder
from graphcheck.verify.comparison import compare_models
from graphcheck.verify.options import Options
from graphcheck.workflows.lite_quantizing import after
from tests.verify.nets import edited, normal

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
