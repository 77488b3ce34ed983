"""Rounded weights are held against their source."""

import numpy as np
import onnx
import pytest

import graphcheck
from benchmarks import outliers
from tests.verify.nets import edited, normal, one_input, transformed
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


def test_weights_that_are_read_through_a_fake_quant_may_be_rounded_twice():
    def layer(g, x):
        weights = g.FakeQuantWithMinMaxArgs(g.const(WEIGHTS, name="w"), min=-0.9, max=0.9)
        return g.MatMul(x, weights)

    before, recipe = one_input(layer, (8, 16)), "quantize_weights(minimum_size=16)"
    sound = judged(before, transformed(before, recipe))
    assert_equivalent(sound)
    assert sound.outputs[0].error > 0
    assert_different(judged(before, transformed(edited(before, "w", lambda w: w * 1.05), recipe)))


@pytest.mark.parametrize(("first", "second"), [("near", "w"), ("w", "near")])
def test_a_shared_constant_may_be_rounded_for_only_one_of_its_uses(first, second):
    def tied(first, second, exact=1.0, coded=1.0):
        nodes = f"near = DequantizeLinear(codes, scale)  h = MatMul(x, {first})  t = Tanh(h)  y = MatMul(t, {second})"
        return written(ROWS, nodes, w=WEIGHTS * exact, **stored(WEIGHTS * coded))

    before = written(ROWS, "h = MatMul(x, w)  t = Tanh(h)  y = MatMul(t, w)", w=WEIGHTS)
    assert_equivalent(judged(before, tied(first, second)))
    assert_different(judged(before, tied(first, second, coded=1.05)))
    assert_different(judged(before, tied(first, second, exact=1.05)))


@pytest.mark.parametrize("where", [np.s_[3, 5], np.s_[:, 3]], ids=["one weight", "one channel"])
def test_a_wrong_weight_is_different_even_where_the_output_is_too_coarse_to_judge(where):
    def coarse(weights):
        nodes = "w = DequantizeLinear(codes, scale)  h = MatMul(x, w)" + rounded("h", "y")
        return written(ROWS, nodes, step=2.0, **stored(weights))

    before, wrong = written(ROWS, "y = MatMul(x, w)", w=WEIGHTS), WEIGHTS.copy()
    wrong[where] += 0.05
    assert_inconclusive(judged(before, coarse(WEIGHTS)), "the spacing is too coarse")
    assert_different(judged(before, coarse(wrong)), "further than half the spacing from its source", at="w")


@pytest.mark.parametrize(("gain", "verdict"), [(1, "equivalent"), (1.1, "different")])
def test_rows_of_a_table_that_go_into_a_product_as_codes_are_read_as_such(gain, verdict):
    ends, table, weights = "(int64[4,9] ids) => (float[4,9,16] y)", normal(50, 16), normal(16, 16, scale=0.3)
    before = written(ends, "e = Gather(table, ids) y = MatMul(e, weights)", table=table, weights=weights)
    rows, columns = stored(table), stored(weights)
    nodes = """e = Gather(rows, ids) sums = MatMulInteger(e, columns, middle, zero) wide = Cast<to=1>(sums)
        both = Mul(row_scale, column_scale) y = Mul(wide, both)"""
    constants = {"rows": rows["codes"].view(np.uint8) ^ 128, "middle": np.uint8(128), "columns": columns["codes"]}
    after = written(ends, nodes, row_scale=rows["scale"], column_scale=columns["scale"] * gain, **constants)
    assert judged(before, after).verdict == verdict


@pytest.mark.parametrize(("lifted_to", "verdict"), [(6e-8, "equivalent"), (1e-7, "equivalent"), (1e-4, "different")])
def test_a_converter_may_lift_a_tiny_weight_to_the_least_that_half_precision_holds(lifted_to, verdict):
    weights = np.where(np.eye(16), np.float32(1e-12), WEIGHTS / 100)
    halves = np.where(np.eye(16), lifted_to, weights).astype(np.float16)
    after = written(ROWS, "w = Cast<to=1>(halves)  y = MatMul(x, w)", halves=halves)
    assert judged(written(ROWS, "y = MatMul(x, w)", w=weights), after).verdict == verdict


@pytest.mark.parametrize(("gain", "verdict"), [(1, "equivalent"), (1.01, "different")])
def test_a_faint_bias_may_be_added_into_a_larger_one_before_that_is_rounded(gain, verdict):
    large, faint = normal(16) + 2, normal(16, scale=2e-4)[::-1]
    before = written(
        ROWS, "h = MatMul(x, w)  g = Add(h, faint)  y = Add(g, large)", w=WEIGHTS, faint=faint, large=large
    )
    halves = (gain * (large + faint)).astype(np.float16)
    after = written(ROWS, "h = MatMul(x, w)  b = Cast<to=1>(halves)  y = Add(h, b)", w=WEIGHTS, halves=halves)
    assert judged(before, after).verdict == verdict


def table_with_a_wrong_row(lookup):
    ends, table = "(int64[2] ids) => (float[2,16] y)", normal(3000, 16)
    coded = stored(table)
    coded["codes"][1234] //= 2
    after = written(ends, f"table = DequantizeLinear(codes, scale)  {lookup}", three=np.int64(3), **coded)
    return written(ends, lookup, table=table, three=np.int64(3)), after


def test_the_one_wrong_row_of_a_table_is_looked_up():
    pair = table_with_a_wrong_row("y = Gather(table, ids)")
    assert_different(judged(*pair, search=0), "further than half the spacing")
    assert_equivalent(judged(*pair, ranges={"ids": (0, 1000)}))


def test_one_that_cannot_be_looked_up_is_not_passed():
    pair = table_with_a_wrong_row("at = Mul(ids, three)  y = Gather(table, at)")
    assert_inconclusive(judged(*pair), "row 1234 of 'table'")


@pytest.mark.parametrize(("gain", "verdict"), [(1, "equivalent"), (1.05, "different")])
def test_weights_that_an_outlier_rounds_to_zero_are_matched_in_their_own_layout(tmp_path, gain, verdict):
    before = outliers.classifier("conv", 12, 1, weights=[5], factor=300)
    source, inputs = onnx.ModelProto.FromString(before.SerializeToString()), outliers.examples("conv", 64, 1)
    (weights,) = (each for each in source.graph.initializer if each.name == "w5")
    weights.raw_data = (onnx.numpy_helper.to_array(weights) * np.float32(gain)).tobytes()
    onnx.save(source, tmp_path / "float.onnx")
    after = outliers.quantized(tmp_path / "float.onnx", tmp_path / "int8.onnx", "dynamic", inputs)
    assert graphcheck.compare(before, after, data={"x": inputs}, samples=2, search=0).verdict == verdict
