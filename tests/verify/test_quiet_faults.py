"""Faults of coarse models that leave little trace on the main samples, each with its sound twin."""

import numpy as np
import pytest

from graphcheck import GraphBuilder, transform
from tests.verify.bodies import as_model, float_layer, inside, int8_layer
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

STEP = 5 / 127
FLOAT, INT8 = "h = MatMul(a, w)", "e = MatMul(a, w)" + rounded("e", "h")


def behind_a_threshold(layer, level, gain=1.0, step=STEP):
    branches = f"""
        then_branch = rare () => (float[8,16] h) {{ a = Identity(x) {layer} }},
        else_branch = usual () => (float[8,16] z) {{ z = Tanh(x) }}
    """
    nodes = f"corner = GatherND(x, first) high = Greater(corner, level) y = If(high) <{branches}>"
    return written(ROWS, nodes, first=[0, 0], level=level, w=WEIGHTS * gain, step=step)


def test_a_branch_that_only_probes_take_is_judged_as_sharply_as_any():
    before = behind_a_threshold(FLOAT, 2.0)
    sound = judged(before, behind_a_threshold(INT8, 2.0), samples=40)
    assert_equivalent(sound)
    assert sound.outputs[0].error > 0
    assert_different(judged(before, behind_a_threshold(INT8, 2.0, gain=1.05), samples=40), at="h")


def test_a_range_inside_a_branch_cannot_remove_the_samples_that_take_it():
    after = behind_a_threshold(rounded("a", "r") + "h = MatMul(r, w)", 1.2, gain=-1.0, step=1 / 127)
    assert_inconclusive(judged(behind_a_threshold(FLOAT, 1.2), after, samples=40), "the branch 'then' of 'y'")


def settling(layer, turns):
    body = f"again = Identity(going) {layer} t = Tanh(h) k = Mul(t, half) b = Add(k, x)"
    ends = "(int64 i, bool going, float[8,16] a) => (bool again, float[8,16] b)"
    nodes = f"y = Loop(turns, go, x) <body = turn {ends} {{ {body} }}>"
    return written(ROWS, nodes, turns=turns, go=True, half=0.5, w=WEIGHTS, step=STEP)


def test_a_lost_turn_is_caught_though_the_loop_has_nearly_settled():
    assert_equivalent(judged(settling(FLOAT, 4), settling(INT8, 4)))
    assert_different(judged(settling(FLOAT, 4), settling(INT8, 3)))


def test_a_fault_is_followed_from_one_turn_of_a_frame_to_the_next():
    before, after = (
        as_model("graphdef", inside("v1_loop", layer))
        for layer in (float_layer, lambda *given, **named: int8_layer(*given, gain=1.05, **named))
    )
    assert_different(judged(before, after), "off by a factor")


@pytest.mark.parametrize(("bits", "gain"), [(4, 1.2), (6, 1.05)])
def test_a_grid_that_both_models_share_excuses_no_wrong_weights(bits, gain):
    def layer(gain):
        g = GraphBuilder()
        weights = g.FakeQuantWithMinMaxArgs(g.const(WEIGHTS * gain), min=-0.9, max=0.9, num_bits=bits)
        return g.build(y=g.MatMul(g.input("x", (8, 16)), weights))

    def stored(gain):
        return transform(layer(gain), "quantize_weights(minimum_size=16)", verify=False)

    assert_equivalent(judged(layer(1.0), stored(1.0)))
    assert_different(judged(layer(1.0), stored(gain)))


def test_the_sensitivity_holds_where_a_mean_hides_the_layer():
    def averaged(layer, gain=1.0):
        nodes = f"a = Tanh(x) {layer} y = ReduceMean<keepdims=0>(h)"
        return written("(float[8,16] x) => (float y)", nodes, w=WEIGHTS * gain, step=STEP)

    sound = judged(averaged(FLOAT), averaged(INT8), samples=40, sensitivity=True)
    assert_equivalent(sound)
    assert_different(judged(averaged(FLOAT), averaged(INT8, 1 + sound.coverage.smallest_caught), samples=40))


@pytest.mark.parametrize("shape", [[8, 16], [1, 1, 8, 16]])
def test_quiet_values_are_bounded_along_any_axis(shape):
    def scaled(end):
        nodes = f"h = MatMul(x, w) s = Mul(h, gains) r = Reshape(s, shape) {end}"
        gains = np.float32([[100]] * 6 + [[0.5]] * 2)
        return written(f"(float[8,16] x) => (float{shape} y)", nodes, w=WEIGHTS, gains=gains, shape=shape, step=4.0)

    assert_inconclusive(judged(scaled("y = Identity(r)"), scaled(rounded("r", "y"))), "the quieter channels")


@pytest.mark.parametrize("depth", [-6e4, -np.inf])
def test_a_mask_of_half_precision_is_one_even_where_all_else_is_zero(depth):
    core = "h = MatMul(a, w) m = Add(h, mask) b = Softmax(m)"
    mask = np.float32([0] * 12 + [1] * 4)
    before = written(ROWS, f"a = Identity(x) {core} y = Identity(b)", w=WEIGHTS, mask=mask * np.float32(-1e9))
    halves = {"w": np.float16(WEIGHTS), "mask": np.where(mask, depth, 0).astype(np.float16)}
    assert_equivalent(
        judged(before, written(ROWS, f"a = Cast<to=10>(x) {core} y = Cast<to=1>(b)", **halves), samples=40)
    )


def test_an_output_is_found_behind_the_test_of_whether_a_variable_is_set():
    def summing(gain):
        g = GraphBuilder()
        handle = g.VarHandleOp(dtype="float32", shape=(4,), shared_name="memory")
        is_set = g.VarIsInitializedOp(handle)
        kept = g.ReadVariableOp(g.Switch(handle, is_set) + ":1", dtype="float32")
        total = g.AddV2(g.Merge([g.Switch(g.const(np.zeros(4, np.float32)), is_set), kept]), g.Tanh(g.input("x", (4,))))
        return g.build(y=g.Mul(total, gain, controls=[g.AssignVariableOp(handle, total)])).but(inputs=(), outputs=())

    assert_equivalent(judged(summing(1.0), summing(1.0)))
    assert_different(judged(summing(1.0), summing(-5.0)), at="y")


def test_a_random_onnx_output_is_not_taken_to_repeat():
    before, after = (written(ROWS, f"r = RandomNormalLike(x) {end}") for end in ("y = Add(x, r)", "y = Sub(x, r)"))
    assert_different(judged(before, after))
