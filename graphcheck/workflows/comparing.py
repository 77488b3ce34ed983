"""Comparing two models, and turning a result into an entry of a report."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from graphcheck.engines.model import Model, Place
from graphcheck.errors import GraphcheckError
from graphcheck.fidelity import EXACT, ROUNDING, Fidelity
from graphcheck.progress import Progress, quiet
from graphcheck.report.entries import Entry, Size, Status
from graphcheck.verify.diagnose.views import is_located
from graphcheck.verify.options import Options
from graphcheck.verify.result import Result, Verdict
from graphcheck.workflows.keys import REPRODUCER_CASE
from graphcheck.workflows.settings import Settings


def compare_pair(
    before: Model, after: Model, settings: Settings, progress: Progress = quiet, *, prove: bool = True
) -> Entry:
    check = partial(compared, settings=settings, progress=progress, prove=prove)
    if not (before.is_code or after.is_code):
        if "example" in settings.values:
            raise GraphcheckError("an example is only for a model that is Python code; give real inputs as the data")
        return within_size(with_signatures(before, after, settings.options, check), settings)
    from graphcheck.workflows.programs import compare_programs

    plainly = partial(compared, settings=Settings(), progress=progress)
    return within_size(compare_programs(before, after, settings, check, plainly), settings)


def with_signatures(
    before: Model, after: Model, options: Options, check: Callable[[Model, Model, Options], Entry]
) -> Entry:
    if not before.signatures:
        return check(before, after, options)
    from graphcheck.workflows.signatures import each_signature

    return each_signature(before, after, options, check)


def diff_pair(before: Model, after: Model, settings: Settings) -> Entry:
    from graphcheck.verify.comparison import diff_models

    for model in (each for each in (before, after) if each.is_code):
        raise GraphcheckError(f"{model.label} is Python code, which has no structure to read; use compare")

    def check(before: Model, after: Model, options: Options) -> Entry:
        ours, theirs, options = _laid_out(before, after, options)
        result = _with_unfed(diff_models(ours, theirs, options), ours, options)
        return entry_for(after.label, result, before, after, settings)

    return with_signatures(before, after, settings.options, check)


def compared(
    before: Model, after: Model, options: Options, settings: Settings, progress: Progress = quiet, *, prove: bool = True
) -> Entry:
    """Looks inside the calls of functions, but gives the sizes of the models as they are."""
    from graphcheck.verify.comparison import compare_models

    ours, theirs, options = _laid_out(before, after, options)
    result = compare_models(ours, theirs, options, fidelity=settings.fidelity, progress=progress, prove=prove)
    result = _in_users_terms(_with_unfed(result, ours, options), before, after)
    result = replace(result, notes=(*result.notes, *_idle_options(before, after, settings)))
    entry = entry_for(after.label, result, ours, theirs, settings)
    return replace(entry, before=Size(*before.size), after=Size(*after.size))


def _idle_options(before: Model, after: Model, settings: Settings) -> Iterator[str]:
    if "signature" in settings.values and not (before.entry_point or after.entry_point):
        yield "neither model has signatures, so --signature changed nothing"
    if settings.fidelity is Fidelity.APPROXIMATE and settings.values.keys().isdisjoint(("rtol", "atol")):
        yield "only a pass states the bound of the fidelity approximate; for two models, give --rtol and --atol"


def _laid_out(before: Model, after: Model, options: Options) -> tuple[Model, Model, Options]:
    from graphcheck.verify.interface.optional_ends import with_shared_inputs, with_shared_outputs
    from graphcheck.workflows.unfolding import unfolded_pair

    options = with_shared_inputs(before, after, with_shared_outputs(before, after, options))
    return *unfolded_pair(before, after, options), options


def _with_unfed(result: Result, before: Model, options: Options) -> Result:
    from graphcheck.verify.interface.optional_ends import left_at_defaults

    notes = left_at_defaults(before, options) if result.verdict is Verdict.EQUIVALENT else ()
    return replace(result, notes=(*result.notes, *notes))


def _in_users_terms(result: Result, before: Model, after: Model) -> Result:
    """With the submodule or layer at fault, and its line of Python, from whichever model knows them."""
    if not (where := result.divergence) or before.is_opaque or after.is_opaque or not is_located(where):
        return result
    places = list(filter(None, (before.place_of(where.before.name), after.place_of(where.after.name))))
    layer, source = (next(filter(None, each), "") for each in zip(Place("", ""), *places, strict=True))
    words = " ".join(filter(None, (layer and f"in {layer!r}", source and f"at {source}")))
    reason = f"{result.reason}; the models part {words}" if words else result.reason
    return replace(result, reason=reason, divergence=replace(where, layer=layer, source=source))


def entry_for(name: str, result: Result, before: Model, after: Model, settings: Settings) -> Entry:
    reproduce = partial(_write_reproducer, result, before, after, settings) if result.evidence else None
    sizes = Size(*before.size), Size(*after.size)
    return Entry(name, before.label, Status(result.verdict), result.reason, result, *sizes, reproduce=reproduce)


def _write_reproducer(result: Result, before: Model, after: Model, settings: Settings, folder: Path) -> None:
    from graphcheck.verify.diagnose.reproducer import write_reproducer
    from graphcheck.workflows.case_files import write_case

    with settings.time_limit():
        written = write_reproducer(result, before, after, folder)
    write_case(
        folder / REPRODUCER_CASE,
        written.before,
        against=written.after,
        data=written.data,
        layout=written.layout,
        runtime=settings.get("runtime"),
        fidelity=result.fidelity if result.fidelity in (EXACT, ROUNDING) else None,
        seed=result.seed,
        rtol=settings.get("rtol"),
        atol=settings.get("atol"),
        baseline=False,
        comment=result.reason,
    )


def within_size(entry: Entry, settings: Settings) -> Entry:
    """The entry, made *different* if AFTER is larger than the budget allows."""
    if not entry.after:
        return entry
    missed = tuple(
        f"{actual:,} {unit} are more than the budget of {most:,}"
        for unit, actual in (("nodes", entry.after.nodes), ("bytes", entry.after.bytes))
        if (most := settings.get(f"max_{unit}")) is not None and actual > most
    )
    return failing(entry, missed)


def failing(entry: Entry, missed: tuple[str, ...]) -> Entry:
    """The entry with these demands of the user's marked as missed."""
    if not missed:
        return entry
    reason = entry.reason if entry.status is Status.DIFFERENT else missed[0]
    result = entry.result and replace(
        entry.result,
        verdict=Verdict.DIFFERENT,
        reason=reason,
        proved=False,
        over_budget=(*entry.result.over_budget, *missed),
    )
    return replace(entry, status=Status.DIFFERENT, reason=reason, result=result)
