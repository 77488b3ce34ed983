"""What must hold of any pass, on any valid graph."""

from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from graphcheck.engines.graph_model import GraphModel
from graphcheck.errors import GraphcheckError, UnsupportedError
from graphcheck.fidelity import ANNOTATION, APPROXIMATE, EDITING, EXACT, QUANTIZING
from graphcheck.formats import graphdef
from graphcheck.fuzz.examples import Example, works
from graphcheck.fuzz.outcomes import Kind, Outcome
from graphcheck.fuzz.screen import Look, feeds_for, screen
from graphcheck.ir import FLOATS, Graph, execution_order, node_of
from graphcheck.ir.names import renamed_tensor
from graphcheck.ir.validation import problems
from graphcheck.passes.driver import apply
from graphcheck.passes.job import Applied
from graphcheck.steps import check_step
from graphcheck.verify.options import Options

_MILD_DOMAIN = (0.1, 1.0)
"""For a pass with an assumption: inputs that are finite, positive and of no great size."""
_SAMPLES = 6
"""With these it catches 96% of the faults that `benchmarks.mutants` plants."""

Fault = tuple[Kind, str]


def check_passes(example: Example, hasty: bool = False) -> Outcome[Example]:
    """Each step in turn. With `hasty`, a gross difference is a fault without the checker's word."""
    outcome, graph = Outcome(Kind.UNCHANGED, example), example.graph
    for step in example.steps:
        domain = example.domain or (_MILD_DOMAIN if any(each.assumption for each in step.passes) else None)
        latest, graph = _check_step(replace(example, graph=graph, steps=(step,), domain=domain), hasty)
        if latest.kind.is_fault:
            return latest
        if latest.kind is not Kind.UNCHANGED or outcome.kind is Kind.UNCHANGED:
            outcome = latest
    return outcome


def fingerprint(graph: Graph) -> Hashable:
    """Of its contents, so that it shows even a change made in place."""
    nodes = tuple((n.name, n.op, n.inputs, n.controls, n.device, repr(sorted(n.attrs.items()))) for n in graph)
    values = tuple(_content(node.literal.array) for node in graph if node.literal)
    return nodes, values, graph.inputs, graph.outputs, repr(sorted(graph.annotations.items())), tuple(graph.functions)


def _content(array: np.ndarray) -> object:
    return repr(array.tolist()) if array.dtype.kind == "O" else array.tobytes()


def described(error: BaseException) -> str:
    text = str(error).strip().partition("\n")[0]
    return text if isinstance(error, GraphcheckError) else f"{type(error).__name__}: {text}"


def _check_step(example: Example, hasty: bool) -> tuple[Outcome[Example], Graph]:
    graph, untouched = example.graph, fingerprint(example.graph)
    try:
        applied = apply(example.steps[0], graph, data=example.data)
        if fingerprint(graph) != untouched:
            return Outcome(Kind.MUTATED, example, "the graph that the pass was given is no longer the same"), graph
        if not applied.changed:
            return Outcome(Kind.UNCHANGED, example, next(iter(applied.refusals), "")), graph
        fault = next(_faults(applied, example), None)
    except Exception as error:
        is_at_fault = not isinstance(error, UnsupportedError) and (example.near_miss or works(graph))
        return Outcome(Kind.CRASH if is_at_fault else Kind.REFUSED, example, described(error)), graph
    if fault:
        return Outcome(fault[0], example, fault[1]), graph
    outcome = _compare(applied, example, hasty)
    if example.near_miss and not outcome.kind.is_fault:
        outcome = Outcome(Kind.NEAR_MISS, example, f"it should decline the near miss {example.near_miss!r}")
    return outcome, applied.graph


