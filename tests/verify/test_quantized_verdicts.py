import numpy as np
import pytest

from graphcheck.verify.noise.lattices import lattice_spacing
from tests.verify.nets import compared, edited, mlp, normal, one_input, transformed

RECIPES = ["quantize_weights(minimum_size=16)", "round_weights(num_steps=64)", "quantize_nodes obfuscate_names"]
DATA = {"x": np.random.default_rng(0).uniform(-1, 1, (8, 4, 16)).astype(np.float32)}


@pytest.mark.parametrize("recipe", RECIPES)
def test_correct_quantization_passes(recipe):
    result = compared(mlp(), transformed(mlp(), recipe))
    assert result.equivalent, result.reason
    assert result.fidelity == "quantizing"
    assert result.accuracy[0].error > 1e-3
    assert max(layer.ratio for layer in result.layers) <= 1


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize(
    ("constant", "change", "blamed"),
    [("fc2/weights", lambda w: w * 1.05, "fc2/MatMul"), ("fc3/bias", np.zeros_like, "fc3/BiasAdd")],
    ids=["weights", "bias"],
)
def test_a_mistake_under_the_quantization_noise_is_blamed(recipe, constant, change, blamed):
    result = compared(mlp(), transformed(edited(mlp(), constant, change), recipe))
    assert result.verdict == "different"
    assert result.divergence.before.name == blamed


def test_one_wrong_weight_is_found_against_its_source():
    def one_off(weights):
        weights[3, 5] += 0.05
        return weights

    result = compared(mlp(), transformed(edited(mlp(), "fc2/weights", one_off), RECIPES[0]))
    assert "half the spacing" in result.reason
    assert result.divergence.worst.index == (3, 5)


def test_coarse_steps_buy_no_pass():
    assert compared(mlp(), transformed(mlp(), "round_weights(num_steps=3)")).verdict != "equivalent"


def test_a_range_that_covers_the_data_passes_and_one_that_clips_it_is_a_finding():
    def with_range(limit):
        return compared(
            mlp(), transformed(mlp(), f"quantize_nodes(fallback_min=-{limit}, fallback_max={limit})"), data=DATA
        )

    assert with_range(4).equivalent
    clipped = with_range(1)
    assert clipped.verdict == "different"
    assert "cuts off" in clipped.reason
    assert clipped.clipping[0].share > 0.05


def test_slight_clipping_is_reported_and_passes():
    before = one_input(lambda g, x: g.Mul(x, 2.0), (4, 16))
    after = one_input(lambda g, x: g.FakeQuantWithMinMaxArgs(g.Mul(x, 2.0), min=-1.9, max=1.9), (4, 16))
    result = compared(before, after, data=DATA)
    assert result.equivalent
    assert result.clipping[0].tensor == "y"


def test_half_precision_allows_its_own_rounding_and_no_more():
    def layer(factor, dtype):
        def body(g, x):
            weights = g.const(normal(8, 8) * factor, dtype)
            return g.Cast(g.MatMul(g.Cast(x, DstT=dtype), weights), DstT="float32")

        return one_input(body)

    for dtype, mistake in (("float16", 1.005), ("bfloat16", 1.03)):
        assert compared(layer(1, "float32"), layer(1, dtype)).equivalent
        assert compared(layer(1, "float32"), layer(mistake, dtype)).verdict == "different"


@pytest.mark.parametrize("steps", [8, 256, 4096])
def test_the_step_of_rounded_weights_is_recovered(steps):
    weights = normal(200)
    step = np.ptp(weights) / steps
    assert lattice_spacing((np.floor(weights / step) * step + 0.123).astype(np.float32)) == pytest.approx(
        step, rel=1e-3
    )


def test_ordinary_weights_are_on_no_lattice():
    assert [lattice_spacing(normal(size, seed=seed)) for size in (16, 1000) for seed in range(20)] == [None] * 40


def test_a_constant_computed_in_eight_bits_may_be_more_than_half_a_step_from_its_source():
    def layer(factor):
        def body(g, x):
            large, small = 3 * normal(400, seed=1), 0.5 * normal(400, seed=2)
            return g.Add(x, g.Sub(large, g.Mul(small * factor, normal(400, seed=3))))

        return one_input(body, (8, 400))

    assert compared(layer(1), transformed(layer(1), "quantize_nodes")).equivalent
    assert compared(layer(1), transformed(layer(1.5), "quantize_nodes")).verdict == "different"


@pytest.mark.parametrize("seed", range(4))
def test_thick_layers_of_few_codes_are_no_false_alarm_on_two_samples(monkeypatch, seed):
    """A model of many thousand like tensors is matched only here and there, which a lower limit stands in for."""

    def rotations(g, x):
        for layer in range(60):
            x = g.Neg(g.Mul(g.MatMul(x, np.linalg.qr(normal(8, 8, seed=layer))[0]), 1.0))
        return x

    monkeypatch.setattr("graphcheck.verify.layers.matching._MOST_CANDIDATES", 55)
    before = one_input(rotations, (2, 8))
    result = compared(before, transformed(before, "quantize_nodes"), samples=2, seed=seed)
    assert result.equivalent, result.reason
