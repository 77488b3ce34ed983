"""The constants of lite layers, for the passes that change many layers at once."""

from collections.abc import Iterable

import numpy as np

from graphcheck.ir import Array, DType, Graph, Node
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


def without_unread(graph: Graph, constants: Iterable[str], job: Job) -> Graph:
    needed = {name for node in graph for name in node.predecessors()} | job.fetched
    unread = set(constants) - needed
    return graph.with_nodes(node for node in graph if node.name not in unread)
