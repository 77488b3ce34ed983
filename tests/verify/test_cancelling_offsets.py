"""Where a batch norm's shift cancels its mean, what is left on tiny inputs is still rounded at their size."""

import numpy as np
import pytest

from tests.verify.nets import compared, normal, one_input, transformed
from tests.verify.written import assert_different, judged, written

TINY = {"x": (-1e-3, 1e-3)}
SEEDS = range(4)


def statistics(seed, channels):
    gamma, mean, spread = (1 + np.abs(normal(channels, seed=3 * seed + each)) for each in range(3))
    return gamma, 10 * mean, spread**2, gamma / np.sqrt(spread**2 + np.float32(1e-3))


def assert_only_the_fault_differs(verdicts):
    """A factor of 1.5 on so small a result is only some hundreds of the mean's roundings."""
    for seed in SEEDS:
        assert (sound := verdicts(seed, 1.0)).verdict != "different", sound.reason
        assert_different(verdicts(seed, 1.5))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("cancelled_by", ["shift", "bias", "equal shift"])
def test_a_fold_in_onnx(channels, cancelled_by):
    ends = f"(float[1,3,2,2] x) => (float[1,{channels},2,2] y)"

    def verdicts(seed, fault):
        (gamma, mean, variance, gain), weights = statistics(seed, channels), normal(channels, 3, 1, 1, seed=seed)
        if cancelled_by == "equal shift":
            gamma, mean, variance = (np.full(channels, each, np.float32) for each in (1, 10, 0.999))
            gain = gamma / np.sqrt(np.float64(variance) + 1e-3)
        bias, shift = (mean, 0 * mean) if cancelled_by == "bias" else (0 * mean, np.float32(mean * gain))
        nodes = "h = Conv(x, w, b)  n = BatchNormalization<epsilon=0.001>(h, g, s, m, v)  y = Relu(n)"
        before = written(ends, nodes, w=weights, b=bias, g=gamma, s=shift, m=mean, v=variance)
        folded = {"w": weights * gain[:, None, None, None] * fault, "b": (bias - mean) * np.float64(gain) + shift}
        after = written(ends, "n = Conv(x, w, b)  y = Relu(n)", **{key: np.float32(v) for key, v in folded.items()})
        return judged(before, after, ranges=TINY)

    assert_only_the_fault_differs(verdicts)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("spelt_out", "passes"), [(False, "fold_old_batch_norms"), (False, "lite"), (True, "lite")])
def test_a_fold_in_a_graph(channels, spelt_out, passes):
    def verdicts(seed, fault):
        gamma, mean, variance, gain = statistics(seed, channels)

        def net(g, x, factor=1.0):
            y = g.Conv2D(x, normal(1, 1, 3, channels, seed=seed) * factor, strides=[1] * 4, padding="SAME")
            if spelt_out:
                return g.Add(g.Mul(g.Sub(y, mean), gain), mean * gain)
            return g.FusedBatchNormV3(g.BiasAdd(y, mean), gamma, 0 * mean, mean, variance, is_training=False)

        after = transformed(one_input(lambda g, x: net(g, x, fault), (1, 2, 2, 3)), passes)
        return compared(one_input(net, (1, 2, 2, 3)), after, ranges=TINY, samples=8)

    assert_only_the_fault_differs(verdicts)


def test_offsets_that_do_not_cancel_leave_a_tie_a_tie():
    before = one_input(lambda g, x: g.Greater(g.Add(g.Mul(g.Sub(x, 1.0), 2.0), 1.0), 0.0))
    after = one_input(lambda g, x: g.GreaterEqual(x, 0.5))
    assert_different(compared(before, after, data={"x": np.full((4, 8), 0.5, np.float32)}))


@pytest.mark.parametrize(("left", "is_fault"), [(1e-6, False), (1e-4, True)])
def test_scalar_offsets_that_swallow_the_input_leave_one_rounding_open(left, is_fault):
    before = one_input(lambda g, x: g.Add(g.Mul(g.Sub(x, 16.0), 0.5), 8.0))
    after = one_input(lambda g, x: g.Add(g.Mul(x, 0.5), left))
    assert (compared(before, after, ranges={"x": (0, 1e-7)}).verdict == "different") == is_fault
