"""Faults behind a decision that ordinary inputs never take."""

import numpy as np
import pytest

from graphcheck.verify.search import coverage, steering
from tests.search.searched import assert_only_a_search_finds, searched
from tests.verify.nets import normal
from tests.verify.written import ROWS, WEIGHTS, assert_different, assert_equivalent, judged, written

ROW = "(float[1,12] x) => (float[1,12] y)"
FIRST, SECOND = (np.random.default_rng(seed).normal(size=(12, 1)).astype(np.float32) for seed in (1, 2))


def chosen(condition, rare="Neg", **constants):
    nodes = f"{condition} usual = Tanh(x) rare = {rare}(x) y = Where(c, rare, usual)"
    return written(ROW, nodes, w=FIRST, v=SECOND, **constants)


def in_a_band(rare):
    condition = "u = MatMul(x, w) a = Greater(u, low) b = Less(u, high) c = And(a, b)"
    return chosen(condition, rare, low=17.0, high=17.2)


@pytest.mark.parametrize("seed", range(3))
def test_a_narrow_band_behind_a_layer_is_reached(seed):
    assert_different(searched(in_a_band("Neg"), in_a_band("Abs"), seed=seed), "steered at")


def test_the_same_seed_finds_the_same_witness():
    first, second = (searched(in_a_band("Neg"), in_a_band("Abs")) for _ in range(2))
    assert first.reason == second.reason
    np.testing.assert_array_equal(first.evidence.feeds["x"], second.evidence.feeds["x"])


def thresholded(limit, gain=1.0):
    nodes = "h = MatMul(x, w) g = Mul(h, gain) u = Softsign(g) c = Greater(u, limit)"
    return chosen(nodes, limit=limit, gain=gain)


@pytest.mark.parametrize("moved", [0.9003, 0.8997])
def test_a_threshold_that_has_moved_a_little_is_found_through_the_layers(moved):
    assert_different(searched(thresholded(0.9), thresholded(moved)), "steered at")


@pytest.mark.parametrize("seed", range(3))
def test_a_threshold_that_was_moved_through_a_layer_passes_at_its_very_edge(seed):
    after = chosen("u = MatMul(x, w) c = Greater(u, limit)", limit=9.0)
    assert_equivalent(searched(thresholded(0.9), after, seed=seed))


def test_a_branch_inside_a_branch_is_reached():
    def nested(innermost):
        inner = f"""If(d) <then_branch = t2 () => (float[1,12] p) {{ p = {innermost}(x) }},
                           else_branch = e2 () => (float[1,12] q) {{ q = Sin(x) }}>"""
        taken = f"k = MatMul(x, v) o = Sub(k, centre) m = Abs(o) d = Less(m, near) r = {inner}"
        nodes = f"""u = MatMul(x, w) c = Greater(u, far)
            y = If(c) <then_branch = t () => (float[1,12] r) {{ {taken} }},
                       else_branch = e () => (float[1,12] s) {{ s = Tanh(x) }}>"""
        return written(ROW, nodes, w=FIRST, v=SECOND, far=20.0, centre=-15.0, near=0.5)

    assert_only_a_search_finds(nested("Neg"), nested("Abs"), "steered at")


def test_an_image_is_steered_inside_its_range():
    def exposed(limit):
        ends = "(float[1,3,16,16] x) => (float[1,3,16,16] y)"
        nodes = "d = Mul(x, tint) m = ReduceMean(d) k = Min(m, limit) y = Mul(x, k)"
        return written(ends, nodes, tint=np.array([3, -3, 0], np.float32).reshape(3, 1, 1), limit=limit)

    result = searched(exposed(0.9), exposed(2.0), ranges={"x": (0, 1)})
    assert result.verdict == "different"
    assert 0 <= result.evidence.feeds["x"].min() <= result.evidence.feeds["x"].max() <= 1


def test_an_equality_of_integers_is_solved():
    def coded(answer):
        nodes = "p = Mul(a, seven) s = Add(p, b) c = Equal(s, code) y = Where(c, answer, s)"
        constants = {"seven": np.int64(7), "code": np.int64(12_345), "answer": np.int64(answer)}
        return written("(int64[1] a, int64[1] b) => (int64[1] y)", nodes, **constants)

    assert_only_a_search_finds(coded(0), coded(1), "steered at")


def clamped(ceiling):
    return written(ROW, "s = Sigmoid(x) " + ("y = Min(s, top)" if ceiling else "y = Identity(s)"), top=6.0)


def test_a_region_that_was_never_reached_is_named_in_the_first_line():
    result = searched(clamped(True), clamped(False))
    assert_equivalent(result)
    assert (
        "no input reached 'y' in BEFORE, which takes an input that makes 's' rise above 6 (it got to 1)"
        in result.reason
    )
    assert len(result.coverage.unexercised) == 1


def test_a_choice_that_the_stated_range_rules_out_is_named_and_not_taken():
    result = searched(in_a_band("Neg"), in_a_band("Abs"), ranges={"x": (-0.5, 0.5)})
    assert_equivalent(result)
    assert "makes 'c' true" in result.reason


def test_steering_stays_inside_the_data():
    assert_equivalent(searched(in_a_band("Neg"), in_a_band("Abs"), data={"x": normal(16, 12, scale=0.2)}))


def test_nothing_is_named_once_it_has_been_reached():
    after = written(ROW, "n = Neg(x) m = Max(n, floor) y = Neg(m)", floor=-40.0)
    result = searched(written(ROW, "y = Min(x, top)", top=40.0), after)
    assert_equivalent(result)
    assert "no input reached" not in result.reason


def test_the_budget_is_a_count_that_can_be_raised():
    before, after = in_a_band("Neg"), in_a_band("Abs")
    assert judged(before, after, search=1).verdict == "equivalent"
    assert judged(before, after, search=200).verdict == "different"


def test_a_clamp_that_only_a_searched_input_reaches_is_judged_in_a_quantized_model():
    def quantized(top):
        nodes = """h = MatMul(x, w) r = Relu(h) m = Min(r, top) codes, step, nil = DynamicQuantizeLinear(m)
            y = DequantizeLinear(codes, step, nil)"""
        return written(ROWS, nodes, w=WEIGHTS, top=top)

    before, inside = written(ROWS, "h = MatMul(x, w) r = Relu(h) y = Min(r, top)", w=WEIGHTS, top=6.0), {"x": (-2, 2)}
    assert_equivalent(searched(before, quantized(6.0), ranges=inside))
    assert_different(searched(before, quantized(60.0), ranges=inside), "found outside the main samples")


def test_steering_does_not_start_from_a_huge_input(monkeypatch):
    sizes, moved = [], steering._moved
    monkeypatch.setattr(coverage, "_LARGE_POINT", 0)
    monkeypatch.setattr(steering, "_moved", lambda *given: sizes.append(len(given[1]["x"])) or moved(*given))
    rows = "(float[n,12] x) => (float[n,1] y)"
    before, after = (
        written(rows, f"u = MatMul(x, w) s = Sin(u) y = {last}", w=FIRST, top=6.0)
        for last in ("Min(s, top)", "Identity(s)")
    )
    assert_equivalent(searched(before, after))
    assert 0 < max(sizes) <= 32
