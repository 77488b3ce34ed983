"""The bodies of loops, branches and functions are checked as models."""

from functools import partial

import numpy as np
import pytest

from graphcheck.engines.layout import Layout
from graphcheck.engines.loading import open_model
from tests.verify.bodies import as_model, float_layer, inside, int8_layer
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

PLAIN = "h = MatMul(a, w)"
QUANTIZED = "exact = MatMul(a, w)" + rounded("exact", "h")


@pytest.mark.parametrize(
    ("format", "kind"),
    [
        *(("onnx", kind) for kind in ("counted_loop", "while_loop", "branch", "function")),
        *(("tflite", kind) for kind in ("while_loop", "branch")),
        *(("graphdef", kind) for kind in ("while_loop", "branch", "v1_branch")),
    ],
)
def test_quantization_in_a_body_passes_unless_its_weights_are_wrong(format, kind):
    before = as_model(format, inside(kind, float_layer))
    sound = judged(before, as_model(format, inside(kind, int8_layer)))
    assert_equivalent(sound)
    assert sound.fidelity == "quantizing"
    wrong = as_model(format, inside(kind, partial(int8_layer, gain=1.05)))
    assert_different(judged(before, wrong), "off by a factor")


def test_quantization_in_a_scan_passes_unless_its_weights_are_wrong():
    def recurrent(layer, gain=1.0):
        nodes = f"""
            last, y = Scan(first, x) <num_scan_inputs = 1, body = cell (float[16] state, float[16] item) => (
                float[16] next, float[16] shown
            ) {{
                a = Add(state, item)  {layer}  next = Tanh(h)  shown = Identity(next)
            }}>
        """
        return written(ROWS, nodes, first=np.zeros(16, np.float32), w=WEIGHTS * gain, step=6 / 127)

    assert_equivalent(judged(recurrent(PLAIN), recurrent(QUANTIZED)))
    assert_different(judged(recurrent(PLAIN), recurrent(QUANTIZED, 1.05)), at="h")


def converging(layer, gain=1.0, settled=0.2):
    """It iterates towards a fixed point, until a turn moves no element by more than `settled`."""
    nodes = f"""
        y = Loop(most, start, x) <body = turn (int64 i, bool going, float[8,16] a) => (bool again, float[8,16] b) {{
            {layer}  b = Add(h, x)
            move = Sub(b, a)  sizes = Abs(move)  largest = ReduceMax<keepdims = 0>(sizes)
            again = Greater(largest, settled)
        }}>
    """
    return written(ROWS, nodes, most=12, start=True, settled=settled, w=WEIGHTS * 0.4 * gain, step=5 / 127)


def turns(model, x):
    return len(Layout.of(model, ["x"], ["y"]).run({"x": x}, ["y > loop > h"])["y > loop > h"])


def test_a_loop_may_stop_a_turn_apart_within_rounding():
    before, after = open_model(converging(PLAIN)), open_model(converging(QUANTIZED))
    data = normal(100, 8, 16)
    apart = next(x for x in data if turns(before, x) != turns(after, x))
    data = np.stack([apart, *data[:4]])
    assert_equivalent(judged(before, after, data={"x": data}))
    assert_different(judged(before, converging(QUANTIZED, 1.1), data={"x": data}), at="h")


@pytest.mark.parametrize("layer", [PLAIN, QUANTIZED], ids=["float", "int8"])
def test_a_loop_that_stops_early_beyond_rounding_is_different(layer):
    assert_different(judged(converging(PLAIN), converging(layer, settled=0.6), ranges={"x": (-2, 2)}))


def guarded(layer, gain=1.0, level=1.2):
    """The layer runs if the first element is above `level`, which at 1.2 is on one ordinary sample in nine."""
    nodes = f"""
        corner = GatherND(x, first)  high = Greater(corner, level)
        y = If(high) <
            then_branch = rare () => (float[8,16] h) {{ a = Identity(x)  {layer} }},
            else_branch = usual () => (float[8,16] e) {{ e = Tanh(x) }}
        >
    """
    return written(ROWS, nodes, first=[0, 0], level=level, w=WEIGHTS * gain, step=5 / 127)


@pytest.mark.parametrize(("layer", "gain"), [(PLAIN, 1.001), (QUANTIZED, 1.05)], ids=["float", "int8"])
def test_a_fault_in_a_rarely_taken_branch_is_found(layer, gain):
    assert_equivalent(judged(guarded(PLAIN), guarded(layer), samples=40))
    assert_different(judged(guarded(PLAIN), guarded(layer, gain), samples=40))


def test_a_float_branch_that_only_probes_take_is_judged_on_them():
    before = guarded(PLAIN, level=6.0)
    assert_equivalent(judged(before, guarded(PLAIN, level=6.0), samples=40))
    result = judged(before, guarded(PLAIN, 1.001, level=6.0), samples=40)
    assert_different(result)
    assert "(scale 1)" not in result.divergence.sample


def test_a_quantized_branch_that_is_only_taken_outside_its_range_is_not_vouched_for():
    result = judged(guarded(PLAIN, level=6.0), guarded(QUANTIZED, level=6.0), samples=40)
    assert_inconclusive(result, "was only taken on samples that could not be judged")


def test_a_branch_that_no_sample_takes_is_named():
    result = judged(guarded(PLAIN), guarded(PLAIN), ranges={"x": (-1, 1)})
    assert result.coverage.unexercised == ("the branch 'then' of 'y'",)


@pytest.mark.parametrize(("gain", "verdict"), [(1.0, "equivalent"), (1.2, "different")])
def test_a_loop_may_stand_for_two_in_a_row(gain, verdict):
    """Only the first of them is matched, so the second has all of its rounding still to show."""

    def loop(source, result, turns, layer):
        own = layer.replace("exact", f"exact_{result}").replace("h", f"h_{result}").replace("(a,", f"(a_{result},")
        return f"""
            {result} = Loop({turns}, , {source}) <body = {result}_body (
                int64 i_{result}, bool on_{result}, float[8,16] a_{result}
            ) => (bool more_{result}, float[8,16] next_{result}) {{
                more_{result} = Identity(on_{result})  {own}  next_{result} = Add(h_{result}, x)
            }}>
        """

    before = written(ROWS, loop("x", "m", "two", PLAIN) + loop("m", "y", "two", PLAIN), two=2, w=WEIGHTS / 2)
    after = written(ROWS, loop("x", "y", "four", QUANTIZED), four=4, w=WEIGHTS * (gain / 2), step=6 / 127)
    assert judged(before, after).verdict == verdict


@pytest.mark.parametrize(("extra", "verdict"), [(2, "equivalent"), (4, "different"), (8, "different")])
def test_turns_that_only_a_rare_input_adds_are_held_to_the_same_count(extra, verdict):
    def repeated(extra, layer):
        nodes = f"""
            mean = ReduceMean<keepdims=0>(x)  rare = Greater(mean, level)  flag = Cast<to=7>(rare)
            more = Mul(flag, extra)  turns = Add(more, three)
            y = Loop(turns, , x) <body = turn (int64 i, bool on, float[8,16] s) => (bool again, float[8,16] next) {{
                again = Identity(on)  m = MatMul(s, w)  t = Tanh(m)  v = Mul(t, rate)  e = Add(s, v)  {layer}
            }}>
        """
        return written(ROWS, nodes, w=WEIGHTS, level=0.6, extra=extra, three=3, rate=0.4, step=0.05)

    result = judged(repeated(2, "next = Identity(e)"), repeated(extra, rounded("e", "next")), samples=None)
    assert result.verdict == verdict, result.reason
