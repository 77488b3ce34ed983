"""Noise of sound rewrites that is easily taken for a fault, each with a faulty twin that must still fail."""

import numpy as np
import pytest

import graphcheck
from graphcheck.engines.loading import open_model
from graphcheck.passes.registry import PASSES
from graphcheck.verify.interface import pairing
from graphcheck.verify.layers.tally import Tally
from graphcheck.verify.options import Options
from graphcheck.verify.outputs.accuracy import Agreement
from graphcheck.verify.outputs.heads import thresholded
from graphcheck.verify.trial import Sides
from graphcheck.workflows.settings import Settings
from graphcheck.workflows.sweep import Sweep
from tests.pairs.generator import pair
from tests.verify.nets import compared, normal, one_input, transformed
from tests.verify.written import (
    ROWS,
    WEIGHTS,
    assert_different,
    assert_equivalent,
    assert_inconclusive,
    judged,
    rounded,
    stored,
    written,
)

pytestmark = pytest.mark.slow


def accumulating(reads, mixing="b = Add(a, t)", step=16 / 127, inner=1 / 127):
    """Each turn doubles the state, so the input has an eighth of the range that the state is quantized to."""
    nodes = f"""
        y = Loop(turns, start, x) <body = turn (int64 i, bool going, float[8,16] a) => (bool again, float[8,16] b) {{
            {reads}  h = MatMul(read, w)  t = Add(h, read)  {mixing}  again = Identity(going)
        }}>
    """
    return written(ROWS, nodes, turns=3, start=True, w=WEIGHTS / 4, step=step, inner=inner)


def test_an_input_gets_only_its_part_of_a_range_that_later_turns_share():
    before = accumulating("read = Identity(a)")
    sound = judged(before, accumulating(rounded("a", "read")))
    assert_equivalent(sound)
    assert "later tensors share that range" in sound.inputs["x"]
    assert "only for 'x' from -4." in sound.reason
    narrow = "codes = QuantizeLinear(t, inner, zero)  cut = DequantizeLinear(codes, inner, zero)  b = Add(a, cut)"
    assert_different(judged(before, accumulating(rounded("a", "read"), narrow)))


def test_a_range_that_fits_only_the_first_turn_is_too_narrow():
    assert_different(judged(accumulating("read = Identity(a)"), accumulating(rounded("a", "read"), step=4 / 127)))


def test_without_a_loop_a_scale_that_is_used_again_is_no_reason_for_smaller_inputs():
    nodes = rounded("x", "read") + "h = MatMul(read, w)" + rounded("h", "y")
    before = written(ROWS, "y = MatMul(x, w)", w=4 * WEIGHTS)
    assert_different(judged(before, written(ROWS, nodes, w=4 * WEIGHTS, step=16 / 127)), "cuts off")


def gated(regrouped, leak=1.0):
    def body(g, x):
        gate, new = g.Sigmoid(g.Mul(x, 10.0)), g.Tanh(g.MatMul(x, normal(8, 8, scale=1e-4)))
        if regrouped:
            return g.Add(x, g.Mul(g.Mul(gate, leak), g.Sub(new, x)))
        return g.Add(g.Mul(g.Sub(1.0, gate), x), g.Mul(gate, new))

    return one_input(body)


def test_a_saturated_gate_is_still_rounded():
    assert_equivalent(compared(gated(False), gated(True), ranges={"x": (10, 300)}))
    assert_different(compared(gated(False), gated(True, 0.9999), ranges={"x": (10, 300)}))


@pytest.mark.parametrize("level", [0.5, 1.0])
def test_a_tie_behind_a_sigmoid_is_still_a_tie(level):
    pair = (one_input(lambda g, x, op=op: g.op(op, g.Sigmoid(x), level)) for op in ("GreaterEqual", "Greater"))
    assert_different(compared(*pair))


