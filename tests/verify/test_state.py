"""A model with a variable is compared over consecutive calls."""

import numpy as np
import pytest

from graphcheck import GraphBuilder
from tests.pairs.faults import Fault
from tests.pairs.form import Program, apply, recall
from tests.pairs.generator import Family
from tests.pairs.recipes import Recipe
from tests.verify import written
from tests.verify.bodies import X, as_model, float_layer, int8_layer, program_as_model
from tests.verify.written import assert_different, assert_equivalent

FORMATS = pytest.mark.parametrize("format", ["graphdef", "tflite"])


def judged(before, after):
    return written.judged(before, after, outputs=["y"])


def fading_sum(format, layer, fade=lambda past: past * 0.8):
    """The first call reads zeros, so it shows nothing of how the past fades."""
    return as_model(format, apply("remember", fade(recall(X)) + layer(X)))


@FORMATS
def test_float_state_may_drift_by_rounding_and_no_more(format):
    before = fading_sum(format, float_layer)
    sound = judged(before, fading_sum(format, float_layer, lambda past: past / 1.25))
    assert_equivalent(sound)
    assert "24 consecutive calls (2)" in sound.coverage.samples
    faulty = judged(before, fading_sum(format, float_layer, lambda past: past * 0.8005))
    assert_different(faulty, "consecutive calls, so the models keep different state")


@FORMATS
def test_quantized_state_may_drift_by_its_steps_and_no_more(format):
    before = fading_sum(format, float_layer)
    assert_equivalent(judged(before, fading_sum(format, int8_layer)))
    assert_different(judged(before, fading_sum(format, int8_layer, lambda past: past * 0.76)), "consecutive calls")


@FORMATS
def test_a_model_that_has_lost_its_state_is_different(format):
    assert_different(judged(fading_sum(format, float_layer), as_model(format, float_layer(X))), "consecutive calls")


@FORMATS
def test_a_ceiling_that_the_state_reaches_only_after_several_calls_is_found(format):
    capped = fading_sum(format, float_layer, lambda past: apply("minimum", past * 0.8, 2))
    assert_different(judged(fading_sum(format, float_layer), capped), "consecutive calls")


@pytest.mark.parametrize("layer", [float_layer, int8_layer])
def test_a_list_whose_length_changes_from_call_to_call_is_judged(layer):
    def detections(layer, fade):
        total = apply("remember", recall(X) * fade + layer(X))
        return as_model("graphdef", apply("positions", apply("greater", total, 1.2)))

    before = detections(float_layer, 0.8)
    assert_equivalent(judged(before, detections(layer, 0.8)))
    assert_different(judged(before, detections(layer, 0.7)), "consecutive calls")


def test_the_zeros_that_a_state_starts_from_are_no_weights():
    """With a batch of one they have the size of a bias, and AFTER has one of zeros."""
    kind = ("graphdef", "tflite"), "static_throughout", "threshold", ("norm",), (1, 6)
    family = Family(Recipe(4242942969, *kind, surrounding="masked_bias", state="variable"))
    assert_equivalent(family.sound().compare())
    assert_different(family.planted(Fault("state_decay", 0, 0.2))[0].compare(), "consecutive calls")


@pytest.mark.parametrize(("fade", "verdict"), [(0.9, "equivalent"), (0.905, "different")])
def test_a_rounded_factor_on_what_is_stored_counts_in_the_next_call(fade, verdict):
    def fading(by):
        total = apply("tanh", recall(X) + X)
        return program_as_model("tflite", Program({"x": X}, {"y": total, "kept": apply("remember", total * by)}))

    rounded = apply("stored", codes=np.full((1, 1), fade, np.float16), scale=None, bits=16)
    assert judged(fading(0.9), fading(rounded)).verdict == verdict


@pytest.mark.parametrize("write", ["AssignVariableOp", "ResourceScatterUpdate", "Assign"])
def test_a_fault_in_the_state_is_blamed_alike_whichever_op_writes_it(write):
    def fading(share):
        g, zeros = GraphBuilder(), np.zeros((2, 4), np.float32)
        x = g.input("x", zeros.shape)
        if write == "Assign":
            past = g.Identity(held := g.VariableV2(dtype="float32", shape=zeros.shape, name="held"))
        else:
            past = g.ReadVariableOp(
                held := g.VarHandleOp(dtype="float32", shape=zeros.shape, name="held"), dtype="float32"
            )
        total = g.AddV2(g.Mul(past, share, name="faded"), x)
        stored = g.op(write, held, *[np.int32([0, 1])] * ("Scatter" in write), total)
        return g.build(y=g.Identity(total, controls=[stored])).but(variables={"held": zeros})

    assert_equivalent(judged(fading(0.8), fading(np.nextafter(np.float32(0.8), np.float32(1)))))
    assert_different(judged(fading(0.8), fading(0.79)), "consecutive calls", at="faded")


def test_a_wrong_layer_whose_result_is_only_stored_is_found():
    def average(rate, rounds=True):
        g, start = GraphBuilder(), np.random.default_rng(0).normal(size=(4, 16)).astype(np.float32) / 3

        def rounded(tensor):
            return g.FakeQuantWithMinMaxArgs(tensor, min=-4.0, max=4.0) if rounds else tensor

        held, new = g.VarHandleOp(dtype="float32", shape=start.shape, name="held"), g.input("x", (1, 16))
        gap = g.Sub(g.ReadVariableOp(held, dtype="float32"), rounded(g.Tanh(g.MatMul(new, written.WEIGHTS))))
        stored = g.AssignSubVariableOp(held, rounded(g.Mul(gap, rate, name="change")))
        now = g.ReadVariableOp(held, dtype="float32", controls=[stored])
        return g.build(y=rounded(g.MatMul(now, written.WEIGHTS))).but(variables={"held": start})

    assert_equivalent(judged(average(0.2, rounds=False), average(0.2)))
    assert_different(judged(average(0.2, rounds=False), average(0.22)), "'change' is off by a factor")
