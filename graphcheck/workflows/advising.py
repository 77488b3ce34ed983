"""Advising which layers of a quantized or half-precision model to keep in float."""

from dataclasses import replace

import numpy as np

from graphcheck import cores, working
from graphcheck.advice.adviser import Adviser, Rebuild
from graphcheck.advice.metering import Meter
from graphcheck.advice.result import Advice
from graphcheck.engines.model import Model
from graphcheck.errors import GraphcheckError, InvalidModelError
from graphcheck.progress import Progress, quiet
from graphcheck.report.entries import Entry, Size, Status
from graphcheck.verify.interface.choosing import choose_ends
from graphcheck.verify.interface.optional_ends import with_shared_inputs, with_shared_outputs
from graphcheck.verify.interface.pairing import pair
from graphcheck.verify.options import Budget, Options
from graphcheck.verify.result import Result
from graphcheck.workflows.running import require_valid
from graphcheck.workflows.settings import Settings
from graphcheck.workflows.unfolding import unfolded_pair


def advised(
    before: Model, after: Model, options: Options, *, rebuild: Rebuild | None = None, progress: Progress = quiet
) -> Advice:
    """`rebuild` makes the real mixture, given the results of those of BEFORE's operations that are to stay in float.

    Without it, a mixture is run as a splice of the two models. If the budget is not `met`, nothing is `kept`.
    """
    return _advised(before, after, options, rebuild, progress)[0]


def advise_pair(before: Model, after: Model, settings: Settings, progress: Progress = quiet) -> Entry:
    if settings.get("max_bytes") is not None and settings.options.budget == Budget():
        raise GraphcheckError(
            "--max-bytes limits the mixture that meets an accuracy budget; add one, such as --min-top1"
        )
    advice, fault = _advised(before, after, settings.options, None, progress)
    advice = _within_size(advice, settings.get("max_bytes"))
    sizes = Size(*before.size), Size(*after.size)
    return Entry(after.label, before.label, _status(advice), advice.reason, fault, *sizes, advice=advice)


def _advised(
    before: Model, after: Model, options: Options, rebuild: Rebuild | None, progress: Progress
) -> tuple[Advice, Result | None]:
    """Also the comparison that shows AFTER to be faulty, if it is."""
    if not options.data:
        raise GraphcheckError("what a layer costs depends on the real inputs; give some with --data")
    for model in (each for each in (before, after) if each.is_code):
        raise GraphcheckError(f"{model.label} is Python code; give the float file that the quantizer was given")
    options = with_shared_inputs(before, after, with_shared_outputs(before, after, options))
    before, after = (each.on_a_device for each in unfolded_pair(before, after, options))
    ends = choose_ends(before, options)
    require_valid(before, ends.inputs, ends.outputs)
    meter = Meter()
    with meter.watching(before), meter.watching(after):
        try:
            pairing = pair(before, after, options)
        except InvalidModelError as error:
            return Advice(f"AFTER is faulty: {error}", is_faulty=True), None
        for lost in pairing.lost:
            return Advice(f"AFTER is faulty: {lost}", is_faulty=True), None
        if not (pairing.interface.given and pairing.inputs):
            raise GraphcheckError(f"the data holds no input of {before.label}; give real inputs with --data")
        with np.errstate(all="ignore"), cores.one_blas_thread(), working.within_limit():
            adviser = Adviser(pairing, options, meter, rebuild, progress)
            return adviser.advice(), adviser.fault


def _within_size(advice: Advice, most: int | None) -> Advice:
    if most is None or advice.chosen is None or (size := advice.mixtures[advice.chosen].bytes) <= most:
        return advice
    reason = f"that accuracy takes about {size:,} bytes, which is more than the budget of {most:,}"
    return replace(advice, met=False, reason=reason)


def _status(advice: Advice) -> Status:
    if advice.is_unmeasured:
        return Status.INCONCLUSIVE
    return Status.DIFFERENT if advice.is_faulty or (advice.has_budget and not advice.met) else Status.ADVISED
