"""Passes that take the ranges of a float graph's tensors from the user's data."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from graphcheck.fidelity import ANNOTATION
from graphcheck.ir import Annotation, Array, DType, Graph, Node, Range
from graphcheck.passes.converter.grids import KERNEL_RANGES
from graphcheck.passes.converter.int8_kernels import JOINING, ONE_GRID
from graphcheck.passes.converter.observing import observed, running
from graphcheck.passes.converter.ranges import activations
from graphcheck.passes.job import Job
from graphcheck.passes.registry import graph_pass

_BINS = 2048
_SHARES = np.geomspace(1, 1 / 16, 33)
"""Of each end of the range, what may be left of it."""
_MOST_CLIPPED = 0.001
_FEW = 16
_NEED_THEIR_EXTREMES = frozenset({"Softmax", "LogSoftmax", "ArgMax", "ArgMin", "TopKV2", "Max", "Min"})


def with_ranges(graph: Graph, ranges: Mapping[str, Range]) -> Graph:
    notes = {
        tensor: replace(graph.annotations.get(tensor, Annotation()), range=span) for tensor, span in ranges.items()
    }
    return graph.but(annotations={**graph.annotations, **notes})


def _recorded(graph: Graph, ranges: Mapping[str, Range], job: Job) -> Graph:
    changed = {tensor: span for tensor, span in _joined(graph, ranges, job).items() if _range(graph, tensor) != span}
    for tensor in changed:
        job.fired(graph[tensor].name)
    return with_ranges(graph, changed)


def _range(graph: Graph, tensor: str) -> Range | None:
    return graph.annotations.get(tensor, Annotation()).range


def _needed(graph: Graph, job: Job) -> list[str]:
    names = {node.name for node in running(graph, job)}
    return [tensor for tensor in activations(graph) if graph[tensor].name in names or tensor in job.inputs]


def _joins_alone(node: Node, tensor: str, graph: Graph, job: Job) -> bool:
    """Whether the tensor's own op may as well give it on the grid that `node` needs."""
    is_free = graph[tensor].inputs and graph[tensor].op not in {*ONE_GRID, *KERNEL_RANGES}
    return bool(node.op in JOINING and is_free and len(graph.readers[tensor]) == 1 and tensor not in job.fetched)


def _joined(graph: Graph, ranges: Mapping[str, Range], job: Job) -> dict[str, Range]:
    joined = dict(ranges)
    for node in reversed(running(graph, job)):
        if node.name in joined:
            alone = [each for each in node.inputs if each in ranges and _joins_alone(node, each, graph, job)]
            joined |= dict.fromkeys(alone, joined[node.name])
    return joined


def ranges_hold_most(graph: Graph, values: Mapping[str, Array]) -> Iterator[str]:
    for tensor, value in values.items():
        if span := _range(graph, tensor):
            outside = np.count_nonzero((value < span.low) | (value > span.high))
            if outside > max(value.size / 2, _FEW):
                yield f"most values of {tensor} lie outside its range"


@graph_pass(fidelity=ANNOTATION, calibrated=True, postcondition=ranges_hold_most)
def measure_ranges(graph: Graph, job: Job) -> Graph:
    """Record the extremes on the given data of each float tensor that has no range."""
    return _recorded(graph, extremes(graph, job), job)


def extremes(graph: Graph, job: Job) -> dict[str, Range]:
    """On the job's data, of each float tensor that has no range."""
    ranges: dict[str, Range] = {}
    for tensor, value in observed(graph, job, (each for each in _needed(graph, job) if not _range(graph, each))):
        finite, seen = np.isfinite(value), ranges.get(tensor, Range(0, 0))
        low, high = value.min(initial=seen.low, where=finite), value.max(initial=seen.high, where=finite)
        ranges[tensor] = Range(float(low), float(high))
    return ranges


def _extremes_matter(graph: Graph, job: Job) -> set[str]:
    """Of inputs, of outputs and of scores, the largest values are the very ones that users look at."""
    found = {*job.inputs, *job.wanted(graph)}
    for node in reversed(running(graph, job)):
        hands_on = node.op in ONE_GRID | JOINING | {"IdentityN"} and not found.isdisjoint(node.outputs)
        if hands_on or node.op in _NEED_THEIR_EXTREMES:
            found.update(node.inputs)
    return found


def _least_error(counts: Array, span: Range, clipping_weight: float) -> Range:
    """`counts` is the histogram of the values other than 0, which every grid holds exactly."""
    centres = span.low + (np.arange(_BINS) + 0.5) * (span.high - span.low) / _BINS
    lows, highs = span.low * _SHARES, span.high * _SHARES
    below, above = np.maximum(lows[:, None] - centres, 0), np.maximum(centres - highs[:, None], 0)
    clipping = np.add.outer(below**2 @ counts, above**2 @ counts)
    clipped = np.add.outer((below > 0) @ counts, (above > 0) @ counts)
    rounding = (np.add.outer(-lows, highs) / 255) ** 2 / 12 * counts.sum()
    errors = np.where(clipped > _MOST_CLIPPED * counts.sum(), np.inf, rounding + clipping_weight * clipping)
    low, high = np.unravel_index(errors.argmin(), errors.shape)
    return Range(float(lows[low]), float(highs[high]))


@graph_pass(fidelity=ANNOTATION, calibrated=True, once=True, postcondition=ranges_hold_most)
def narrow_ranges_by_error(graph: Graph, job: Job, *, clipping_weight: float = 4.0) -> Graph:
    """Narrow each recorded range to where rounding and clipping together err least on the given data.

    Clipping counts for more, because it always errs one way and so does not average out in later layers.
    """
    spared = _extremes_matter(graph, job)
    spans = {tensor: span for tensor in _needed(graph, job) if (span := _range(graph, tensor)) and tensor not in spared}
    spans = {
        tensor: span
        for tensor, span in spans.items()
        if span.low <= 0 <= span.high > span.low and graph.annotations[tensor].storage in (None, DType.int8)
    }
    counts = {tensor: np.zeros(_BINS) for tensor in spans}
    for tensor, value in observed(graph, job, spans):
        low, high = spans[tensor].low, spans[tensor].high
        values = value[(value != 0) & np.isfinite(value)]
        bins = ((values - low) * (_BINS / (high - low))).clip(0, _BINS - 1).astype(np.intp)
        counts[tensor] += np.bincount(bins, minlength=_BINS)
    ranges = {tensor: _least_error(counts[tensor], span, clipping_weight) for tensor, span in spans.items()}
    return _recorded(graph, ranges, job)
