"""A range that was calibrated behind a wrong activation fits it, and must not pass it off as slight clipping."""

import numpy as np
import pytest

import graphcheck
from tests.pairs.form import Grid, Program, apply, recall
from tests.verify.bodies import X, program_as_model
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


@pytest.mark.parametrize("seed", range(4))
def test_a_relu_is_found_in_front_of_a_single_number(seed):
    head = "(float[1,16] x) => (float[1,1] y)", "y = MatMul(a, column)"
    constants, leaky = {"w": WEIGHTS, "column": normal(16, 1, seed=seed)}, "LeakyRelu<alpha=0.1>(h)"

    def model(activation, low=None):
        if low is None:
            return written(head[0], f"h = MatMul(x, w)  a = {activation}  {head[1]}", **constants)
        coding = "c = QuantizeLinear(v, step, point)  a = DequantizeLinear(c, step, point)"
        grid = {"step": (5 - low) / 255, "point": np.uint8(round(-255 * low / (5 - low)))}
        return written(head[0], f"h = MatMul(x, w)  v = {activation}  {coding}  {head[1]}", **constants, **grid)

    assert_equivalent(judged(model(leaky), model(leaky, -0.5), samples=40))
    assert_different(judged(model(leaky), model("Identity(h)", 0.0), samples=40), HELD, at="a")


def test_one_signed_channel_among_many_is_enough_on_the_users_data():
    ends, layer = "(float[8,16] x) => (float[8,24] y)", "h = MatMul(x, w)  u = Add(h, bias)"
    constants = {"w": normal(16, 24, scale=0.25), "bias": np.float32([0] + [5] * 23)}
    data = [{"x": normal(8, 16, seed=seed)} for seed in range(8)]

    def verdict(zero):
        coding = "c = QuantizeLinear(u, step, point)  y = DequantizeLinear(c, step, point)"
        after = written(ends, f"{layer}  {coding}", **constants, step=0.06, point=np.uint8(zero))
        return graphcheck.compare(written(ends, f"{layer}  y = Identity(u)", **constants), after, data=data)

    assert_equivalent(verdict(70))
    assert_different(verdict(0), HELD)


def test_a_relu_is_found_on_what_is_only_stored():
    def delayed(stored):
        outputs = {"y": X + recall(X), "kept": apply("remember", stored(apply("dense", X, WEIGHTS)))}
        return program_as_model("tflite", Program({"x": X}, outputs))

    def leaky(x):
        return apply("leaky_relu", x, slope=0.1)

    def on_a_range(activation, low):
        grid = Grid.over(low, 6)
        return lambda x: apply("requantize", activation(x), write=grid, read=grid)

    assert_equivalent(judged(delayed(leaky), delayed(on_a_range(leaky, -0.6)), outputs=["y"]))
    assert_different(judged(delayed(leaky), delayed(on_a_range(lambda x: x, 0)), outputs=["y"]), HELD)


@pytest.mark.parametrize(("gain", "verdict"), [(1, "equivalent"), (1.1, "different")])
def test_a_range_that_is_a_relu_excuses_nothing_in_a_layer_of_permuted_channels(gain, verdict):
    order, second = np.random.default_rng(0).permutation(16), normal(16, 16, seed=2, scale=0.25)
    before = written(ROWS, "h = MatMul(x, w)  a = Relu(h)  y = MatMul(a, u)", w=WEIGHTS, u=second)
    nodes = (
        "g = MatMul(x, w)  c = QuantizeLinear(g, step, point)  d = DequantizeLinear(c, step, point)  y = MatMul(d, u)"
    )
    weights = {"w": WEIGHTS[:, order], "u": second[order] * np.float32(gain)}
    assert judged(before, written(ROWS, nodes, **weights, step=6 / 255, point=np.uint8(0))).verdict == verdict


@pytest.mark.parametrize(("activation", "verdict"), [("Relu", "equivalent"), ("Elu", "different")])
def test_a_relu_may_come_earlier_behind_coarse_steps(activation, verdict):
    """Rounding carries values across zero, which the later Relu does not undo."""
    before = written(ROWS, f"h = MatMul(x, w)  s = Add(h, h)  r = {activation}(s)  y = MatMul(r, w)", w=WEIGHTS)
    nodes = """u = Add(x, x)  i = QuantizeLinear(u, wide, zero)  d = DequantizeLinear(i, wide, zero)  q = Sub(d, x)
        g = MatMul(q, w)  c = QuantizeLinear(g, step, point)  h = DequantizeLinear(c, step, point)
        y = MatMul(h, twice)"""
    after = written(ROWS, nodes, w=WEIGHTS, twice=2 * WEIGHTS, wide=0.4, step=6 / 255, point=np.uint8(0))
    assert judged(before, after).verdict == verdict