def test_the_coordinates_of_one_entry_of_a_list_are_one_decision():
    agreement = Agreement(labels=True, may_resize=True)
    agreement.add(np.zeros((5, 4)), np.zeros((5, 4)))
    assert agreement.width == 1
    agreement.add(np.zeros((7, 4)), np.zeros((6, 4)))
    assert agreement.width == 4


@pytest.mark.parametrize(
    "seed",
    [701004, 701432, 701558],
    ids=["a factor that moved past a mask", "a list of coordinates", "an entry gained and one lost"],
)
def test_generated_pairs_of_rare_kinds(seed):
    assert pair(seed, False).compare().verdict == "equivalent"


def test_a_sample_may_leave_a_suspect_layer_empty():
    tally, values = Tally(), normal(8, 4)
    tally.add(values, values / 10, values / 100, None, 0)
    tally.add_noise(values[:0], values[:0], None, 1)
    assert tally.judge(sharp=True).ratio > 1


def drowned(g, x, rounds):
    """One loud channel fills the range, and the output is made of the others."""
    hidden = g.BiasAdd(g.MatMul(x, normal(8, 8, scale=0.5)), np.float32([2900] + [5] * 7))
    hidden = g.FakeQuantWithMinMaxArgs(hidden, min=0.0, max=3000.0) if rounds else hidden
    return g.MatMul(hidden, normal(8, 4) * np.float32([0] + [1] * 7)[:, None])


def test_steps_that_ruin_a_model_are_a_difference_only_on_typical_inputs():
    before, after = (one_input(lambda g, x, rounds=rounds: drowned(g, x, rounds), (16, 8)) for rounds in (False, True))
    assert_inconclusive(graphcheck.compare(before, after, samples=8), "too coarse")
    assert_different(graphcheck.compare(before, after, data={"x": normal(64, 8)}, samples=8), "ruin")


def test_a_sweep_skips_a_pass_whose_steps_ruin_the_model(tmp_path):
    weights, path = normal(8, 4) * np.float32([0] + [1] * 7)[:, None], tmp_path / "model.pb"
    graphcheck.save(one_input(lambda g, x: g.MatMul(x, weights), (16, 8)), path)
    data = {"x": normal(64, 8) + np.float32([1500] + [0] * 7)}
    assert_different(graphcheck.compare(path, "quantize_nodes", data=data, samples=8), "ruin")
    entry = Sweep(str(path), Settings.of(data=data)).check_pass(PASSES["quantize_nodes"])
    assert (entry.status, "ruin" in entry.reason) == ("skipped", True)


def test_what_a_list_is_thresholded_from_is_matched_by_its_place():
    listed = open_model(one_input(lambda g, x: g.Where(g.Greater(g.Tanh(x, name="scores"), 0.5))))
    assert [link.before for link in thresholded(Sides(pairing.pair(listed, listed, Options())))] == ["scores"]


@pytest.mark.parametrize(("limit", "verdict"), [(6.0, "equivalent"), (1.5, "different")])
def test_one_run_gives_the_noise_of_a_large_output_and_leaves_clipping_beyond_it(limit, verdict):
    ends = "(float[128,16] x) => (float[128,16] y)"
    before = written(ends, "h = MatMul(x, w)  y = MatMul(h, w)", w=WEIGHTS)
    after = written(ends, f"h = MatMul(x, w)  {rounded('h', 'q')}  y = MatMul(q, w)", w=WEIGHTS, step=limit / 127)
    assert judged(before, after, samples=2).verdict == verdict


def test_a_constant_output_is_read_where_only_before_is_quantized():
    def net(rounds, constant):
        g = graphcheck.GraphBuilder()
        y = g.Sin(g.input("x", (4, 8)))
        y = g.FakeQuantWithMinMaxArgs(y, min=-1.0, max=1.0) if rounds else y
        return g.build(y=y, size=g.const([constant], "int32"))

    assert_equivalent(compared(net(True, 3), net(False, 3), samples=6))
    assert_different(compared(net(True, 3), net(False, 4), samples=6))


