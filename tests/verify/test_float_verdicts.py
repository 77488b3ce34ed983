import numpy as np
import pytest

from graphcheck.errors import InvalidModelError
from graphcheck.fidelity import EXACT, ROUNDING
from graphcheck.ir import GraphBuilder
from graphcheck.ops.fake_quant import fake_quant_with_args, fake_quant_with_vars
from graphcheck.verify.options import Budget
from tests.verify.nets import compared, dense_layers, edited, mlp, normal, one_input, transformed


def thirds(g, x):
    return g.RealDiv(x, 3.0)


def times_a_third(g, x):
    return g.Mul(x, 1 / 3)


def test_rounding_passes_and_says_what_was_shown():
    result = compared(one_input(thirds), one_input(times_a_third))
    assert result.equivalent
    assert 0 < result.worst.ratio < 1
    assert result.coverage.smallest_caught < 1e-5
    assert any("scale 100" in group for group in result.coverage.samples)


def test_rounding_breaks_a_promise_to_be_exact():
    result = compared(one_input(thirds), one_input(times_a_third), EXACT)
    assert result.verdict == "different"
    assert "exact" in result.reason


@pytest.mark.parametrize("layer", ["fc1", "fc2", "fc3", "fc4"])
def test_weights_off_by_a_ten_thousandth_are_blamed_whatever_the_names(layer):
    wrong = transformed(edited(mlp(), f"{layer}/weights", lambda w: w * 1.0001), "obfuscate_names")
    result = compared(mlp(), wrong)
    assert result.verdict == "different"
    assert result.divergence.before.name == f"{layer}/MatMul"
    assert result.divergence.after.op == "MatMul"
    assert result.divergence.looks_like == "a constant factor of 1.0001"


@pytest.mark.parametrize(
    "head",
    [lambda g, x: g.Softmax(g.Mul(x, 1000.0)), lambda g, x: g.ArgMax(x, 1)],
    ids=["saturated softmax", "argmax"],
)
def test_what_feeds_the_head_is_compared(head):
    result = compared(mlp(head), edited(mlp(head), "fc2/bias", lambda b: b + 1e-4))
    assert result.verdict == "different"
    assert result.divergence.before.name == "fc2/BiasAdd"


def test_a_change_that_the_head_cannot_see_is_none():
    assert compared(
        mlp(lambda g, x: g.ArgMax(g.Softmax(x), 1)), mlp(lambda g, x: g.ArgMax(g.Mul(x, 1.1), 1))
    ).equivalent
    assert compared(mlp(lambda g, x: g.Softmax(g.AddV2(x, 0.1))), mlp(lambda g, x: g.Softmax(x))).equivalent


def test_a_floor_that_flips_within_rounding_is_no_difference():
    def floored(scaling):
        return one_input(lambda g, x: g.Floor(g.Mul(scaling(g, x), 1e5)), (64, 64))

    result = compared(floored(thirds), floored(times_a_third))
    assert result.equivalent
    assert result.accuracy[0].error > 0


def test_a_tie_broken_the_other_way_is_a_difference():
    def step(op):
        return one_input(lambda g, x: g.Cast(g.op(op, x, 0.3), DstT="float32"))

    assert compared(step("Greater"), step("GreaterEqual")).verdict == "different"


def test_a_dropped_epsilon_shows_on_small_inputs():
    def normalized(epsilon):
        return one_input(lambda g, x: g.Mul(x, g.Rsqrt(g.AddV2(g.Sum(g.Square(x), 1, keep_dims=True), epsilon))))

    result = compared(normalized(1e-9), normalized(0.0))
    assert result.verdict == "different"
    assert "scale 0.001" in result.divergence.sample


def test_a_large_mask_does_not_hide_the_other_elements():
    def masked(factor):
        return one_input(lambda g, x: g.AddV2(g.Mul(x, factor), np.float32([0, 0, 0, -1e9, -1e9, -1e9, -1e9, -1e9])))

    assert compared(masked(1.0), masked(1.001)).verdict == "different"


def test_noise_of_its_own_buys_after_no_tolerance():
    noisy = one_input(lambda g, x: g.Sub(g.AddV2(g.Tanh(x), 1e5), 1e5))
    clean = one_input(lambda g, x: g.Tanh(x))
    assert compared(clean, noisy).verdict == "different"


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda g, x: g.Reshape(x, [8, 4]), "shape [4,8] before and [8,4] after"),
        (lambda g, x: g.Cast(x, DstT="float64"), "float32 before and float64 after"),
        (lambda g, x: g.Square(g.Sqrt(x)), "differs"),
        (lambda g, x: g.MatMul(x, normal(3, 3)), "AFTER does not run"),
    ],
)
def test_shape_type_nan_and_refusal_are_differences(spoil, reason):
    result = compared(one_input(lambda g, x: g.Identity(x)), one_input(spoil))
    assert result.verdict == "different"
    assert reason in result.reason


def test_an_invalid_after_is_a_finding_and_an_invalid_before_an_error():
    broken = mlp().with_node(mlp()["fc1/Relu"].but(op="ReLU"))
    assert "did you mean 'Relu'" in compared(mlp(), broken).reason
    with pytest.raises(InvalidModelError, match="ReLU"):
        compared(broken, mlp())


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (lambda g, x: g.ZerosLike(x), "do not vary"),
        (lambda g, x: g.Log(g.Sub(g.Neg(g.Abs(x)), 1.0)), "never finite"),
    ],
)
def test_a_run_that_proves_nothing_is_inconclusive(body, reason):
    result = compared(one_input(body), one_input(lambda g, x: g.AddV2(body(g, x), g.Mul(x, 0.0))))
    assert result.verdict == "inconclusive"
    assert reason in result.reason


