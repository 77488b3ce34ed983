"""The order in which nodes run, with each Enter...Exit loop gathered into a unit of its own."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from graphcheck import limits
from graphcheck.errors import InvalidModelError
from graphcheck.ir import Node
from graphcheck.ir.traversal import ENTERS, EXITS, MERGES, NEXT_ITERATIONS

Frame = tuple[str, ...]


@dataclass(eq=False)
class Loop:
    frame: Frame
    enters: list[Node] = field(default_factory=list)
    body: "list[Node | Loop]" = field(default_factory=list)
    """One iteration, Exits and NextIterations included."""

    def nodes(self) -> Iterator[Node]:
        yield from self.enters
        for unit in self.body:
            yield from unit.nodes() if isinstance(unit, Loop) else (unit,)


def schedule(order: Sequence[Node], fed_nodes: Collection[str], label: str) -> list[Node | Loop]:
    """`order` is an execution order. Without loops it is the schedule already."""
    if not any(node.op in ENTERS for node in order):
        return list(order)
    frames = _frames(order, fed_nodes, label)
    loops = {frame: Loop(frame) for frame in [(), *frames.values()]}
    by_name = {node.name: node for node in order}
    sorters: dict[Frame, TopologicalSorter[str | Loop]] = {frame: TopologicalSorter() for frame in loops}

    def unit_in(frame: Frame, name: str) -> str | Loop:
        return name if frames[name] == frame else loops[frames[name][: len(frame) + 1]]

    for node in order:
        frame = frames[node.name]
        if node.op in ENTERS:
            loops[frame].enters.append(node)
            frame = frame[:-1]
        needs = [
            unit_in(frame, name)
            for name in node.predecessors()
            if name in by_name
            and not (node.op in MERGES and by_name[name].op in NEXT_ITERATIONS)
            and not (by_name[name].op in ENTERS and frames[name] == frame)
        ]
        sorters[frame].add(unit_in(frame, node.name), *needs)
    try:
        for frame, sorter in sorters.items():
            loops[frame].body = [by_name[unit] if isinstance(unit, str) else unit for unit in sorter.static_order()]
    except CycleError:
        raise InvalidModelError(f"{label}: a loop's Enter depends on the same loop's Exit") from None
    return loops[()].body


def _frames(order: Sequence[Node], fed_nodes: Collection[str], label: str) -> dict[str, Frame]:
    """The frame that each node belongs to. An Enter and an Exit both belong to their loop."""
    frames: dict[str, Frame] = {}
    leaving: dict[str, Frame] = dict.fromkeys(fed_nodes, ())
    for node in order:
        arriving = {leaving[name] for name in node.predecessors() if name in leaving}
        if len(arriving) > 1:
            raise InvalidModelError(f"{label}: node {node.name!r} ({node.op}) has inputs from different loop frames")
        frame = arriving.pop() if arriving else ()
        if node.op in ENTERS:
            frame = (*frame, node["frame_name"])
            limits.CALL_DEPTH.check(len(frame), f"{label}: the nesting of loops at {node.name!r}")
        frames[node.name] = frame
        leaving[node.name] = frame[:-1] if node.op in EXITS else frame
    return frames
