"""MatMul and Gemm, with what stands before and after them."""

import numpy as np

from tests.guards.convolution import batch_norm_terms
from tests.guards.editing import attribute, fits, need, operand, rule


@rule(
    "Add",
    "(float[1,3] x, float[3,4] w, float[4] b) => (y) { t = MatMul(x, w) y = Add(t, b) }",
    operands_are_matrices={"[1,3] x": "[2,1,3] x"},
    bias_does_not_widen={"[4] b": "[2,4] b"},
)
def matmul_add_to_gemm(node, g):
    product, bias = g.either(node, "MatMul")
    need(g.dtype(bias).kind == "f" and all(g.shape(name)[-1] != 0 for name in product.input))
    g.guard("operands_are_matrices", all(g.rank(name) == 2 for name in product.input))
    g.guard("bias_does_not_widen", fits(g.shape(bias), g.shape(product.output[0])))
    return g.node("Gemm", *product.input, bias)


@rule(
    "Gemm",
    "(float[3,3] x, float[3,3] w) => (y) { t = Transpose<perm=[1,0]>(w) y = Gemm(x, t) }",
    axes_are_swapped={"[1,0]": "[0,1]"},
    not_yet_transposed={"Gemm": "Gemm<transB=1>"},
)
def transpose_into_gemm(node, g):
    side = 0 if g.made_by(node.input[0], "Transpose") else 1
    transpose, flag, inputs = g.source(node.input[side], "Transpose"), ("transA", "transB")[side], list(node.input)
    g.guard("axes_are_swapped", attribute(transpose, "perm", [1, 0]) == [1, 0])
    g.guard("not_yet_transposed", not attribute(node, flag))
    inputs[side] = transpose.input[0]
    return g.like(node, *inputs, **{flag: 1})


@rule(
    "Add",
    "(float[2,3] x, float[3,4] w, float[4] b) => (y) { t = Gemm(x, w) y = Add(t, b) }",
    beta_is_one={"Gemm": "Gemm<beta=0.5>"},
    no_bias_yet={"(x, w)": "(x, w, b)"},
)
def add_into_gemm(node, g):
    gemm, bias = g.either(node, "Gemm")
    need(fits(g.shape(bias), g.shape(gemm.output[0])))
    g.guard("beta_is_one", attribute(gemm, "beta", 1) == 1)
    g.guard("no_bias_yet", not operand(gemm, 2))
    return g.like(gemm, *gemm.input[:2], bias)


@rule(
    "Gemm",
    "(float[2,3] x, float[3,4] w, float[4] b) => (y) { y = Gemm(x, w, b) }",
    alpha_is_one={"Gemm": "Gemm<alpha=2.0>"},
    first_is_not_transposed={"[2,3] x": "[3,3] x", "Gemm": "Gemm<transA=1>"},
)
def gemm_to_matmul(node, g):
    need(operand(node, 2) and attribute(node, "beta", 1) == 1)
    g.guard("alpha_is_one", attribute(node, "alpha", 1) == 1)
    g.guard("first_is_not_transposed", not attribute(node, "transA"))
    a, b, bias = node.input
    if attribute(node, "transB"):
        b = g.interior(g.node("Transpose", b))
    return g.node("Add", g.interior(g.node("MatMul", a, b)), bias)


@rule(
    "BatchNormalization",
    """(float[3,2] x) => (y) <float[2,2] w = {...}, float[2] c = {...}, float[2] s = {1,3}, float[2] v = {...}>
    { t = Gemm(x, w, c) y = BatchNormalization(t, s, c, c, v) }""",
    weights_are_not_transposed={"Gemm": "Gemm<transB=1>"},
    beta_is_one={"Gemm": "Gemm<beta=0.5>"},
)
def batch_norm_into_gemm(node, g):
    gemm = g.source(node.input[0], "Gemm")
    weights, (scale, shift) = g.constant(gemm.input[1]), batch_norm_terms(node, g)
    bias = g.constant(gemm.input[2]) if operand(gemm, 2) else 0
    need(weights.shape[1] == len(scale))
    g.guard("weights_are_not_transposed", not attribute(gemm, "transB"))
    g.guard("beta_is_one", attribute(gemm, "beta", 1) == 1)
    folded = (g.folded(value, weights.dtype) for value in (weights * scale, bias * scale + shift))
    return g.like(gemm, gemm.input[0], *folded)


@rule(
    "Mul Div",
    """(float[2,3,3] q, float[2,3,3] k) => (y) <float[1] c = {2}> { t = MatMul(q, k) y = Div(t, c) }""",
    scale_is_one_number={"[1] c = {2}": "[3] c = {2,3,4}"},
    division_is_not_integer={"float": "int32"},
)
def attention_scale_onto_query(node, g):
    product, scale = g.source(node.input[0], "MatMul"), g.constant(node.input[1])
    query, key = product.input
    need(min(g.rank(query), g.rank(key)) >= 2 and fits(scale.shape, g.shape(query)))
    need(((np.abs(scale) >= 1 / 16) & (np.abs(scale) <= 16)).all())
    g.guard("scale_is_one_number", scale.size == 1)
    g.guard("division_is_not_integer", node.op_type == "Mul" or scale.dtype.kind == "f")
    return g.node("MatMul", g.interior(g.like(node, query, node.input[1])), key)


@rule(
    "MatMul",
    """(float[2,2,2] a, float[2,2,2] b) => (y)
    { s = Transpose<perm=[0,2,1]>(a) t = Transpose<perm=[0,2,1]>(b) y = MatMul(s, t) }""",
    only_the_last_two_axes_swap={"[0,2,1]": "[2,1,0]"},
)
def transposes_out_of_matmul(node, g):
    left, right = (g.source(name, "Transpose") for name in node.input)
    rank = g.rank(left.input[0])
    order, other = (attribute(transpose, "perm", list(range(rank))[::-1]) for transpose in (left, right))
    need(order == other and rank == g.rank(right.input[0]) >= 2)
    g.guard("only_the_last_two_axes_swap", order == [*range(rank - 2), rank - 1, rank - 2])
    return g.like(left, g.interior(g.node("MatMul", right.input[0], left.input[0])))
