"""Layers that share their weights and bias, as the turns of an unrolled loop do, and the tensors that follow them."""

from collections import Counter
from collections.abc import Hashable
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


def _counterparts(graph: Graph, order: list[Node]) -> list[list[str]]:
    """Groups of tensors that the same ops make from tied layers.

    A tensor goes by its operands nearest to such a layer, so that the state from earlier turns does not set it apart.
    """
    uses = Counter(node.inputs[1:] for node in order if node.op in AFFINE)
    numbers: dict[Hashable, int] = {}
    roles: dict[str, int] = {}
    distances: dict[str, int] = {}
    groups: dict[Hashable, list[str]] = {}
    for node in order:
        if node.op in AFFINE and uses[node.inputs[1:]] > 1:
            distance, operands = 0, tuple[Hashable, ...](node.inputs[1:])
            groups.setdefault((node.op, operands), []).extend(_with_its_stacks(node.inputs[0], graph))
        elif reached := [distances[tensor] for tensor in node.inputs if tensor in distances]:
            distance = min(reached) + 1
            nearest = (roles[tensor] for tensor in node.inputs if distances.get(tensor) == distance - 1)
            operands = (*nearest, *(tensor for tensor in node.inputs if graph[tensor].literal))
        else:
            continue
        for port, tensor in enumerate(node.outputs):
            roles[tensor], distances[tensor] = numbers.setdefault((node.op, port, operands), len(numbers)), distance
            groups.setdefault(roles[tensor], []).append(tensor)
    # What the layers read comes last, because it must end up on one range.
    return [groups[key] for key in sorted(groups, key=lambda key: isinstance(key, tuple))]


def _with_its_stacks(tensor: str, graph: Graph) -> list[str]:
    """The outputs of a recurrent layer are also stacked, which takes no rescaling if they are all on one grid."""
    stacks = [each for each in graph.readers[tensor] if each.op == "Pack"]
    return [tensor, *(name for each in stacks for name in (each.name, *each.inputs))]


@graph_pass(fidelity=ANNOTATION, once=True, postcondition=ranges_hold_most)
def share_ranges_of_tied_layers(graph: Graph, job: Job) -> Graph:
    """Give a tensor one range in all the turns of an unrolled loop. They then clip less, and share their int32 bias."""
    notes = dict(graph.annotations)
    for tensors in _counterparts(graph, running(graph, job)):
        spans = {each: span for each in tensors if each in notes and (span := notes[each].range)}
        spans = {tensor: span for tensor, span in spans.items() if tensor not in job.inputs}
        if not spans:
            continue
        shared = Range(min(each.low for each in spans.values()), max(each.high for each in spans.values()))
        for tensor, span in spans.items():
            if _MOST_WIDENED * (span.high - span.low) < shared.high - shared.low:
                job.declined(graph[tensor].name, f"the range of {tensor} is far narrower than its counterparts'")
            elif span != shared:
                notes[tensor] = replace(notes[tensor], range=shared)
                job.fired(graph[tensor].name)
    return graph.but(annotations=notes)
