"""A weight or a bias that is slightly off, in a layer whose rounding is larger than that."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest

import graphcheck
from graphcheck.ir import GraphBuilder
from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.layers.carrying import Carried
from graphcheck.verify.layers.roundings import Roundings
from graphcheck.verify.layers.tally import Tally
from graphcheck.verify.noise.grids import Grid
from tests.verify.nets import edited, mlp, normal, one_input, transformed
from tests.verify.written import WEIGHTS, assert_different, judged, rounded, stored, written

pytestmark = pytest.mark.slow

DIGITS = Path(__file__).parents[2] / "cases/demo/digits.pb"
EIGHT_BITS = "fold_constants fold_old_batch_norms quantize_weights quantize_nodes"


def blamed(result):
    assert result.verdict == "different", result.reason
    return result.divergence.before.name.partition("/")[0]


@pytest.mark.parametrize("factor", [0.95, 1.05])
@pytest.mark.parametrize("layer", ["conv1", "conv2", "dense"])
def test_a_wrong_weight_is_found_behind_folding_and_eight_bit_kernels(layer, factor):
    model = graphcheck.load(DIGITS)
    wrong = transformed(edited(model, f"{layer}/weights", lambda w: w * factor), EIGHT_BITS)
    assert blamed(graphcheck.compare(model, wrong, samples=16)) == layer


def amplifying(g, x, depth=14):
    """Each layer doubles the noise so far, as against its values, so the last ones are nothing like BEFORE's."""
    for index in range(depth):
        weights = g.const(normal(32, 32, seed=index, scale=0.7), name=f"fc{index}/weights")
        x = g.MatMul(x, weights, name=f"fc{index}/MatMul")
        x = g.Sin(g.BiasAdd(x, normal(32, seed=index), name=f"fc{index}/BiasAdd"), name=f"fc{index}/Sin")
    return x


@pytest.mark.parametrize("layer", ["fc6", "fc9", "fc12"])
def test_layers_behind_a_drift_are_still_checked_one_by_one(layer):
    model = one_input(amplifying, (64, 32))
    wrong = transformed(edited(model, f"{layer}/weights", lambda w: w * 1.05), "quantize_nodes obfuscate_names")
    assert blamed(graphcheck.compare(model, wrong, samples=8)) == layer


def test_a_drift_alone_blames_no_layer():
    model = one_input(amplifying, (64, 32))
    result = graphcheck.compare(model, transformed(model, "quantize_nodes obfuscate_names"), samples=8)
    assert (result.verdict, result.faithful) == ("inconclusive", True)


def clustered(g, x, *, rounds, factor=1.0):
    """Every value is 0 or 10.4 steps, so all of them round down by 4%. A second rounding then hides that tensor."""

    def rounded(tensor, low, high):
        return g.FakeQuantWithMinMaxArgs(tensor, min=low, max=high) if rounds else tensor

    flags = g.Cast(g.Greater(x, np.float32(0)), DstT="float32")
    if not rounds:
        return g.MatMul(flags, normal(16, 8) * np.float32(10.4))
    spread = g.Mul(g.Tile(flags, np.int32([1, 2])), np.float32(10.4))
    product = g.MatMul(rounded(spread, 0.0, 255.0), np.tile(normal(16, 8), (2, 1)) * np.float32(factor / 2))
    return rounded(product, -150.0, 150.0)


@pytest.mark.parametrize(("factor", "verdict"), [(1.0, True), (1.2, False)])
def test_values_that_all_round_one_way_are_no_wrong_factor(factor, verdict):
    before = one_input(lambda g, x: clustered(g, x, rounds=False), (64, 16))
    after = one_input(lambda g, x: clustered(g, x, rounds=True, factor=factor), (64, 16))
    result = graphcheck.compare(before, after, samples=8)
    assert result.equivalent == verdict, result.reason


@pytest.mark.parametrize(("by", "verdict"), [(0.0, "equivalent"), (0.08, "different"), (-0.08, "different")])
def test_a_shifted_bias_does_not_hide_behind_the_error_of_a_kernel_that_adds(by, verdict):
    model = mlp()
    wrong = transformed(edited(model, "fc2/bias", lambda b: b + by), "quantize_nodes")
    assert graphcheck.compare(model, wrong, samples=16).verdict == verdict


