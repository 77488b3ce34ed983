"""An approximate pass: its bound is held where it rewrote, and all that follows must be what BEFORE makes of that."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from graphcheck.engines.model import Values
from graphcheck.errors import InvalidModelError
from graphcheck.fidelity import Fidelity
from graphcheck.ir import FLOATS
from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.layers.errors import deviation, exceeds
from graphcheck.verify.layers.floats import FloatLayers
from graphcheck.verify.layers.forcing import Layers
from graphcheck.verify.ledger import Entry, Outcome
from graphcheck.verify.options import Approximation
from graphcheck.verify.outputs.check import Check
from graphcheck.verify.outputs.floats import FloatCheck, Stated
from graphcheck.verify.policy import POLICY
from graphcheck.verify.side import Side
from graphcheck.verify.trial import Sides, Trial, Trials, Witness

_WORDS = "the pass's stated bound"


def check_of(approximation: Approximation, sides: Sides, trials: Trials) -> Check:
    """Where a rewritten tensor cannot be read and forced, the bound is held at the outputs."""
    before, after = sides.before, sides.after
    has_bodies = any(map(before.layout.is_inner, before.producers))
    # No output depends on the others, unless the layout knows them by a path.
    sites = {Link(*ends): bound for ends, bound in approximation.sites.items() if has_bodies or _has(before, ends[0])}
    if sites and all(_can_force(before, link.before) and _can_force(after, link.after) for link in sites):
        return ApproximateCheck(sides, trials, approximation.bound, sites)
    return FloatCheck(sides, trials, Fidelity.APPROXIMATE, _stated(approximation.bound))


def _stated(bound: float) -> Stated:
    return Stated(bound + 2 * POLICY.offset_noise, 0, _WORDS, of_the_whole=True)


def _has(side: Side, tensor: str) -> bool:
    return tensor in side.producers or tensor in side.stored or tensor in side.inputs


def _can_force(side: Side, tensor: str) -> bool:
    is_real = side.static(tensor).dtype in FLOATS or side.holds_codes(tensor) if _has(side, tensor) else False
    return is_real and not side.needs(tensor)


class _AtSites(Layers):
    """Its only matches are the sites and the outputs, and none of them can be dropped as a wrong one."""

    def __init__(self, sides: Sides, sites: Sequence[Link]) -> None:
        super().__init__(sides.before, sides.after, (), [*sides.outputs, *sites])

    def their_trace(self, trial: Trial) -> Values:
        """With the outputs of the model as it is, which a runtime may fuse more than one that is traced."""
        return {**self.after.run(trial.after_feeds, [link.after for link in self.ends]), **trial.theirs}


class ApproximateCheck(FloatCheck):
    def __init__(self, sides: Sides, trials: Trials, bound: float, sites: Mapping[Link, float]) -> None:
        super().__init__(sides, trials, Fidelity.APPROXIMATE, _stated(bound))
        self._bound, self.allowance = _stated(bound), f"what {_WORDS} leads to"
        self._bounds = {link.before: _stated(bound).tolerance for link, bound in sites.items()}
        self._at_sites = _AtSites(sides, list(sites))
        self._layers = FloatLayers(sides, trials, self.labels, self._floors, self._bounds)

    def judge(self, trial: Trial) -> Iterator[Entry]:
        self._learn_floors(trial)
        try:
            witness = self._fault(trial)
        except InvalidModelError as refusal:
            reason = f"what the pass rewrote could not be compared: {refusal}"
            yield from (self.entry(trial, link, Outcome.UNJUDGED, reason) for link in self.sides.outputs)
            return
        yield from [self.failure(witness)] if witness else (self._carried(trial, link) for link in self.sides.outputs)

    def _fault(self, trial: Trial) -> Witness | None:
        run = self._layers.check_at(self._at_sites, trial)
        if isinstance(run, Witness):
            name = run.link.before if run.link else ""
            return replace(run, reason=f"{name!r} differs by more than {_WORDS}") if name in self._bounds else run
        for link in self._at_sites.links:
            ours, theirs = run.ours.get(link.before), run.theirs.get(link.after)
            theirs = theirs.transpose(link.axes) if theirs is not None and link.axes else theirs
            if (None if ours is None else ours.shape) != (None if theirs is None else theirs.shape):
                return Witness(f"{link.before!r} has another shape", trial, link, cuts=self._at_sites.links)
        return None

    def _carried(self, trial: Trial, output: Link) -> Entry:
        """Its error is what BEFORE makes of the errors at the sites. Beyond the bound, the ceilings limit it."""
        if output not in trial.expected or self.sides.agree_exactly(trial, output):
            return self.entry(trial, output, Outcome.AGREED)
        if (error := self._error(trial, output)) is None or output in self.labels:
            changed = self.share_changed(trial, output)
            return self.entry(trial, output, Outcome.EXPLAINED, "", changed, max(changed, self.ceiling.of_decisions))
        if trial.sample.main and not np.isfinite(error).all():
            return self.entry(trial, output, Outcome.UNJUDGED, "the pass's error leaves it finite in only one model")
        tolerance = self._bound.tolerance(trial.expected[output])
        outcome = Outcome.EXPLAINED if exceeds(error, tolerance) else Outcome.AGREED
        found = deviation(output, trial.expected[output], error, np.maximum(tolerance, np.abs(error)))
        if outcome is Outcome.EXPLAINED and not trial.sample.main and found.error > self.ceiling.of_size:
            return self.entry(trial, output, Outcome.UNJUDGED, "later ops make much of the pass's error")
        return self.entry(trial, output, outcome, "", found.error, max(found.tolerance, found.error))

    def locate(self, witness: Witness) -> Witness:
        return witness
