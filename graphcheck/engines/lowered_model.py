"""A graph as a `Model`, run by ONNX Runtime wherever it has a lowering."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property

from graphcheck.engines.graph_model import GraphModel
from graphcheck.engines.model import Values
from graphcheck.engines.preflight import check_runnable
from graphcheck.engines.recent import Recent
from graphcheck.engines.segments import Segmented
from graphcheck.errors import InvalidModelError, LimitError, UnsupportedError
from graphcheck.ir import Array, DType, Graph, Node, node_of
from graphcheck.ir.names import NameSupply
from graphcheck.ir.traversal import gated_nodes
from graphcheck.ops.static import Static

_NAMES_SHOWN = 8


class LoweredModel(GraphModel):
    """Runs that measure noise or look into bodies go to the reference interpreter, as do consecutive calls."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.fallbacks: dict[str, str] = {}
        """The op of each node that has run on the interpreter for want of a lowering."""
        self.refusals: dict[str, None] = {}
        """Why whole runs were left to the interpreter."""
        weights = [*graph.variables.values(), *(node.literal.array for node in graph if node.literal)]
        self._plans: Recent[tuple[Segmented, Mapping[str, str]]] = Recent(3 * sum(each.nbytes for each in weights))

    def run(
        self,
        feeds: Values,
        fetches: Sequence[str],
        *,
        forced: Values | None = None,
        shifted: Values | None = None,
        precise: bool = False,
        seed: int = 0,
    ) -> dict[str, Array]:
        if precise or shifted:
            return super().run(feeds, fetches, forced=forced, shifted=shifted, precise=precise, seed=seed)
        forced = forced or {}
        # Lowering for the shapes at hand settles every size that the graph computes from them.
        key = (tuple(fetches), _forms(feeds), _forms(forced))
        plan, stand_ins = self._plans.get(key, lambda: self._plan(feeds, fetches, forced))
        given = {**feeds, **{stand_in: forced[name] for name, stand_in in stand_ins.items()}}
        still_forced = {name: value for name, value in forced.items() if name not in stand_ins}
        try:
            results = plan.run(given, still_forced, self._session(seed))
            if all(name in results or node_of(name) in self._gated for name in fetches):
                return results
            refusal = "a Merge was given no value"
        except (InvalidModelError, LimitError, UnsupportedError) as error:
            refusal = str(error).removeprefix(f"{self.label}: ")
        # If the model is at fault, this raises, and names the graph's own node.
        results = super().run(feeds, fetches, forced=forced, seed=seed)
        self.refusals[refusal] = None
        return results

    @property
    def runs_in_windows(self) -> bool:
        return self._flows_plainly

    @cached_property
    def _gated(self) -> set[str]:
        return gated_nodes(self.graph)

    def _plan(self, feeds: Values, fetches: Sequence[str], forced: Values) -> tuple[Segmented, Mapping[str, str]]:
        """The readers of a forced tensor read a new input. In a branch, the interpreter does the forcing."""
        check_runnable(self.graph, fetches, feeds)
        names = NameSupply(self.graph.nodes)
        stand_ins = {
            name: names.fresh(f"{node_of(name)}/forced") for name in forced if node_of(name) not in self._gated
        }
        given = {name: self._outline(name, value) for name, value in feeds.items()}
        given |= {stand_in: self._outline(name, forced[name]) for name, stand_in in stand_ins.items()}
        nodes = [_reading(node, stand_ins) for node in self.graph]
        nodes += [Node(name, "Placeholder", (), {"dtype": given[name].dtype}) for name in stand_ins.values()]
        plan = Segmented(self.graph.with_nodes(nodes), given, fetches)
        self.fallbacks |= plan.fallbacks
        return plan, stand_ins

    def _outline(self, name: str, value: Array) -> Static:
        declared = self.graph.dtype(name)
        return Static(declared if declared and declared.numpy == value.dtype else DType.of(value.dtype), value.shape)

    def notes(self) -> list[str]:
        notes = [
            f"{self.label}: a run fell back to the reference interpreter: {why}" for why in list(self.refusals)[:3]
        ]
        if self.fallbacks:
            ops = ", ".join(f"{count} {op}" for op, count in Counter(self.fallbacks.values()).most_common())
            names = ", ".join(map(repr, list(self.fallbacks)[:_NAMES_SHOWN]))
            more = f" and {len(self.fallbacks) - _NAMES_SHOWN} more" if len(self.fallbacks) > _NAMES_SHOWN else ""
            notes.append(
                f"{self.label}: with no ONNX lowering, these ran on the reference interpreter: {names}{more} ({ops})"
            )
        return notes


def _reading(node: Node, stand_ins: Mapping[str, str]) -> Node:
    if stand_ins.keys().isdisjoint(node.inputs):
        return node
    return node.but(inputs=tuple(stand_ins.get(tensor, tensor) for tensor in node.inputs))


def _forms(values: Values) -> frozenset[object]:
    return frozenset((name, value.shape, value.dtype) for name, value in values.items())
