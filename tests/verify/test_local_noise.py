"""A large number widens the tolerance only of the elements that it flows into."""

import numpy as np
import pytest

from graphcheck.verify.noise import dither
from tests.verify.nets import compared, normal, one_input, transformed
from tests.verify.written import ROWS, WEIGHTS, assert_different, assert_equivalent, judged, rounded, written

TANH = "h = MatMul(x, w)  t = Tanh(h)"
WRITTEN_OUT = "h = MatMul(x, w)  twice = Add(h, h)  s = Sigmoid(twice)  wide = Add(s, s)  t = Sub(wide, one)"
QUANTIZED = "h = MatMul(x, w)  exact = Tanh(h)" + rounded("exact", "t")
REWRITES = pytest.mark.parametrize(("layer", "gain"), [(WRITTEN_OUT, 1.001), (QUANTIZED, 1.05)], ids=["float", "int8"])


def last_channels(value, others):
    return np.float32([others] * 12 + [value] * 4)


def beside(layer, ending, large, gain=1.0):
    """The `gain` spoils only the channels that stay small."""
    w = WEIGHTS * last_channels(1, gain)
    return written(ROWS, f"{layer} {ending}", w=w, large=large, one=1.0, step=1 / 127)


@REWRITES
@pytest.mark.parametrize(
    ("ending", "large"),
    [
        ("y = Add(t, large)", last_channels(-1e9, 0)),
        ("masked = Add(t, large)  y = Softmax(masked)", last_channels(-1e9, 0)),
        ("y = Mul(t, large)", last_channels(1e6, 1)),
    ],
    ids=["mask", "mask before a softmax", "loud channels"],
)
def test_large_neighbours_hide_no_fault(layer, gain, ending, large):
    before = beside(TANH, ending, large)
    assert_equivalent(judged(before, beside(layer, ending, large)))
    assert_different(judged(before, beside(layer, ending, large, gain)))


@pytest.mark.parametrize("layer", [WRITTEN_OUT, QUANTIZED], ids=["float", "int8"])
def test_a_large_offset_hides_no_fault(layer):
    before = beside(TANH, "y = Add(t, large)", 5000.0)
    assert_equivalent(judged(before, beside(layer, "y = Add(t, large)", 5000.0)))
    assert_different(judged(before, beside(layer, "y = Add(t, large)", 5000.0, 1.1)), at="h")


def test_the_trip_count_of_a_loop_is_no_size():
    def decaying(turn, factor):
        nodes = f"""
            y = Loop(most, start, x) <body = turn (int64 i, bool going, float[8,16] a) => (bool again, float[8,16] b) {{
                {turn}  squashed = Tanh(less)  b = Add(squashed, x)  again = Less(i, last)
            }}>
        """
        return written(ROWS, nodes, most=np.iinfo(np.int64).max, start=True, last=2, factor=factor)

    before = decaying("less = Mul(a, factor)", 0.9)
    assert_equivalent(judged(before, decaying("less = Div(a, factor)", 1 / 0.9)))
    for factor in (-5.0, 0.9005):
        assert_different(judged(before, decaying("less = Mul(a, factor)", factor)), at="less")


def chain(layer, biases):
    """`layer` makes `{sum}` of `{a}` and `{bias}`."""
    names = ({"a": f"a{at}", "bias": f"bias{at}", "sum": f"a{at + 1}"} for at in range(len(biases)))
    nodes = " ".join(layer.format(**each) for each in names)
    constants = {f"bias{at}": bias for at, bias in enumerate(biases)}
    rotation = np.linalg.qr(WEIGHTS)[0]
    return written(ROWS, f"a0 = Identity(x) {nodes} y = Neg(a{len(biases)})", w=rotation, step=5 / 127, **constants)


@pytest.mark.parametrize(
    ("layer", "size"),
    [
        ("{sum} = Gemm({a}, w, {bias})", 1e-4),
        ("{sum}_exact = Gemm({a}, w, {bias})" + rounded("{sum}_exact", "{sum}"), 0.03),
    ],
    ids=["float", "int8"],
)
def test_one_small_bias_that_is_lost_from_a_chain_is_found(layer, size):
    biases = [normal(16, seed=at, scale=size) for at in range(4)]
    before = chain("{sum}_product = MatMul({a}, w)  {sum} = Add({sum}_product, {bias})", biases)
    assert_equivalent(judged(before, chain(layer, biases)))
    result = judged(before, chain(layer, [bias * (at != 2) for at, bias in enumerate(biases)]), samples=40)
    assert_different(result)
    assert result.divergence.before.name == "a3"


def test_small_biases_may_be_summed_in_advance_but_not_dropped():
    def shifted(count, bias):
        nodes = " ".join(f"a{at + 1} = Add(a{at}, bias)" for at in range(count))
        return written(ROWS, f"a0 = MatMul(x, w) {nodes} y = Identity(a{count})", w=WEIGHTS, bias=bias)

    before, within = shifted(20, 4e-6), {"x": (-1, 1)}
    assert_equivalent(judged(before, shifted(1, 8e-5), ranges=within))
    assert_different(judged(before, shifted(20, 0.0), ranges=within))


def test_a_lone_code_moves_about_once_in_twelve_ditherings_whatever_the_seed():
    draws = np.array([dither._uniform((), seed, b"divisor", in_turns=True) for seed in range(7200)])
    moves = (abs(draws - 0.5) > 11 / 24).reshape(-1, 72).sum(1)
    assert 4 <= moves.min() <= moves.max() <= 8


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("factor", [1.0, 1.2])
def test_a_mean_over_a_count_that_is_one_code(factor, seed):
    def mean(factor):
        def body(g, x):
            divisor = g.Reciprocal(g.Mul(g.Cast(g.Size(x), DstT="float32"), 12 / factor))
            return g.Mul(g.Sum(x, 1), divisor)

        return one_input(body, (None, 32))

    result = compared(mean(1.0), transformed(mean(factor), "quantize_nodes"), shapes={"x": (4, 32)}, seed=seed)
    assert result.verdict == ("equivalent" if factor == 1 else "different"), result.reason
