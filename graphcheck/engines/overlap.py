"""The work that two graphs have in common. What a rewrite did not touch need not be run twice."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from graphcheck.engines.graph_model import GraphModel
from graphcheck.engines.model import Model
from graphcheck.engines.preflight import nodes_that_run
from graphcheck.engines.recent import Recent
from graphcheck.ir import Graph, Literal, Node, execution_order
from graphcheck.ir.traversal import CONTROL_FLOW
from graphcheck.ops.inference import is_pure
from graphcheck.ops.registry import OPS


class Task(NamedTuple):
    """A run of a graph."""

    graph: Graph
    fed: Mapping[str, Hashable]
    """Inputs with equal keys are given the same values."""
    wanted: Sequence[str]


Ends = tuple[Sequence[str], Sequence[str]]


class Overlap:
    """Of two models that the reference interpreter runs, since only that is known to compute the same thing alike."""

    def __init__(self, first: GraphModel, second: GraphModel) -> None:
        self._graphs = first.graph, second.graph
        self._shared: dict[Hashable, dict[str, str]] = {}
        self._own_kernels: dict[Hashable, bool] = {}

    @staticmethod
    def of(first: Model, second: Model) -> "Overlap | None":
        if type(first) is not GraphModel or type(second) is not GraphModel:
            return None
        return Overlap.in_structure(first, second)

    @staticmethod
    def in_structure(first: Model, second: Model) -> "Overlap | None":
        """Of two graphs on any engines. It says what they mean, and not which bits they give."""
        if not (isinstance(first, GraphModel) and isinstance(second, GraphModel)):
            return None
        known: Recent[Overlap] = second.memo.setdefault(Overlap, Recent(most=1))
        return known.get(id(first.graph), lambda: Overlap(first, second))

    def shared(
        self, inputs: Sequence[str], ours: Sequence[str], twins: Mapping[str, str | None], theirs: Sequence[str]
    ) -> Mapping[str, str]:
        """`twins` has, for each input of the second, the input of the first that is fed the same, if there is one."""
        key = tuple(inputs), tuple(ours), tuple(twins.items()), tuple(theirs)
        if key not in self._shared:
            first = Task(self._graphs[0], {name: name for name in inputs}, ours)
            second = Task(self._graphs[1], {name: twin or (name,) for name, twin in twins.items()}, theirs)
            self._shared[key] = shared_tensors(first, second)
        return self._shared[key]

    def bears_threads(self, *ends: Ends) -> bool:
        """Whether the two can run side by side. A user's op may not bear that."""
        if (key := tuple(tuple(names) for each in ends for names in each)) not in self._own_kernels:
            parts = zip(self._graphs, ends, strict=True)
            nodes = (node for graph, (fed, wanted) in parts for node in nodes_that_run(graph, wanted, fed))
            self._own_kernels[key] = all(node.op in OPS and OPS[node.op].is_built_in for node in nodes)
        return self._own_kernels[key] and self._graphs[0] is not self._graphs[1]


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
        checks: dict[str, int] = {}
        for node in execution_order(task.graph, task.wanted, task.fed):
            if not _follows_from_operands(node, task.graph) or any(tensor not in numbers for tensor in node.inputs):
                continue
            # What waits for an assertion is the same only behind the same assertion.
            if any(name not in checks for name in node.controls):
                continue
            made = operands = tuple(numbers[tensor] for tensor in node.inputs)
            if node.op != "Identity" or node.controls:
                awaited = frozenset(checks[name] for name in node.controls)
                computation = self._number((node.op, _attributes(node), operands, awaited))
                made = tuple(self._number((computation, port)) for port in range(len(node.outputs)))
                if node.op == "Assert":
                    checks[node.name] = computation
                elif self.constants.issuperset(operands) and not awaited:
                    self.constants.update(made)
            for tensor, number in zip(node.outputs, made, strict=False):
                numbers.setdefault(tensor, number)
        return numbers

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))


def _follows_from_operands(node: Node, graph: Graph) -> bool:
    if node.op in graph.functions or node.op in CONTROL_FLOW or not (is_pure(node) or node.op == "Assert"):
        return False
    return OPS[node.op].is_built_in or "ctx" not in (OPS[node.op].kernel.keywords or ())


def _attributes(node: Node) -> Hashable:
    """Equality alone would take 0.0 for -0.0, and a text alone hides a tensor."""
    attrs = {name: value for name, value in node.all_attrs.items() if not name.startswith("_")}
    return frozenset(
        (name, repr(value), value if isinstance(value, Literal | tuple) else None) for name, value in attrs.items()
    )
