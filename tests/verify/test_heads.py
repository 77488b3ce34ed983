"""Outputs that are classes, flags, rankings, pixels or lists, and outputs whose channels differ in size."""

import numpy as np
import pytest

from tests.verify.nets import normal
from tests.verify.written import (
    ROWS,
    WEIGHTS,
    assert_different,
    assert_equivalent,
    assert_inconclusive,
    judged,
    rounded,
    written,
)

PLAIN = "scores = MatMul(x, w)"
REORDERED = "thirds = Div(x, three)  small = MatMul(thirds, w)  scores = Mul(small, three)"
QUANTIZED = "exact = MatMul(x, w)" + rounded("exact", "scores")
BOTH_PRECISIONS = pytest.mark.parametrize("scores", [REORDERED, QUANTIZED], ids=["float", "int8"])


def headed(scores, outputs, head, w=WEIGHTS, step=5 / 127, **constants):
    return written(f"(float[8,16] x) => ({outputs})", f"{scores} {head}", w=w, three=3.0, step=step, **constants)


def classifier(scores, limit=16.0, **constants):
    """Its logits have a standard deviation of 4."""
    head = "y = ArgMax<axis = 1, keepdims = 0>(scores)"
    return headed(scores, "int64[8] y", head, 4 * WEIGHTS, limit / 127, **constants)


@BOTH_PRECISIONS
def test_a_sound_classifier_passes(scores):
    assert_equivalent(judged(classifier(PLAIN), classifier(scores)))


@pytest.mark.parametrize("limit", [4.0, 0.5])
def test_float_logits_that_are_clipped_behind_an_argmax_fail_however_hard(limit):
    clipped = classifier("exact = MatMul(x, w)  scores = Clip(exact, low, high)", low=-limit, high=limit)
    assert_different(judged(classifier(PLAIN), clipped), "differs by more than rounding")


@pytest.mark.parametrize("limit", [4.0, 0.5])
def test_a_range_that_clips_logits_behind_an_argmax_fails_however_hard(limit):
    assert_different(judged(classifier(PLAIN), classifier(QUANTIZED, limit)), "cuts off")


def detector(scores, level=2.0, **constants):
    """About one score in 35 is above 2."""
    return headed(scores, "bool[8,16] y", "y = Greater(scores, level)", level=level, **constants)


@BOTH_PRECISIONS
def test_a_detector_passes_unless_its_threshold_has_moved(scores):
    assert_equivalent(judged(detector(PLAIN), detector(scores)))
    assert_different(judged(detector(PLAIN), detector(scores, level=2.2)), at="y")


def test_a_float_detector_that_can_never_fire_is_different():
    capped = detector("exact = MatMul(x, w)  scores = Min(exact, level)")
    assert_different(judged(detector(PLAIN), capped), "'y'")


@pytest.mark.parametrize("level", [2.0, 3.0])
def test_a_detector_whose_range_ends_below_its_threshold_is_different(level):
    mute = detector(QUANTIZED, level, step=0.98 * level / 127)
    assert_different(judged(detector(PLAIN, level), mute, samples=40), "cuts off")


@BOTH_PRECISIONS
def test_detectors_that_never_fired_are_not_shown_to_agree(scores):
    result = judged(detector(PLAIN, 50.0), detector(scores, 60.0), ranges={"x": (-1, 1)})
    assert_inconclusive(result, "do not vary")


@BOTH_PRECISIONS
def test_a_ranking_passes_unless_its_lower_places_are_swapped(scores):
    def ranking(scores, order=(0, 1, 2, 3)):
        head = "best, ids = TopK(scores, k)  y = Gather<axis = 1>(ids, order)"
        return headed(scores, "int64[8,4] y", head, k=[4], order=order)

    assert_equivalent(judged(ranking(PLAIN), ranking(scores)))
    assert_different(judged(ranking(PLAIN), ranking(scores, (0, 1, 3, 2))), "'y'")


def pixels(scores, rounding="Round", brighter=0):
    """Of 16 bits, so that float noise tips some of them."""
    head = f"spread = Mul(scores, contrast)  levels = Add(spread, middle)  whole = {rounding}(levels)"
    head += " held = Clip(whole, black, white)  y = Cast<to = 4>(held)"
    return headed(scores, "uint16[8,16] y", head, contrast=6e3, middle=2.0**15 + brighter, black=0.0, white=65535.0)


