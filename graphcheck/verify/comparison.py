"""Did this rewrite change the model? This plans the samples, has them examined, and reports what the ledger says."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from graphcheck.engines.model import Model
from graphcheck.errors import InvalidModelError
from graphcheck.fidelity import Fidelity
from graphcheck.verify import summary
from graphcheck.verify.decide import decide
from graphcheck.verify.examination import Examination, Terms
from graphcheck.verify.interface.choosing import choose_interface
from graphcheck.verify.interface.pairing import Pairing, pair
from graphcheck.verify.ledger import Ledger
from graphcheck.verify.options import Options
from graphcheck.verify.outputs.budgets import over_budget, unmeasured
from graphcheck.verify.outputs.state import sequences
from graphcheck.verify.policy import POLICY
from graphcheck.verify.result import Divergence, Evidence, Result, Verdict
from graphcheck.verify.samples.plan import MANY_SAMPLES, affordable_samples, samples
from graphcheck.verify.trial import Sides


def compare_models(
    before: Model,
    after: Model,
    options: Options,
    *,
    fidelity: Fidelity | None = None,
    bound: float | None = None,
    progress: Callable[[str], None] | None = None,
    sensitivity: bool = True,
) -> Result:
    """Without a `fidelity`, the models themselves say which applies. A fault of BEFORE is an error, not a verdict."""
    interface = choose_interface(before, options)
    for problem in before.problems(interface.inputs, interface.outputs):
        raise InvalidModelError(f"{before.label}: {problem}")
    blank = Result(
        Verdict.INCONCLUSIVE, "", before.label, after.label, str(fidelity or Fidelity.ROUNDING), options.seed
    )
    try:
        pairing = pair(before, after, options)
    except InvalidModelError as error:
        verdict, reason = decide(Ledger((), faults=[str(error)]), POLICY)
        return replace(blank, verdict=verdict, reason=reason)
    with np.errstate(all="ignore"):
        return _examined(blank, pairing, Terms(options, fidelity, bound, progress or (lambda _: None)), sensitivity)


def _examined(blank: Result, pairing: Pairing, terms: Terms, sensitivity: bool) -> Result:
    sides, options = Sides(pairing), terms.options
    ledger = Ledger(
        (link.before for link in pairing.outputs), pairing.lost, pairing.doubts, bool(pairing.before_inputs)
    )
    affordable = affordable_samples(sides.before, pairing.interface)
    count = options.samples or affordable
    first = last = Examination(sides, lambda: samples(pairing, options, count), ledger, terms)
    first.run(search=count >= MANY_SAMPLES)
    if not ledger.failure and any(
        side.model.is_stateful(side.inputs, side.outputs) for side in (sides.before, sides.after)
    ):
        calls = list(sequences((trial.sample for trial in first.main_trials()), first.next_index))
        last = Examination(Sides(pairing, POLICY.calls), calls.__iter__, ledger, terms)
        last.run(search=False)
    located = _locate(ledger, last, terms)
    holds = decide(ledger, POLICY).verdict is Verdict.EQUIVALENT
    accuracy = first.given.accuracy()
    doubts, remarks = unmeasured(accuracy, options.budget)
    ledger.doubts += doubts
    ledger.over_budget += over_budget(accuracy, options.budget)
    verdict, reason = decide(ledger, POLICY)
    caught = first.check.smallest_caught(min(count, affordable) >= MANY_SAMPLES) if sensitivity and not reason else None
    allowance = None if first.identical and last.identical else first.check.allowance
    notes = (*pairing.notes, *first.given.notes(), *remarks, *first.check.notes)
    return replace(
        blank,
        verdict=verdict,
        reason=reason or summary.agreement(ledger, allowance, pairing.scope),
        fidelity=str(first.check.fidelity),
        inputs=pairing.described,
        outputs=tuple(summary.deviations(ledger, pairing.outputs)),
        layers=tuple((last if ledger.failure else first).check.layers()),
        divergence=located[0],
        accuracy=tuple(filter(None, accuracy.values())),
        faithful=holds or (first.check.faithful and last.check.faithful and not ledger.faults),
        over_budget=tuple(ledger.over_budget),
        clipping=tuple(first.check.clipping),
        coverage=summary.coverage(ledger, () if ledger.failure else first.untaken_branches(), caught),
        notes=(*notes, *pairing.before.notes(), *pairing.after.notes()),
        evidence=located[1],
    )


def _locate(ledger: Ledger, examination: Examination, terms: Terms) -> tuple[Divergence | None, Evidence | None]:
    if not ledger.failure or not ledger.failure.witness:
        return None, None
    from graphcheck.verify.diagnose import blame

    terms.progress("finding where the models part")
    return blame.describe(examination.sides, examination.check.locate(ledger.failure.witness))
