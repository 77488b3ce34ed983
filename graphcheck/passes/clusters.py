"""Clusters: groups of nodes with any number of results, which a rule finds and then replaces as a whole."""

from collections.abc import Collection, Iterable, Mapping

from graphcheck.ir import Node, node_of
from graphcheck.passes.rewriter import Rewriter


class Cluster:
    """It starts as the rule's root, and grows as the rule walks from member to member in either direction."""

    def __init__(self, rw: Rewriter) -> None:
        self._rw = rw
        self.members: dict[str, Node] = {rw.root.name: rw.root}

    # Finding

    def add(self, node: Node) -> Node:
        self.members[node.name] = self._rw.node(node.name)
        return node

    def add_all(self, nodes: Iterable[Node]) -> list[Node]:
        return list(map(self.add, nodes))

    def producer(self, tensor: str, *ops: str) -> Node:
        return self.add(self._rw.producer(tensor, *ops))

    def find_reader(self, tensor: str, *ops: str) -> Node | None:
        """The one node that uses `tensor`, if it is one of `ops`. It is not made a member."""
        readers = self._rw.readers(tensor)
        is_sole = len(readers) == 1 and not self._rw.is_fetched(tensor)
        return self._rw.find_producer(readers[0].name, *ops) if is_sole else None

    def follow(self, tensor: str, *ops: str) -> list[Node]:
        """The chain of `ops` that starts at `tensor` and does not fork. They are not made members."""
        chain = []
        while (reader := self.find_reader(tensor, *ops)) and reader.inputs[0] == tensor:
            chain.append(reader)
            tensor = reader.name
        return chain

    # The boundary

    @property
    def inputs(self) -> list[str]:
        """The tensors that members read from outside."""
        read = (tensor for node in self.members.values() for tensor in node.inputs)
        return list(dict.fromkeys(tensor for tensor in read if node_of(tensor) not in self.members))

    @property
    def outputs(self) -> list[str]:
        """The members' tensors that are fetched, or read from outside."""
        return [
            tensor
            for node in self.members.values()
            for tensor in node.outputs
            if self._rw.is_fetched(tensor) or any(each.name not in self.members for each in self._rw.readers(tensor))
        ]

    def _feeds_itself(self, read_by_all: Collection[str]) -> bool:
        """Whether a path leaves the cluster and comes back. As one node, it would then be in a cycle."""
        rw, looked_through = self._rw, set(self._rw.matched)
        waits = (name for node in self.members.values() for name in node.controls)
        pending = [name for name in (*map(node_of, self.inputs), *waits) if name not in self.members]
        seen = set(map(node_of, read_by_all))
        while pending and pending[-1] not in self.members:
            if (name := pending.pop()) not in seen and rw.node(name).op != "NextIteration":
                seen.add(name)
                pending += rw.node(name).predecessors()
        rw.matched &= looked_through
        return bool(pending)

    # Replacing

    def replace(
        self,
        results: Mapping[str, str],
        *,
        siblings: Mapping[str, str] | None = None,
        read_by_all: Collection[str] = (),
    ) -> None:
        """Each key of `results` becomes its value. The rule then returns None.

        A node is replaced with all its ports, so `siblings` stands for the inner ports of those that give a result.
        `read_by_all` are inputs that every result is computed from, which spares the search for a cycle through them.
        """
        rw, outputs = self._rw, self.outputs
        stray = next((tensor for tensor in outputs if tensor not in results), None)
        rw.require(stray is None, f"{stray} is used outside the pattern")
        rw.require(not self._feeds_itself(read_by_all), "one of its inputs is computed from one of its results")
        giving = set(map(node_of, outputs))
        for old, new in {**results, **(siblings or {})}.items():
            if node_of(old) in giving or len(rw.node(old).outputs) <= 1:
                rw.also_replace(old, new)
