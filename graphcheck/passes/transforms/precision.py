"""Which tensors eight bits would ruin, going by their values and by what is done with them."""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np

from graphcheck.ir import FLOATS, Array, Graph, Node, execution_order
from graphcheck.ops.registry import MOVES, PASSES_THROUGH, has_trait
from graphcheck.records import record

Limits: TypeAlias = tuple[float, float]
"""The two ends of a range."""

_EXACTING_OPERANDS = {
    op: positions
    for positions, ops in {
        (0,): "Rsqrt Sqrt Log Reciprocal Inv Floor Ceil Round Rint",
        (1,): "RealDiv Div DivNoNan CropAndResize",
        (0, 1): "Pow FloorDiv FloorMod Mod Equal NotEqual",
        (2,): "BatchNormWithGlobalNormalization",
        (4,): "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3",
        (1, 2): "QuantizeV2 Dequantize FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel "
        "QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4",
    }.items()
    for op in ops.split()
}
"""Operands in which an error of one step can grow without bound: variances, divisors, coordinates and ranges."""

_CARRIERS = frozenset(
    {"Add", "AddV2", "Sub", "Mul", "Neg", "Maximum", "Minimum", "Min", "Max", "Select", "SelectV2", "Fill", "Cast"}
    | {"Switch", "Merge", "Enter", "Exit"}
)
_MASKING_VALUE = -1000
"""A constant at or below this is taken to stand for minus infinity."""


def _carries(node: Node) -> bool:
    """Whether the elements of its operands, and their errors, show in its result much as they were."""
    return node.op in _CARRIERS or has_trait(node.op, MOVES) or has_trait(node.op, PASSES_THROUGH)


def _exacting_operands(node: Node) -> Sequence[str]:
    if node.op == "Cast" and node.get("DstT") not in FLOATS:
        return node.inputs
    positions = _EXACTING_OPERANDS.get(node.op, ())
    return [tensor for at, tensor in enumerate(node.inputs) if at in positions]


def _float_operands(graph: Graph, node: Node) -> Iterator[str]:
    return (tensor for tensor in node.inputs if graph.dtype(tensor) in FLOATS)


def _stretches_the_range(node: Node) -> bool:
    if not node.literal or node.literal.dtype not in FLOATS:
        return False
    return not np.all(np.isfinite(node.literal.array) & (node.literal.array > _MASKING_VALUE))


@record
class Hazards:
    delicate: set[str]
    """Tensors on their way to an operand that needs full precision."""
    stretched: set[str]
    """Tensors that may hold an additive mask or an infinity, beside which all else would share one code."""

    @staticmethod
    def of(graph: Graph) -> "Hazards":
        order, found = execution_order(graph), Hazards(set(), set())
        for node in reversed(order):
            found.delicate.update(_exacting_operands(node))
            if _carries(node) and not found.delicate.isdisjoint(node.outputs):
                found.delicate.update(_float_operands(graph, node))
        for node in order:
            if _stretches_the_range(node) or (_carries(node) and not found.stretched.isdisjoint(node.inputs)):
                found.stretched.update(node.outputs)
        return found


def is_mask(values: Array) -> bool:
    """Whether it holds zero and one other value."""
    others = values[values != 0]
    return 0 < others.size < values.size and bool(np.all(others == others[0]))


def has_outliers(values: Array, steps: int = 256) -> bool:
    """Whether the range is so wide that most elements, zeros apart, are smaller than one step."""
    sizes = np.abs(values[values != 0])
    width = float(values.max(initial=0)) - float(values.min(initial=0))
    return bool(sizes.size) and 2 * np.count_nonzero(sizes < width / steps) > sizes.size