def test_a_tensor_that_both_models_round_for_only_one_reader_is_matched_unrounded():
    def some_rows(g, x):
        is_kept = g.Greater(g.Sum(g.Reshape(x, [-1]), [0]), 0.0)
        return g.StridedSlice(x, [0], g.Pack([g.Mul(g.Cast(is_kept, DstT="int32"), 8)]), [1])

    def net(passes, gain=1.0):
        graph = one_input(lambda g, x: g.MatMul(g.Tanh(some_rows(g, some_rows(g, x))), gain * normal(4, 6)), (8, 4))
        return transformed(graph, passes)

    before, fixed = net("quantize_nodes"), "quantize_nodes(fallback_min=-8, fallback_max=8)"
    assert_equivalent(compared(before, net(fixed), samples=6))
    assert_different(compared(before, net(fixed, 1.2), samples=6))


def residual_layers(weights, *, dynamic, gain=1.0):
    """With `dynamic`, as ONNX Runtime's `quantize_dynamic` writes them. The `gain` is on the last weights."""
    nodes, constants, x = [], {}, "x"
    for at, each in enumerate(weights):
        scale = np.abs(each).max() / 127
        if dynamic:
            nodes.append(f"""q{at}, s{at}, z{at} = DynamicQuantizeLinear({x})
                i{at} = MatMulInteger(q{at}, w{at}, z{at})
                f{at} = Cast <to = 1> (i{at})  both{at} = Mul(s{at}, scale{at})  l{at} = Mul(f{at}, both{at})""")
            factor = gain if at == len(weights) - 1 else 1
            constants |= {f"w{at}": np.rint(each / scale).astype(np.int8), f"scale{at}": float(scale * factor)}
        else:
            nodes.append(f"l{at} = MatMul({x}, w{at})")
            constants[f"w{at}"] = each
        constants[f"b{at}"] = normal(16, seed=at) / 10
        nodes.append(f"a{at} = Add(l{at}, b{at})  r{at} = Relu(a{at})  t{at} = Add(r{at}, {x})")
        x = f"t{at}"
    return written("(float[n,5,16] x) => (float[n,5,16] y)", f"{' '.join(nodes)} y = Identity({x})", **constants)


@pytest.mark.parametrize("seed", [1, 7])
@pytest.mark.parametrize("oddity", ["rows of padding", "a huge weight"])
def test_roundings_that_do_not_average_out_pass_and_hide_no_wrong_scale(oddity, seed):
    weights = [normal(16, 16, seed=10 * seed + at) / 5 for at in range(4)]
    data = {"x": normal(256, 5, 16, seed=seed)}
    if oddity == "rows of padding":
        data["x"][:, 2:] = 0
    else:
        weights[1][0, 0] = 60 * np.abs(weights[1]).max()
    before = residual_layers(weights, dynamic=False)
    assert_equivalent(judged(before, residual_layers(weights, dynamic=True), data=data, samples=16, seed=seed))
    assert_different(judged(before, residual_layers(weights, dynamic=True, gain=1.05), data=data, samples=16))


def test_the_scales_of_a_resize_are_not_dithered():
    def resized(scales):
        nodes = """h = Cast <to = 10> (x)  s = Cast <to = 1> (scales)  r = Resize <mode = "linear"> (h, , s)
            y = Cast <to = 1> (r)"""
        return written(ends, nodes, scales=np.float16(scales))

    ends = "(float[1,2,4,4] x) => (float[1,2,?,?] y)"
    before = written(ends, 'y = Resize <mode = "linear"> (x, , scales)', scales=np.float32([1, 1, 2, 2]))
    assert_equivalent(judged(before, resized([1, 1, 2, 2])))
    assert_different(judged(before, resized([1, 1, 2, 2.125])))