@pytest.mark.parametrize(("steps", "verdict"), [(0, "equivalent"), (0.7, "different")])
def test_a_shift_of_less_than_a_step_is_found(steps, verdict):
    bias, ends = normal(16), "(float[64,16] x) => (float[64,16] y)"
    before = written(ends, "y = Gemm(x, w, b)", w=WEIGHTS, b=bias)
    wrong = bias + np.float32(0.06 * steps)
    after = written(ends, f"g = Gemm(x, w, b)  {rounded('g', 'y')}", w=WEIGHTS, b=wrong, step=0.06)
    assert judged(before, after).verdict == verdict


@pytest.mark.parametrize(("folded", "verdict"), [(0.95, "equivalent"), (1.0, "different")])
def test_a_factor_on_recurrent_weights_is_wrong_unless_it_was_folded_in(folded, verdict):
    """They move the cell's result by a tenth of that factor."""
    ends, recurrent = "(float[6,8,16] x) => (float[6,1,8,16] y)", normal(1, 16, 16, seed=1, scale=0.03)
    constants = {"w": WEIGHTS[None], "step": 1 / 127}
    cell = "h = RNN<hidden_size=16>(x, w, r)"
    before = written(ends, f"r = Mul(source, by)  {cell}  y = Identity(h)", source=recurrent, by=folded, **constants)
    codes = stored(recurrent * np.float32(0.95))
    after = written(ends, f"r = DequantizeLinear(codes, scale)  {cell}  {rounded('h', 'y')}", **codes, **constants)
    assert judged(before, after).verdict == verdict


@pytest.mark.parametrize(("share", "is_undone"), [(0.0, True), (-3.0, False), (1.0, False)])
def test_only_ends_that_show_none_of_a_fault_have_undone_it(share, is_undone):
    """A rounded bias errs alike on every sample, and can look like the opposite of a slight fault."""
    link, sound, effect = Link("y", "y"), normal(64, 10), normal(1, 10) / 50
    carried = Carried([link])
    carried.add({link: sound + share * effect}, {}, {link: sound}, {link: sound + effect}, 0.1)
    assert carried.is_undone(64) == is_undone


@pytest.mark.parametrize(("down", "verdict"), [(1.1, "equivalent"), (0.95, "different")])
def test_a_factor_may_move_from_one_operand_of_a_product_to_the_other(down, verdict):
    def attention(query, key, rounds):
        steps = [rounded(each, f"{each}r") if rounds else f"{each}r = Identity({each})" for each in "qk"]
        nodes = f"q = MatMul(x, wq)  k = MatMul(x, wk)  {' '.join(steps)}  t = Transpose(kr)  y = MatMul(qr, t)"
        weights = {"wq": WEIGHTS * np.float32(query), "wk": normal(16, 16, seed=1, scale=0.25) / np.float32(key)}
        return written("(float[32,16] x) => (float[32,32] y)", nodes, **weights, step=0.05)

    assert judged(attention(1, 1, False), attention(1.1, down, True)).verdict == verdict


@pytest.mark.parametrize(("factor", "verdict"), [(1.0, "equivalent"), (1.2, "different")])
def test_a_sum_that_reads_a_wrong_range_is_no_error_of_its_kernel(factor, verdict):
    def residual(g, x):
        hidden = g.Relu(g.MatMul(x, WEIGHTS))
        return g.Add(hidden, g.MatMul(hidden, normal(16, 16, seed=1, scale=0.25)))

    model = one_input(residual, (32, 16))
    coded = transformed(model, "quantize_nodes")
    if factor != 1:
        add, g = next(node for node in coded if node.op == "QuantizedAdd"), GraphBuilder()
        stretch = g.build(stretched=g.Mul(g.input("old", ()), g.const(np.float32(factor), name="by")))
        coded = coded.with_node(stretch["by"]).with_node(stretch["stretched"].but(inputs=(add.inputs[3], "by")))
        coded = coded.with_node(add.but(inputs=(*add.inputs[:3], "stretched", *add.inputs[4:])))
    assert graphcheck.compare(model, coded, samples=8).verdict == verdict


