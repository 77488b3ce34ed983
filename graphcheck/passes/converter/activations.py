"""Passes that recognise an activation in the arithmetic that spells it, however its factors are arranged."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping

from graphcheck.fidelity import ROUNDING
from graphcheck.ir import Node
from graphcheck.ops.lite.pointwise import GELU_CUBIC
from graphcheck.passes.converter.lite_forms import ADDS, DIVISIONS, acts_as_scalar, require_float32
from graphcheck.passes.registry import rule
from graphcheck.passes.rewriter import Declined, Replacement, Rewriter

Polynomial = Mapping[tuple[int, int], float]
"""The coefficient of each product of a power of x and a power of the gate, which is one op's result."""
Formula = tuple[Polynomial, Polynomial]
"""The gate's operand, and the whole."""

_ARITHMETIC = ("Mul", "Sub", "Neg", "Square", "Pow", *ADDS, *DIVISIONS)
_DEPTH = 7
_CLOSE = 2e-7
"""A few roundings of float32, in which the constants were stored."""
_X, _GATED, _CUBE, _ONE = (1, 0), (1, 1), (3, 0), (0, 0)
_SLOPE = math.sqrt(2 / math.pi)
_GELU: Mapping[str, Formula] = {
    "Erf": ({_X: math.sqrt(0.5)}, {_X: 0.5, _GATED: 0.5}),
    "Erfc": ({_X: -math.sqrt(0.5)}, {_GATED: 0.5}),
    "Tanh": ({_X: _SLOPE, _CUBE: _SLOPE * GELU_CUBIC}, {_X: 0.5, _GATED: 0.5}),
}
_HARD_SWISH: Mapping[str, Formula] = {"Relu6": ({_X: 1, _ONE: 3}, {_GATED: 1 / 6})}


def _above(tensor: str, rw: Rewriter, depth: int = _DEPTH) -> Iterator[str]:
    """The tensor, and those that arithmetic makes it from."""
    yield tensor
    if depth and (node := rw.find_producer(tensor, *_ARITHMETIC)):
        for operand in dict.fromkeys(node.inputs):
            yield from _above(operand, rw, depth - 1)


def _product(*factors: Polynomial) -> Polynomial:
    result: Polynomial = {_ONE: 1}
    for factor in factors:
        terms = Counter[tuple[int, int]]()
        for (a, b), left in result.items():
            terms.update({(a + c, b + d): left * right for (c, d), right in factor.items()})
        result = terms
    return result


def _expanded(tensor: str, x: str, gate: str, inside: list[Node], rw: Rewriter, depth: int = _DEPTH) -> Polynomial:
    if tensor in (x, gate):
        return {_X if tensor == x else (0, 1): 1}
    if (value := rw.find_constant(tensor)) is not None:
        rw.match(acts_as_scalar(value, x, rw))
        return {_ONE: float(value.item())}
    rw.match(depth)
    inside.append(node := rw.producer(tensor, *_ARITHMETIC))
    left, *others = (_expanded(each, x, gate, inside, rw, depth - 1) for each in node.inputs)
    if not others:
        return _product(left, left if node.op == "Square" else {_ONE: -1})
    if node.op == "Mul":
        return _product(left, *others)
    if node.op in (*ADDS, "Sub"):
        right = _product(*others, {_ONE: -1 if node.op == "Sub" else 1})
        return {key: left.get(key, 0) + right.get(key, 0) for key in {*left, *right}}
    number = others[0].get(_ONE, 0)
    rw.match(len(others[0]) == 1 and (number in (2, 3) if node.op == "Pow" else number))
    return _product(*[left] * int(number)) if node.op == "Pow" else _product(left, {_ONE: 1 / number})


def _recognised(node: Node, formulas: Mapping[str, Formula], rw: Rewriter) -> tuple[str, Node]:
    """The x of which the node is one of the formulas, and its gate."""
    gates = [found for tensor in _above(node.name, rw) if (found := rw.find_producer(tensor, *formulas))]
    rw.match(gates)
    refusal = Declined()
    for gate, x in [(each, tensor) for each in gates for tensor in _above(each.inputs[0], rw)]:
        inside = [gate]
        try:
            rw.match(rw.find_constant(x) is None)
            expanded = [_expanded(each, x, gate.name, inside, rw) for each in (gate.inputs[0], node.name)]
            pairs = list(zip(expanded, formulas[gate.op], strict=True))
            rw.match(all(ours.keys() == wanted.keys() for ours, wanted in pairs))
            alike = (math.isclose(ours[key], wanted[key], rel_tol=_CLOSE) for ours, wanted in pairs for key in wanted)
            rw.require(all(alike), "its constants are not those of the activation")
            require_float32(node, rw)
            rw.require_private(*(each for each in inside if each.name != node.name))
        except Declined as declined:
            refusal = declined if declined.args else refusal
        else:
            return x, gate
    raise refusal


@rule(roots={"Mul", *ADDS, *DIVISIONS}, fidelity=ROUNDING)
def identify_gelu(node: Node, rw: Rewriter) -> Replacement:
    """x (1 + erf(x / √2)) / 2, also spelt with erfc or approximated with tanh -> Gelu(x)."""
    x, gate = _recognised(node, _GELU, rw)
    return rw.op("lite.Gelu", x, approximate=gate.op == "Tanh")


@rule(roots={"Mul", *DIVISIONS}, fidelity=ROUNDING)
def identify_hard_swish(node: Node, rw: Rewriter) -> Replacement:
    """x Relu6(x + 3) / 6 -> HardSwish(x)."""
    return rw.op("lite.HardSwish", _recognised(node, _HARD_SWISH, rw)[0])
