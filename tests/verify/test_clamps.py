"""A range that was calibrated behind a wrong activation fits it, and must not pass it off as slight clipping."""

import numpy as np
import pytest

from tests.verify.nets import normal
from tests.verify.written import ROWS, WEIGHTS, assert_different, assert_equivalent, judged, written

HELD = "by an activation that BEFORE does not have"
SUM = ROWS, "m = MatMul(a, small)  y = Add(x, m)"
LIST = "(float[8,16] x) => (int64[2,n] y)", "m = MatMul(a, small)  s = Add(x, m)  f = Greater(s, one)  y = NonZero(f)"
CONSTANTS = {"w": WEIGHTS, "small": normal(16, 16, seed=1, scale=0.04), "one": 1.0, "nought": 0.0}


def plain(activation, head=SUM):
    return written(head[0], f"h = MatMul(x, w)  a = {activation}  {head[1]}", **CONSTANTS)


def coded(activation, low, high, head=SUM):
    coding = "c = QuantizeLinear(v, step, point)  d = DequantizeLinear(c, step, point)"
    grid = {"step": (high - low) / 255, "point": np.uint8(round(-255 * low / (high - low)))}
    return written(
        head[0], f"h = MatMul(x, w)  v = {activation}  {coding}  a = Identity(d)  {head[1]}", **CONSTANTS, **grid
    )


@pytest.mark.parametrize("head", [SUM, LIST], ids=["numbers", "list"])
@pytest.mark.parametrize("activation", ["Relu(h)", "Identity(h)"], ids=["an op", "left to the range"])
def test_a_relu_for_an_elu(activation, head):
    assert_equivalent(judged(plain("Elu(h)", head), coded("Elu(h)", -1.0, 6.0, head)))
    assert_different(judged(plain("Elu(h)", head), coded(activation, 0.0, 6.0, head)), HELD, at="a")


def test_a_cap_is_a_fault_where_a_range_as_tight_is_slight_clipping():
    assert_equivalent(judged(plain("Relu(h)"), coded("Identity(h)", 0.0, 1.0)))
    assert_different(judged(plain("Relu(h)"), coded("Clip(h, nought, one)", 0.0, 1.0)), HELD, at="a")


@pytest.mark.parametrize("activation", ["Relu(h)", "Identity(h)"], ids=["an op", "left to the range"])
def test_a_relu_may_come_earlier(activation):
    before = written(ROWS, f"h = MatMul(x, w)  t = Transpose(h)  r = Relu(t)  a = Transpose(r)  {SUM[1]}", **CONSTANTS)
    assert_equivalent(judged(before, coded(activation, 0.0, 6.0)))


def test_a_relu_is_found_where_few_values_are_negative():
    before = written(ROWS, "h = MatMul(x, w)  u = Add(h, one)  y = Elu(u)", **CONSTANTS)
    coding = "c = QuantizeLinear(u, step, point)  y = DequantizeLinear(c, step, point)"
    after = written(ROWS, f"h = MatMul(x, w)  u = Add(h, one)  {coding}", **CONSTANTS, step=0.025, point=np.uint8(0))
    assert_different(judged(before, after), HELD)


def test_what_an_earlier_range_cut_off_is_clipping():
    """Quantizers repeat a range behind a reshape, whose operand is then always inside it."""

    def coding(source, result):
        return f"{result}c = QuantizeLinear({source}, step, point)  {result} = DequantizeLinear({result}c, step, point)"

    constants = CONSTANTS | {"wide": [2, 4, 16], "step": 2.4 / 255, "point": np.uint8(0)}
    ends, first = "(float[8,16] x) => (float[2,4,16] y)", "h = MatMul(x, w)"
    before = written(ends, f"{first}  t = Reshape(h, wide)  a = Relu(t)  y = MatMul(a, w)", **constants)
    nodes = (
        f"{first.replace('h =', 'g =')}  {coding('g', 'r')}  s = Reshape(r, wide)  {coding('s', 'a')}  y = MatMul(a, w)"
    )
    assert_equivalent(judged(before, written(ends, nodes, **constants)))
