"""Checking one step of a pipeline against what its passes promise."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from graphcheck import working
from graphcheck.engines.loading import open_model
from graphcheck.engines.model import Model
from graphcheck.errors import InvalidModelError
from graphcheck.fidelity import Fidelity
from graphcheck.ir import Graph
from graphcheck.passes.driver import apply
from graphcheck.passes.job import Applied
from graphcheck.passes.registry import Postcondition
from graphcheck.progress import Progress, quiet
from graphcheck.verify.comparison import compare_models
from graphcheck.verify.interface.pairing import pair
from graphcheck.verify.options import Approximation, Options
from graphcheck.verify.result import Result, Verdict
from graphcheck.verify.samples.plan import samples
from graphcheck.verify.side import Side


def check_step(
    applied: Applied,
    options: Options,
    before: Model | None = None,
    engine: str | None = None,
    *,
    after: Model | None = None,
    progress: Progress = quiet,
    sensitivity: bool = True,
    prove: bool = True,
    thrifty: bool = False,
) -> Result:
    """Passing the models in lets consecutive checks share their runs."""
    before = before or open_model(applied.before, engine=engine)
    after = after or open_model(applied.graph, engine=engine)
    fired = {message.pass_name for message in applied.messages if message.fired}
    passes = [each for each in applied.step.passes if each.name in fired] if applied.step else []
    fidelity = None if applied.fidelity is Fidelity.EDITING else applied.fidelity
    if fidelity in (Fidelity.EXACT, Fidelity.ANNOTATION) and engine not in (None, "reference"):
        fidelity = Fidelity.ROUNDING  # Only the reference interpreter promises the same bits for the same arithmetic.

    def compared(model: Model, made: Applied) -> Result:
        return compare_models(
            before,
            model,
            options,
            fidelity=fidelity,
            approximation=_approximation(made),
            progress=progress,
            sensitivity=sensitivity,
            prove=prove,
            thrifty=thrifty,
        )

    result = compared(after, applied)
    result = replace(result, fidelity=str(applied.fidelity))
    if result.verdict is Verdict.DIFFERENT:
        return _with_culprit(result, applied, lambda part: compared(open_model(part.graph, engine=engine), part))
    for each in passes:
        if each.postcondition and (
            broken := _first_violation(each.postcondition, applied.graph, before, after, options)
        ):
            return replace(
                result,
                verdict=Verdict.DIFFERENT,
                proved=False,
                reason=f"{each.name} recorded something untrue: {broken}",
            )
    return result


def _approximation(applied: Applied) -> Approximation | None:
    bounds = {each.name: each.bound for each in (applied.step.passes if applied.step else ()) if each.bound is not None}
    firings = dict.fromkeys((m.pass_name, m.node) for m in applied.messages if m.fired and m.pass_name in bounds)
    if not firings:
        return None
    whole, sites = sum(bounds[name] for name in {name for name, _ in firings}), dict[tuple[str, str], float]()
    for name, root in firings:
        if root not in applied.before.nodes:
            return Approximation(whole, {})
        for tensor in applied.before[root].outputs:
            site = tensor, _successor(tensor, applied)
            sites[site] = sites.get(site, 0) + bounds[name]
    return Approximation(whole, sites)


def _successor(tensor: str, applied: Applied) -> str:
    """A replacement has its root's name, unless the root gave way to a tensor that was there already."""
    before, after = applied.before, applied.graph
    for old in () if after.has_tensor(tensor) else (node for node in before if tensor in node.inputs):
        if (new := after.nodes.get(old.name)) and (new.op, len(new.inputs)) == (old.op, len(old.inputs)):
            return new.inputs[old.inputs.index(tensor)]
    return tensor


def _with_culprit(result: Result, applied: Applied, compared: Callable[[Applied], Result]) -> Result:
    """Bisects the step's rule applications for the first after which the models differ."""
    firings = [message for message in applied.messages if message.fired]
    if result.faithful or not firings or applied.job is None:
        return result
    if len(firings) > 1 and any(each.roots is None for each in applied.step.passes):
        return result  # A pass over the whole graph cannot be stopped half way.

    def differs_after(count: int) -> bool:
        job = applied.job
        assert job is not None
        partial = apply(applied.step, applied.before, job.inputs, job.outputs, data=job.data, firing_limit=count)
        return compared(partial).verdict is Verdict.DIFFERENT

    index = bisect_left(range(1, len(firings)), True, key=differs_after)
    culprit = firings[index]
    if culprit.node not in applied.before.nodes and len(firings) == 1:
        return result
    return replace(result, reason=f"{result.reason}, since {culprit} (application {index + 1} of {len(firings)})")


def _first_violation(postcondition: Postcondition, graph: Graph, before: Model, after: Model, options: Options) -> str:
    pairing = pair(before, after, options)
    side = Side(after, [link.after for link in pairing.inputs], [link.after for link in pairing.outputs])
    for sample in (each for each in samples(pairing, options, min(options.samples or 4, 4)) if each.main):
        try:
            with np.errstate(all="ignore"), working.within_limit():
                values = side.trace(pairing.feeds(sample.values)[1], constants=True)
        except InvalidModelError:
            continue
        for violation in postcondition(graph, values):
            return f"{violation} ({sample})"
    return ""
