"""The figures in a result are true."""

import numpy as np
import pytest

from graphcheck.engines.loading import open_model
from tests.verify.nets import normal
from tests.verify.written import ROWS, WEIGHTS, assert_different, assert_equivalent, judged, rounded, written

SECOND = normal(16, 16, seed=1, scale=0.25)
PLAIN = "h = MatMul(x, first)  t = Tanh(h)  scores = MatMul(t, second)"
REORDERED = "h = MatMul(x, first)  t = Tanh(h)  u = Div(t, three)  v = MatMul(u, second)  scores = Mul(v, three)"
QUANTIZED = f"""
    exact = MatMul(x, first)  {rounded("exact", "h")}  t = Tanh(h)
    last = MatMul(t, second)  {rounded("last", "scores")}
"""
BOTH_PRECISIONS = pytest.mark.parametrize("layers", [REORDERED, QUANTIZED], ids=["float", "int8"])
DATA = {"x": normal(6, 8, 16)}


def net(layers, first=1.0, second=1.0):
    constants = {"first": WEIGHTS * first, "second": SECOND * second, "three": 3.0, "step": 5 / 127}
    return written(ROWS, f"{layers}  y = Identity(scores)", **constants)


@pytest.mark.parametrize(("layers", "at_most"), [(REORDERED, 1e-4), (QUANTIZED, 0.05)], ids=["float", "int8"])
def test_an_error_of_the_size_that_would_have_been_caught_is_caught(layers, at_most):
    result = judged(net(PLAIN), net(layers), samples=16, sensitivity=True)
    assert_equivalent(result)
    size = result.coverage.smallest_caught
    assert 0 < size <= at_most
    for planted in ({"first": 1 + size}, {"second": 1 - size}):
        assert_different(judged(net(PLAIN), net(layers, **planted), samples=16))


def test_a_result_that_is_not_equivalent_claims_no_sensitivity():
    assert judged(net(PLAIN), net(REORDERED, first=1.1), samples=16, sensitivity=True).coverage.smallest_caught is None


@BOTH_PRECISIONS
def test_the_error_is_the_one_that_the_runtime_gives(layers):
    before, after = open_model(net(PLAIN)), open_model(net(layers))
    ours, theirs = (np.float64([each.run({"x": x}, ["y"])["y"] for x in DATA["x"]]) for each in (before, after))
    error = np.linalg.norm(theirs - ours) / np.linalg.norm(ours)
    result = judged(before, after, data=DATA)
    assert_equivalent(result)
    assert result.accuracy[0].error == pytest.approx(error, rel=1e-3)
    assert result.accuracy[0].snr_db == pytest.approx(-20 * np.log10(error), abs=0.01)
    assert error / 2 < result.outputs[0].error < error * 2


def test_only_models_that_agree_bit_for_bit_are_called_identical():
    assert "are identical" in judged(net(PLAIN), net(PLAIN)).reason
    assert "agree within rounding" in judged(net(PLAIN), net(REORDERED)).reason


def test_samples_that_were_set_aside_are_not_counted_as_agreeing():
    result = judged(net(PLAIN), net(QUANTIZED), samples=16)
    assert any("scale 100" in each for each in result.coverage.set_aside)
    assert not any(each.startswith("scale 100") for each in result.coverage.samples)
    assert result.reason.endswith(f"on {16 - len(result.coverage.set_aside)} samples")
