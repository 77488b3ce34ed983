"""What passes are told about the work at hand, and what they report back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from graphcheck.fidelity import EDITING, Fidelity
from graphcheck.ir import Array, Graph, node_of
from graphcheck.ir.traversal import terminals
from graphcheck.records import record


@dataclass(frozen=True, slots=True)
class Message:
    pass_name: str
    node: str
    fired: bool
    text: str = ""

    def __str__(self) -> str:
        verb = "rewrote" if self.fired else "declined"
        return f"{self.pass_name} {verb} {self.node!r}" + (f": {self.text}" if self.text else "")


@dataclass
class Job:
    inputs: tuple[str, ...]
    """The tensors that will be fed. What makes them is of no account, and they are never constant."""
    outputs: tuple[str, ...]
    """The tensors that will be fetched. If there are none, any node that nothing reads may be."""
    data: Sequence[Mapping[str, Array]] = ()
    """Real inputs, for passes that calibrate."""
    firing_limit: int | None = None
    """Rules stop after this many applications, which lets blame find the one that did harm."""
    pass_name: str = ""
    fidelity: Fidelity = Fidelity.EXACT
    firings: list[Message] = field(default_factory=list)
    refusals: dict[tuple[str, str], Message] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    """For the user, whatever the verdict: how much calibration clipped, or why a step changes meaning."""
    renamed: dict[str, str] = field(default_factory=dict)
    """The new name of each node that was only renamed."""

    def fired(self, node: str, text: str = "") -> None:
        self.refusals.pop((self.pass_name, node), None)
        self.firings.append(Message(self.pass_name, node, True, text))

    def declined(self, node: str, reason: str) -> None:
        self.refusals[self.pass_name, node] = Message(self.pass_name, node, False, reason)

    def changes_meaning(self, how: str) -> None:
        """With these arguments, on this graph, the pass is an edit rather than what it usually promises."""
        self.fidelity = EDITING
        if how not in self.remarks:
            self.remarks.append(how)

    @cached_property
    def fetched(self) -> frozenset[str]:
        return frozenset(self.outputs)

    def wanted(self, graph: Graph) -> list[str]:
        """The tensors whose values must survive."""
        return list(self.outputs) or [t for name in terminals(graph) for t in graph[name].outputs or [name]]

    def protected(self, graph: Graph) -> set[str]:
        """The nodes whose names must survive."""
        return {*map(node_of, (*self.inputs, *self.wanted(graph))), *graph.initializers}


@record
class Applied:
    """One step's result. `graph` is the very graph that went in if nothing changed."""

    name: str
    before: Graph
    graph: Graph
    fidelity: Fidelity
    messages: Sequence[Message] = ()
    remarks: Sequence[str] = ()
    step: Any = None
    """The `Step` that gave it."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """The new name of each node that was only renamed."""
    job: Job | None = None

    @property
    def changed(self) -> bool:
        return self.graph is not self.before

    @property
    def times_fired(self) -> int:
        return sum(message.fired for message in self.messages)

    @property
    def refusals(self) -> list[str]:
        return [message.text for message in self.messages if not message.fired]
