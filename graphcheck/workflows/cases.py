"""Running a case: its comparison, then its baseline."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from graphcheck.engines.graph_model import GraphModel
from graphcheck.engines.model import Model
from graphcheck.errors import GraphcheckError
from graphcheck.report.entries import Entry, Status
from graphcheck.report.plain import shell_command
from graphcheck.workflows import baselines
from graphcheck.workflows.against import compare_against
from graphcheck.workflows.case_files import Case, nearby
from graphcheck.workflows.comparing import failing
from graphcheck.workflows.rewriting import check_pipeline
from graphcheck.workflows.settings import Settings

_OF_THE_INPUTS = ("inputs", "outputs", "data", "shapes", "dims", "ranges", "signature", "seed")


def run_case(case: Case, defaults: Mapping[str, Any], *, update: bool = False) -> Entry:
    """`defaults` hold for what the case does not set. With `update`, a case that holds records its baseline."""
    settings = Settings({**defaults, **case.values})
    with settings.time_limit():
        model = settings.open(case.model)
        entry = replace(_compare(case, model, settings), name=case.name)
        if case.known_difference:
            return _known(entry, case)
        if case.has_baseline and not entry.status.failed:
            return _with_baseline(entry, case, model, settings, update)
        return entry


def _compare(case: Case, model: Model, settings: Settings) -> Entry:
    if case.transforms:
        entry = check_pipeline(model, case.transforms, settings)
        return replace(entry, command=settings.pipeline_command(case.model, case.transforms))
    entry = compare_against(model, case.against or model, settings)
    return replace(entry, command=settings.command("compare", case.model, case.against or case.model))


def _known(entry: Entry, case: Case) -> Entry:
    if entry.status is Status.DIFFERENT:
        return replace(entry, status=Status.KNOWN, reason=f"{case.known_difference} ({entry.reason})")
    if entry.status.failed:
        return entry
    reason = f"the known difference ({case.known_difference}) is gone; remove known_difference from {nearby(case.path)}"
    return replace(entry, status=Status.ERROR, reason=reason, command="")


def _with_baseline(entry: Entry, case: Case, model: Model, settings: Settings, update: bool) -> Entry:
    # Only the case's own settings, so that a seed or an engine given to the whole run leaves the baseline valid.
    own = {name: case.values[name] for name in _OF_THE_INPUTS if name in case.values}
    recipe = sorted((name, repr(value)) for name, value in own.items() if name != "data")
    options, path = settings.only(*own).options, nearby(case.baseline_path)
    plain = GraphModel(model.graph) if isinstance(model, GraphModel) else model
    if model.is_code:
        from graphcheck.workflows.binding import bound_pair

        plain, _ = bound_pair(model, settings.open(case.against or model), settings)
    new = baselines.measure(plain, options, entry, recipe)
    recording = shell_command(["pytest", nearby(case.path), "--graphcheck-update"])
    if update:
        baselines.write_baseline(baselines.baseline_of(new), path)
        return _held(entry, f"recorded {path}")
    try:
        old = baselines.read_baseline(path)
        again = partial(baselines.measure, plain, entry=entry, recipe=recipe)
        if baselines.has_an_error_on_noise(old) and not options.data:
            again = partial(again, entry=_compare(case, model, settings.with_defaults(lifelike=False)))
            new = again(options)
        new = baselines.as_recorded(old, new, options, again)
        found = baselines.differences(old, new)
    except baselines.StaleBaseline as why:
        raise GraphcheckError(f"the baseline {path} cannot be used: {why}; record it with: {recording}") from None
    if not found:
        return _held(entry, "the baseline holds")
    remarks = (*found[1:], f"if that is intended, record the baseline again with: {recording}")
    moved = failing(entry, (found[0],))
    return replace(moved, result=None, steps=(), remarks=remarks, command=shell_command(["pytest", nearby(case.path)]))


def _held(entry: Entry, how: str) -> Entry:
    """A pipeline that changed nothing proves nothing, but the baseline is a check of its own."""
    return replace(entry, status=Status.EQUIVALENT, reason=f"{entry.reason}; {how}")