@pytest.mark.parametrize(("slope", "passes"), [(1e-6, True), (2e-5, False)])
def test_a_layer_that_rounds_only_to_float32_may_have_the_slope_of_that(slope, passes):
    """A kernel that decodes 4-bit weights itself multiplies by their scales in another order."""
    tally, values = Tally(), normal(512, 384).astype(np.float64)
    tally.add(values, values * slope, np.zeros_like(values), None, 0)
    tally.roundings = Roundings()
    assert (tally.judge(sharp=True).ratio < 1) == passes


@pytest.mark.parametrize(("factor", "passes"), [(1.0, True), (1.05, False)])
def test_channels_that_hardly_vary_round_one_way_but_hide_no_factor(factor, passes):
    values = (normal(16, scale=8) + normal(512, 16, seed=1, scale=0.01)).astype(np.float64)
    tally, step = Tally(), np.array(0.25)
    tally.add(values, np.rint(values * factor / step) * step - values, np.zeros_like(values), Grid(step), 0)
    assert (tally._judge_gain(None) < 1) == passes


def segmenting(g, x, seed):
    """Its last bias is smaller than the noise that reaches it, and the first resize changes nothing."""
    convolution = partial(g.Conv2D, strides=[1] * 4, padding="SAME")
    for index in range(6):
        product = convolution(x, normal(1, 1, 16, 16, seed=10 * seed + index, scale=0.4))
        x = g.Relu(g.BiasAdd(product, normal(16, seed=index, scale=0.3)))
    x = convolution(x, normal(1, 1, 16, 2, seed=seed, scale=0.3), name="head/Conv2D")
    x = g.BiasAdd(x, g.const(np.float32([-0.03, 0.03]), name="head/bias"), name="head/BiasAdd")
    for side in (24, 32):
        x = g.ResizeBilinear(x, np.int32([side, side]), align_corners=True, name=f"head/resize{side}")
    return g.Softmax(x)


@pytest.mark.parametrize("seed", [1, 2, 3, 11, 12])
def test_the_two_ends_of_a_slight_layer_are_not_taken_for_each_other(seed):
    model = one_input(partial(segmenting, seed=seed), (1, 24, 24, 16))
    result = graphcheck.compare(model, transformed(model, "quantize_nodes"), samples=8, search=0)
    assert result.equivalent, result.reason
    wrong = transformed(edited(model, "head/bias", lambda bias: bias * 8), "quantize_nodes")
    assert blamed(graphcheck.compare(model, wrong, samples=8, search=0)) == "head"


def test_transposed_weights_are_found_though_an_outlier_makes_their_layer_coarse():
    filters = np.random.default_rng(0).normal(size=(24, 24, 3, 3)).astype(np.float32) / 12
    filters[5, 5, 1, 1] = 300 * np.abs(filters).max()
    ends, swap = "(float[8,24,6,6] x) => (float[8,24,4,4] y)", "Transpose <perm = [0, 1, 3, 2]>"
    before = written(ends, "y = Conv(x, w)", w=filters)

    def verdict(weights, nodes="h = Conv(x, w)"):
        scale = np.abs(weights).max((1, 2, 3)) / 127
        codes = np.rint(weights / scale[:, None, None, None]).astype(np.int8)
        nodes = f"w = DequantizeLinear <axis = 0> (codes, scale)  {nodes}  {rounded('h', 'y')}"
        return judged(before, written(ends, nodes, codes=codes, scale=scale, step=2.5), ranges={"x": (-1, 1)})

    assert verdict(filters).verdict != "different"
    for nodes in ("h = Conv(x, w)", "h = Conv <group = 1> (x, w)"):
        assert_different(verdict(filters.swapaxes(2, 3), nodes), "is transposed")
    made_to_match = f"turned = {swap} (x)  c = Conv(turned, w)  h = {swap} (c)"
    assert verdict(filters.swapaxes(2, 3), made_to_match).verdict != "different"
