"""Callers give and read the same codes, whether or not a model still says what they stand for."""

import onnx
import pytest

import graphcheck


def parsed(ends, body):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> g {ends} {body}')


CODES, FLOATS = "(uint8[16] x) => (uint8[16] y)", "(uint8[16] x) => (float[16] y)"


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize(
    ("first", "second", "verdict"), [(0.05, 0.05, "equivalent"), (0.5, 1, "different"), (0.05, 0.055, "different")]
)
def test_a_pair_of_conversions_may_go_only_if_their_scales_are_equal(first, second, verdict, swapped):
    constants = f"<float s = {{{first}}}, float r = {{{second}}}, uint8 z = {{0}}>"
    requantized = parsed(CODES, f"{constants} {{ t = DequantizeLinear(x, s, z) y = QuantizeLinear(t, r, z) }}")
    models = [requantized, parsed(CODES, "{ y = Identity(x) }")]
    assert graphcheck.compare(*models[:: -1 if swapped else 1]).verdict == verdict


@pytest.mark.parametrize(("scale", "verdict"), [(0.05, "equivalent"), (0.055, "different")])
def test_bytes_that_were_cast_and_scaled_may_be_dequantized_instead(scale, verdict):
    written_out = parsed(FLOATS, "<float s = {0.05}> { t = Cast<to = 1>(x) y = Mul(t, s) }")
    dequantized = parsed(FLOATS, f"<float s = {{{scale}}}> {{ y = DequantizeLinear(x, s) }}")
    assert graphcheck.compare(written_out, dequantized).verdict == verdict
    assert graphcheck.compare(dequantized, written_out).verdict == verdict
