"""Running a rule from inside a whole-graph pass, which can then check its arguments or survey the graph first."""

from collections.abc import Callable, Iterable

from graphcheck.fidelity import QUANTIZING
from graphcheck.ir import Graph, Node
from graphcheck.passes.driver import apply
from graphcheck.passes.job import Job
from graphcheck.passes.registry import Pass
from graphcheck.passes.rewriter import Replacement, Rewriter


def sweep_once(graph: Graph, job: Job, roots: Iterable[str], rule: Callable[[Node, Rewriter], Replacement]) -> Graph:
    """Visits each node of those ops once, in execution order, and reports to `job` under its pass's name."""
    limit = None if job.firing_limit is None else job.firing_limit - len(job.firings)
    inner = Pass(job.pass_name, rule, QUANTIZING, frozenset(roots), once=True)
    applied = apply(inner, graph, job.inputs, job.outputs, firing_limit=limit)
    for message in applied.messages:
        (job.fired if message.fired else job.declined)(message.node, message.text)
    return applied.graph
