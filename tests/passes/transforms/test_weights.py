import numpy as np
import pytest

from graphcheck.engines.reference import Interpreter
from graphcheck.errors import GraphcheckError
from graphcheck.ir import GraphBuilder
from graphcheck.passes.driver import apply
from graphcheck.passes.transforms.weights import quantize_weights, round_weights

RANGES = {"both signs": (-1, 3), "symmetric": (-2, 2), "negative": (-5, -2), "positive": (1, 2), "tiny": (-1e-6, 1e-6)}


def spread(low, high):
    return np.linspace(low, high, 1024, dtype=np.float32)


def stored(invocation, values, use=lambda g, x, w: g.Mul(x, w)):
    """The pass's result, and the values that it leaves under the constant's name."""
    g = GraphBuilder()
    applied = apply(invocation, g.build(y=use(g, g.input("x", values.shape), g.const(values, name="w"))))
    return applied, Interpreter(applied.graph).run({}, ["w"])["w"]


@pytest.mark.parametrize(("low", "high"), RANGES.values(), ids=RANGES)
def test_quantized_weights_are_within_half_a_step(low, high):
    applied, values = stored(quantize_weights, spread(low, high))

    assert applied.graph["w"].inputs == ("w_quantized_const", "w_quantized_min", "w_quantized_max")
    assert np.abs(values - spread(low, high)).max() <= 0.501 * (max(high, 0) - min(low, 0)) / 255


@pytest.mark.parametrize("value", [0, 1, -3])
def test_uniform_weights_keep_their_value_and_get_a_range_that_kernels_accept(value):
    applied, values = stored(quantize_weights, np.full(1024, value, np.float32))

    np.testing.assert_allclose(values, value, rtol=1e-6)
    assert applied.graph["w_quantized_min"].literal.array < applied.graph["w_quantized_max"].literal.array


@pytest.mark.parametrize("steps", [1, 3, 256])
@pytest.mark.parametrize(("low", "high"), RANGES.values(), ids=RANGES)
def test_rounded_weights_take_that_many_values_inside_their_own_range(low, high, steps):
    _, values = stored(round_weights(num_steps=steps), spread(low, high))

    assert len(np.unique(values)) == steps
    assert low < values.min() <= values.max() < high
    assert np.abs(values - spread(low, high)).max() <= 0.501 * (high - low) / steps


@pytest.mark.parametrize(("low", "high"), RANGES.values(), ids=RANGES)
def test_rounding_keeps_pruned_weights_at_zero(low, high):
    pruned = spread(low, high) * (np.arange(1024) % 3 != 1)
    _, values = stored(round_weights(num_steps=16), pruned)

    assert not values[pruned == 0].any()
    assert len(np.unique(values)) <= 16
    assert np.abs(values - pruned).max() <= 0.501 * np.ptp(pruned) / 15


USES = {
    "divisor": lambda g, x, w: g.RealDiv(x, g.Identity(w)),
    "variance": lambda g, x, w: g.Mul(x, g.Rsqrt(g.AddV2(w, 1e-3))),
    "indices": lambda g, x, w: g.GatherV2(x, g.Cast(w, DstT="int32"), 0),
    "batch norm": lambda g, x, w: g.FusedBatchNormV3(g.Reshape(x, [1, 1, 1, -1]), x, x, x, w, is_training=False),
}


@pytest.mark.parametrize("transform", [quantize_weights, round_weights], ids=repr)
@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_constants_that_are_not_weights_stay(transform, use):
    applied, _ = stored(transform, spread(1e-4, 9), use)

    assert not applied.changed
    assert applied.refusals == ["it is used as a variance, divisor, index or range"]


def test_a_constant_that_is_fed_stays():
    g = GraphBuilder()
    graph = g.build(y=g.Neg(g.const(spread(-1, 1), name="w")))

    assert apply(quantize_weights, graph, ["w"]).refusals == ["w is not constant"]


@pytest.mark.parametrize("steps", [0, -4])
def test_a_step_count_below_one_is_an_error(steps):
    with pytest.raises(GraphcheckError, match="num_steps must be from 1"):
        stored(round_weights(num_steps=steps), spread(-1, 1))


def test_rounding_twice_to_the_same_number_of_values_changes_nothing_more():
    _, once = stored(round_weights(num_steps=16), spread(-1, 3))
    applied, _ = stored(round_weights(num_steps=16), once)

    assert applied.refusals == ["it is evenly spaced already, and would only be rescaled"]


def test_one_value_is_the_middle_of_the_range_even_beside_zeros():
    _, values = stored(round_weights(num_steps=1), spread(-1, 3) * (np.arange(1024) % 3 != 1))

    assert np.unique(values).tolist() == [1]
