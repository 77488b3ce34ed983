"""fold_constants: whatever does not depend on the inputs is computed now."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from graphcheck.errors import GraphcheckError
from graphcheck.fidelity import EXACT
from graphcheck.ir import PLACEHOLDERS, DType, Graph, Literal, Node, Origin, execution_order, node_of, tensor_name
from graphcheck.ir.cutting import prune
from graphcheck.ir.names import NameSupply
from graphcheck.ir.traversal import SWITCHES, gated_nodes
from graphcheck.ops.inference import infer_node, is_pure
from graphcheck.ops.static import Static
from graphcheck.passes.evaluation import MAX_CONSTANT_BYTES, evaluate, size_in_bytes
from graphcheck.passes.job import Job
from graphcheck.passes.registry import graph_pass


@graph_pass(fidelity=EXACT)
def fold_constants(
    graph: Graph,
    job: Job,
    *,
    clear_output_shapes: bool = True,
    exclude_op: Sequence[str] = (),
    exclude_node: Sequence[str] = (),
    max_constant_size_in_bytes: int = MAX_CONSTANT_BYTES,
    freeze_defaults: bool = False,
) -> Graph:
    """Replace what follows from constants and static shapes by its value, and drop what the outputs do not need.

    A PlaceholderWithDefault that is not listed as an input can still be fed, unless `freeze_defaults` is set.
    """
    excluded = {node_of(graph.resolve(name, "node")) for name in exclude_node}
    excluded |= {node.name for node in graph if node.op in exclude_op}
    wanted = job.wanted(graph)
    graph = graph.with_nodes(_prepared(node, job, clear_output_shapes, freeze_defaults) for node in graph)
    order = execution_order(graph, [*wanted, *map(node_of, job.inputs)])
    folder = _Folder(graph, job, wanted, excluded, max_constant_size_in_bytes)
    for node in order:
        folder.learn(node)
    # A caller goes on feeding an input of which only the shape was used.
    inputs = [*map(node_of, job.inputs), *(node.name for node in order if node.op in PLACEHOLDERS)]
    folded = prune(graph.with_nodes(new for node in graph for new in folder.rewritten(node)), [*wanted, *inputs])
    for node in folded:
        if node.op == "Const" and node.name in graph.nodes and graph[node.name].op != "Const":
            job.fired(node.name)
    return folded


def _prepared(node: Node, job: Job, clear_output_shapes: bool, freeze_defaults: bool) -> Node:
    if clear_output_shapes and "_output_shapes" in node.attrs:
        node = node.with_attrs(_output_shapes=None)
    if node.op != "PlaceholderWithDefault":
        return node
    if node.name in job.inputs:
        return node.but(op="Placeholder", inputs=(), controls=())
    if freeze_defaults:
        return node.but(op="Identity", attrs={"T": node["dtype"]})
    job.declined(node.name, "it can be fed; set freeze_defaults=true to fix it at its default")
    return node


def _does_nothing(node: Node, inputs: Sequence[Static]) -> bool:
    condition = inputs[0].value if node.op == "Assert" and inputs else None
    return node.op == "NoOp" or (condition is not None and bool(condition.all()))


class _Folder:
    """Learns each node's values in execution order, and then says what becomes of each."""

    def __init__(self, graph: Graph, job: Job, wanted: Sequence[str], excluded: Collection[str], limit: int) -> None:
        self._graph = graph
        self._job = job
        self._limit = limit
        self._wanted = set(wanted)
        self._opaque = {*excluded, *map(node_of, job.inputs)}
        self._gated = gated_nodes(graph)
        self._names = NameSupply(graph.nodes)
        self._statics: dict[str, Static] = {}
        # For a node whose value is (partly) known: what a constant in its place has to wait for. That ties it to
        # its branch or loop. An entry is a node's name and False, or a port of a Switch and True.
        self._waits: dict[str, dict[tuple[str, bool], None]] = {}
        self._folded: dict[str, list[str]] = {}
        self._moved: dict[str, str] = {}
        self._pivots: dict[str, str] = {}

    def learn(self, node: Node) -> None:
        inputs = [self._statics.get(tensor, Static()) for tensor in node.inputs]
        outputs = infer_node(node, inputs, self._graph)
        if node.name not in self._opaque and _does_nothing(node, inputs):
            self._waits[node.name] = self._waits_of(node)
        elif node.name in self._opaque or not is_pure(node):
            outputs = [Static(each.dtype, each.shape) for each in outputs]
        else:
            if any(each.value is None for each in outputs) and all(each.value is not None for each in inputs):
                outputs = self._evaluated(node, inputs, outputs)
            if all(each.value is not None or each.partial is not None for each in outputs):
                self._waits[node.name] = self._waits_of(node)
                self._plan(node, outputs)
        self._statics |= {tensor_name(node.name, port): each for port, each in enumerate(outputs)}

    def _evaluated(self, node: Node, inputs: Sequence[Static], outputs: list[Static]) -> list[Static]:
        if any(each.dtype in (None, DType.resource, DType.variant) for each in outputs):
            return outputs
        # A result too large to store is still worth having if it is no larger than its operands: its sum is small.
        if max(map(size_in_bytes, outputs)) > max(self._limit, sum(map(size_in_bytes, inputs))):
            self._too_large(node)
            return outputs
        try:
            values = evaluate(node, [each.const for each in inputs])
        except GraphcheckError as error:
            # The node may be in a branch that is never taken.
            self._job.declined(node.name, str(error))
            return outputs
        return [replace(each, shape=value.shape, value=value) for each, value in zip(outputs, values, strict=True)]

    def _too_large(self, node: Node) -> None:
        self._job.declined(node.name, f"its value is larger than max_constant_size_in_bytes ({self._limit})")

    def _waits_of(self, node: Node) -> dict[tuple[str, bool], None]:
        waits: dict[tuple[str, bool], None] = {}
        for name in node.controls:
            waits |= self._waits.get(name, {(name, False): None})
        for tensor in node.inputs:
            name = node_of(tensor)
            if name in self._waits:
                waits |= self._waits[name]
            elif name in self._gated:
                through_switch = self._graph[name].op in SWITCHES
                waits[tensor if through_switch else name, through_switch] = None
        return waits

    def _plan(self, node: Node, outputs: Sequence[Static]) -> None:
        tensors = node.outputs
        if node.op == "Const" or any(each.value is None for each in outputs):
            return
        if not self._wanted.isdisjoint(tensors[1:]):
            self._job.declined(node.name, "a constant cannot stand for an output other than the first")
        elif max(map(size_in_bytes, outputs)) > self._limit:
            self._too_large(node)
        else:
            others = {tensor: self._names.fresh(tensor.replace(":", "/output_")) for tensor in tensors[1:]}
            self._folded[node.name] = [node.name, *others.values()]
            self._moved |= others

    def rewritten(self, node: Node) -> Iterator[Node]:
        if node.name not in self._folded:
            inputs = tuple(self._moved.get(tensor, tensor) for tensor in node.inputs)
            controls = tuple(name for name in node.controls if self._waits.get(name, True))
            same = (inputs, controls) == (node.inputs, node.controls)
            yield node if same else node.but(inputs=inputs, controls=controls)
            return
        waits = self._waits[node.name]
        for tensor, through_switch in waits:
            if through_switch and tensor not in self._pivots:
                yield from self._pivot(tensor)
        controls = tuple(dict.fromkeys(self._pivots[name] if through else name for name, through in waits))
        origin = Origin(self._job.pass_name, node.origin.sources if node.origin else (node.name,))
        for tensor, name in zip(node.outputs, self._folded[node.name], strict=True):
            literal = Literal.of(np.asarray(self._statics[tensor].const, order="C"), self._statics[tensor].dtype)
            yield Node(name, "Const", (), {"dtype": literal.dtype, "value": literal}, controls, node.device, origin)

    def _pivot(self, port: str) -> Iterator[Node]:
        """A control edge cannot tell the ports of a Switch apart, so it starts from an Identity of the port."""
        for reader in self._graph.readers[port]:
            if reader.op == "Identity" and not reader.controls and reader.name not in self._opaque:
                self._pivots[port] = reader.name
                return
        self._pivots[port] = self._names.fresh(f"{node_of(port)}/pivot")
        yield Node(self._pivots[port], "Identity", (port,), {"T": self._graph.dtype(port)})
