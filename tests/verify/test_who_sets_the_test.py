"""BEFORE and the user choose the samples. Neither AFTER nor the name of an input takes any away."""

import numpy as np
import pytest

from tests.pairs.form import placeholder
from tests.verify.bodies import as_model, float_layer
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


def dense(rows, gain=1.0):
    return written(f"(float[{rows},16] x) => (float[{rows},16] y)", "y = MatMul(x, w)", w=WEIGHTS * gain)


def test_a_size_that_an_onnx_after_fixes_needs_the_users_word():
    assert_inconclusive(judged(dense("rows"), dense(4)), "give --shape x=4,16")
    assert_equivalent(judged(dense("rows"), dense(4), shapes={"x": (4, 16)}))


def test_a_fault_at_the_fixed_size_is_still_a_difference():
    assert_different(judged(dense("rows"), dense(4, 1.001)), at="y")


def test_an_after_that_is_right_for_one_size_only_is_different():
    def mean(nodes):
        return written("(float[rows,16] x) => (float[1,16] y)", nodes, axes=[0], one=1.0)

    before = mean("y = ReduceMean(x, axes)")
    counted = "sum = ReduceSum(x, axes)  rows = Shape<end = 1>(x)  count = Cast<to = 1>(rows)  y = Div(sum, count)"
    assert_equivalent(judged(before, mean(counted)))
    assert_different(judged(before, mean("sum = ReduceSum(x, axes)  y = Div(sum, one)")))


def test_the_first_line_says_which_size_a_tflite_after_was_checked_for():
    free, fixed = placeholder((None, 16)), placeholder((1, 16))
    before = as_model("graphdef", float_layer(free), x=free)
    result = judged(before, as_model("tflite", float_layer(fixed), x=fixed))
    assert_equivalent(result)
    assert result.reason.endswith("only for 'x' of the shape [1,16]")
    assert "only for" not in judged(before, as_model("tflite", float_layer(free), x=free)).reason


@pytest.mark.parametrize("name", ["attention_mask", "keep_prob", "pixel_values"])
@pytest.mark.parametrize("nodes", ["h = Max({}, low)", "h = Min({}, high)"], ids=["below zero", "far above one"])
def test_a_suggestive_name_hides_no_fault(name, nodes):
    def model(nodes):
        ends = f"(float[8,16] {name}) => (float[8,16] y)"
        return written(ends, f"{nodes.format(name)}  y = MatMul(h, w)", w=WEIGHTS, low=0.0, high=300.0)

    before = model("h = Identity({})")
    assert_equivalent(judged(before, model("opposite = Neg({})  h = Neg(opposite)"), samples=16))
    assert_different(judged(before, model(nodes), samples=16))


def with_default(nodes, gain=1.0, is_input=True):
    ends = f"(float[8,16] x{', float gain' * is_input}) => (float[8,16] y)"
    return written(ends, f"h = MatMul(x, w)  {nodes}", w=WEIGHTS, gain=gain)


def test_an_onnx_input_with_a_default_is_fed_other_values_too():
    before = with_default("y = Mul(h, gain)")
    sound = judged(before, with_default("y = Mul(gain, h)"))
    assert_equivalent(sound)
    assert "gain" in sound.inputs
    assert_different(judged(before, with_default("y = Div(h, gain)")), at="y")


def test_an_onnx_input_with_a_default_may_not_be_frozen_or_given_another():
    before = with_default("y = Mul(h, gain)")
    assert_different(judged(before, with_default("y = Mul(h, gain)", is_input=False)), "lost the input 'gain'")
    assert_different(judged(before, with_default("y = Mul(h, gain)", 2.0)), "the default of the input 'gain'")


def calibrated(limit, clamp="Identity(a)"):
    start = rounded("x", "a") if limit else "a = Identity(x)"
    return written(
        ROWS, f"{start} held = {clamp}  y = MatMul(held, w)", w=WEIGHTS, step=limit / 127, low=-1.0, high=1.0
    )


def test_the_first_line_says_which_range_only_after_declares():
    result = judged(calibrated(0), calibrated(0.01))
    assert_equivalent(result)
    assert result.reason.endswith("only for 'x' from -0.01008 to 0.01")


def test_a_tiny_range_in_after_does_not_overrule_the_users():
    assert_equivalent(judged(calibrated(0), calibrated(1), ranges={"x": (-1, 1)}))
    assert_different(judged(calibrated(0), calibrated(0.01), ranges={"x": (-1, 1)}), "cuts off")


def test_a_tiny_range_in_after_does_not_overrule_the_data():
    data = {"x": np.random.default_rng(0).uniform(-1, 1, (4, 8, 16)).astype(np.float32)}
    assert_different(judged(calibrated(0), calibrated(0.01), data=data), "cuts off")


def test_a_tiny_range_in_after_does_not_overrule_the_one_that_before_clamps_to():
    clamp = "Clip(a, low, high)"
    assert_equivalent(judged(calibrated(0, clamp), calibrated(1, clamp)))
    result = judged(calibrated(0, clamp), calibrated(0.01, clamp))
    assert_different(result, "cuts off")
    assert any("not the range that BEFORE is made for" in note for note in result.notes)
