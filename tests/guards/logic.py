"""Where, Not and comparisons."""

import numpy as np

from tests.guards.editing import fits, lossless, need, rule


@rule(
    "Where",
    "(bool[8] c, float[8] a, float[8] b) => (y) { n = Not(c) y = Where(n, a, b) }",
    negation_has_one_reader={"(y)": "(y, z)", "y = ": "z = Cast<to=1>(n) y = "},
    negation_is_not_captured={
        "(y)": "(y, z)",
        "(bool": "(bool k, bool",
        "y = ": """z = If<then_branch = p () => (bool[8] u) { u = Identity(n) },
                          else_branch = q () => (bool[8] v) { v = Not(n) }>(k) y = """,
    },
)
def not_into_where(node, g):
    name = node.input[0]
    negation = g.source(name, "Not")
    need(name not in g.fetched)
    g.guard("negation_has_one_reader", g.readers(name) == 1)
    g.guard("negation_is_not_captured", not g.captured(name))
    negation.op_type = "Identity"
    return g.node("Where", name, node.input[2], node.input[1])


@rule(
    "Where",
    "(float[1,3] a, float[3] b) => (y) <bool[1,1] c = {1}> { y = Where(c, a, b) }",
    condition_does_not_broadcast={"[1,1] c = {1}": "[2,1] c = {1,1}"},
    other_branch_does_not_broadcast={"[3] b": "[2,3] b"},
)
def fold_constant_where(node, g):
    condition = g.constant(node.input[0])
    need(condition.size and (condition.all() or not condition.any()))
    chosen, other = node.input[1:] if condition.all() else node.input[:0:-1]
    g.guard("condition_does_not_broadcast", fits(condition.shape, g.shape(chosen)))
    g.guard("other_branch_does_not_broadcast", fits(g.shape(other), g.shape(chosen)))
    return g.same(chosen)


@rule(
    "Where",
    """(float[16] x) => (y) <float z = {0}, float a = {0.25}> { c = Greater(x, z) t = Mul(x, a) y = Where(c, x, t) }""",
    threshold_is_zero={"z = {0}": "z = {2}"},
)
def where_to_leaky_relu(node, g):
    test = g.source(node.input[0], "Greater", "GreaterOrEqual")
    x, slope = g.with_constant(g.source(node.input[2], "Mul"))
    need(x == node.input[1] == test.input[0] and slope.ndim == 0 and slope.dtype == np.float32)
    g.guard("threshold_is_zero", g.scalar(test.input[1]) == 0)
    return g.node("LeakyRelu", x, alpha=slope.item())


@rule(
    "Equal Less Greater",
    "(float[64] a, float[64] b) => (y) { s = Cast<to=11>(a) t = Cast<to=11>(b) y = Less(s, t) }",
    casts_lose_nothing={"to=11": "to=6"},
)
def compare_before_casts(node, g):
    a, b = (g.source(name, "Cast").input[0] for name in node.input)
    dtype, target = g.dtype(a), g.dtype(node.input[0])
    need(dtype == g.dtype(b) and dtype.name in ("float32", "float64", "int32", "int64"))
    need(target.kind != "f" or lossless(dtype, target))
    g.guard("casts_lose_nothing", lossless(dtype, target))
    return g.like(node, a, b)


@rule(
    "Less Greater",
    "(float[8] a, float[8] b) => (y) { s = Neg(a) t = Neg(b) y = Less(s, t) }",
    other_side_is_negated_or_zero={"(s, t)": "(s, b)"},
)
def compare_before_negations(node, g):
    left, right = g.source(node.input[0], "Neg"), g.made_by(node.input[1], "Neg")
    need(g.dtype(left.input[0]).kind == "f")
    g.guard(
        "other_side_is_negated_or_zero", right or (g.is_constant(node.input[1]) and not g.constant(node.input[1]).any())
    )
    return g.like(node, right.input[0] if right else node.input[1], left.input[0])
