"""The steps of a grid that is far too wide are no excuse for what is lost on it."""

import numpy as np
import pytest

from tests.verify.nets import normal
from tests.verify.written import (
    ROWS,
    WEIGHTS,
    assert_equivalent,
    assert_inconclusive,
    judged,
    rounded,
    written,
)


@pytest.mark.parametrize("parts", [1, 2], ids=["whole", "split so that no source is found"])
def test_weights_on_a_grid_far_too_wide_are_not_excused_by_its_steps(parts):
    # The large neighbour keeps the output's error well below every ceiling.
    ends, rest = "(float[8,16] x) => (float[8,32] y)", "loud = Mul(x, gain)  y = Concat<axis=1>(h, loud)"

    def quantized(levels):
        scale, names = float(np.abs(WEIGHTS).max()) / levels, [f"h{part}" for part in range(parts)]
        codes = np.split(np.rint(WEIGHTS / scale).astype(np.int8), parts, axis=1)
        layers = "".join(f"{h}w = DequantizeLinear({h}codes, scale)  {h} = MatMul(x, {h}w)  " for h in names)
        nodes = f"{layers}  h = Concat<axis=1>({', '.join(names)})  {rest}"
        return written(
            ends, nodes, scale=scale, gain=4.0, **{f"{h}codes": each for h, each in zip(names, codes, strict=True)}
        )

    before = written(ends, f"h = MatMul(x, w)  {rest}", w=WEIGHTS, gain=4.0)
    assert_equivalent(judged(before, quantized(127)))
    assert_equivalent(judged(before, quantized(15)))
    assert_inconclusive(judged(before, quantized(2)), "take only 1.6% of their range")


def with_coded(nodes, values, scale, axis=0, **constants):
    """The pair in which `c` holds the values, as floats and as codes."""
    spread = np.reshape(scale, (-1, *[1] * (values.ndim - 1 - axis))) if np.ndim(scale) else scale
    coded = {"codes": np.rint(values / spread).astype(np.int8), "scale": np.asarray(scale, np.float32)}
    after = written(ROWS, f"c = DequantizeLinear<axis={axis}>(codes, scale)  {nodes}", **coded, **constants)
    return written(ROWS, nodes, c=values, **constants), after


def test_one_channel_is_enough():
    scales = np.abs(WEIGHTS).max(0) / 127
    assert_equivalent(judged(*with_coded("y = MatMul(x, c)", WEIGHTS, scales, 1)))
    scales[3] *= 300
    assert_inconclusive(judged(*with_coded("y = MatMul(x, c)", WEIGHTS, scales, 1)), "take only 0.0% of their range")


@pytest.mark.parametrize("op", ["Add", "Mul"])
def test_a_bias_or_a_gain_counts_too(op):
    values, nodes = 10 + 2 * normal(16), f"h = MatMul(x, w)  y = {op}(h, c)"
    assert_equivalent(judged(*with_coded(nodes, values, values.max() / 127, w=WEIGHTS)))
    assert_inconclusive(judged(*with_coded(nodes, values, 12, w=WEIGHTS)), "of their range")


def test_weights_that_add_nothing_may_be_lost():
    """ONNX Runtime widens the scale of such weights, so that their bias fits 32 bits."""
    nodes = f"h = MatMul(x, c)  g = Add(h, b)  {rounded('g', 'q')}  y = Add(q, x)"
    _, after = with_coded(nodes, WEIGHTS * np.float32(1e-7), 1e-4, b=normal(16), step=0.03)
    plain = written(ROWS, "h = MatMul(x, c)  g = Add(h, b)  y = Add(g, x)", c=WEIGHTS * np.float32(1e-7), b=normal(16))
    assert_equivalent(judged(plain, after))


@pytest.mark.parametrize(("step", "verdict"), [(0.01, "equivalent"), (0.2, "inconclusive"), (5.0, "inconclusive")])
def test_a_branch_may_not_be_lost_on_a_few_codes(step, verdict):
    before = written(ROWS, "h = MatMul(x, w)  y = Add(x, h)", w=WEIGHTS / 4)
    after = written(ROWS, f"h = MatMul(x, w)  {rounded('h', 'q')}  y = Add(x, q)", w=WEIGHTS / 4, step=step)
    assert judged(before, after).verdict == verdict


