"""QuantizeLinear and DequantizeLinear."""

import numpy as np

from tests.guards.clips import bounds
from tests.guards.editing import attribute, need, operand, rule


def _grid(node, g):
    """The scale, zero point and code type of a node that has one float32 scale and eight-bit codes."""
    need(operand(node, 2) and all(a.name in ("axis", "saturate") for a in node.attribute))
    scale, zero = g.constant(node.input[1]), g.constant(node.input[2])
    need(scale.size == 1 and scale.dtype == np.float32 and 2**-20 < scale.item() < 2**20)
    need(zero.dtype.name in ("int8", "uint8"))
    return scale.item(), zero.item(), zero.dtype


@rule(
    "QuantizeLinear",
    """(uint8[8] x) => (y) <float s = {0.5}, float r = {0.5}, uint8 z = {3}, uint8 w = {3}>
    { t = DequantizeLinear(x, s, z) y = QuantizeLinear(t, r, w) }""",
    scales_are_equal={"r = {0.5}": "r = {0.25}"},
    zero_points_are_equal={"w = {3}": "w = {9}"},
    code_types_are_equal={"uint8 w": "int8 w"},
)
def cancel_dequantize_quantize(node, g):
    first = g.source(node.input[0], "DequantizeLinear")
    early, late = _grid(first, g), _grid(node, g)
    g.guard("scales_are_equal", early[0] == late[0])
    g.guard("zero_points_are_equal", early[1] == late[1])
    g.guard("code_types_are_equal", early[2] == late[2])
    return g.same(first.input[0])


@rule(
    "QuantizeLinear",
    "(float[16] x) => (y) <float s = {0.1}, uint8 z = {0}> { t = Relu(x) y = QuantizeLinear(t, s, z) }",
    zero_point_is_the_lowest_code={"z = {0}": "z = {128}"},
)
def relu_into_quantize(node, g):
    relu, (_, zero, dtype) = g.source(node.input[0], "Relu"), _grid(node, g)
    g.guard("zero_point_is_the_lowest_code", zero == np.iinfo(dtype).min)
    return g.like(node, relu.input[0], *node.input[1:])


@rule(
    "QuantizeLinear",
    """(float[16] x) => (y) <float s = {0.02}, uint8 z = {0}, float a = {0}, float b = {6}>
    { t = Clip(x, a, b) y = QuantizeLinear(t, s, z) }""",
    codes_end_below_the_upper_bound={"b = {6}": "b = {1}"},
)
def clip_into_quantize(node, g):
    clip, (scale, zero, dtype) = g.source(node.input[0], "Clip"), _grid(node, g)
    low, high = bounds(clip, g)
    need(low <= (np.iinfo(dtype).min - zero) * scale)
    g.guard("codes_end_below_the_upper_bound", high >= (np.iinfo(dtype).max - zero) * scale)
    return g.like(node, clip.input[0], *node.input[1:])


@rule(
    "Transpose",
    """(uint8[3,3] x) => (y) <float s = {0.5}> { t = DequantizeLinear(x, s) y = Transpose(t) }""",
    scale_is_per_tensor={"float s = {0.5}": "float[3] s = {1,2,3}"},
)
def transpose_before_dequantize(node, g):
    first = g.source(node.input[0], "DequantizeLinear")
    need(not attribute(first, "block_size") and g.dtype(first.input[0]).name in ("int8", "uint8", "int32"))
    g.guard("scale_is_per_tensor", g.shape(first.input[1]) == ())
    return g.like(first, g.interior(g.like(node, first.input[0])), *first.input[1:])


@rule(
    "Mul",
    """(uint8[3] x) => (y) <float s = {0.5}, float[1] c = {3}> { t = DequantizeLinear(x, s) y = Mul(t, c) }""",
    factor_is_one_number={"[1] c = {3}": "[3] c = {3,4,5}"},
)
def mul_into_dequantize(node, g):
    first, other = g.either(node, "DequantizeLinear")
    scale, factor = g.constant(first.input[1]), g.constant(other)
    need(scale.dtype == factor.dtype == np.float32 and factor.size and (factor > 0).all())
    need(factor.ndim <= g.rank(first.input[0]))
    g.guard("factor_is_one_number", factor.size == 1)
    scaled = g.folded(np.asarray(scale.astype(np.float64) * factor.flat[0]), scale.dtype)
    return g.like(first, first.input[0], scaled, *first.input[2:])
