"""Shrinking a failing graph by its structure, which Hypothesis, seeing only choices, cannot do."""

import itertools
import math
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from graphcheck.errors import GraphcheckError
from graphcheck.fuzz.edits import (
    Draft,
    keeps_loop_counts,
    needed_for,
    resized,
    shapes_agree,
    sizes_in,
    value_of,
    with_value,
)
from graphcheck.fuzz.examples import Example
from graphcheck.fuzz.outcomes import E, Kind, Outcome
from graphcheck.fuzz.properties import fingerprint
from graphcheck.ir import FLOATS, Graph, Node, ShapeAttr, execution_order
from graphcheck.ir.validation import problems
from graphcheck.ops.inference import infer

Check = Callable[[E, bool], Outcome[E]]
"""Its second argument allows a hasty judgement."""
Simplify = Callable[[E], Iterator[tuple[Hashable, E]]]
"""Gives valid examples that are simpler in one respect, each with a key that tells it from the others."""


def reduce(
    outcome: Outcome[E], check: Check[E], ways: Sequence[Simplify[E]], attempts: int, seconds: float = math.inf
) -> Outcome[E]:
    """The smallest example with the same kind of fault that this many checks find, in about this long."""
    if outcome.kind is Kind.NEAR_MISS:
        return outcome  # The claim is for this very graph.
    for hasty in (True, False):
        descent, end = _descend(outcome, check, ways, hasty), time.monotonic() + seconds
        best = outcome.example
        for best in itertools.islice(descent, attempts):  # noqa: B007
            if time.monotonic() > end:
                break
        if (smallest := check(best, False)).kind is outcome.kind:
            return smallest
    return outcome


def _descend(outcome: Outcome[E], check: Check[E], ways: Sequence[Simplify[E]], hasty: bool) -> Iterator[E]:
    """The best so far, after each check."""
    best, seen = outcome.example, set[Hashable]()
    for simplify in (*ways, *ways):
        candidates = simplify(best)
        while candidate := next(candidates, None):
            key, tried = candidate
            if key not in seen:
                seen.add(key)
                if check(tried, hasty).kind is outcome.kind:
                    best, candidates = tried, simplify(tried)
                yield best


def _simpler(simplify: Callable[[Graph], Iterator[Graph]], example: Example) -> Iterator[tuple[Hashable, Example]]:
    for graph in () if example.data else simplify(example.graph):  # The data is for this very graph.
        if _is_usable(example.graph, graph) and (key := fingerprint(graph)) != fingerprint(example.graph):
            yield key, replace(example, graph=graph, near_miss=None)


def _is_usable(old: Graph, new: Graph) -> bool:
    return not any(problems(new)) and shapes_agree(new) and keeps_loop_counts(old, new)


def _pruned(graph: Graph, outputs: list[str] | None = None) -> Iterator[Graph]:
    with suppress(GraphcheckError):
        yield needed_for(graph, list(dict.fromkeys(graph.outputs if outputs is None else outputs)))


def _fewer_outputs(graph: Graph) -> Iterator[Graph]:
    for node in execution_order(graph):
        if node.inputs and node.outputs and (node.name,) != graph.outputs:
            yield from _pruned(graph, [node.name])
    for dropped in graph.outputs if len(graph.outputs) > 1 else ():
        yield from _pruned(graph, [tensor for tensor in graph.outputs if tensor != dropped])


def _fewer_nodes(graph: Graph) -> Iterator[Graph]:
    """Each tensor in turn becomes one of its operands, or an input."""
    statics = infer(graph)
    for node in reversed(execution_order(graph)):
        for tensor in (
            each for each in node.outputs if node.inputs and (each in graph.readers or each in graph.outputs)
        ):
            static = statics[tensor]
            for operand in dict.fromkeys(each for each in node.inputs if graph.dtype(each) is static.dtype):
                yield from _with_stand_in(Draft(lambda _: 0, graph), tensor, operand)
            if static.dtype in FLOATS and static.shape is not None and tensor not in graph.annotations:
                draft = Draft(lambda _: 0, graph)
                yield from _with_stand_in(draft, tensor, draft.operand(static.shape, static.dtype))


def _with_stand_in(draft: Draft, old: str, new: str) -> Iterator[Graph]:
    draft.redirect(old, new)
    outputs = [new if tensor == old else tensor for tensor in draft.results]
    yield from (graph for graph in _pruned(draft.finish(), outputs) if len(graph) <= len(draft.graph))


def _fewer_edges(graph: Graph) -> Iterator[Graph]:
    for node in graph:
        if node.controls:
            yield from _pruned(graph.with_node(node.but(controls=())))


def _smaller_sizes(graph: Graph) -> Iterator[Graph]:
    for size in reversed(sizes_in(graph)):
        yield from (resized(graph, {size: smaller}) for smaller in range(1, min(size, 4)))
    for node in graph:
        dims = (node["shape"].dims or ()) if node.op == "Placeholder" else ()
        for axis, size in enumerate(dims):
            for smaller in range(1, min(size or 3, 3)):
                yield graph.with_node(node.with_attrs(shape=ShapeAttr((*dims[:axis], smaller, *dims[axis + 1 :]))))


def _plainer_numbers(graph: Graph) -> Iterator[Graph]:
    for node in graph if not graph.annotations else ():
        if node.literal and node.literal.dtype in FLOATS:
            yield from map(graph.with_node, _plainer(node))


def _plainer(constant: Node) -> Iterator[Node]:
    """From the plainest on, and only those that are plainer than it is."""
    value = value_of(constant)
    for plain in (np.ones_like(value), np.round(value), np.round(value, 1), np.round(value, 3)):
        if np.array_equal(plain, value):
            return
        yield with_value(constant, plain + 0.0)


GRAPH_SHRINKS: Sequence[Simplify[Example]] = [
    partial(_simpler, each) for each in (_fewer_outputs, _fewer_nodes, _fewer_edges, _smaller_sizes, _plainer_numbers)
]
