"""What the conformance cases cannot ask TensorFlow about."""

import numpy as np
import pytest

from graphcheck.engines.reference import Interpreter
from graphcheck.errors import InvalidModelError
from graphcheck.ir import GraphBuilder
from graphcheck.ops.fake_quant import nudge


def run(g, node):
    return Interpreter(g.build()).run({}, [node])[node]


def test_relu_x_clamps_between_the_codes_of_zero_and_its_ceiling():
    g = GraphBuilder()

    assert run(g, g.QuantizedReluX(g.const([0, 60, 255], "quint8"), 2.5, -5.0, 20.5)).tolist() == [50, 60, 75]


@pytest.mark.parametrize("op", ["QuantizedAdd", "QuantizedMul"])
@pytest.mark.parametrize("shapes", [((3, 1), (1, 4)), ((3, 4), (3, 1))])
def test_a_broadcast_that_tensorflow_garbles_is_refused(op, shapes):
    g = GraphBuilder()
    node = g.op(op, *(g.const(np.ones(shape), "quint8") for shape in shapes), 0.0, 1.0, 0.0, 1.0)

    with pytest.raises(InvalidModelError, match="garbles this broadcast"):
        run(g, node)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ((-0.1, 63.65), (0, 63.75, 0)),
        ((-0.125, 63.625), (-0.25, 63.5, 1)),
        ((1, 64.75), (0, 63.75, 0)),
        ((-0.1, 63.4, 8, True), (0, 63.5, 1)),
        ((0, 0), (0, 0, 0)),
    ],
)
def test_nudging_puts_zero_on_a_code(given, expected):
    grid = nudge(*given)

    assert (grid.low, grid.high, grid.zero_point) == pytest.approx(expected)
