from pathlib import Path

import pytest

import graphcheck
from graphcheck.engines.graph_model import GraphModel
from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.layers.forcing import Layers
from graphcheck.verify.side import Side
from scripts.screenshot_report import with_mistake
from tests.verify.nets import normal, one_input

DEMO = Path(__file__).parents[2] / "cases/demo"


def test_blame_does_not_follow_ranges_back_into_a_layer_that_agreed():
    model, data = DEMO / "digits.pb", DEMO / "calibration.npz"
    wrong = with_mistake(graphcheck.transform(model, "eight_bit", data=data, verify=False))
    where = graphcheck.compare(model, wrong, data=data).divergence
    assert where.after.op == "QuantizedConv2D"
    assert where.after.name.startswith("conv2/")
    assert where.after.name in [node.name for node in where.around_after]


def test_codes_that_only_decode_into_the_output_are_not_also_the_product_before_its_bias():
    def layer(g, x):
        return g.BiasAdd(g.MatMul(x, normal(8, 8), name="product"), normal(8, scale=0.01))

    def coded(g, x):
        codes = g.QuantizeV2(layer(g, x), -9.0, 9.0, T="quint8", name="codes")
        return g.Dequantize(*g.outputs(codes))

    before, after = (Side(GraphModel(one_input(body)), ["x"], ["y"]) for body in (layer, coded))
    link = Link("product", "codes")
    layers = Layers(before, after, [link], [Link("y", "y")])

    assert layers.wrong_match(link, lambda: pytest.fail("no run should be needed"), [link]) == link
