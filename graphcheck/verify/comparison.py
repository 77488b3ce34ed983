"""Did this rewrite change the model? This plans the samples, has them examined, and reports what the ledger says."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from graphcheck import cores, working
from graphcheck.engines.model import Model
from graphcheck.errors import InvalidModelError
from graphcheck.fidelity import Fidelity
from graphcheck.progress import Progress, quiet
from graphcheck.verify import summary
from graphcheck.verify.decide import decide, ruin
from graphcheck.verify.examination import Examination, Terms
from graphcheck.verify.interface.choosing import choose_ends, choose_interface
from graphcheck.verify.interface.pairing import Pairing, match_ends, pair
from graphcheck.verify.ledger import Ledger
from graphcheck.verify.options import Approximation, Budget, Options
from graphcheck.verify.outputs.budgets import for_model, over_budget, unmeasured
from graphcheck.verify.outputs.state import sequences
from graphcheck.verify.policy import POLICY
from graphcheck.verify.proving import Attempt, attempt_proof
from graphcheck.verify.result import Divergence, Evidence, Region, Result, Verdict
from graphcheck.verify.samples.plan import (
    MANY_SAMPLES,
    affordable_samples,
    after_a_proof,
    kept_if_small,
    samples,
    search_tries,
)
from graphcheck.verify.search.findings import Searched
from graphcheck.verify.trial import Sides

_MOST_SHRINKS = 300
_OVERRULED = "their structure says that the models are the same, so look for overflow, cancellation or a NaN"


def compare_models(
    before: Model,
    after: Model,
    options: Options,
    *,
    fidelity: Fidelity | None = None,
    approximation: Approximation | None = None,
    progress: Progress = quiet,
    sensitivity: bool = True,
    prove: bool = True,
    thrifty: bool = False,
) -> Result:
    """Without a `fidelity`, the models themselves say which applies. A fault of BEFORE is an error, not a verdict.

    `prove` is off where it is a runtime that is on trial. A `thrifty` check runs fewer samples after a proof even if
    their number was given, and looks for the regions only of a failure.
    """
    if prove:
        before, after = before.on_a_device, after.on_a_device
    options = replace(options, budget=for_model(options.budget, before, choose_interface(before, options).outputs))
    blank = _blank(before, after, options, fidelity)
    try:
        pairing = pair(before, after, options, matched := match_ends(before, after, options))
    except InvalidModelError as error:
        return _invalid(blank, str(error))
    terms = Terms(options, fidelity, approximation, progress)
    terms.progress("looking for a proof")
    is_hopeless = thrifty and fidelity is Fidelity.QUANTIZING and not options.require_proof
    attempt = attempt_proof(before, after, matched, options) if prove and not is_hopeless else Attempt()
    with np.errstate(all="ignore"), cores.one_blas_thread(), working.within_limit():
        return _examined(blank, pairing, attempt, terms, sensitivity=sensitivity, thrifty=thrifty)


def diff_models(before: Model, after: Model, options: Options) -> Result:
    """By their structure alone: *equivalent* if that is proved, and otherwise *inconclusive*, with the regions."""
    blank = _blank(before, after, options, None)
    try:
        matched = match_ends(before, after, options)
    except InvalidModelError as error:
        return _invalid(blank, str(error))
    attempt, notes = attempt_proof(before, after, matched, options), (*matched.ends.notes, *matched.notes)
    if attempt.is_whole:
        limits = f", only for {' and '.join(attempt.scope)}" if attempt.scope else ""
        reason = f"proved; the models are the same function of their inputs{limits}"
        return replace(blank, verdict=Verdict.EQUIVALENT, reason=reason, proved=True, faithful=True, notes=notes)
    blank = _with_regions(replace(blank, notes=notes), attempt)
    if matched.lost:
        return _invalid(blank, *matched.lost)
    return replace(blank, reason=summary.lack_of_proof(attempt.obstacle, blank.regions, blank.rounded))


def _blank(before: Model, after: Model, options: Options, fidelity: Fidelity | None) -> Result:
    ends = choose_ends(before, options)
    for problem in before.problems(ends.inputs, ends.outputs):
        raise InvalidModelError(f"{before.label}: {problem}")
    return Result(Verdict.INCONCLUSIVE, "", before.label, after.label, str(fidelity or Fidelity.ROUNDING), options.seed)


def _invalid(blank: Result, *faults: str) -> Result:
    verdict, reason = decide(Ledger((), faults), POLICY)
    return replace(blank, verdict=verdict, reason=reason)


def _with_regions(result: Result, attempt: Attempt) -> Result:
    if attempt.is_whole or attempt.question is None:
        return result
    from graphcheck.verify.diagnose.regions import differences

    regions, rounded = differences(attempt.question)
    return replace(result, regions=regions, rounded=rounded)


def _examined(
    blank: Result, pairing: Pairing, attempt: Attempt, terms: Terms, *, sensitivity: bool, thrifty: bool
) -> Result:
    options = terms.options
    # A proof says nothing of the size of the rounding, which a stated tolerance or a budget is about.
    is_settled = attempt.is_whole and (options.rtol, options.atol, options.budget) == (None, None, Budget())
    if options.lifelike and not is_settled:
        from graphcheck.verify.interface.lifelike import with_lifelike_inputs

        pairing = with_lifelike_inputs(pairing, options.fits)
    # This comes first, so that its copies of the weights are gone before any trace is held.
    is_located = options.require_proof or not thrifty
    blank = _with_regions(blank, attempt) if is_located else blank
    sides = Sides(pairing)
    ledger = Ledger(
        (link.before for link in pairing.outputs), pairing.lost, pairing.doubts, bool(pairing.before_inputs)
    )
    affordable = affordable_samples(sides.before, pairing.interface)
    count = options.samples or affordable
    for output in attempt.outputs:
        ledger.accounts[output].proved = True
    count = after_a_proof(count) if is_settled and (thrifty or not options.samples) else count
    plan = kept_if_small(lambda: samples(pairing, options, count, proved=is_settled))
    first = last = Examination(sides, plan, ledger, terms, count + len(pairing.interface.given))
    first.run(refine=count >= MANY_SAMPLES and not is_settled)
    tries = search_tries(min(count, affordable)) // (4 if thrifty else 1) * attempt.was_asked_for
    tries = tries if options.search is None else options.search
    searched = _search(first, ledger, blank, tries, proved=attempt.is_whole)
    first.close()
    if not ledger.failure and any(
        side.model.is_stateful(side.inputs, side.outputs) for side in (sides.before, sides.after)
    ):
        calls = list(sequences((trial.sample for trial in first.main_trials()), first.next_index))
        last = Examination(Sides(pairing, POLICY.calls), calls.__iter__, ledger, terms, len(calls))
        last.run(refine=False)
        last.close()
    blank = _with_regions(blank, attempt) if ledger.failure and not is_located else blank
    located = _locate(ledger, last, blank.regions, terms)
    holds = decide(ledger, POLICY).verdict is Verdict.EQUIVALENT
    accuracy, label_accuracy = first.given.accuracy(), first.given.label_accuracy()
    doubts, remarks = unmeasured(accuracy, options.budget)
    ledger.doubts += doubts
    if options.require_proof and attempt.was_asked_for and not attempt.is_whole:
        ledger.doubts.append(summary.lack_of_proof(attempt.obstacle, blank.regions, blank.rounded))
    ledger.over_budget += over_budget(accuracy, options.budget)
    ledger.over_budget += ruin(ledger, POLICY) if pairing.interface.is_typical else ()
    verdict, reason = decide(ledger, POLICY)
    proved = attempt.is_whole and verdict is Verdict.EQUIVALENT
    caught = first.check.smallest_caught(min(count, affordable) >= MANY_SAMPLES) if sensitivity and not reason else None
    scope = (*pairing.scope, *(() if proved else pairing.interface.scope), *searched.limits)
    allowance = None if first.identical and last.identical else first.check.allowance
    notes = (
        *pairing.notes,
        *first.given.notes(),
        *remarks,
        *searched.notes,
        *first.check.notes,
        *[_OVERRULED] * bool(attempt.is_whole and ledger.failure),
        *(_mixups(first) if ledger.failure and terms.fidelity is None else ()),
    )
    return replace(
        blank,
        verdict=verdict,
        reason=reason or summary.agreement(ledger, allowance, scope, proved=proved) + summary.gaps(searched.unreached),
        fidelity=str(first.check.fidelity),
        inputs=pairing.described,
        outputs=tuple(summary.deviations(ledger, pairing.outputs)),
        layers=tuple((last if ledger.failure else first).check.layers()),
        divergence=located[0],
        accuracy=tuple(filter(None, accuracy.values())),
        label_accuracy=label_accuracy,
        faithful=holds or (first.check.faithful and last.check.faithful and not ledger.faults),
        over_budget=tuple(ledger.over_budget),
        clipping=tuple(first.check.clipping),
        coverage=summary.coverage(
            ledger, () if ledger.failure else (*searched.unreached, *first.untaken_branches()), caught
        ),
        notes=(*notes, *pairing.before.notes(), *pairing.after.notes()),
        evidence=located[1],
        proved=proved,
    )


def _search(examination: Examination, ledger: Ledger, blank: Result, tries: int, *, proved: bool) -> Searched:
    """A failure on a probe, searched or planned, gets its explanation."""
    searched = Searched()
    if tries and not (proved or ledger.failure) and ledger.has_inputs:
        from graphcheck.verify.search.searching import search

        searched = search(examination, blank.regions, tries, blank.seed, rounds=bool(blank.rounded))
    witness = ledger.failure and ledger.failure.witness
    if witness and not witness.trial.sample.main:
        from graphcheck.verify.search.shrinking import explain

        ledger.circumstances = explain(examination, witness.trial.sample, blank.seed, min(4 * tries, _MOST_SHRINKS))
    return searched


def _mixups(examination: Examination) -> Iterable[str]:
    from graphcheck.verify.diagnose.mixups import likely_mixups

    return likely_mixups(examination.sides, examination.main_trials())


def _locate(
    ledger: Ledger, examination: Examination, regions: Sequence[Region], terms: Terms
) -> tuple[Divergence | None, Evidence | None]:
    if not ledger.failure or not ledger.failure.witness:
        return None, None
    from graphcheck.verify.diagnose import blame

    terms.progress("finding where the models part")
    return blame.describe(examination.sides, examination.check.locate(ledger.failure.witness), regions)
