"""A probe that sets a model to far more work than it is meant for is set aside."""

import numpy as np
import pytest

from graphcheck import effort
from graphcheck.engines.graph_model import GraphModel
from graphcheck.ir import GraphBuilder
from tests.verify.nets import compared


def pyramid(gain=1.0):
    """The smaller `min_size` is, the more cells it looks at."""
    g = GraphBuilder()
    x, least = g.input("x", (4,)), g.input("min_size", ())
    cells = g.Cast(g.Minimum(g.RealDiv(4e8, g.Pow(g.Maximum(least, 1.0), 4.0)), 3e7), DstT="int32")
    grid = g.Fill(g.Pack([cells]), 0.5)
    for _ in range(8):
        grid = g.Maximum(grid, 0.25)
    return g.build(y=g.Mul(g.Mul(x, g.Max(grid, 0)), g.Mul(least, gain)))


def test_a_costly_setting_is_set_aside_and_the_rest_is_judged():
    result = compared(pyramid(), pyramid(), samples=8)
    assert result.verdict == "equivalent"
    assert any("far more work than the main samples" in each for each in result.coverage.set_aside)
    assert compared(pyramid(), pyramid(1.01), samples=8).verdict == "different"


def test_work_is_counted_in_elements():
    def run(most):
        with effort.within(most) as meter:
            GraphModel(pyramid()).run({"x": np.ones(4, np.float32), "min_size": np.array(10, np.float32)}, ["y"])
        return meter.spent

    assert 9 * 40_000 < run(np.inf) < 10 * 40_000
    with pytest.raises(effort.Overrun):
        run(8 * 40_000)