def _faults(applied: Applied, example: Example) -> Iterator[Fault]:
    """Those that show without a run."""
    step, result = example.steps[0], applied.graph
    yield from ((Kind.INVALID, problem) for problem in problems(result))
    if applied.fidelity is not EDITING and not any(each.changes_interface for each in step.passes):
        yield from ((Kind.INTERFACE, change) for change in _interface_changes(applied))
    if fingerprint(apply(step, applied.before, data=example.data).graph) != fingerprint(result):
        yield Kind.UNSTEADY, "a second run on the same graph gave another result"
    if not any(each.once for each in step.passes) and (again := apply(step, result, data=example.data)).changed:
        yield Kind.RESTLESS, f"it changes its own result again: {next(iter(again.messages), '')}"
    yield from _saving_faults(result, applied.before)


def _interface_changes(applied: Applied) -> Iterator[str]:
    before, after = applied.before, applied.graph
    needed = {node.name for node in execution_order(before, before.outputs)}
    for role, tensors in (("input", before.inputs), ("output", before.outputs)):
        for old in (tensor for tensor in tensors if node_of(tensor) in needed):
            new = renamed_tensor(old, applied.renamed)
            if not after.has_tensor(new):
                yield f"the {role} {old!r} is gone"
            elif after.dtype(new) is not before.dtype(old):
                yield f"the {role} {old!r} was {before.dtype(old)} and is now {after.dtype(new)}"
            elif role == "input" and after[new].get("shape") != before[old].get("shape"):
                yield f"the input {old!r} has another shape"


def _saving_faults(graph: Graph, earlier: Graph) -> Iterator[Fault]:
    """Of the nodes that the pass has made or changed."""
    fresh = graph.with_nodes(node for node in graph if earlier.nodes.get(node.name) is not node)
    loaded = graphdef.from_bytes(graphdef.to_bytes(fresh)) if len(fresh) else fresh
    for node in fresh:
        if loaded.nodes.get(node.name) != node:
            yield Kind.UNSAVED, f"node {node.name!r} ({node.op}) is not the same once it is saved and loaded"


def options_for(example: Example) -> Options:
    graph = example.graph
    floats = [name for name in graph.inputs if graph.dtype(name) in FLOATS]
    ranges = dict.fromkeys(floats, example.domain) if example.domain else {}
    return Options(graph.inputs, graph.outputs, ranges=ranges, samples=_SAMPLES)


def _compare(applied: Applied, example: Example, hasty: bool) -> Outcome[Example]:
    renames_an_end = not applied.renamed.keys().isdisjoint(map(node_of, example.graph.inputs + example.graph.outputs))
    if applied.fidelity is EDITING or renames_an_end:
        return Outcome(Kind.HELD, example)
    before, after = GraphModel(applied.before), GraphModel(applied.graph)
    # A bound is held inside the graph, where the outputs may not show that it is broken.
    is_inexact = applied.fidelity in (QUANTIZING, APPROXIMATE)
    if not is_inexact and not any(each.changes_interface for each in applied.step.passes):
        look = screen(before, after, example.domain, exact=applied.fidelity in (EXACT, ANNOTATION))
        if look is Look.ALIKE and not _breaks_a_postcondition(applied, after, example):
            return Outcome(Kind.HELD, example)
        if look is Look.BLIND:
            return Outcome(Kind.INCONCLUSIVE, example, "the outputs do not vary with the inputs")
        if look is Look.APART and hasty:
            return Outcome(Kind.WRONG, example)
    try:
        # Without the job, no time goes into finding which application did the harm: shrinking leaves only that one.
        result = check_step(
            replace(applied, job=None), options_for(example), before, after=after, sensitivity=False, prove=False
        )
    except GraphcheckError as error:
        return Outcome(Kind.INCONCLUSIVE, example, str(error))
    return Outcome.of(result, example)


def _breaks_a_postcondition(applied: Applied, after: GraphModel, example: Example) -> bool:
    postconditions = [each.postcondition for each in applied.step.passes if each.postcondition]
    for feeds in feeds_for(after.graph, example.domain) if postconditions else ():
        with suppress(GraphcheckError):
            values = after.run(feeds, [tensor for node in after.graph for tensor in node.outputs])
            return any(any(holds(after.graph, values)) for holds in postconditions)
    return bool(postconditions)
