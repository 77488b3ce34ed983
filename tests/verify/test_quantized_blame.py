from pathlib import Path

import graphcheck
from scripts.screenshot_report import with_mistake

DEMO = Path(__file__).parents[2] / "cases/demo"


def test_blame_does_not_follow_ranges_back_into_a_layer_that_agreed():
    model, data = DEMO / "digits.pb", DEMO / "calibration.npz"
    wrong = with_mistake(graphcheck.transform(model, "eight_bit", data=data, verify=False))
    where = graphcheck.compare(model, wrong, data=data).divergence
    assert where.after.op == "QuantizedConv2D"
    assert where.after.name.startswith("conv2/")
    assert where.after.name in [node.name for node in where.around_after]