def test_a_branch_that_never_ran_is_named():
    def branched(g, x):
        switch = g.Switch(x, g.Less(g.Sum(g.Abs(x), [0, 1]), -1.0, name="never"))
        return g.Merge([g.Neg(switch), g.Exp(f"{switch}:1")])

    result = compared(one_input(branched), one_input(branched))
    assert result.coverage.unexercised == ("the branch where 'never' is true",)


def test_state_is_compared_over_several_calls():
    def accumulator(keep):
        g = GraphBuilder()
        handle = g.variable("total", np.zeros(4, np.float32))
        total = g.AddV2(g.input("x", (4,)), g.ReadVariableOp(handle, dtype="float32"))
        return g.build(y=g.Identity(total, controls=[g.AssignVariableOp(handle, g.Mul(total, keep))]))

    assert compared(accumulator(0.5), accumulator(0.5)).equivalent
    assert "'Mul' differs by more than rounding on call 1" in compared(accumulator(0.5), accumulator(0.6)).reason


def test_a_stated_tolerance_replaces_the_derived_one():
    wrong = edited(mlp(), "fc4/bias", lambda b: b + 1e-3)
    assert compared(mlp(), wrong, atol=1e-2, rtol=1e-3).equivalent
    assert compared(mlp(), wrong, atol=1e-4).verdict == "different"


def test_a_faithful_rewrite_can_miss_its_budget():
    result = compared(mlp(), transformed(mlp(), "quantize_weights(minimum_size=64)"), budget=Budget(min_snr_db=80))
    assert result.verdict == "different"
    assert result.reason.startswith("the rewrite is faithful, but the signal-to-noise ratio")


def test_a_factor_moved_to_the_next_layer_is_not_blamed():
    def net():
        g = GraphBuilder()
        return g.build(y=dense_layers(g, g.input("x", (4, 16))))

    moved = net()
    for name, factor in (("fc1/weights", 1.05), ("fc1/bias", 1.05), ("fc2/weights", 1 / 1.05), ("fc3/weights", 1.01)):
        moved = edited(moved, name, lambda value, factor=factor: value * factor)
    assert compared(net(), moved).divergence.before.name == "fc3/MatMul"


def test_being_more_exact_where_terms_cancel_is_no_difference():
    ones = np.ones((2, 2), np.float32)
    before = one_input(lambda g, x: g.MatMul(g.Sub(x, 1e-6), ones), (64, 2))
    after = one_input(lambda g, x: g.Sub(g.MatMul(x, ones), 2e-6), (64, 2))
    data = np.random.default_rng(0).integers(-2, 3, (4, 64, 2)).astype(np.float32) * 32
    assert compared(before, after, data={"x": data}).equivalent


def test_a_tie_in_fake_quantized_weights_may_go_either_way():
    """The tie is near zero, where an ulp of the weight is far less than the kernel's own rounding."""
    bits, low = {"num_bits": 8, "narrow_range": False}, np.float32(-3.3)
    halves = (np.linspace(0.499, 0.501, 4001) * (7 / 255) * [[1], [-1]]).astype(np.float32)
    by_args = fake_quant_with_args(halves, min=low, max=3.7, **bits)
    weights = normal(16, 16)
    weights[0, 0] = halves[by_args != fake_quant_with_vars(halves, low, np.float32(3.7), **bits)][1]

    def layer(high):
        return one_input(lambda g, x: g.MatMul(x, g.FakeQuantWithMinMaxVars(weights, low, high, name="w")), (4, 16))

    result = compared(layer(3.7), transformed(layer(3.7), "resolve_fake_quant_args_from_vars"), ROUNDING)
    assert result.equivalent, result.reason
    assert result.accuracy[0].error > 1e-5
    assert compared(layer(3.7), layer(3.71), ROUNDING).verdict == "different"


def test_a_32_bit_grid_buys_no_allowance_for_ties():
    def layer(offset):
        def body(g, x):
            a, b = (g.outputs(g.QuantizeV2(each, -4.0, 4.0, T="quint8", mode="MIN_FIRST")) for each in (x, normal(8)))
            total = g.outputs(g.QuantizedBiasAdd(a[0], b[0], *a[1:], *b[1:], out_type="qint32"))
            reals = g.Dequantize(*total, mode="MIN_FIRST")
            return g.Mul(reals, 1 + offset) if offset else reals

        return one_input(body)

    assert compared(layer(0), layer(0.02), ROUNDING).verdict == "different"


@pytest.mark.parametrize(
    ("inputs", "default", "verdict"), [((), 0.5, "equivalent"), ((), 0.1, "different"), (("x",), 0.6, "different")]
)
def test_dropout_that_is_on_by_default_is_switched_off_unless_the_inputs_are_named(inputs, default, verdict):
    def dropout(default):
        g = GraphBuilder()
        x, keep = g.input("x", (4, 8)), g.PlaceholderWithDefault(default, shape=(), name="keep_prob")
        return g.build(y=g.Mul(x, g.Floor(g.AddV2(keep, g.RandomUniform(g.Shape(x), dtype="float32")))))

    assert compared(dropout(0.5), dropout(default), inputs=inputs).verdict == verdict
