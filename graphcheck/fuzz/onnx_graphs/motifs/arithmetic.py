"""Identities of algebra and logic, which hold only for some operands, types and shapes."""

import numpy as np

from graphcheck.fuzz.onnx_graphs.draft import Tensor
from graphcheck.fuzz.onnx_graphs.motifs import moves
from graphcheck.fuzz.onnx_graphs.motifs.pointwise import (
    COMPARISONS,
    binary,
    cast_to,
    comparison,
    divisor,
    other_operand,
    positive,
    reduction,
    sign,
)
from graphcheck.fuzz.onnx_graphs.registry import motif
from graphcheck.fuzz.onnx_graphs.sketch import Sketch, fixed


def _numbers(g: Sketch) -> Tensor:
    """Integers come more often here than elsewhere, since their division breaks most identities."""
    return g.operand(kinds=g.dice.usually("fi", "i"))


@motif(4)
def neutral_operand(g: Sketch) -> Tensor:
    x = _numbers(g)
    op, neutral = g.dice.choice(("Add", 0), ("Mul", 1), ("Sub", 0), ("Div", 1), ("Pow", 1), ("Mul", 0), ("Mul", -1))
    constant = g.number(x, neutral, neutral + 1e-6, odds=3)
    if op in ("Div", "Pow") and x.is_float and g.dice.one_in(4):
        return g.op(op, constant, positive(g, x))
    y = g.op(op, x, constant) if op in ("Div", "Pow") else g.op(op, *g.dice.shuffled([x, constant]))
    return binary(g, y) if g.dice.flag() else y


@motif(4)
def two_constants(g: Sketch) -> Tensor:
    x = _numbers(g)
    ops = g.dice.choice(("Mul", "Div"), ("Add", "Sub"), ("Mul", "Add", "Div", "Sub"), ("Div",))
    for _ in range(g.dice.usually(2, 1, 3, odds=3)):
        op = g.dice.choice(*ops)
        x = g.Div(x, divisor(g, x, ())) if op == "Div" else g.either_way(op, x, g.weights(g.beside(x, ()), x))
    return x


@motif(3)
def functions_in_a_row(g: Sketch) -> Tensor:
    x = g.operand(kinds="f")
    first, second = g.dice.choice(
        *[(g.dice.choice("Neg", "Abs", "Relu", "Floor", "Sigmoid", "LeakyRelu", "Sign", "Ceil", "Tanh"),) * 2] * 3,
        *g.dice.shuffled([("Neg", "Abs"), ("Abs", "Relu"), ("Neg", "Relu"), ("Relu", "Abs"), ("Abs", "Neg")])[:2],
        *(("Exp", "Log"), ("Softmax", "Log"), ("Pow", "Sqrt"), ("Pow", "Pow"), ("Sqrt", "Pow"), ("Sqrt", "Reciprocal")),
    )
    x = positive(g, x) if first == "Sqrt" else x
    x = g.Pow(x, g.number(x, 2, 4, 1)) if first == "Pow" else g.op(first, x)
    return g.Pow(x, g.number(x, g.dice.choice(2, 0.5), -1)) if second == "Pow" else g.op(second, x)


@motif(2)
def inverse_operand(g: Sketch) -> Tensor:
    """a * (1 / b), a + (-b), (a - b) + b and their like."""
    a = _numbers(g)
    way = g.dice.pick(4)
    if way == 0:
        return g.either_way("Mul", other_operand(g, a), g.Div(g.number(a, 1), positive(g, a)))
    if way == 1:
        return g.either_way(g.dice.choice("Add", "Sub", "Mul"), other_operand(g, a), g.Neg(a))
    if way == 2:
        b = other_operand(g, a)
        return g.either_way(g.dice.choice("Add", "Sub"), g.either_way(g.dice.choice("Sub", "Add"), a, b), b)
    return g.op(g.dice.choice("Sub", "Mul", "Add", "Max", "Equal"), a, a)


@motif(2)
def constant_expression(g: Sketch) -> Tensor:
    """Folding it must round and wrap as the runtime does."""
    x = _numbers(g)
    left, op = g.weights(g.beside(x), x, -9, 9), g.dice.choice("Div", "Mod", "Div", "Pow", "Round", "Cast", "Mul")
    if op in ("Round", "Cast"):
        halves = g.const(g.dice.values(fixed(left.shape), np.int64, -7, 7) / 2, np.float32)
        return g.Add(x, cast_to(g, g.Round(halves) if op == "Round" else cast_to(g, halves, np.int32), x.dtype))
    right = g.const(g.dice.choice(2, 3), x.dtype) if op == "Pow" else divisor(g, left)
    return g.Add(x, g.op(op, left, right, fmod=int(x.is_float or g.dice.flag())))


@motif(2)
def broadcast_operand(g: Sketch) -> Tensor:
    x = g.operand()
    wide = g.dice.choice(moves.expand, moves.expand, moves.tile)(g, x)
    return g.either_way(g.dice.choice("Add", "Mul", "Sub"), wide, g.dice.choice(x, other_operand(g, wide)))


@motif()
def scaled_reduction(g: Sketch) -> Tensor:
    x = g.operand(1)
    if g.dice.flag():
        return reduction(g, g.either_way(g.dice.choice("Mul", "Add"), x, g.weights(g.beside(x, ()), x)))
    axis = g.dice.axis(x.rank)
    total = g.ReduceSum(x, axes=[axis])
    return g.Div(total, g.number(total, moves.extent(x, axis)))


@motif(3)
def logic(g: Sketch) -> Tensor:
    x = g.operand()
    way = g.dice.pick(6)
    if way == 0:
        flags = g.const(np.full(fixed(g.beside(x)), g.dice.flag()))
    else:
        flags = g.input(x.shape, bool) if way == 1 else comparison(g, g.Neg(x) if way == 2 else x)
    for _ in range(g.dice.choice(1, 1, 0, 2)):
        flags = g.dice.usually(sign, binary)(g, flags)
    if g.dice.one_in(3):
        return flags
    return g.Where(flags, *g.dice.shuffled([x, other_operand(g, x)]))


@motif(2)
def selected_extreme(g: Sketch) -> Tensor:
    """Max, Relu or LeakyRelu, written as a Where."""
    x = g.operand()
    edge = g.number(x, 0)
    other = g.Mul(x, g.number(x, 0.1, 2)) if g.dice.flag() else g.Neg(x) if g.dice.one_in(3) else edge
    test = g.dice.choice(*COMPARISONS, "Greater")
    sides = [other, x] if test.startswith("Less") else [x, other]
    return g.Where(g.op(test, x, edge), *g.dice.usually(sides, sides[::-1]))


@motif()
def not_a_number(g: Sketch) -> Tensor:
    """As models guard a softmax over a row that is all masked."""
    x = g.operand(kinds="f")
    if g.dice.one_in(3):
        return g.Where(g.op(g.dice.choice("IsNaN", "IsInf"), x), 0, x)
    y = g.Sqrt(x) if g.dice.flag() else g.Log(g.Relu(x))
    flags = g.Not(comparison(g, y)) if g.dice.one_in(3) else g.op(g.dice.choice("IsNaN", "IsInf"), y)
    return g.Where(flags, x, 0) if g.dice.flag() else flags