@pytest.mark.parametrize("seed", [1, 2])
def test_rows_of_padding_hide_no_wrong_bias_behind_fixed_codes(seed):
    ends, weights = "(float[n,5,16] x) => (float[n,5,16] y)", normal(16, 16, seed=seed) / 5
    constants = {"lift": normal(16, seed=8), "bias": normal(16, seed=9) / 10}
    before = written(ends, "h = Add(x, lift)  p = MatMul(h, w)  y = Add(p, bias)", w=weights, **constants)

    def after(mistake):
        nodes = f"""h = Add(x, lift) {rounded("h", "read")}  w = DequantizeLinear(codes, scale)
            p = MatMul(read, w) {rounded("p", "q")}  s = Add(q, bias) {rounded("s", "y")}"""
        bias = constants["bias"] + mistake * normal(16, seed=7)
        return written(ends, nodes, step=8 / 127, **stored(weights), **constants | {"bias": bias})

    data = {"x": normal(256, 5, 16, seed=seed)}
    data["x"][:, 1:] = 0
    assert_equivalent(judged(before, after(0), data=data, samples=16, seed=seed))
    assert_different(judged(before, after(0.06), data=data, samples=16, seed=seed), "offsets")


def test_a_runtime_may_flush_subnormal_numbers_to_zero():
    def probabilities(weights, flushed_below, **constants):
        nodes = f"""{weights}  h = MatMul(x, w)  logits = Add(h, bias)  p = Exp(logits)
            is_tiny = Less(p, least)  y = Where(is_tiny, nothing, p)"""
        bias = np.float32([0] * 8 + [-60] * 4 + [-95] * 4)
        return written(ROWS, nodes, bias=bias, least=flushed_below, nothing=0.0, **constants)

    def flushing(limit):
        after = probabilities("w = DequantizeLinear(codes, scale)", limit, **stored(WEIGHTS))
        return judged(probabilities("", 0.0, w=WEIGHTS), after, ranges={"x": (-1, 1)})

    assert_equivalent(flushing(float(np.finfo(np.float32).smallest_normal)))
    assert_different(flushing(1e-20))


@pytest.mark.parametrize(
    "move",
    [
        "moved = Transpose <perm = [0, 3, 1, 2]> (x)",
        "moved = Reshape(x, sizes)",
        "turned = Transpose <perm = [0, 3, 1, 2]> (x)  moved = Reshape(turned, sizes)",
    ],
)
def test_a_range_behind_a_move_takes_the_blame_for_what_it_cuts_off(move):
    def model(reading, gain=1.0, last="y = Tanh(h)"):
        nodes = f"{move}  {reading}  h = MatMul(read, w)  {last}"
        ends = "(float[2,4,16,3] x) => (float[] y)"
        return written(ends, nodes, w=WEIGHTS * np.float32(gain), step=1 / 127, sizes=np.int64([-1, 16]))

    def verdict(limit, gain=1.0):
        # With the same ops in both, tensors would be matched by their places and not by their values.
        after = model(rounded("moved", "read"), -gain, "negated = Tanh(h)  y = Neg(negated)")
        return judged(model("read = Identity(moved)"), after, ranges={"x": (-limit, limit)})

    assert_equivalent(verdict(1.04))
    assert_different(verdict(1.04, gain=1.05))
    assert_different(verdict(4), "cuts off")


def test_a_tensor_may_change_its_rank_before_it_is_quantized():
    def model(reading):
        nodes = f"t = Tanh(x)  moved = Squeeze(t)  {reading}  y = MatMul(read, w)"
        return written("(float[n,1,5,16] x) => (float[] y)", nodes, w=WEIGHTS, step=1 / 127)

    data = [{"x": normal(rows, 1, 5, 16, seed=seed)} for seed, rows in enumerate((4, 4, 1))]
    graphcheck.assert_equivalent(model("read = Identity(moved)"), model(rounded("moved", "read")), data=data)
