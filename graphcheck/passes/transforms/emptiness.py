"""Which tensors may turn out empty. Such a tensor has no range to measure, and some eight-bit kernels refuse it."""

from collections.abc import Collection
from dataclasses import dataclass, field

from graphcheck.ir import Graph, Node, execution_order
from graphcheck.ops.inference import infer

_SIZING_OPERANDS = {
    op: operands
    for operands, ops in (
        (slice(None), "Where Range ListDiff Bincount"),
        (
            slice(None),
            "NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5",
        ),
        (slice(1), "Fill RandomUniform RandomStandardNormal"),
        (slice(1, None), "Slice StridedSlice SplitV Tile BroadcastTo TopKV2 DynamicPartition BatchToSpaceND"),
    )
    for op in ops.split()
}
"""The ops that can make an empty result of operands that are not, with the operands whose values decide that."""
_OF_THE_SHAPE = frozenset({"Shape", "ShapeN", "Size", "Rank"})


@dataclass
class Emptiness:
    _causes: dict[str, str] = field(default_factory=dict)
    """For each tensor that may be empty, the earliest tensor that is then empty too."""
    _by_data: set[str] = field(default_factory=set)
    _ruled_out: set[str] = field(default_factory=set)

    @staticmethod
    def of(graph: Graph, fed: Collection[str]) -> "Emptiness":
        found, statics, varying = Emptiness(), infer(graph, fed=fed), set(fed)
        for node in execution_order(graph):
            if node.op in _OF_THE_SHAPE:
                varies = any(map(found.depends_on_data, node.inputs))
            else:
                varies = node.op == "Placeholder" or node.stateful or not varying.isdisjoint(node.inputs)
            varying.update(node.outputs if varies else ())
            for tensor in node.outputs:
                if tensor in fed and not statics[tensor].size:
                    found._causes[tensor] = tensor
                elif not statics[tensor].size:
                    found._trace(node, tensor, varying, is_empty=0 in (statics[tensor].shape or ()))
        return found

    def _trace(self, node: Node, tensor: str, varying: set[str], *, is_empty: bool) -> None:
        if node.op in ("Concat", "ConcatV2") and sum(map(self.is_possible, node.inputs)) < len(node.inputs) - 1:
            return
        causes = {self._causes[each] for each in node.inputs if each in self._causes}
        sizing = node.inputs[_SIZING_OPERANDS.get(node.op, slice(0))]
        self._causes[tensor] = causes.pop() if len(causes) == 1 and not (sizing or is_empty) else tensor
        if is_empty or not varying.isdisjoint(sizing) or not self._by_data.isdisjoint(node.inputs):
            self._by_data.add(tensor)

    def is_possible(self, tensor: str) -> bool:
        return tensor in self._causes and self._causes[tensor] not in self._ruled_out

    def depends_on_data(self, tensor: str) -> bool:
        """Whether it can be empty whatever the sizes of the inputs, as the rows that pass a threshold can."""
        return tensor in self._by_data

    def rule_out(self, tensor: str) -> None:
        """Once a run is sure to stop if this tensor is empty, what can only be empty with it needs no guard."""
        if tensor in self._causes:
            self._ruled_out.add(self._causes[tensor])
