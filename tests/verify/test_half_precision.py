"""A float16 model may round, and may overflow on what it cannot hold. It must be finite on the rest."""

import numpy as np
import pytest

from tests.verify.nets import one_input
from tests.verify.written import ROWS, WEIGHTS, assert_different, assert_equivalent, judged, written


def in_float(nodes, **constants):
    return written(ROWS, f"a = Identity(x)  {nodes}  y = Identity(b)", **constants)


def in_half(nodes, **constants):
    halves = {name: np.float16(value) for name, value in constants.items()}
    return written(ROWS, f"a = Cast<to = 10>(x)  {nodes}  y = Cast<to = 1>(b)", **halves)


NORMALIZED = "sizes = Abs(a)  total = ReduceSum(sizes)  safe = Add(total, epsilon)  b = Div(a, safe)"


def test_an_epsilon_that_vanishes_in_half_precision_divides_zero_by_zero():
    assert_equivalent(judged(in_float(NORMALIZED, epsilon=2.0**-10), in_half(NORMALIZED, epsilon=2.0**-10), samples=40))
    result = judged(in_float(NORMALIZED, epsilon=1e-12), in_half(NORMALIZED, epsilon=1e-12), samples=40)
    assert_different(result, "finite before and not after")
    assert "zeros" in result.divergence.sample


def squared(dtype, factor):
    """A GraphDef, since ONNX Runtime would compute this chain in float32."""

    def body(g, x):
        return g.Cast(g.Square(g.Mul(g.Cast(x, DstT=dtype), g.const(factor, dtype))), DstT="float32")

    return one_input(body, (8, 16))


def test_an_overflow_on_ordinary_inputs_is_different():
    assert_different(judged(squared("float32", 128), squared("float16", 128)), "finite before and not after")


def test_an_overflow_on_a_probe_that_half_precision_cannot_hold_is_set_aside():
    result = judged(squared("float32", 8), squared("float16", 8))
    assert_equivalent(result)
    assert any("scale 100" in each and "overflows half precision" in each for each in result.coverage.set_aside)


MASKED = np.float32([0] * 12 + [1] * 4)
LOWEST, LOWEST_HALF = float(np.finfo(np.float32).min), float(np.finfo(np.float16).min)


@pytest.mark.parametrize(("ours", "theirs"), [(-1e4, -1e4), (LOWEST, LOWEST_HALF)])
def test_a_mask_may_be_as_deep_as_half_precision_goes_and_hides_no_fault(ours, theirs):
    def masked(precision, depth, gain=1.0):
        nodes = "h = MatMul(a, w)  masked = Add(h, mask)  b = Softmax(masked)"
        return precision(nodes, w=WEIGHTS * gain, mask=np.float32(np.where(MASKED, depth, 0)))

    assert_equivalent(judged(masked(in_float, ours), masked(in_half, theirs), samples=20))
    assert_different(judged(masked(in_float, ours), masked(in_half, theirs, 1.01)))


def test_a_mask_that_becomes_infinite_does_not_excuse_a_probe():
    def masked(precision, depth, bend):
        nodes = (
            "h = MatMul(a, w)  masked = Add(h, mask)  cut = Clip(masked, low, high)"
            "  squared = Mul(cut, cut)  bent = Mul(squared, bend)  b = Add(cut, bent)"
        )
        mask = np.float32(np.where(MASKED, depth, 0))
        return precision(nodes, w=WEIGHTS / 2, mask=mask, low=0.0, high=200.0, bend=bend)

    before = masked(in_float, LOWEST, 0.0)
    assert_equivalent(judged(before, masked(in_half, LOWEST_HALF, 0.0), samples=20, search=0))
    result = judged(before, masked(in_half, LOWEST_HALF, 2e-4), samples=20, search=0)
    assert_different(result)
    assert "scale 100" in result.divergence.sample


def test_a_mask_that_is_multiplied_in_must_stay_finite():
    def masked(precision, depth):
        nodes = "h = MatMul(a, w)  mask = Mul(hidden, depth)  masked = Add(h, mask)  b = Softmax(masked)"
        return precision(nodes, w=WEIGHTS, hidden=MASKED, depth=depth)

    assert_equivalent(judged(masked(in_float, LOWEST), masked(in_half, LOWEST_HALF)))
    assert_different(judged(masked(in_float, LOWEST), masked(in_half, -np.inf)), "finite before and not after")
