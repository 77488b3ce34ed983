"""Ruling out shapes of a graph's inputs without running it."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from graphcheck.engines.naming import agree
from graphcheck.ir import FLOATS, INTEGERS, Dims, DType, Graph, Node, Shape, execution_order, tensor_name
from graphcheck.ir.traversal import CONTROL_FLOW
from graphcheck.ops.inference import ShapeConflict, infer, infer_node
from graphcheck.ops.registry import ELEMENTWISE, has_trait
from graphcheck.ops.static import Static

Shapes = Mapping[str, Shape]

_MAX_INFERRED_NODES = 400_000
_COST_OF_A_NODE = 20
"""Of inferring it, against looking it up."""
_DEPTH_AXIS = {"Conv2D": -2, "Conv3D": -2, "lite.Conv": -1}
"""Where a convolution's filters have the channels that they read."""


class ShapeInference:
    """Static inference of the nodes that follow from the inputs, over and over with other shapes."""

    def __init__(
        self, graph: Graph, dtypes: Mapping[str, DType | None], shapes: Shapes, outputs: Sequence[str]
    ) -> None:
        self._graph, self._dtypes = graph, dtypes
        self._base = infer(graph, self._given(shapes), wanted=outputs)
        self._unranked = {name for name, shape in shapes.items() if shape is None}
        self._sources = {name: frozenset([name]) for name in shapes}
        """For each tensor that follows from inputs, which they are."""
        self._nodes = []
        for node in execution_order(graph, outputs, shapes):
            if sources := frozenset().union(*(self._sources.get(tensor, ()) for tensor in node.inputs)):
                self._sources |= dict.fromkeys(node.outputs, sources)
                self._nodes.append((node, sources))
        self._groups = {sources for _, sources in self._nodes}
        self._last: dict[str, tuple[list[Shape] | None, Sequence[Static] | None, bool]] = {}
        self._budget = _MAX_INFERRED_NODES * _COST_OF_A_NODE
        self._refuses_accidents = True
        self.complete = False
        """Whether the last shapes that were allowed left nothing for a run to find out."""

    def _given(self, shapes: Shapes) -> dict[str, Static]:
        return {name: Static(self._dtypes[name], shape) for name, shape in shapes.items()}

    def allows(self, shapes: Shapes) -> bool:
        statics = self._base | self._given(shapes)
        keys = {sources: [shapes[name] for name in sources] for sources in self._groups}
        self.complete = True
        for node, sources in self._nodes:
            # A search changes one input at a time, which leaves most nodes as they were.
            key, outputs, is_settled = self._last.get(node.name, (None, None, False))
            self._budget -= _COST_OF_A_NODE if key != keys[sources] else 1
            if key != keys[sources]:
                outputs = self._infer(node, [statics.get(tensor, Static()) for tensor in node.inputs])
                opaque = node.op in CONTROL_FLOW or any(node.function_names())
                is_settled = not opaque and all(each.size is not None for each in (outputs or ())[:1])
                self._last[node.name] = keys[sources], outputs, is_settled
            if outputs is None:
                return False
            self.complete &= is_settled
            statics |= {name: each for name, each in zip(node.outputs, outputs, strict=False) if name not in shapes}
        return True

    def take_as_meant(self, shapes: Shapes) -> None:
        """If what looks like an accident is there with these shapes, it is none."""
        if not self.allows(shapes):
            self._refuses_accidents, self._last = False, {}
            self._refuses_accidents, self._last = not self.allows(shapes), {}

    def _infer(self, node: Node, inputs: Sequence[Static]) -> Sequence[Static] | None:
        try:
            outputs = infer_node(node, inputs, self._graph, strict=True)
        except ShapeConflict:
            return None
        return None if self._refuses_accidents and self._is_accidental(node, inputs, outputs) else outputs

    @property
    def exhausted(self) -> bool:
        return self._budget < 0

    def _is_accidental(self, node: Node, inputs: Sequence[Static], outputs: Sequence[Static]) -> bool:
        """Legal, but hardly what the author meant."""
        if outputs and outputs[0].dtype in FLOATS and outputs[0].size == 0:
            return self._base.get(node.name, Static()).size != 0
        if node.op in ("If", "StatelessIf") and inputs:
            return bool(inputs[0].shape) and self._base.get(node.inputs[0], Static()).shape is None
        if len(inputs) < 2 or not inputs[0].shape or not inputs[1].shape:
            return False
        if len(inputs) == 2 and has_trait(node.op, ELEMENTWISE):
            return self._meets_another_input(node) and not agree(inputs[0].shape, inputs[1].shape)
        return node.op in _DEPTH_AXIS and self._becomes_grouped(node, inputs[0].shape, inputs[1].shape)

    def _meets_another_input(self, node: Node) -> bool:
        """Whether one operand is an input with no declared shape, and the other follows from other inputs."""
        return any(
            own in self._unranked and own not in self._sources.get(other, {own})
            for own, other in (node.inputs, node.inputs[::-1])
        )

    def _becomes_grouped(self, node: Node, x: Dims, filters: Dims) -> bool:
        axis = 1 if node.op != "lite.Conv" and node["data_format"].startswith("NC") else -1
        known = self._base[node.inputs[0]].shape
        return not (known and known[axis]) and x[axis] not in (None, filters[_DEPTH_AXIS[node.op]])

    def reshaped_to(self, name: str) -> Shape:
        """The shape that the input is given at once, if any."""
        for node in self._graph.readers.get(name, ()):
            if node.op in ("Reshape", "EnsureShape") and node.inputs[0] == name:
                return self._base.get(tensor_name(node.name, 0), Static()).shape
        return None

    @cached_property
    def mentioned_sizes(self) -> list[int]:
        """The sizes of the graph's tensors and the numbers in its shape constants, those near the inputs first."""
        found: list[int | None] = []
        for static in (self._base.get(tensor, Static()) for node, _ in self._nodes for tensor in node.inputs):
            if static.value is not None and static.dtype in INTEGERS and static.value.size <= 8:
                found += static.value.ravel().tolist()
            elif static.dtype not in INTEGERS:
                found += static.shape or ()
        return list(dict.fromkeys(size for size in found if size and size > 1))
