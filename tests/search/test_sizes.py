"""Faults that need a certain size."""

import numpy as np
import pytest

from tests.search.searched import assert_only_a_search_finds, integers, searched
from tests.verify.nets import normal
from tests.verify.written import assert_equivalent, written

STEPS = "(float[batch,steps,4] x) => (float[batch,4] y)"


def last_steps(count):
    """The sum of that many last steps, or of all."""
    cut = "kept = Slice(t, start, end, one)" if count else "kept = Identity(t)"
    nodes = f"t = Tanh(x) {cut} y = ReduceSum<keepdims=0>(kept, one)"
    return written(STEPS, nodes, one=integers(1), start=integers(-(count or 0)), end=integers(2**40))


@pytest.mark.parametrize("window", [64, 700, 20_000])
def test_a_lost_window_is_found_and_its_length_is_told(window):
    result = assert_only_a_search_finds(last_steps(window), last_steps(None), f"'steps' is more than {window};")
    assert result.evidence.feeds["x"].shape[1] == window + 1


def test_a_window_beyond_a_stated_size_is_no_difference():
    assert_equivalent(searched(last_steps(64), last_steps(None), dims={"steps": (1, 64)}))
    assert_equivalent(searched(last_steps(64), last_steps(None), shapes={"x": (2, 30, 4)}))


def test_data_says_how_long_a_row_may_be_unless_a_size_is_stated():
    data = {"x": normal(6, 20, 4)}
    assert_equivalent(searched(last_steps(64), last_steps(None), data=data))
    assert searched(last_steps(64), last_steps(None), data=data, dims={"steps": (1, 99)}).verdict == "different"


@pytest.mark.parametrize("frames", [50, 3000])
def test_a_limit_behind_a_stride_is_found(frames):
    def strided(end):
        nodes = "s = Slice(x, nil, far, one, stride) k = Slice(s, nil, end, one) y = ReduceSum<keepdims=0>(k, one)"
        return written(STEPS, nodes, nil=integers(0), far=integers(2**40), one=integers(1), stride=integers(8), end=end)

    assert_only_a_search_finds(strided(integers(2**40)), strided(integers(frames)), f"is more than {8 * frames};")


def test_a_clamp_on_positions_is_passed():
    def placed(clamp):
        nodes = f"""n = Shape<start=1, end=2>(x) m = Squeeze(n) r = Range(nil, m, step) {clamp} p = Gather(table, at)
            s = Mul(x, p) y = ReduceSum<keepdims=0>(s, one)"""
        constants = {"nil": np.int64(0), "step": np.int64(1), "one": integers(1), "last": np.int64(4095)}
        return written(STEPS, nodes, table=normal(9000, 4), **constants)

    assert_only_a_search_finds(placed("at = Identity(r)"), placed("at = Min(r, last)"), "is more than 4096;")


def test_rounding_that_grows_with_the_length_is_told_from_a_slight_mistake():
    def waves(source, pitch=0.7):
        nodes = f"""n = Shape<end=1>(x) m = Squeeze(n) r = Range(nil, m, one) {source} y = Add(x, wave)"""
        table = np.sin(np.arange(3000) * np.float64(np.float32(0.7))).astype(np.float32)
        constants = {"nil": np.int64(0), "one": np.int64(1), "table": table, "pitch": np.float32([pitch] * 2)}
        return written("(float[steps] x) => (float[steps] y)", nodes, first=np.int64(0), far=1000.0, **constants)

    computed = "f = Cast<to=1>(r) k = Gather(pitch, first) a = Mul(f, k) {} "
    before = waves("wave = Gather(table, r)")
    assert_equivalent(searched(before, waves(computed.format("wave = Sin(a)"))))
    assert searched(before, waves(computed.format("b = Min(a, far) wave = Sin(b)"))).verdict == "different"


