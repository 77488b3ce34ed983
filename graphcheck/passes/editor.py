"""A graph under edit: nodes with an index of their readers, and static facts worked out on demand."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from graphcheck.ir import Graph, Node, execution_order, node_of, split_name
from graphcheck.ir.cutting import without_lost_colocation
from graphcheck.ir.names import NameSupply
from graphcheck.ir.traversal import NEXT_ITERATIONS, gated_nodes
from graphcheck.ops.inference import infer_node
from graphcheck.ops.static import Static
from graphcheck.passes.effects import writes_state
from graphcheck.passes.job import Job
from graphcheck.passes.pivots import needless_pivots

OrderedSet = dict[str, None]


class Editor:
    def __init__(self, graph: Graph, job: Job) -> None:
        self.graph = graph
        self.fed = frozenset(job.inputs)
        self.fed_nodes = frozenset(map(node_of, job.inputs))
        self.fetched = frozenset(job.wanted(graph))
        self.protected = job.protected(graph)
        self.gated = gated_nodes(graph)
        self.annotations = dict(graph.annotations)
        self.names = NameSupply(graph.nodes)
        self._nodes: dict[str, Node] = {}
        # By tensor, and by `^node` for control edges.
        self._readers: defaultdict[str, OrderedSet] = defaultdict(dict)
        self._uses: defaultdict[str, int] = defaultdict(int)
        # Rebuilding a reader for every input that moves would be quadratic on a wide Concat, so moves wait here.
        self._moved: dict[str, dict[str, str]] = {}
        self._waits: dict[str, OrderedSet] = {}
        self._statics: dict[str, list[Static]] = {}
        self._added_before: defaultdict[str, list[str]] = defaultdict(list)
        self._needless_pivots: dict[str, set[str]] | None = None
        for node in graph:
            self.put(node)

    def __contains__(self, name: str) -> bool:
        return name in self._nodes

    def __getitem__(self, name: str) -> Node:
        if moves := self._moved.pop(name, None):
            node = self._nodes[name]
            self._nodes[name] = node.but(inputs=tuple(_follow(tensor, moves) for tensor in node.inputs))
        if name in self._waits:
            self._nodes[name] = self._nodes[name].but(controls=tuple(self._waits.pop(name)))
        return self._nodes[name]

    def op_of(self, name: str) -> str:
        return self._nodes[name].op

    def readers(self, tensor: str) -> OrderedSet:
        return self._readers.get(tensor, {})

    def waiters(self, name: str) -> OrderedSet:
        return self.readers(f"^{name}")

    def is_used(self, name: str) -> bool:
        return bool(self._uses[name]) or name in self.protected

    @cached_property
    def updated_variables(self) -> set[str]:
        """The reference variables that a run writes to, so that it matters when they are read."""
        variables = {node.name for node in self.graph if node.op in ("Variable", "VariableV2")}
        running = execution_order(self.graph, self.fetched, self.fed) if variables else ()
        return {node.inputs[0] for node in running if node.inputs and writes_state(node)} & variables

    def is_needless_pivot(self, name: str) -> bool:
        """Known only for the graph as it was given, so not once a node is added or another waits for the pivot."""
        if self._needless_pivots is None:
            self._needless_pivots = needless_pivots(self.graph, self.protected | self.fed_nodes)
        return name in self._needless_pivots and self.waiters(name).keys() <= self._needless_pivots[name]

    def _link(self, edge: str, reader: str) -> None:
        if reader not in self._readers[edge]:
            self._readers[edge][reader] = None
            self._uses[node_of(edge.removeprefix("^"))] += 1

    def _unlink(self, edge: str, reader: str) -> None:
        if reader in self._readers[edge]:
            del self._readers[edge][reader]
            self._uses[node_of(edge.removeprefix("^"))] -= 1

    def put(self, node: Node, *, before: str | None = None) -> None:
        """Add a node, listed ahead of the node `before`, or replace the one of its name."""
        if before is not None:
            self._needless_pivots = {}
        if node.name in self._nodes:
            self._detach(node.name)
        elif before is not None:
            self._added_before[before].append(node.name)
        self._nodes[node.name] = node
        for edge in _edges(node):
            self._link(edge, node.name)

    def _detach(self, name: str) -> Node:
        node = self[name]
        self._statics.pop(name, None)
        for edge in _edges(node):
            self._unlink(edge, name)
        return node

    def delete(self, name: str) -> Node:
        node = self._detach(name)
        del self._nodes[name]
        return node

    def redirect(self, old: str, new: str) -> None:
        """Every reader of the tensor `old` reads `new` instead."""
        for reader in list(self.readers(old)):
            self._unlink(old, reader)
            self._link(new, reader)
            self._moved.setdefault(reader, {})[old] = new
            self._statics.pop(reader, None)

    def rewait(self, name: str, gone: str, added: Iterable[str]) -> None:
        """The node `name` waits for the nodes `added`, and no longer for `gone`."""
        if name not in self._waits:
            self._waits[name] = dict.fromkeys(self._nodes[name].controls)
        waits = self._waits[name]
        waits.pop(gone, None)
        self._unlink(f"^{gone}", name)
        for control in added:
            if control not in (gone, name):
                waits[control] = None
                self._link(f"^{control}", name)

    def static(self, tensor: str) -> Static:
        stack = [node_of(tensor)]
        while stack:
            if stack[-1] in self._statics:
                stack.pop()
                continue
            node = self[stack[-1]]
            sources = map(node_of, node.inputs)
            missing = [
                each for each in sources if each not in self._statics and self.op_of(each) not in NEXT_ITERATIONS
            ]
            if missing:
                stack += missing
            else:
                self._statics[node.name] = infer_node(node, [self._known(each) for each in node.inputs], self.graph)
        return self._known(tensor)

    def _known(self, tensor: str) -> Static:
        name, port = split_name(tensor)
        statics = self._statics.get(name, ())
        static = statics[port] if port < len(statics) else Static()
        return Static(static.dtype, static.shape) if tensor in self.fed else static

    def finish(self) -> Graph:
        nodes = (self[name] for name in self._listing() if name in self._nodes)
        edited = self.graph.but(annotations=self.annotations)
        return edited.with_nodes(without_lost_colocation(node, self._nodes) for node in nodes)

    def _listing(self) -> Iterable[str]:
        stack = list(reversed(list(self.graph.nodes)))
        while stack:
            if ahead := self._added_before.pop(stack[-1], None):
                stack += reversed(ahead)
            else:
                yield stack.pop()


def _edges(node: Node) -> list[str]:
    return [*node.inputs, *(f"^{name}" for name in node.controls)]


def _follow(tensor: str, moves: dict[str, str]) -> str:
    while tensor in moves:
        tensor = moves[tensor]
    return tensor
