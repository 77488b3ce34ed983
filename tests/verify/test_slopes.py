"""A weight that is a few percent off, in a layer whose rounding is larger than that."""

from pathlib import Path

import numpy as np
import pytest

import graphcheck
from tests.verify.nets import edited, normal, one_input, transformed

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