def test_pixels_may_flip_within_float_rounding_but_not_be_rounded_down():
    sound = judged(pixels(PLAIN), pixels(REORDERED), samples=40)
    assert_equivalent(sound)
    assert sound.outputs[0].error > 0
    assert_different(judged(pixels(PLAIN), pixels(REORDERED, "Floor")), at="whole")


def test_pixels_of_a_quantized_model_may_be_off_by_its_steps_but_not_all_one_way():
    assert_equivalent(judged(pixels(PLAIN), pixels(QUANTIZED)))
    assert_different(judged(pixels(PLAIN), pixels(QUANTIZED, brighter=500)), at="levels")


def found(scores, level=1.0, gain=1.0):
    """The values of x at the places where the scores are high."""
    head = """
        high = Greater(scores, level)  columns = NonZero(high)  places = Transpose(columns)
        picked = GatherND(x, places)  y = Mul(picked, gain)
    """
    return headed(scores, "float[found] y", head, level=level, gain=gain)


@BOTH_PRECISIONS
def test_a_list_may_change_its_length_only_within_rounding(scores):
    assert_equivalent(judged(found(PLAIN), found(scores)))
    assert_different(judged(found(PLAIN), found(scores, level=1.2), samples=40))


@BOTH_PRECISIONS
def test_a_list_of_the_right_length_must_hold_the_right_values(scores):
    assert_different(judged(found(PLAIN), found(scores, gain=1.05)), at="y")


def boxes_and_scores(ending, **constants):
    """Four coordinates of some hundreds beside twelve probabilities."""
    nodes = f"""
        corners = MatMul(x, wide)  logits = MatMul(x, narrow)  odds = Sigmoid(logits)
        both = Concat<axis = 1>(corners, odds)  {ending}
    """
    return written(ROWS, nodes, wide=normal(16, 4, scale=25), narrow=normal(16, 12, scale=0.4), **constants)


def test_scores_that_vanish_under_the_scale_of_their_boxes_do_not_pass():
    before, steps = boxes_and_scores("y = Identity(both)"), np.float32([4] * 4 + [1 / 127] * 12)
    assert_equivalent(judged(before, boxes_and_scores(rounded("both", "y"), step=steps, zero=np.zeros(16, np.int8))))
    result = judged(before, boxes_and_scores(rounded("both", "y"), step=4.0))
    assert_inconclusive(result, "the quieter channels of 'y'")


@BOTH_PRECISIONS
@pytest.mark.parametrize(("ours", "theirs"), [(np.nan, 0), (0, np.nan), (np.nan, np.inf), (-np.inf, 0)], ids=str)
def test_what_is_not_finite_must_be_the_same_in_the_same_place(scores, ours, theirs):
    def with_last(scores, value):
        return headed(scores, "float[8,16] y", "y = Add(scores, bias)", bias=np.float32([0] * 15 + [value]))

    assert_different(judged(with_last(PLAIN, ours), with_last(scores, theirs)), "'y'")


@BOTH_PRECISIONS
def test_what_is_not_finite_in_both_models_is_no_difference(scores):
    def with_holes(scores):
        bias = np.float32([0] * 13 + [np.nan, np.inf, -np.inf])
        return headed(scores, "float[8,16] y", "y = Add(scores, bias)", bias=bias)

    assert_equivalent(judged(with_holes(PLAIN), with_holes(scores)))


def test_tensors_that_are_alike_only_by_being_zero_are_no_head():
    ends, constants = "(float[8,4] x) => (int64[8,1] y)", {"top": 7.0, "nil": 0.0}
    before = written(ends, "d = Sub(x, top) r = Relu(d) y = ArgMin<axis=1>(r)", **constants)
    turned = written(ends, "d = Sub(top, x) r = Min(d, nil) y = ArgMax<axis=1>(r)", **constants)
    assert judged(before, turned, samples=16).verdict == "equivalent"
    assert judged(before, written(ends, "y = ArgMin<axis=1>(x)")).verdict == "different"
