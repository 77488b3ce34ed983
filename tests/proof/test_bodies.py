"""Loops and branches are proved by their bodies, and by what decides how they run."""

import numpy as np
import pytest

from tests.pairs.form import apply, traced
from tests.proof.plain import assert_near_miss, assert_proved, file_of, text_model
from tests.verify.bodies import X, mean_above
from tests.verify.nets import normal
from tests.verify.written import WEIGHTS

GAIN = normal(16)
LOOPS = [("onnx", "counted_loop"), *((each, "while_loop") for each in ("onnx", "tflite", "graphdef"))]
EACH_LOOP = pytest.mark.parametrize(("format", "kind"), [*LOOPS, ("graphdef", "v1_loop")])
EACH_BRANCH = pytest.mark.parametrize(
    ("format", "kind"), [("onnx", "branch"), ("tflite", "branch"), ("graphdef", "branch"), ("graphdef", "v1_branch")]
)


def scaled(x):
    return apply("tanh", apply("dense", x, WEIGHTS) * GAIN)


def folded(x):
    return apply("tanh", apply("dense", x, WEIGHTS * GAIN))


def nearly_folded(x):
    return apply("tanh", apply("dense", x, WEIGHTS * GAIN * np.float32(1.001)))


def halved(x):
    return x * 0.5


def loop(kind, layer, trips=3, start=X):
    return apply("loop", start, body=traced(layer, X), trips=trips, kind=kind)


def branch(kind, then, otherwise=halved, level=0.0):
    return apply("branch", mean_above(level), X, body=traced(then, X), otherwise=traced(otherwise, X), kind=kind)


def with_mean(mean):
    return {"x": normal(8, 16, scale=0.1) + np.float32(mean)}


@EACH_LOOP
def test_a_rewrite_in_a_loop_is_proved(format, kind):
    assert_proved(file_of(format, loop(kind, scaled)), file_of(format, loop(kind, folded)))


@EACH_LOOP
@pytest.mark.parametrize(
    "change", [{"layer": nearly_folded}, {"trips": 4}, {"start": X * 1.1}], ids=["weights", "trips", "start"]
)
def test_a_changed_loop_is_not_proved(format, kind, change):
    assert_near_miss(file_of(format, loop(kind, scaled)), file_of(format, loop(kind, **{"layer": folded} | change)))


@EACH_BRANCH
def test_a_rewrite_in_a_branch_is_proved(format, kind):
    assert_proved(file_of(format, branch(kind, scaled)), file_of(format, branch(kind, folded, lambda x: x / 2.0)))


@EACH_BRANCH
@pytest.mark.parametrize(
    ("change", "mean"),
    [
        ({"then": nearly_folded}, 1),
        ({"otherwise": lambda x: x * 0.51}, -1),
        ({"level": 0.5}, 0.25),
        ({"then": halved, "otherwise": folded}, 1),
    ],
    ids=["then", "otherwise", "test", "swapped"],
)
def test_a_changed_branch_is_not_proved(format, kind, change, mean):
    after = branch(kind, **{"then": folded} | change)
    assert_near_miss(file_of(format, branch(kind, scaled)), file_of(format, after), with_mean(mean))


@pytest.mark.parametrize("format", ["onnx", "graphdef"])
def test_a_call_is_proved_against_its_body(format):
    called = file_of(format, apply("call", X, body=traced(scaled, X)))
    assert_proved(called, file_of(format, folded(X)))
    assert_near_miss(called, file_of(format, nearly_folded(X)))


@pytest.mark.parametrize("format", ["onnx", "tflite", "graphdef"])
def test_nested_loops_keep_their_own_counts(format):
    def nested(layer, outer, inner):
        return file_of(format, loop("while_loop", lambda x: loop("while_loop", layer, inner, x) * 0.5, outer))

    assert_proved(nested(scaled, 2, 3), nested(folded, 2, 3))
    assert_near_miss(nested(scaled, 2, 3), nested(folded, 3, 2))


def scan(step, settings=""):
    nodes = f"""
        last, y = Scan(first, x) <num_scan_inputs = 1, {settings} body = cell (float[16] state, float[16] item) => (
            float[16] next, float[16] shown
        ) {{ {step}  next = Tanh(h)  shown = Identity(next) }}>
    """
    constants = {"first": normal(16, seed=1), "w": WEIGHTS, "gain": GAIN, "folded": WEIGHTS * GAIN}
    return text_model("float[8,16] x", nodes, constants)


def test_a_scan_is_proved_unless_its_body_or_its_direction_changes():
    before = scan("p = MatMul(state, w)  q = Mul(p, gain)  h = Add(q, item)")
    step = "p = MatMul(state, folded)  h = Add(item, p)"
    assert_proved(before, scan(step))
    assert_near_miss(before, scan("p = MatMul(item, folded)  h = Add(state, p)"))
    assert_near_miss(before, scan(step, "scan_input_directions = [1],"))
    assert_near_miss(before, scan(step, "scan_output_directions = [1],"))


def two_variables(step, results="y, other"):
    nodes = f"""
        {results} = Loop(trips, going, x, x) <body = turn (int64 at, bool on, float[8,16] a, float[8,16] b) => (
            bool still, float[8,16] c, float[8,16] d
        ) {{ still = Identity(on)  {step} }}>
    """
    return text_model("float[8,16] x", nodes, {"trips": np.int64(3), "going": True})


def test_variables_that_start_alike_are_kept_apart():
    before = two_variables("c = Add(a, b)  d = Sin(b)")
    assert_proved(before, two_variables("d = Sin(b)  c = Add(b, a)"))
    assert_near_miss(before, two_variables("c = Add(a, b)  d = Sin(a)"))
    assert_near_miss(before, two_variables("c = Add(a, b)  d = Sin(b)", "other, y"))
