"""The outputs of quantized, rounded and half-precision models: are they within the noise that their layers add?"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain, cycle, islice

import numpy as np

from graphcheck.engines.model import Values
from graphcheck.errors import InvalidModelError, LimitError
from graphcheck.fidelity import Fidelity
from graphcheck.ir import Array
from graphcheck.verify.decide import ceilings
from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.layers.coarse import CoarseLayers
from graphcheck.verify.ledger import Entry, Outcome, Spread
from graphcheck.verify.measures import difference, masked_in_both, ratio
from graphcheck.verify.noise.dither import Ditherer
from graphcheck.verify.outputs.accuracy import Agreement
from graphcheck.verify.outputs.check import Check, round_up
from graphcheck.verify.policy import POLICY
from graphcheck.verify.result import Deviation
from graphcheck.verify.side import Side
from graphcheck.verify.trial import Sides, Trial, Trials, Witness

_UNSTEADY = "its size flips within rounding, in a layer whose values could not be compared"


class _Noise:
    """What rounding alone does to the ends, summed over dithered runs."""

    def __init__(self, check: "CoarseCheck") -> None:
        self._check, self.runs = check, 0
        self._moves = {side: {link: check.new_agreement(link) for link in check.sides.ends} for side in (0, 1)}
        self._variances = dict.fromkeys(check.sides.ends, 0.0)

    def add(self, trial: Trial, layers: CoarseLayers, seed: int) -> None:
        before, after = self._check.sides.before, self._check.sides.after
        if before.is_coarse:
            self._add(0, before, trial.before_feeds, before.trace(trial.before_feeds, constants=True), seed)
        if after.is_coarse or after.lattices:
            self._add(1, after, trial.after_feeds, layers.layers.their_trace(trial), seed)
        self.runs += 1

    def _add(self, position: int, side: Side, feeds: Values, values: Values, seed: int) -> None:
        names = {link: (link.before, link.after)[position] for link in self._variances}
        moved = Ditherer(side, {}).run(feeds, values, {}, list(names.values()), seed + position, seed + position)
        for link, name in ((link, name) for link, name in names.items() if name in values and name in moved):
            reals = side.reals(name, values)
            self._moves[position][link].add(reals, side.reals(name, moved))
            if grid := side.grid(name, values):
                self._variances[link] += grid.variance_beside(reals)

    def bound(self, link: Link, agreement: Agreement, margin: float) -> float:
        """Of the RMS error, or of the share of decisions."""
        moves = [each[link] for each in self._moves.values()]
        if agreement.decisions:
            # Flips are counted, so a few more than expected come by chance.
            count = margin * sum(each.changed for each in moves) * agreement.decisions
            return (count + 3 * math.sqrt(count) + 3) / agreement.decisions
        variance = sum(each.error**2 for each in moves) + self._variances[link] / self.runs
        return margin * math.hypot(math.sqrt(variance), POLICY.offset_noise * agreement.size)


def _error(agreement: Agreement) -> float:
    return agreement.changed if agreement.decisions else agreement.error


class CoarseCheck(Check):
    def __init__(self, sides: Sides, trials: Trials, seed: int) -> None:
        super().__init__(sides, trials, Fidelity.QUANTIZING, "what quantization allows, layer by layer,")
        self._seed = abs(seed) * 1000
        self._owed: dict[int, dict[Link, float]] = {}
        """For each main sample that differs, the share of each output's elements that cannot be judged."""
        self._checked = False

    @cached_property
    def _layers(self) -> CoarseLayers:
        return CoarseLayers(self.sides, self.trials, self._seed, self.labels)

    def judge(self, trial: Trial) -> Iterator[Entry]:
        sides = self.sides
        for link, expected in trial.expected.items():
            if (reason := sides.resizing(trial, link)) and link not in self.lists:
                yield self.failure(Witness(reason, trial, link))
            elif not reason and trial.sample.main and _is_lost(expected, trial.got[link]):
                reason = f"{link.before!r} is finite before and not after"
                yield self.failure(Witness(reason, trial, link, expected, trial.got[link]))
        if all(sides.agree_exactly(trial, link) for link in trial.expected):
            yield from (self.entry(trial, link, Outcome.AGREED) for link in sides.outputs)
        elif trial.sample.main:
            self._owed[trial.sample.index] = {link: _left_out(trial, link) for link in sides.outputs}

    def conclude(self, probes: Trials) -> Iterator[Entry]:
        sides = self.sides
        unequal = (t for t in probes() if not all(sides.agree_exactly(t, link) for link in t.expected))
        first = list(islice(unequal, int(not self._owed)))
        # Decisions that happen to agree say little of what they were made from.
        hidden = self.labels - sides.headed.keys() and sides.before.model is not sides.after.model
        if not (self._owed or first or hidden):
            return
        try:
            witness = self._check_layers() or self._check_unexposed()
            if witness is None:
                self.faithful = True
                yield from self._judge_main()
        except (InvalidModelError, LimitError) as refusal:
            yield from self._unjudged(f"the layers could not be checked one by one: {refusal}")
            return
        if witness:
            yield from self._blamed(witness)
        for trial in chain(first, unequal) if not witness else ():
            yield from self._judge_probe(trial)

    def _check_layers(self) -> Witness | None:
        self._checked = True
        return self._layers.check()

    def _unjudged(self, reason: str) -> Iterator[Entry]:
        indexes = [trial.sample.index for trial in self.trials()]
        return (Entry(link.before, at, Outcome.UNJUDGED, reason) for at in indexes for link in self.sides.outputs)

    def _blamed(self, witness: Witness) -> Iterator[Entry]:
        cuts = {link.after for link in witness.cuts}
        region = self.sides.after.region(witness.link.after, cuts) if witness.link else []
        if unseen := next((each for each in region if each.rounds_unseen), None):
            return self._unjudged(f"{unseen.name!r} rounds inside, where its tensors cannot be read")
        self.faithful = False
        return iter([self.failure(witness)])

    def locate(self, witness: Witness) -> Witness:
        try:
            found = None if self._checked or not witness.link else self._check_layers()
        except (InvalidModelError, LimitError):
            return witness
        return replace(found, reason=witness.reason) if found else witness

    @cached_property
    def _noise(self) -> _Noise:
        """From a few runs, or from many if an end is not well inside it."""
        noise, trials = _Noise(self), cycle(islice(self.trials(), POLICY.most_ditherings))

        def is_close(link: Link, agreement: Agreement) -> bool:
            return _error(agreement) > noise.bound(link, agreement, POLICY.propagated_margin)

        while noise.runs < max(2, min(len(self._owed) // 4, 8)) or (
            noise.runs < POLICY.most_ditherings and any(is_close(*each) for each in self.agreements.items())
        ):
            noise.add(next(trials), self._layers, self._seed + 2 * noise.runs)
        return noise

    def _check_unexposed(self) -> Witness | None:
        """The layers were read from a copy of AFTER with every tensor exposed, which a runtime may fuse less."""
        after = self.sides.after
        for trial in islice(self.trials(), 0 if after.model.has_open_ends else 2):
            plain, exposed = (
                after.remembered_run(trial.after_feeds, after.outputs),
                self._layers.layers.their_trace(trial),
            )
            for link in (each for each in self.sides.outputs if each.after in exposed):
                gap = self.new_agreement(link)
                gap.add(after.reals(link.after, exposed), after.reals(link.after, plain))
                if _error(gap) and _error(gap) > self._noise.bound(link, gap, 2 * POLICY.size_margin):
                    reason = f"{link.before!r} is wrong only when the runtime is free to fuse AFTER's operations"
                    return Witness(reason, trial, link)
        return None

    def _judge_main(self) -> Iterator[Entry]:
        """Every layer is faithful, so the error that rounding does not explain is what the ranges cut off."""
        clipped = self._layers.clipping()
        self.clipping = list(clipped.values())
        for output in self.sides.outputs if self._owed else ():
            reason, bounds = self._layers.blurred(output), {}
            for end in self.sides.ends_of(output):
                agreement, spread = self.agreements[end], self.agreements[end].spread()
                bounds[end] = self._noise.bound(end, agreement, POLICY.propagated_margin)
                earlier = self.sides.before.upstream(end.before)
                cause = next((link for link in clipped if link.before in earlier), None)
                if cause:
                    slight = POLICY.slight_flips if spread.is_discrete else POLICY.slight_clipping
                    bounds[end] = max(bounds[end], slight * spread.variation)
                if spread.error > bounds[end] and cause:
                    yield self.failure(self._clipped(cause, end, spread, bounds[end]))
                    return
                if spread.error > bounds[end]:
                    share = f"{spread.error / bounds[end]:.1f} times what their rounding adds up to"
                    reason = f"each layer is within its rounding, but {end.before!r} errs by {share}"
            spread = self.spread(output)
            limits = (most * whole for error, whole, most, _ in ceilings(spread, POLICY) if error == spread.error)
            bound = max(spread.error, min([bounds[output], *filter(None, limits)])) if not reason else bounds[output]
            for index, left_out in self._owed.items():
                why = reason or ("BEFORE's result is mostly NaN or infinite" if left_out[output] > 0.5 else "")
                why = _UNSTEADY if (index, output) in self._layers.unsteady else why
                error, allowed = (ratio(each, spread.size or spread.error) for each in (spread.error, bound))
                yield Entry(
                    output.before,
                    index,
                    Outcome.UNJUDGED if why else Outcome.EXPLAINED,
                    why,
                    error,
                    allowed,
                    left_out[output],
                )

    def _clipped(self, link: Link, end: Link, spread: Spread, bound: float) -> Witness:
        layers, worst = self._layers.layers, self._layers.clipping()[link]
        what = "of its decisions" if spread.is_discrete else "of its variation"
        whole = 1.0 if spread.is_discrete else spread.variation or spread.size
        reason = (
            f"the range [{worst.low:.4g}, {worst.high:.4g}] of {worst.tensor!r} cuts off {worst.share:.0%} of its "
            f"values, and {end.before!r} errs by {ratio(spread.error, whole):.0%} {what} "
            f"where {ratio(bound, whole):.0%} would pass"
        )
        if self.sides.pairing.scalable:
            self.notes.append("the inputs were generated; if real ones are smaller, give --data or --range")
        run = layers.force(next(iter(self.trials())))
        found = Deviation(end.before, end.after, ratio(spread.error, spread.size), ratio(bound, spread.size))
        expected = layers.expected(link, run.ours) if link in run.got else None
        return Witness(reason, run.trial, link, expected, run.got.get(link), found, layers.links)

    def _judge_probe(self, trial: Trial) -> Iterator[Entry]:
        """It can show a fault of a layer. Beyond that it counts only if it stays inside AFTER's ranges."""
        noise, reason = _Noise(self), ""
        try:
            if isinstance(found := self._layers.check_probe(trial), Witness):
                yield from (each for each in self._blamed(found) if each.outcome is Outcome.FAILED)
                return
            if not (reason := found):
                noise.add(trial, self._layers, self._seed)
        except (InvalidModelError, LimitError) as refusal:
            reason = str(refusal)
        for output in self.sides.outputs:
            agreement = self.new_agreement(output)
            if not reason and output in trial.expected:
                agreement.add(trial.expected[output], trial.got[output])
            bound = 0 if reason else noise.bound(output, agreement, POLICY.propagated_margin * POLICY.probe_margin)
            reason = _UNSTEADY if (trial.sample.index, output) in self._layers.unsteady else reason
            why = reason or ("its error is more than its rounding adds up to" if _error(agreement) > bound else "")
            yield self.entry(trial, output, Outcome.UNJUDGED if why else Outcome.EXPLAINED, why)

    def spread(self, output: Link) -> Spread:
        spread = super().spread(output)
        return replace(spread, coarsest_layer=self._layers.coarsest(output)) if self.faithful else spread

    def layers(self) -> list[Deviation]:
        return self._layers.deviations() if self._checked and "_layers" in vars(self) else []

    def smallest_caught(self, may_run: bool) -> float | None:
        return round_up(self._layers.smallest_caught()) if self.faithful else None


def _is_lost(expected: Array, got: Array) -> bool:
    lost = np.isfinite(expected) & ~np.isfinite(got)
    return bool(lost.any() and (lost & ~masked_in_both(expected, got)).any())


def _left_out(trial: Trial, link: Link) -> float:
    """Codes have no way to hold a NaN or an infinity. Where a tensor has one, the layers see that it does."""
    expected, got = trial.expected.get(link), trial.got.get(link)
    if expected is None or got is None or expected.shape != got.shape or not expected.size:
        return 0.0
    return float(np.mean(~np.isfinite(expected) & (difference(got, expected) != 0)))
