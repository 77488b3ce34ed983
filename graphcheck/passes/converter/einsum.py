"""Einsum of two operands as a batched matrix product, which TFLite has."""

import math
from collections.abc import Sequence
from functools import reduce

from graphcheck.ir import Node
from graphcheck.passes.converter.expansion import expands
from graphcheck.passes.converter.lite_forms import require_float32, transposed
from graphcheck.passes.converter.lowering_back import reshaped_to, size_of
from graphcheck.passes.rewriter import Rewriter

Labels = list[str | int]
"""A letter for each axis. The axes under an ellipsis are numbered, from -1 for the last."""


def _labels(term: str, rank: int) -> Labels:
    before, dots, after = term.partition("...")
    return [*before, *(range(len(before + after) - rank, 0) if dots else ()), *after]


def _product(sizes: Sequence[int | str], rw: Rewriter) -> int | str:
    known = math.prod(size for size in sizes if isinstance(size, int))
    free = [size for size in sizes if isinstance(size, str)]
    return rw.Mul(reduce(rw.Mul, free), known) if free else known


@expands("Einsum")
def _einsum(node: Node, rw: Rewriter) -> str:
    rw.match(len(node.inputs) == 2)
    require_float32(node, rw)
    *terms, wanted = node["equation"].replace(" ", "").replace("->", ",").split(",")
    left, right = (_labels(term, len(rw.dims(tensor))) for term, tensor in zip(terms, node.inputs, strict=True))
    result = _labels(wanted, len(rw.dims(node.name)))
    rw.require(all(len(set(each)) == len(each) for each in (left, right, result)), "a term repeats a label")
    rw.require(set(left) ^ set(right) <= set(result), "it sums over an axis of one operand alone")
    batch = [label for label in result if label in left and label in right]
    summed = [label for label in left if label not in result]
    rows, columns = ([each for each in own if each not in other] for own, other in ((left, right), (right, left)))

    def sizes(tensor: str, labels: Labels, chosen: Labels) -> list[int | str]:
        return [size_of(tensor, labels.index(label), rw) for label in chosen]

    def matrices(tensor: str, labels: Labels, down: Labels, across: Labels) -> str:
        ordered = transposed(tensor, [labels.index(label) for label in (*batch, *down, *across)], rw)
        merged = [_product(sizes(tensor, labels, group), rw) for group in (down, across)]
        return reshaped_to(ordered, [*sizes(tensor, labels, batch), *merged], rw)

    a, b = node.inputs
    rw.match(left and right)
    product = rw.op(
        "BatchMatMulV2" if batch else "MatMul", matrices(a, left, rows, summed), matrices(b, right, summed, columns)
    )
    spread = reshaped_to(product, [*sizes(product, batch, batch), *sizes(a, left, rows), *sizes(b, right, columns)], rw)
    return transposed(spread, [[*batch, *rows, *columns].index(label) for label in result], rw) if result else spread
