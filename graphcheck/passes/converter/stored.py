"""The constants of lite layers, for the passes that change many layers at once."""

from collections.abc import Mapping, Sequence

import numpy as np

from graphcheck.ir import Array, DType, Graph, Literal, Node, Origin
from graphcheck.ops.lite.layers import OUTPUT_AXIS
from graphcheck.passes.job import Job


def constants_of(layer: Node, graph: Graph, job: Job) -> tuple[Array, Array] | None:
    """Its weights and its bias, which is 0 if it has none, if they are finite float32 constants."""
    stored = [graph[tensor] for tensor in layer.inputs[1:] if tensor not in job.inputs]
    arrays = [node.literal.array for node in stored if node.literal and not node.controls]
    if layer["T"] is not DType.float32 or len(arrays) < len(layer.inputs) - 1:
        return None
    if not all(each.size and np.isfinite(each).all() for each in arrays):
        return None
    return arrays[0], arrays[1] if layer["N"] else np.zeros(arrays[0].shape[OUTPUT_AXIS[layer.op]], np.float32)


def constant_node(name: str, value: Array, dtype: DType = DType.float32) -> Node:
    return Node(name, "Const", (), {"dtype": dtype, "value": Literal.of(value, dtype)})


def with_layers(graph: Graph, made: Mapping[str, Sequence[Node]], job: Job) -> Graph:
    """Each named layer gives way to some nodes, and its readers take the last. Its old constants go, unless shared."""
    results = {name: nodes[-1].name for name, nodes in made.items()}

    def rewired(node: Node) -> Node:
        inputs = (tensor if results.get(tensor) == node.name else results.get(tensor, tensor) for tensor in node.inputs)
        return node.but(inputs=tuple(inputs))

    def replacing(old: Node) -> list[Node]:
        origin = Origin(job.pass_name, old.origin.sources if old.origin else (old.name,))
        return [node.but(origin=origin) for node in made[old.name]] if old.name in made else [old]

    nodes = [rewired(new) for old in graph for new in replacing(old)]
    needed = {name for node in nodes for name in node.predecessors()} | job.fetched
    unread = {tensor for name in made for tensor in graph[name].inputs[1:]} - needed
    return graph.with_nodes(node for node in nodes if node.name not in unread)
