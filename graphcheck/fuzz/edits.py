"""Small changes to a graph, of which surroundings, variations and shrinking are all made."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from graphcheck.errors import GraphcheckError
from graphcheck.fuzz.growth import Unfit
from graphcheck.fuzz.sketch import Pick, Sketch
from graphcheck.ir import FLOATS, Array, DType, Graph, Literal, Node, ShapeAttr, execution_order, node_of
from graphcheck.ir.cutting import prune
from graphcheck.ir.traversal import CONTROL_FLOW, NEXT_ITERATIONS, gated_nodes
from graphcheck.ops.inference import infer
from graphcheck.ops.registry import Refusal
from graphcheck.ops.static import Static

T = TypeVar("T")

_NUMBERS = FLOATS | {DType.int32, DType.int64}


class Draft(Sketch):
    """A graph that is open for adding and replacing nodes."""

    def __init__(self, pick: Pick, graph: Graph) -> None:
        super().__init__(pick)
        self.graph = graph
        self.nodes.update(graph.nodes)
        self._inputs = list(graph.inputs)
        self.results = list(graph.outputs)

    def one_of(self, options: Iterable[T]) -> T:
        listed = list(options)
        if not listed:
            raise Unfit
        return self.choice(*listed)

    @cached_property
    def statics(self) -> Mapping[str, Static]:
        return infer(self.graph)

    @cached_property
    def steady(self) -> list[Node]:
        """The nodes that run exactly once, each after its inputs."""
        gated = gated_nodes(self.graph)
        return [node for node in execution_order(self.graph) if node.name not in gated and node.op not in CONTROL_FLOW]

    def tensors(self, nodes: Iterable[Node] | None = None) -> list[str]:
        """Each node's first output and those that are read, if they hold numbers. Others may be scratch space."""
        made = (
            (node, tensor)
            for node in (self.steady if nodes is None else nodes)
            for tensor in node.outputs
            if not node.stateful
        )
        return [t for node, t in made if self.dtype(t) in _NUMBERS and (t == node.name or t in self.graph.readers)]

    def constants(self, *, floats: bool) -> list[Node]:
        kinds = FLOATS if floats else (DType.int32, DType.int64)
        return [node for node in self.graph if node.literal and node.literal.dtype in kinds and node.literal.array.size]

    def put(self, node: Node) -> None:
        self.nodes[node.name] = node

    def redirect(self, old: str, new: str) -> None:
        """The graph's own readers of `old` read `new`."""
        for reader in self.graph.readers.get(old, ()):
            node = self.nodes[reader.name]
            self.put(node.but(inputs=tuple(new if tensor == old else tensor for tensor in node.inputs)))

    def finish(self) -> Graph:
        return self.graph.but(
            nodes=dict(self.nodes), inputs=tuple(self._inputs), outputs=tuple(dict.fromkeys(self.results))
        )


Edit = Callable[[Draft], None]


def edited(graph: Graph, pick: Pick, edits: Sequence[Edit], count: int, accept: Callable[[Graph], bool]) -> Graph:
    """The graph after `count` edits that are drawn from `edits`, less those that do not fit or are not accepted."""
    for _ in range(count):
        draft = Draft(pick, graph)
        with suppress(Unfit):
            draft.choice(*edits)(draft)
            changed = draft.finish()
            graph = changed if keeps_loop_counts(graph, changed) and accept(changed) else graph
    return graph


def keeps_loop_counts(old: Graph, new: Graph) -> bool:
    """Whether all that decides when a loop ends is as it was. Otherwise it might never end."""
    still_loops = any(node.op in NEXT_ITERATIONS for node in new)
    conditions = [node.name for node in old if node.op == "LoopCond" and still_loops]
    return all(new.nodes.get(node.name) == node for node in execution_order(old, conditions))


def shapes_agree(graph: Graph) -> bool:
    try:
        infer(graph, strict=True)
    except (Refusal, GraphcheckError):
        return False
    return True


def value_of(constant: Node) -> Array:
    array: Array = constant["value"].array
    return array


def with_value(constant: Node, value: Any) -> Node:
    with np.errstate(all="ignore"):
        return constant.with_attrs(value=Literal.of(np.array(value), constant["dtype"]))


def sizes_in(graph: Graph) -> list[int]:
    """The sizes of the inputs' and weights' axes."""
    shapes = [value_of(node).shape for node in graph if node.literal and node.literal.dtype in FLOATS]
    shapes += [node["shape"].dims or () for node in graph if node.op == "Placeholder"]
    return sorted({size for shape in shapes for size in shape if size})


def resized(graph: Graph, sizes: Mapping[int, int]) -> Graph:
    """Every axis of one of these sizes gets the other, in inputs, in weights and in what a Reshape asks for."""
    targets = {node.inputs[1] for node in graph if node.op == "Reshape"}

    def mapped(dims: Iterable[Any]) -> tuple[Any, ...]:
        return tuple(sizes.get(size, size) for size in dims)

    def adapted(node: Node) -> Node:
        node = node.with_attrs(_output_shapes=None)
        if node.op == "Placeholder" and node["shape"].dims:
            return node.with_attrs(shape=ShapeAttr(mapped(node["shape"].dims)))
        if node.literal and node.literal.dtype in FLOATS:
            return with_value(node, np.resize(value_of(node), mapped(value_of(node).shape)))
        return (
            with_value(node, mapped(value_of(node).ravel().tolist())) if node.literal and node.name in targets else node
        )

    return graph.with_nodes(map(adapted, graph))


def needed_for(graph: Graph, outputs: Sequence[str]) -> Graph:
    return prune(graph, [*outputs, *map(node_of, outputs)]).but(outputs=tuple(outputs))
