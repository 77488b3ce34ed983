"""Layers that exporters write out in several ops."""

import math

import numpy as np

from tests.guards.clips import bounds
from tests.guards.editing import attribute, need, rule
from tests.guards.reductions import reduced_axes


def _is(constant, value):
    return constant.ndim == 0 and constant.dtype.kind == "f" and constant == constant.dtype.type(value)


@rule(
    "Div",
    """(float[3,4] x) => (y) <int64[1] a = {-1}, int64[1] b = {1}, float p = {2}, float e = {0.001}>
    { m = ReduceMean(x, a) d = Sub(x, m) q = Pow(d, p) v = ReduceMean(q, b) w = Add(v, e)
      s = Sqrt(w) y = Div(d, s) }""",
    axes_are_the_last={"{-1}": "{0}", "b = {1}": "b = {0}"},
    both_means_have_the_same_axes={"b = {1}": "b = {0}"},
    power_is_two={"p = {2}": "p = {4}"},
)
def written_out_layer_norm(node, g):
    centred, root = g.source(node.input[0], "Sub"), g.source(node.input[1], "Sqrt")
    x, mean = centred.input[0], g.source(centred.input[1], "ReduceMean")
    spread, epsilon = g.with_constant(g.source(root.input[0], "Add"))
    variance = g.source(spread, "ReduceMean")
    square = g.source(variance.input[0], "Pow", "Mul")
    need(g.opset >= 17 and mean.input[0] == x and square.input[0] == centred.output[0])
    need(attribute(mean, "keepdims", 1) and attribute(variance, "keepdims", 1))
    need(epsilon.ndim == 0 and epsilon > 0 and epsilon.dtype == np.float32)  # In float16 the squares overflow.
    if square.op_type == "Mul":
        need(square.input[1] == square.input[0])
    else:
        g.guard("power_is_two", g.scalar(square.input[1]) == 2)
    axes, rank = reduced_axes(mean, g), g.rank(x)
    sizes = g.shape(x)[axes[0] :]
    need(all(isinstance(size, int) and size for size in sizes))
    g.guard("axes_are_the_last", axes == list(range(axes[0], rank)))
    g.guard("both_means_have_the_same_axes", axes == reduced_axes(variance, g))
    return g.node("LayerNormalization", x, g.store(np.ones(sizes), epsilon.dtype), axis=axes[0], epsilon=epsilon.item())


def _factors(name, g, depth=2):
    product = g.made_by(name, "Mul") if depth else None
    return [factor for part in product.input for factor in _factors(part, g, depth - 1)] if product else [name]


@rule(
    "Mul",
    """opset 20 (float[8] x, float[8] z) => (y) <float r = {1.4142135623730951}, float o = {1}, float h = {0.5}>
    { d = Div(x, r) e = Erf(d) a = Add(e, o) m = Mul(x, a) y = Mul(m, h) }""",
    divisor_is_root_two={"1.4142135623730951": "2"},
    gate_reads_the_same_tensor={"Mul(x, a)": "Mul(z, a)"},
)
def written_out_gelu(node, g):
    factors = _factors(node.output[0], g)
    halves = [name for name in factors if g.is_constant(name) and _is(g.constant(name), 0.5)]
    gates = [
        name
        for name in factors
        if (total := g.made_by(name, "Add")) and any(g.made_by(term, "Erf") for term in total.input)
    ]
    need(g.opset >= 20 and len(factors) == 3 and len(halves) == len(gates) == 1)
    (x,) = (name for name in factors if name not in halves + gates)
    erf, one = g.either(g.producers[gates[0]], "Erf")
    scaled = g.source(erf.input[0], "Div", "Mul")
    constant = g.constant(scaled.input[1])
    need(_is(g.constant(one), 1) and constant.ndim == 0 and constant.dtype.name in ("float16", "float32"))
    g.guard("divisor_is_root_two", _is(constant, math.sqrt(2 if scaled.op_type == "Div" else 0.5)))
    g.guard("gate_reads_the_same_tensor", scaled.input[0] == x)
    return g.node("Gelu", x)


@rule(
    "Mul",
    "(float[8] x) => (y) { t = HardSigmoid<alpha=0.16666667>(x) y = Mul(x, t) }",
    slope_is_a_sixth={"<alpha=0.16666667>": ""},
)
def gated_hard_sigmoid_to_hard_swish(node, g):
    gate, x = g.either(node, "HardSigmoid")
    need(g.opset >= 14 and gate.input[0] == x and attribute(gate, "beta", 0.5) == 0.5 and g.dtype(x) == np.float32)
    g.guard("slope_is_a_sixth", attribute(gate, "alpha", 0.2) == np.float32(1 / 6).item())
    return g.node("HardSwish", x)


@rule(
    "Div",
    """(float[16] x) => (y) <float t = {3}, float l = {0}, float h = {6}, float s = {6}>
    { a = Add(x, t) c = Clip(a, l, h) m = Mul(x, c) y = Div(m, s) }""",
    clip_is_from_zero_to_six={"h = {6}": "h = {4}"},
)
def written_out_hard_swish(node, g):
    clip, x = g.either(g.source(node.input[0], "Mul"), "Clip")
    shifted, three = g.with_constant(g.source(clip.input[0], "Add"))
    need(g.opset >= 14 and shifted == x and _is(three, 3) and _is(g.constant(node.input[1]), 6))
    need(three.dtype == np.float32)
    g.guard("clip_is_from_zero_to_six", bounds(clip, g) == (0, 6))
    return g.node("HardSwish", x)
