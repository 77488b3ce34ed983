"""Runs a set of passes to a fixed point."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping, Sequence

from graphcheck import deadline
from graphcheck.errors import GraphcheckError
from graphcheck.fidelity import Fidelity
from graphcheck.ir import Array, Graph, execution_order
from graphcheck.ops.static import Unknown
from graphcheck.passes.commit import Commit
from graphcheck.passes.editor import Editor
from graphcheck.passes.job import Applied, Job
from graphcheck.passes.registry import Invocation, Pass
from graphcheck.passes.rewriter import Declined, Rewriter
from graphcheck.records import record

_FIRINGS_PER_NODE = 50
_ROUNDS = 100


@record
class Step:
    """An ordered set of passes that run together until none fires. Most steps hold one."""

    invocations: tuple[Invocation, ...]
    name: str
    ignore_errors: bool = False
    shortfall: Callable[[Applied], str] | None = None
    """For a pipeline's main step: says what it was there to do and did not, or gives an empty string."""

    @staticmethod
    def of(*passes: Pass | Invocation, name: str = "", ignore_errors: bool = False) -> "Step":
        invocations = tuple(each() if isinstance(each, Pass) else each for each in passes)
        names = [each.pass_.name for each in invocations]
        if repeated := [each for each, count in Counter(names).items() if count > 1]:
            raise GraphcheckError(f"a set of passes holds {repeated[0]!r} twice")
        return Step(invocations, name or "+".join(names), ignore_errors)

    @property
    def passes(self) -> list[Pass]:
        return [each.pass_ for each in self.invocations]


def apply(
    what: Pass | Invocation | Step,
    graph: Graph,
    inputs: Iterable[str] | None = None,
    outputs: Iterable[str] | None = None,
    *,
    data: Sequence[Mapping[str, Array]] = (),
    firing_limit: int | None = None,
) -> Applied:
    """`inputs` and `outputs` default to the interface that the graph declares."""
    step = what if isinstance(what, Step) else Step.of(what)
    job = Job(
        tuple(graph.resolve(name, "input") for name in (graph.inputs if inputs is None else inputs)),
        tuple(graph.resolve(name, "output") for name in (graph.outputs if outputs is None else outputs)),
        data,
        firing_limit,
    )
    try:
        result = _settle(step, graph, job)
    except GraphcheckError as error:
        if not step.ignore_errors:
            raise
        return Applied(step.name, graph, graph, Fidelity.EXACT, remarks=[f"ignored an error: {error}"], step=step)
    fired = {message.pass_name for message in job.firings}
    promised = [each.fidelity for each in step.passes if each.name in fired or len(step.passes) == 1]
    fidelity = job.fidelity if job.fidelity is Fidelity.EDITING else Fidelity.loosest(promised)
    messages = [*job.firings, *job.refusals.values()]
    return Applied(step.name, graph, result, fidelity, messages, job.remarks, step, job.renamed, job)


def _settle(step: Step, graph: Graph, job: Job) -> Graph:
    """Each round sweeps with all the rules, and then runs each whole-graph pass."""
    active = list(step.invocations)
    allowance = _FIRINGS_PER_NODE * (len(graph) + 20)
    for _ in range(_ROUNDS):
        fired_before = len(job.firings)
        rules = [each for each in active if each.pass_.roots is not None]
        if rules:
            graph = _sweep(rules, graph, job, allowance)
        for each in active:
            if each.pass_.roots is None and not _at_limit(job):
                graph = _run_whole(each, graph, job)
        active = [each for each in active if not each.pass_.once]
        if len(job.firings) == fired_before or (len(step.invocations) == 1 and not rules):
            return graph
    raise _never_settles(job)


def _run_whole(invocation: Invocation, graph: Graph, job: Job) -> Graph:
    job.pass_name, fired_before = invocation.pass_.name, len(job.firings)
    result = invocation.pass_.function(graph, job, **invocation.arguments)
    if not isinstance(result, Graph):
        raise GraphcheckError(f"the pass {job.pass_name} must return a Graph, not {type(result).__name__}")
    if len(job.firings) == fired_before:
        if _same(graph, result):
            return graph
        job.fired(graph.label)
    return result


def _same(a: Graph, b: Graph) -> bool:
    return a is b or (list(a) == list(b) and (a.annotations, a.functions) == (b.annotations, b.functions))


def _at_limit(job: Job) -> bool:
    return job.firing_limit is not None and len(job.firings) >= job.firing_limit


def _sweep(rules: Sequence[Invocation], graph: Graph, job: Job, allowance: int) -> Graph:
    by_op: dict[str, list[Invocation]] = {}

    def rules_for(op: str) -> list[Invocation]:
        if op not in by_op:
            by_op[op] = [each for each in rules if not each.pass_.roots or op in each.pass_.roots]
        return by_op[op]

    if not any(rules_for(node.op) for node in graph):
        return graph
    editor, fired_before = Editor(graph, job), len(job.firings)
    queue = deque(node.name for node in execution_order(graph))
    queued, unvisited = set(queue), set(queue)
    while queue and not _at_limit(job):
        deadline.check(graph.label)
        name = queue.popleft()
        queued.remove(name)
        for invocation in rules_for(editor.op_of(name)) if name in editor else ():
            if (name in unvisited or not invocation.pass_.once) and (
                touched := _attempt(invocation, name, editor, job)
            ):
                queue.extend(each for each in touched if each not in queued)
                queued.update(touched)
                break
        unvisited.discard(name)
        if len(job.firings) > allowance:
            raise _never_settles(job)
    return editor.finish() if len(job.firings) > fired_before else graph


def _attempt(invocation: Invocation, name: str, editor: Editor, job: Job) -> list[str]:
    job.pass_name = invocation.pass_.name
    rw = Rewriter(editor, job, editor[name])
    try:
        replacement = invocation.pass_.function(rw.root, rw, **invocation.arguments)
        touched = Commit(editor, rw).apply(replacement)
    except Declined as declined:
        if declined.args:
            job.declined(name, str(declined))
        return []
    except Unknown:
        job.declined(name, "a shape or value that it needs is not known")
        return []
    if touched:
        job.fired(name, rw.text)
        if rw.new_meaning:
            job.changes_meaning(rw.new_meaning)
    return touched


def _never_settles(job: Job) -> GraphcheckError:
    names = sorted({message.pass_name for message in job.firings[-40:]})
    return GraphcheckError(f"these passes never settle, so they cannot run as one set: {', '.join(names)}")