def chunked(whole_chunks):
    """The mean of the steps, from chunks of 4."""
    nodes = """
        n = Shape<start=1, end=2>(x) spare = Mod(n, four) lacking = Sub(four, spare)
        pads = Concat<axis=0>(nil, lacking) padded = Pad(x, pads, , one)
        total = ReduceSum<keepdims=0>(padded, one) """
    nodes += "count = Max(n, four)" if whole_chunks else "count = Identity(n)"
    nodes += " real = Cast<to=1>(count) y = Div(total, real)"
    return written(STEPS, nodes, four=integers(4), nil=integers(0), one=integers(1))


def test_a_sequence_shorter_than_a_chunk_is_tried():
    result = searched(chunked(False), chunked(True))
    assert "'steps' is less than 4" in result.reason
    assert_equivalent(searched(chunked(False), chunked(True), dims={"steps": (4, 100)}))


def test_an_empty_cache_is_tried():
    def newest(nodes):
        ends = "(float[2,past,4] cache, float[2,3,4] x) => (float[2,3,4] y)"
        return written(ends, f"all = Concat<axis=1>(cache, x) {nodes}", one=integers(1), end=integers(2**40))

    counted = "n = Shape<start=1, end=2>(cache) {} kept = Slice(all, first, end, one) y = ReduceSum(kept, one)"
    before = newest(counted.format("first = Identity(n)"))
    after = newest(counted.format("first = Max(n, one)"))
    assert_only_a_search_finds(before, after, "'past' is less than 1")


def test_what_a_runtime_makes_of_the_mean_of_nothing_is_not_held_against_a_rewrite():
    before = written(STEPS, "y = ReduceMean<keepdims=0>(x, one)", one=integers(1))
    nodes = "s = ReduceSum<keepdims=0>(x, one) n = Shape<start=1, end=2>(x) r = Cast<to=1>(n) q = Reciprocal(r)"
    after = written(STEPS, f"{nodes} y = Mul(s, q)", one=integers(1))
    assert_equivalent(searched(before, after))


def test_an_empty_batch_that_after_refuses_is_only_noted():
    ends = "(float[batch,2,3] x) => (float[batch,6] y)"
    before = written(ends, "f = Reshape(x, flat) y = Relu(f)", flat=integers(-1, 6))
    nodes = (
        "n = Shape<end=1>(x) s = Concat<axis=0>(n, rest) f = Reshape(x, s) a = Abs(f) t = Add(a, f) y = Mul(t, half)"
    )
    after = written(ends, nodes, rest=integers(-1), half=0.5)
    result = searched(before, after)
    assert_equivalent(result)
    assert any("'batch' of 0" in note for note in result.notes)
    assert searched(before, after, dims={"batch": (0, 9)}).verdict == "different"


def test_sizes_that_only_broadcast_are_not_told_apart():
    ends = "(float[a,4] x, float[b,4] z) => (float[a,4] y)"
    before = written(ends, "y = Max(x, z)")
    nodes = "p = Unsqueeze(x, nil) q = Unsqueeze(z, nil) c = Concat<axis=0>(p, q) y = ReduceMax<keepdims=0>(c, nil)"
    assert_equivalent(searched(before, written(ends, nodes, nil=integers(0))))


def test_a_stated_size_that_costs_too_much_is_named():
    ends = "(float[steps,4] x) => (float[steps,steps] y)"
    before = written(ends, "t = Transpose(x) p = MatMul(x, t) y = Relu(p)")
    after = written(ends, "t = Transpose(x) p = MatMul(x, t) a = Abs(p) s = Add(a, p) y = Mul(s, half)", half=0.5)
    result = searched(before, after, dims={"steps": (1, 10**6)})
    assert_equivalent(result)
    assert "no input reached 'steps' of 1000000, which takes a larger --search" in result.reason


def test_a_count_that_is_an_input_is_tried_past_a_limit():
    def ramp(cap):
        nodes = "r = Range(nil, n, one) kept = Slice(r, first, cap) f = Cast<to=1>(kept) s = ReduceSum(f) y = Mul(x, s)"
        constants = {"cap": integers(cap), "first": integers(0), "nil": np.int64(0), "one": np.int64(1)}
        return written("(float[4] x, int64 n) => (float[4] y)", nodes, **constants)

    assert_only_a_search_finds(ramp(10**12), ramp(40), "'n' is 41")
