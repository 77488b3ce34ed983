"""The work that two graphs have in common. What a rewrite did not touch need not be run twice."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from graphcheck.ir import Graph, Literal, Node, execution_order
from graphcheck.ir.traversal import CONTROL_FLOW
from graphcheck.ops.inference import is_pure
from graphcheck.ops.registry import OPS


@dataclass(frozen=True)
class Task:
    """A run of a graph."""

    graph: Graph
    fed: Mapping[str, Hashable]
    """Inputs with equal keys are given the same values."""
    wanted: Sequence[str]


def shared_tensors(first: Task, second: Task) -> dict[str, str]:
    """The last tensors that `second` computes just as `first` does, each with its twin there."""
    if second.graph.initializers:
        return {}  # They have to run, and may fail, even if everything else is shared.
    numbering = _Numbering()
    known = numbering.of(first)
    # Of several twins a wanted one is best, since a run that is remembered still has it.
    sources = {known[tensor]: tensor for tensor in (*known, *first.wanted) if tensor in known}
    twins = {
        tensor: sources[number]
        for tensor, number in numbering.of(second).items()
        if number in sources and number not in numbering.constants and tensor not in second.fed
    }
    rest = execution_order(second.graph, second.wanted, [*second.fed, *twins])
    needed = (*second.wanted, *(tensor for node in rest for tensor in node.inputs))
    return {tensor: twins[tensor] for tensor in needed if tensor in twins}


class _Numbering:
    """Equal numbers mean the same kernels on the same operands."""

    def __init__(self) -> None:
        self.constants: set[int] = set()
        self._numbers: dict[Hashable, int] = {}

    def of(self, task: Task) -> dict[str, int]:
        """A tensor that depends on anything but inputs and constants gets no number."""
        numbers = {tensor: self._number(("fed", key)) for tensor, key in task.fed.items()}
        for node in execution_order(task.graph, task.wanted, task.fed):
            if not _follows_from_operands(node, task.graph) or any(tensor not in numbers for tensor in node.inputs):
                continue
            made = operands = tuple(numbers[tensor] for tensor in node.inputs)
            if node.op != "Identity":
                computation = self._number((node.op, _attributes(node), operands))
                made = tuple(self._number((computation, port)) for port in range(len(node.outputs)))
                if self.constants.issuperset(operands):
                    self.constants.update(made)
            for tensor, number in zip(node.outputs, made, strict=False):
                numbers.setdefault(tensor, number)
        return numbers

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))


def _follows_from_operands(node: Node, graph: Graph) -> bool:
    if node.controls or node.op in graph.functions or node.op in CONTROL_FLOW or not is_pure(node):
        return False
    return "ctx" not in (OPS[node.op].kernel.keywords or ())


def _attributes(node: Node) -> Hashable:
    """Those that its kernel is handed. Equality alone would take 0.0 for -0.0, and a text alone hides a tensor."""
    attrs = OPS[node.op].kernel.select(node.all_attrs)
    return frozenset(
        (name, repr(value), value if isinstance(value, Literal | tuple) else None) for name, value in attrs.items()
    )
