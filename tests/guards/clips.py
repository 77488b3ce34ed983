"""Clip, Relu, Min and Max."""

import numpy as np

from tests.guards.editing import need, operand, rule


def bounds(clip, g):
    low, high = g.scalar(operand(clip, 1), -np.inf), g.scalar(operand(clip, 2), np.inf)
    need(low <= high)
    return low, high


def _clip(x, low, high, g):
    dtype = g.dtype(x)
    need(dtype == np.float32 or (g.opset >= 12 and dtype.name in ("float16", "float64", "int32", "int64")))
    need(low < np.inf and high > -np.inf)
    return g.node("Clip", x, *(g.store(bound, dtype) if np.isfinite(bound) else "" for bound in (low, high)))


@rule(
    "Clip",
    "(float[16] x) => (y) <float a = {0.5}, float b = {2}> { t = Relu(x) y = Clip(t, a, b) }",
    lower_bound_is_not_negative={"{0.5}": "{-1}"},
)
def drop_relu_before_clip(node, g):
    relu = g.source(node.input[0], "Relu")
    g.guard("lower_bound_is_not_negative", bounds(node, g)[0] >= 0)
    return g.like(node, relu.input[0], *node.input[1:])


@rule(
    "Relu",
    "(float[16] x) => (y) <float a = {-2}, float b = {1}> { t = Clip(x, a, b) y = Relu(t) }",
    upper_bound_is_not_negative={"b = {1}": "b = {-1}"},
)
def relu_into_earlier_clip(node, g):
    clip = g.source(node.input[0], "Clip")
    low, high = bounds(clip, g)
    g.guard("upper_bound_is_not_negative", high >= 0)
    return _clip(clip.input[0], max(low, 0), high, g)


@rule(
    "Clip",
    """(float[16] x) => (y) <float a = {-2}, float b = {1}, float c = {0}, float d = {3}>
    { t = Clip(x, a, b) y = Clip(t, c, d) }""",
    ranges_overlap={"c = {0}": "c = {2}"},
)
def merge_clips(node, g):
    first = g.source(node.input[0], "Clip")
    (a, b), (c, d) = bounds(first, g), bounds(node, g)
    # Crossed bounds give the upper one, which is right if the second range lies below the first.
    g.guard("ranges_overlap", c <= b)
    return _clip(first.input[0], max(a, c), min(b, d), g)


@rule(
    "Max",
    "(float[16] x) => (y) <float[1] a = {-1}, float b = {1}> { t = Min(x, b) y = Max(t, a) }",
    bounds_are_in_order={"{-1}": "{2}"},
    bounds_add_no_axis={"[1] a": "[1,1] a"},
)
def min_max_to_clip(node, g):
    inner, low = g.with_constant(node)
    x, high = g.with_constant(g.source(inner, "Min"))
    need(low.size == high.size == 1 and np.isfinite([low.item(), high.item()]).all())
    g.guard("bounds_are_in_order", low.item() <= high.item())
    g.guard("bounds_add_no_axis", max(low.ndim, high.ndim) <= g.rank(x))
    return _clip(x, low.item(), high.item(), g)


@rule(
    "Max",
    "(float[16] x) => (y) <float a = {0.25}> { t = Mul(x, a) y = Max(x, t) }",
    slope_is_at_most_one={"{0.25}": "{2}"},
)
def max_to_leaky_relu(node, g):
    product, other = g.either(node, "Mul")
    x, slope = g.with_constant(product)
    need(x == other and slope.ndim == 0 and slope.dtype == np.float32 and slope > 0)
    g.guard("slope_is_at_most_one", slope <= 1)
    return g.node("LeakyRelu", x, alpha=slope.item())


@rule(
    "Relu",
    "(float[16] x) => (y) <float a = {2}> { t = Mul(x, a) y = Relu(t) }",
    scale_is_positive={"{2}": "{-2}"},
)
def relu_before_scale(node, g):
    x, scale = g.with_constant(g.source(node.input[0], "Mul"))
    need(scale.dtype.kind == "f" and np.isfinite(scale).all() and scale.all())
    g.guard("scale_is_positive", (scale > 0).all())
    return g.node("Mul", g.interior(g.node("Relu", x)), g.store(scale, scale.dtype))
