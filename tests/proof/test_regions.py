"""`diff` names the places that changed, and no others."""

from pathlib import Path

import numpy as np
import pytest

import graphcheck
from tests.proof.plain import assert_proved, text_model
from tests.proof.residual import LAYERS, residual_net
from tests.verify.nets import normal
from tests.verify.written import rounded, stored

BEFORE = residual_net()


def names(nodes):
    return [node.name for node in nodes]


def regions_with(**changes):
    result = graphcheck.diff(BEFORE, residual_net(**changes))
    assert (result.proved, result.verdict, result.rounded) == (False, "inconclusive", ())
    assert f"differ in {len(result.regions)} region" in result.reason
    return result.regions


def layers_in(region):
    return {layer for layer in LAYERS for name in names(region.before + region.after) if name.startswith(layer)}


def test_the_folded_net_has_no_regions():
    assert_proved(BEFORE, residual_net(folded=True))


@pytest.mark.parametrize("layer", LAYERS)
def test_weights_that_are_off_by_a_ten_thousandth_name_their_layer_alone(layer):
    (region,) = regions_with(folded=True, gains={layer: 1.0001})
    assert layers_in(region) == {layer}
    assert f"{layer}/conv" in names(region.before)
    assert f"{layer}/conv" in names(region.after)
    assert region.changes == ("the tensor of weights is 1.0001 times what it was",)


def test_a_changed_constant_is_named_where_nothing_else_changed():
    (region,) = regions_with(gains={"block2/a": 1.0001})
    assert region.changes == ("the constant 'block2/a/weights' is 1.0001 times what it was",)


@pytest.mark.parametrize("folded", [False, True])
def test_a_changed_attribute_is_given_with_both_values(folded):
    (region,) = regions_with(folded=folded, attrs={"block1/a": {"dilations": [1, 2, 2, 1]}})
    assert layers_in(region) == {"block1/a"}
    assert region.changes == ("the attribute dilations of 'block1/a/conv' was (1, 1, 1, 1), and is (1, 2, 2, 1)",)


def test_a_dropped_or_added_activation_is_on_its_own_side_of_one_region():
    (dropped,) = regions_with(folded=True, linear=["block2/a"])
    (added,) = graphcheck.diff(residual_net(linear=["block2/a"]), residual_net(folded=True)).regions
    assert names(dropped.before)[0] == names(added.after)[0] == "block2/a/relu"
    assert "Relu" not in [node.op for node in dropped.after + added.before]
    assert layers_in(dropped) | layers_in(added) <= {"block2/a", "block2/b"}


def test_two_faults_are_two_regions_in_their_order():
    regions = regions_with(folded=True, gains={"block2/b": 0.99, "stem": 1.01})
    assert list(map(layers_in, regions)) == [{"stem"}, {"block2/b"}]
    assert [each.changes for each in regions] == [
        (f"the tensor of weights is {gain} times what it was",) for gain in (1.01, 0.99)
    ]


def test_blame_lies_in_the_region():
    result = graphcheck.compare(BEFORE, residual_net(folded=True, gains={"block1/b": 1.05}), samples=4)
    (region,) = result.regions
    assert result.verdict == "different"
    assert result.divergence.before.name in names(region.before)


def two_layers(*, quantized, gain=1.0, slope=0.1):
    first, second = normal(8, 8, seed=1), normal(8, 8, seed=2) * np.float32(gain)
    nodes = f"h = MatMul(x, first)  a = LeakyRelu <alpha = {slope}> (h)  p = MatMul(INPUT, second)  y = Tanh(p)"
    if not quantized:
        return text_model("float[4,8] x", nodes.replace("INPUT", "a"), {"first": first, "second": second})
    coding = f"{rounded('a', 'coarse')}  second = DequantizeLinear(codes, scale)  p ="
    nodes = nodes.replace("INPUT", "coarse").replace("p =", coding)
    return text_model("float[4,8] x", nodes, {"first": first, "step": 0.1, **stored(second)})


def test_a_quantized_model_is_the_same_structure_with_tensors_rounded():
    result = graphcheck.diff(two_layers(quantized=False), two_layers(quantized=True))
    assert (result.proved, result.verdict, result.regions) == (False, "inconclusive", ())
    assert set(result.rounded) == {"coarse_codes", "codes"}
    assert result.reason == "not proved: the same structure, with 2 tensors rounded"


@pytest.mark.parametrize(("gain", "regions"), [(1, 0), (1.1, 1)])
def test_a_rounded_product_that_is_split_is_only_rounded(gain, regions):
    weights = normal(8, 16)
    nodes = """h = MatMul(x, w)  a, b = Split<axis=1, num_outputs=2>(h)  c = Softsign(a)  d = Softsign(b)
        y = Mul(c, d)"""
    scales = np.abs(weights).max(0) / 127
    coded = {"codes": np.rint(weights / scales).astype(np.int8), "scale": scales * np.float32(gain)}
    after = text_model("float[4,8] x", f"w = DequantizeLinear(codes, scale)  {nodes}", coded)
    assert len(graphcheck.diff(text_model("float[4,8] x", nodes, {"w": weights}), after).regions) == regions


@pytest.mark.parametrize(
    ("change", "op", "saying"),
    [({"gain": 1.2}, "MatMul", "times what it was"), ({"slope": 0.2}, "LeakyRelu", "0.2")],
    ids=["weights", "attribute"],
)
def test_a_change_besides_the_rounding_is_a_region(change, op, saying):
    result = graphcheck.diff(two_layers(quantized=False), two_layers(quantized=True, **change))
    (region,) = result.regions
    assert result.reason == "not proved: the same structure, with 2 tensors rounded, but for 1 region"
    assert op in [node.op for node in region.before]
    assert saying in " ".join(region.changes)


def test_an_operand_from_another_place_is_named():
    first, second = (
        text_model("float[4,8] x", f"r = Relu(x) t = Tanh(r) y = Mul(t, {skip})", {}, "float[4,8] y") for skip in "rx"
    )
    (region,) = graphcheck.diff(first, second).regions
    assert region.changes == ("'y' reads 'x' instead of 'r'",)


def test_a_mask_that_is_cast_to_half_precision_is_only_rounded():
    def masked(kind, weights):
        casts = f"m = Cast<to = {kind}>(mask)  r = Cast<to = {kind}>(x)"
        nodes = f"{casts}  h = MatMul(r, w)  s = Mul(h, m)  y = Cast<to = 1>(s)"
        return text_model("float[8,16] x, int64[8,16] mask", nodes, {"w": weights})

    weights = normal(16, 16)
    assert graphcheck.diff(masked(1, weights), masked(10, np.float16(weights))).regions == ()
    assert graphcheck.diff(masked(1, weights), masked(10, np.float16(1.1 * weights))).regions


def test_eight_bit_kernels_only_round():
    model = graphcheck.load(Path(__file__).parents[2] / "cases/demo/digits.pb")
    result = graphcheck.diff(model, graphcheck.transform(model, "eight_bit", verify=False))
    assert (bool(result.rounded), result.regions) == (True, ())
