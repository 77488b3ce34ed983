"""Layers that share their weights and bias, as the turns of an unrolled loop do."""

from dataclasses import replace

from graphcheck.fidelity import ANNOTATION
from graphcheck.ir import Graph, Node, Range
from graphcheck.passes.converter.calibration import ranges_hold_most
from graphcheck.passes.converter.lite_forms import AFFINE
from graphcheck.passes.converter.observing import running
from graphcheck.passes.job import Job
from graphcheck.passes.registry import graph_pass

_MOST_WIDENED = 2
"""Which costs one bit."""


def tied_layers(graph: Graph, job: Job) -> list[list[Node]]:
    groups: dict[tuple[str, ...], list[Node]] = {}
    for node in running(graph, job):
        if node.op in AFFINE:
            groups.setdefault((node.op, *node.inputs[1:]), []).append(node)
    return [group for group in groups.values() if len(group) > 1]


@graph_pass(fidelity=ANNOTATION, once=True, postcondition=ranges_hold_most)
def share_ranges_of_tied_layers(graph: Graph, job: Job) -> Graph:
    """Give one range to the inputs of layers with the same weights, so that they can share an int32 bias too."""
    notes = dict(graph.annotations)
    for layers in tied_layers(graph, job):
        read = [layer.inputs[0] for layer in layers]
        # The outputs of a recurrent layer are also stacked, which takes no rescaling if they are on one grid.
        stacks = {each.name: each for tensor in read for each in graph.readers[tensor] if each.op == "Pack"}
        tensors = [*read, *(tensor for each in stacks.values() for tensor in (each.name, *each.inputs))]
        spans = {each: span for each in tensors if each in notes and (span := notes[each].range)}
        spans = {tensor: span for tensor, span in spans.items() if tensor not in job.inputs}
        if not spans:
            continue
        shared = Range(min(each.low for each in spans.values()), max(each.high for each in spans.values()))
        for tensor, span in spans.items():
            if _MOST_WIDENED * (span.high - span.low) < shared.high - shared.low:
                job.declined(graph[tensor].name, f"the range of {tensor} is less than half as wide as the others'")
            elif span != shared:
                notes[tensor] = replace(notes[tensor], range=shared)
                job.fired(graph[tensor].name)
    return graph.but(annotations=notes)
