"""Identities of arithmetic."""

import numpy as np

from tests.guards.editing import fits, need, rule


@rule(
    "Add Sub Mul Div",
    "(float[3] x) => (y) <float[1] c = {0}> { y = Sub(x, c) }",
    constant_does_not_broadcast={"[1] c = {0}": "[2,1] c = {0,0}"},
    constant_is_on_the_right={"(x, c)": "(c, x)"},
    every_element_is_neutral={"[1] c = {0}": "[3] c = {0,1,2}"},
)
def drop_neutral_operand(node, g):
    x, constant = g.with_constant(node)
    neutral = int(node.op_type in ("Mul", "Div"))
    need(constant.size and constant.flat[0] == neutral)
    g.guard("every_element_is_neutral", (constant == neutral).all())
    g.guard("constant_is_on_the_right", node.op_type in ("Add", "Mul") or x == node.input[0])
    g.guard("constant_does_not_broadcast", fits(constant.shape, g.shape(x)))
    return g.same(x)


@rule(
    "Div",
    "(float[8] x) => (y) <float c = {2}> { y = Div(x, c) }",
    division_is_not_integer={"float": "int32"},
)
def divide_by_multiplying(node, g):
    divisor = g.constant(node.input[1])
    need(((np.abs(divisor) >= 2**-10) & (np.abs(divisor) <= 2**10)).all())
    g.guard("division_is_not_integer", divisor.dtype.kind == "f")
    return g.node("Mul", node.input[0], g.store(1 / divisor.astype(np.float64), divisor.dtype))


@rule(
    "Mul",
    "(float[8] x, float[8] z) => (y) <float c = {1}> { t = Div(c, z) y = Mul(t, x) }",
    division_is_not_integer={"float": "int32"},
    numerator_is_one={"{1}": "{2}"},
)
def reciprocal_into_division(node, g):
    quotient, other = g.either(node, "Div")
    numerator = g.constant(quotient.input[0])
    need(numerator.size == 1 and numerator.ndim <= g.rank(other))
    g.guard("numerator_is_one", numerator.item() == 1)
    g.guard("division_is_not_integer", numerator.dtype.kind == "f")
    return g.node("Div", other, quotient.input[1])


@rule(
    "Add Sub",
    "(float[3] x) => (y) <float a = {2}, float b = {3}> { t = Sub(x, a) y = Add(t, b) }",
    variable_is_not_subtracted={"(x, a)": "(a, x)"},
)
def merge_shifts(node, g):
    first = g.source(node.input[0], "Add", "Sub")
    (x, early), late = g.with_constant(first), g.constant(node.input[1])
    need(early.dtype.kind == "f")
    g.guard("variable_is_not_subtracted", first.op_type == "Add" or x == first.input[0])
    early_sign, late_sign = (1 if each.op_type == "Add" else -1 for each in (first, node))
    total = early_sign * early.astype(np.float64) + late_sign * late.astype(np.float64)
    return g.node("Add", x, g.folded(np.asarray(total), early.dtype))


@rule(
    "Pow",
    "(float[8] x) => (y) <float a = {2}, float b = {2}> { t = Pow(x, a) y = Pow(t, b) }",
    outer_power_is_whole={"b = {2}": "b = {0.5}"},
)
def merge_powers(node, g):
    first = g.source(node.input[0], "Pow")
    inner, outer = g.scalar(first.input[1]), g.scalar(node.input[1])
    dtype = g.dtype(first.input[0])
    need(dtype.kind == "f" and inner in (1, 2, 3, 4) and 0 < outer <= 4)
    g.guard("outer_power_is_whole", outer % 1 == 0)
    return g.node("Pow", first.input[0], g.store(inner * outer, dtype))


@rule(
    "Sub",
    "(int32[2,3] x, int32[3] z) => (y) { t = Add(x, z) y = Sub(t, z) }",
    cancelled_operand_does_not_broadcast={"[2,3] x": "[1] x"},
)
def cancel_add_sub(node, g):
    total, z = g.source(node.input[0], "Add"), node.input[1]
    need(z in total.input and g.dtype(z).kind in "iu")
    x = total.input[total.input[0] == z]
    g.guard("cancelled_operand_does_not_broadcast", fits(g.shape(z), g.shape(x)))
    return g.same(x)


@rule(
    "Add Sub",
    "(float[3] x, float[3] z) => (y) { t = Neg(z) y = Sub(x, t) }",
    negation_is_subtrahend={"(x, t)": "(t, x)"},
)
def negation_into_sum(node, g):
    negation, other = g.either(node, "Neg")
    g.guard("negation_is_subtrahend", node.op_type == "Add" or other == node.input[0])
    return g.node("Sub" if node.op_type == "Add" else "Add", other, negation.input[0])
