"""Roundings that the rounded weights alone do not show: of weights that were on a grid, and to very few values."""

import numpy as np
import pytest

from graphcheck.fidelity import QUANTIZING
from tests.verify.nets import compared, edited, normal, one_input, transformed
from tests.verify.written import assert_different, assert_equivalent

WEIGHTS = normal(16, 16)
ON_A_GRID = {"whole numbers": np.rint(6 * WEIGHTS), "a ramp": np.linspace(-1, 2, 256).reshape(16, 16).T}


def layer(weights):
    return one_input(lambda g, x: g.MatMul(x, g.const(np.float32(weights), name="w")), (4, 16))


def with_one_moved(by):
    return lambda weights: weights + by * (np.arange(256) == 37).reshape(16, 16)


@pytest.mark.parametrize("steps", [20, 100])
@pytest.mark.parametrize("kind", [*ON_A_GRID, "rounded before"])
def test_weights_on_a_grid_may_be_rounded_to_another(kind, steps):
    before = layer(ON_A_GRID[kind]) if kind in ON_A_GRID else transformed(layer(WEIGHTS), "round_weights")
    after = transformed(before, f"round_weights(num_steps={steps})")
    result = compared(before, after, QUANTIZING, samples=6)
    assert_equivalent(result)
    assert result.outputs[0].error > 1e-3
    step = np.diff(np.unique(after["w"].literal.array)).min()
    for spoil in (with_one_moved(2 * step), lambda w: w + step, lambda w: w * 1.05, np.transpose):
        assert_different(compared(before, edited(after, "w", spoil), QUANTIZING, samples=6))


@pytest.mark.parametrize("weights", [np.sign(WEIGHTS), np.rint(WEIGHTS), np.rint(2 * WEIGHTS) + 0.5])
@pytest.mark.parametrize("spoil", [lambda w: w * 0.99, lambda w: w + 0.01, with_one_moved(0.01), with_one_moved(1)])
def test_a_slight_change_to_weights_on_a_grid_is_no_rounding(weights, spoil):
    assert_different(compared(layer(weights), layer(spoil(weights)), QUANTIZING, samples=6))


@pytest.mark.parametrize("steps", [1, 2, 3, 4])
def test_weights_may_be_rounded_to_very_few_values(steps):
    before = layer(2 + WEIGHTS / 50)
    after = transformed(before, f"round_weights(num_steps={steps})")
    assert_equivalent(compared(before, after, QUANTIZING, samples=6))
    step = np.ptp(WEIGHTS / 50) / steps
    for spoil in (with_one_moved(2 * step), lambda w: w + step, lambda w: w * 1.01, *[np.flipud] * (steps > 1)):
        assert_different(compared(before, edited(after, "w", spoil), QUANTIZING, samples=6))


@pytest.mark.parametrize("steps", [1, 2, 3])
@pytest.mark.parametrize("weights", [WEIGHTS, WEIGHTS * (WEIGHTS > -1)], ids=["dense", "with zeros"])
def test_few_values_that_lose_the_model_are_inconclusive(weights, steps):
    after = transformed(layer(weights), f"round_weights(num_steps={steps})")
    assert compared(layer(weights), after, QUANTIZING, samples=6).verdict == "inconclusive"


def test_one_value_is_a_lost_constant_unless_the_rewrite_says_that_it_rounds():
    gains = np.linspace(0.9, 1.1, 256).reshape(16, 16)
    assert_different(compared(layer(gains), layer(np.ones((16, 16))), samples=6))


_DISTANCES = np.arange(16)[:, None] - np.arange(16)
_HARDENED = {
    "a mask loses its bias": (np.where(_DISTANCES < 0, -1e4, -_DISTANCES / 16), np.where(_DISTANCES < 0, -1e4, 0)),
    "a soft gate is made hard": (np.resize([0, 0.7, 1, 1], (16, 16)), np.resize([0, 1, 1, 1], (16, 16))),
    "positions come in pairs": (np.resize(np.arange(16), (16, 16)) / 8, np.resize(np.arange(16) // 2, (16, 16)) / 4),
}


@pytest.mark.parametrize("tables", _HARDENED.values(), ids=_HARDENED)
def test_a_table_that_loses_some_of_its_levels_is_no_rounding_unless_the_rewrite_says_so(tables):
    before, after = (
        one_input(lambda g, x, each=each: g.Softmax(g.AddV2(x, g.const(np.float32(each), name="w"))), (16, 16))
        for each in tables
    )
    assert_different(compared(before, after, samples=6))