@pytest.mark.parametrize("sign", ["Less", "Greater"])
def test_weights_count_on_a_branch_that_not_every_sample_takes(sign):
    def branch(weights):
        return f"""sum = ReduceSum<keepdims=0>(x)  taken = {sign}(sum, nothing)
            y = If(taken) <then_branch = a () => (float[8,16] u) {{ {weights} h = MatMul(x, w)  u = Add(x, h) }},
                else_branch = b () => (float[8,16] v) {{ v = Neg(x) }}>"""

    before = written(ROWS, branch(""), w=WEIGHTS / 4, nothing=0.0)
    coded = {"codes": np.zeros((16, 16), np.int8), "scale": 1.0, "nothing": 0.0}
    after = written(ROWS, branch("w = DequantizeLinear(codes, scale)"), **coded)
    assert_inconclusive(judged(before, after, samples=16), "take only 0.0% of their range")


@pytest.mark.parametrize(("step", "verdict"), [(0.03, "equivalent"), (7.0, "inconclusive")])
def test_an_input_range_far_wider_than_the_next_one_allows_shows_nothing(step, verdict):
    """On inputs that fill it, the tanh saturates in both models."""
    before = written(ROWS, "h = MatMul(x, w)  y = Tanh(h)", w=WEIGHTS)
    coding = "c = QuantizeLinear(x, first, zero)  d = DequantizeLinear(c, first, zero)"
    nodes = f"{coding}  h = MatMul(d, w)  {rounded('h', 'q')}  y = Tanh(q)"
    assert judged(before, written(ROWS, nodes, w=WEIGHTS, first=step, step=0.06)).verdict == verdict


@pytest.mark.parametrize(("step", "verdict"), [(0.03, "equivalent"), (5.0, "inconclusive")])
def test_a_large_neighbour_in_the_same_layer_does_not_hide_coarse_steps(step, verdict):
    ends = "(float[8,16] x) => (float[8,32] y)"
    rest = "loud = Mul(x, gain)  both = Concat<axis=1>(q, loud)  y = Clip(both, low, high)"
    constants = {"w": WEIGHTS, "gain": 1e4, "low": -4.0, "high": 4.0}
    before = written(ends, f"q = MatMul(x, w)  {rest}", **constants)
    nodes = f"h = Gemm(x, w)  {rounded('h', 'r')}  {rest.replace('(q,', '(r,')}"
    assert judged(before, written(ends, nodes, **constants, step=step)).verdict == verdict


@pytest.mark.parametrize(("levels", "verdict"), [(127, "equivalent"), (2, "inconclusive")])
def test_a_mask_in_the_bias_does_not_hide_lost_weights(levels, verdict):
    bias, nodes = np.float32([0] * 12 + [-1e9] * 4), "h = Gemm(x, c, b)  s = Sigmoid(h)  y = Add(s, x)"
    assert judged(*with_coded(nodes, WEIGHTS, np.abs(WEIGHTS).max() / levels, b=bias)).verdict == verdict


@pytest.mark.parametrize(("levels", "verdict"), [(127, "equivalent"), (3.2, "inconclusive")])
def test_an_offset_for_each_position_does_not_hide_lost_weights(levels, verdict):
    pair = with_coded("y = Gemm(x, c, b)", WEIGHTS, np.abs(WEIGHTS).max() / levels, b=normal(8, 16, seed=1, scale=50))
    assert judged(*pair).verdict == verdict


def test_a_range_may_cut_off_what_is_only_the_noise_of_earlier_layers():
    """Keras's layer norm takes the mean of centred values, for which calibration finds next to nothing."""
    ends = "(float[8,512] x) => (float[8,512] y)"
    centring = "m = ReduceMean(x, last)  c = Sub(x, m)"
    before = written(ends, f"{centring}  r = ReduceMean(c, last)  y = Add(c, r)", last=[1])
    coding = "codes = QuantizeLinear(s, tiny, zero)  r = DequantizeLinear(codes, tiny, zero)"
    nodes = f"{centring}  {rounded('c', 'q')}  s = ReduceMean(q, last)  {coding}  y = Add(q, r)"
    assert_equivalent(judged(before, written(ends, nodes, last=[1], step=0.04, tiny=1e-8)))


@pytest.mark.parametrize(("gain", "is_harmless"), [(1.0, True), (1e6, False)])
def test_a_tensor_that_is_next_to_nothing_beside_what_it_is_added_to_may_be_lost(gain, is_harmless):
    """As is the square of a norm's mean, which is taken of centred values."""
    first, last = "h = MatMul(x, w)  s = Mul(h, tiny)", "t = Mul(s2, gain)  u = Add(x, t)  y = Add(u, offset)"
    constants = {"w": WEIGHTS, "tiny": 1e-7, "gain": gain, "offset": 300.0}
    before = written(ROWS, f"{first}  s2 = Identity(s)  {last}", **constants)
    result = judged(before, written(ROWS, f"{first}  {rounded('s', 's2')}  {last}", **constants, step=2e-7))
    assert_equivalent(result) if is_harmless else assert_inconclusive(result, "of their range")
